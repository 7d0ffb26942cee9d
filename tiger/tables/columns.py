"""The kinds of column in a table, and how each reads its cells as people type them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import polars as pl

from tiger.tables.dialect import Dialect
from tiger.tables.units import Unit, find_unit, split_name

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"
GAPS = ("-", "na", "NA", "n/a", "N/A", "#N/A", "nan", "NaN", "null", "undefined")
"""How loggers and spreadsheets write a reading that is missing."""
_WITH_UNIT = r"^\s*([-+\u2212]?[\d.,' \xa0]*\d(?:[eE][-+]?\d+)?)\s*([\pL%°℃℉/]\D*(?:3/[hs])?)$"

Faults = Iterator[tuple[str, pl.Series]]
"""Reasons to refuse cells, each with a mask of the cells that it applies to."""


@dataclass(frozen=True)
class Column:
    name: str
    _: KW_ONLY
    at: str | int | None = None
    """The heading, where it is not `name`; or the position from 0, in a table with no header."""
    aliases: tuple[str, ...] = ()
    required: bool = True
    """A column that is absent and not required is left out of the result."""
    nullable: bool = False
    """Whether an empty cell reads as null, rather than as a fault."""
    missing: tuple[str, ...] = ()
    """Spellings that count as empty, such as `N/A`."""

    clean_type: ClassVar[type[pl.DataType]] = pl.String
    expected: ClassVar[str] = "text"

    @property
    def heading(self) -> str:
        return self.at if isinstance(self.at, str) else self.name

    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        """The values, with null for a cell that does not read."""
        raise NotImplementedError

    def faults(self, cells: pl.Series, values: pl.Series, dialect: Dialect) -> Faults:
        if values.has_nulls():
            empty = cells.cast(pl.String).str.strip_chars().fill_null("").is_in(["", *self.missing])
            if not self.nullable:
                yield "is empty", empty
            yield f"is not {self.expected}", values.is_null() & ~empty


@dataclass(frozen=True)
class Text(Column):
    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        text = cells.cast(pl.String)
        if dialect.padded:
            text = text.str.strip_chars()
        if dialect.escaped and text.str.starts_with("'").any():
            text = text.str.replace(f"^'({FORMULA})", "$1")
        empty = text.is_in(["", *self.missing]) if self.missing else text == ""
        return text.set(empty, None) if empty.any() else text


@dataclass(frozen=True)
class TidyText(Text):
    """A name that rows share, in which stray spaces and the form of accents do not count."""

    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        return super().parse(cells.cast(pl.String).str.normalize("NFKC").str.strip_chars(), dialect)


@dataclass(frozen=True)
class Word(Column):
    """One of a few keywords, in any letter case, read as the code that `codes` gives it."""

    codes: Mapping[str, int]
    other: int | None = None
    """The code of any other word. Without it, such a word is a fault."""

    @property
    def expected(self) -> str:  # type: ignore[override]
        return "one of " + ", ".join(self.codes)

    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        return by_distinct(cells, self._codes_of)

    def _codes_of(self, words: pl.Series) -> pl.Series:
        codes = {word.lower(): code for word, code in self.codes.items()}
        tidy = words.str.normalize("NFKC").str.strip_chars(' \t."').str.to_lowercase()
        return pl.Series(
            [codes.get(word, self.other) if word else None for word in tidy], dtype=pl.Int8
        )


@dataclass(frozen=True)
class Number(Column):
    """A finite float. Pass `minimum=-math.inf` where negative values make sense.

    Numbers that come with a unit are converted to the one that ends `name`, or to `unit`.
    """

    minimum: float = 0.0
    maximum: float = math.inf
    unit: Unit | None = None
    any_unit: bool = False
    """Whether a column with no unit of its own takes any one quantity, in its base unit."""
    bare_unit: Unit | None = None
    """The unit of a cell that names none, where the heading or the user has said."""

    clean_type: ClassVar[type[pl.DataType]] = pl.Float64
    expected: ClassVar[str] = "a number"

    @property
    def own_unit(self) -> Unit | None:
        return self.unit or split_name(self.name)[1]

    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        if cells.dtype.is_numeric():
            values = self._converted(cells.cast(pl.Float64, strict=False), self.bare_unit)
        else:
            text = cells.cast(pl.String)
            values = self._converted(_floats(text, dialect), self.bare_unit)
            if values.null_count() > text.null_count() and (self.own_unit or self.any_unit):
                values = self._with_units(text, values, dialect)
        unread = ~values.is_finite()
        return values.set(unread, None) if unread.any() else values

    def _converted(self, values: pl.Series, unit: Unit | None) -> pl.Series:
        scale, offset = unit.to(self.own_unit or Unit(unit.quantity)) if unit else (1, 0)
        return values if (scale, offset) == (1, 0) else values * scale + offset

    def _with_units(self, text: pl.Series, bare: pl.Series, dialect: Dialect) -> pl.Series:
        """Add the cells such as `1.2 kW` to the values of those that are bare numbers."""
        if not text.str.contains(_WITH_UNIT).any():
            return bare
        digits, symbols = text.str.extract_groups(_WITH_UNIT).struct.unnest()
        stated = self.own_unit or self.bare_unit
        units = {
            symbol: find_unit(symbol, stated and stated.quantity) or Unit(symbol.strip())
            for symbol in symbols.drop_nulls().unique(maintain_order=True)
        }
        usual = symbols.filter(symbols.is_not_null() | bare.is_not_null()).mode().sort()[0]
        if not stated and usual is None:
            return bare
        quantity = stated.quantity if stated else units[usual].quantity
        values = bare if stated else bare.clear(len(bare))
        numbers = _floats(digits, dialect)
        for symbol, unit in units.items():
            if unit.quantity == quantity:
                converted = self._converted(numbers, unit).round_sig_figs(15)
                values = converted.zip_with(symbols.eq_missing(symbol), values)
        return values

    def faults(self, cells: pl.Series, values: pl.Series, dialect: Dialect) -> Faults:
        if values.has_nulls() and cells.dtype == pl.String and (self.own_unit or self.any_unit):
            quantity = self.own_unit.quantity if self.own_unit else "the other cells' quantity"
            has_unit = cells.str.contains(_WITH_UNIT) & values.is_null()
            yield f"is in no known unit of {quantity}", has_unit
        yield from super().faults(cells, values, dialect)
        yield (
            "is negative" if self.minimum == 0 else f"is below {self.minimum:g}",
            (values < self.minimum),
        )
        if self.maximum < math.inf:
            yield f"is above {self.maximum:g}", values > self.maximum
        if cells.dtype == pl.String and not dialect.decimal_is_certain:
            group = "," if dialect.decimal == "." else r"\."
            # A bare whole number can only have a mark for thousands.
            is_whole = values.dtype.is_integer() and self.bare_unit in (None, self.own_unit)
            rest = r"\s*[^\d\s.,B][^\d]*" if is_whole else r"([^\d.,]\D*)?"
            doubtful = cells.str.contains(rf"^\s*[-+]?[1-9]\d{{0,2}}{group}\d{{3}}{rest}$")
            yield "may mark thousands or decimals; save it with no thousands mark", doubtful


@dataclass(frozen=True)
class Integer(Number):
    clean_type: ClassVar[type[pl.DataType]] = pl.Int64
    expected: ClassVar[str] = "a whole number"

    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        if self.bare_unit not in (None, self.own_unit):
            return super().parse(cells, dialect).round().cast(pl.Int64, strict=False)
        if cells.dtype.is_integer():
            return cells.cast(pl.Int64, strict=False)
        text = cells.cast(pl.String)
        exact = text.cast(pl.Int64, strict=False)
        if exact.null_count() == cells.null_count():
            return exact
        floats = super().parse(cells, dialect)
        # `1.2 KiB` was rounded before it was written.
        broken = (floats % 1 != 0) & ~text.str.contains(r"\pL\s*$")
        return exact.fill_null(floats.set(broken, None).round().cast(pl.Int64, strict=False))


def by_distinct(cells: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Parse each different cell once."""
    text = cells.cast(pl.String)
    distinct = text.unique().drop_nulls()
    return parse(distinct).gather(text.cast(pl.Enum(distinct)).to_physical())


def _floats(text: pl.Series, dialect: Dialect) -> pl.Series:
    """Most cells need only a cast; the rest are tidied first."""
    if dialect.decimal == ".":
        values = text.cast(pl.Float64, strict=False)
        untidy = values.is_null() & text.is_not_null()
    else:
        values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        untidy = values.is_null() | text.str.contains(".", literal=True)
    if untidy.any():
        # Tidying is slow, and makes no number of a time of day.
        untidy &= ~text.str.contains(":", literal=True)
    if not untidy.any():
        return values
    tidy = _plain_digits(text.filter(untidy), dialect).cast(pl.Float64, strict=False)
    return values.scatter(untidy.arg_true(), tidy)


def _plain_digits(text: pl.Series, dialect: Dialect) -> pl.Series:
    """Drop padding and thousands marks, and make the decimal mark a point."""
    group = "," if dialect.decimal == "." else "."
    cell = pl.first().str.normalize("NFKC").str.strip_chars(' \t"').str.replace("\u2212", "-")
    grouped = cell.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}([{group} ']\d{{3}})+([{dialect.decimal}]|$)"
    )
    bare = pl.when(grouped).then(cell.str.replace_all(f"[{group} ']", "")).otherwise(cell)
    return text.to_frame().select(bare.str.replace(dialect.decimal, ".", literal=True)).to_series()
