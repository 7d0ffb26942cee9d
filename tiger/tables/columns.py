"""The kinds of column in a table, and how each reads its cells as people type them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import polars as pl

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"
GAPS = ("-", "na", "NA", "n/a", "N/A", "#N/A", "nan", "NaN", "null")
"""How loggers and spreadsheets write a reading that is missing."""
TIME_HEADINGS = ("time", "timestamp", "date", "datetime")

_SPREADSHEET_DAYS_1970 = 25_569
_CLOCKS = [
    " %H:%M:%S%.f",
    " %H:%M:%S%.f%#z",
    " %H:%M",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M %p",
    "",
]
_CALENDARS = {
    r"\d{4}-": ["%Y-%m-%d"],
    r"\d{4}/": ["%Y/%m/%d"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?/\pL+/\d{4}": ["%d/%B/%Y"],
    r"\d\d?-\pL+-\d{4}": ["%d-%B-%Y"],
    r"\d\d? \pL+ \d{4}": ["%d %B %Y"],
    r"\pL+ \d\d?, \d{4}": ["%B %d, %Y"],
}

Faults = Iterator[tuple[str, pl.Series]]
"""Reasons to refuse cells, each with a mask of the cells that it applies to."""


@dataclass
class Habits:
    """How one file spells things. Its first rows settle this for the rest."""

    decimal: str = "."
    decimal_is_certain: bool = False
    padded: bool = False
    escaped: bool = True
    day_first: bool | None = None

    def learn_decimal(self, cells: list[str]) -> None:
        for mark, other in (".,", ",."):
            clear = rf"[-+]?(\d+(\{other}\d{{3}})+\{mark}\d+|[1-9]\d{{0,2}}(\{other}\d{{3}}){{2,}}"
            clear += rf"|(0|\d{{4,}})\{mark}\d+|\d+\{mark}(\d\d?|\d{{4,}}))([eE][-+]?\d+)?"
            if any(map(re.compile(clear).fullmatch, cells)):
                self.decimal, self.decimal_is_certain = mark, True
                return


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

    def parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        """The values, with null for a cell that does not read."""
        raise NotImplementedError

    def faults(self, cells: pl.Series, values: pl.Series, habits: Habits) -> Faults:
        if values.has_nulls():
            empty = cells.cast(pl.String).str.strip_chars().fill_null("").is_in(["", *self.missing])
            if not self.nullable:
                yield "is empty", empty
            yield f"is not {self.expected}", values.is_null() & ~empty


@dataclass(frozen=True)
class Text(Column):
    def parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        text = cells.cast(pl.String)
        if habits.padded:
            text = text.str.strip_chars()
        if habits.padded and text.str.starts_with('"').any():
            text = text.str.replace(r'^"(.*)"$', "$1")
        if habits.escaped and text.str.starts_with("'").any():
            text = text.str.replace(f"^'({FORMULA})", "$1")
        empty = text.is_in(["", *self.missing]) if self.missing else text == ""
        return text.set(empty, None) if empty.any() else text


@dataclass(frozen=True)
class Word(Column):
    """One of a few keywords, in any letter case, read as the code that `codes` gives it."""

    codes: Mapping[str, int]
    other: int | None = None
    """The code of any other word. Without it, such a word is a fault."""

    @property
    def expected(self) -> str:  # type: ignore[override]
        return "one of " + ", ".join(self.codes)

    def parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        return _by_distinct(cells, self._codes_of)

    def _codes_of(self, words: pl.Series) -> pl.Series:
        codes = {word.lower(): code for word, code in self.codes.items()}
        tidy = words.str.normalize("NFKC").str.strip_chars(' \t."').str.to_lowercase()
        return pl.Series(
            [codes.get(word, self.other) if word else None for word in tidy], dtype=pl.Int8
        )


@dataclass(frozen=True)
class Number(Column):
    """A finite float. Pass `minimum=-math.inf` where negative values make sense."""

    minimum: float = 0.0
    maximum: float = math.inf

    clean_type: ClassVar[type[pl.DataType]] = pl.Float64
    expected: ClassVar[str] = "a number"

    def parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        if not cells.dtype.is_numeric():
            cells = _floats(cells.cast(pl.String), habits)
        values = cells.cast(pl.Float64, strict=False)
        unread = ~values.is_finite()
        return values.set(unread, None) if unread.any() else values

    def faults(self, cells: pl.Series, values: pl.Series, habits: Habits) -> Faults:
        yield from super().faults(cells, values, habits)
        yield (
            "is negative" if self.minimum == 0 else f"is below {self.minimum:g}",
            (values < self.minimum),
        )
        if self.maximum < math.inf:
            yield f"is above {self.maximum:g}", values > self.maximum
        if cells.dtype == pl.String and values.dtype.is_float() and not habits.decimal_is_certain:
            group = "," if habits.decimal == "." else r"\."
            doubtful = cells.str.contains(rf"^\s*[-+]?[1-9]\d{{0,2}}{group}\d{{3}}\s*$")
            yield "may mark thousands or decimals; save it with no thousands mark", doubtful


@dataclass(frozen=True)
class Integer(Number):
    clean_type: ClassVar[type[pl.DataType]] = pl.Int64
    expected: ClassVar[str] = "a whole number"

    def parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        if cells.dtype.is_integer():
            return cells.cast(pl.Int64, strict=False)
        exact = cells.cast(pl.String).cast(pl.Int64, strict=False)
        if exact.null_count() == cells.null_count():
            return exact
        floats = super().parse(cells, habits)
        return exact.fill_null(floats.set(floats % 1 != 0, None).cast(pl.Int64, strict=False))


@dataclass(frozen=True)
class Date(Number):
    """A date and time, read as seconds since 1970. One with no zone counts as UTC."""

    unit_s: float | None = None
    """What a bare number counts. By default it is Unix time, or a spreadsheet's day number."""

    @property
    def clean_type(self) -> type[pl.DataType]:  # type: ignore[override]
        return pl.String if self.unit_s is None else pl.Float64

    @property
    def expected(self) -> str:  # type: ignore[override]
        return "a date" if self.unit_s is None else "a number or a date"

    def parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        if cells.dtype in (pl.Datetime, pl.Date):
            return cells.dt.epoch("us") / 1e6
        if cells.dtype == pl.String and cells.head(10).str.contains(":").any():
            return _by_distinct(cells, lambda distinct: self._parse(distinct, habits))
        return self._parse(cells, habits)

    def _parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        seconds = super().parse(cells, habits)
        if self.unit_s is not None:
            seconds *= self.unit_s
        elif seconds.is_between(_SPREADSHEET_DAYS_1970, 3 * _SPREADSHEET_DAYS_1970).all():
            seconds = ((seconds - _SPREADSHEET_DAYS_1970) * 86_400).round(3)
        if seconds.null_count() == cells.null_count():
            return seconds
        text = cells.cast(pl.String).str.strip_chars().str.replace(r"\s*(Z|UTC|GMT)$", "")
        text = text.str.replace(r"(\d)T(\d)|([/-]\d{4}):(\d)", "$1$3 $2$4")
        for pattern, calendars in _CALENDARS.items():
            if seconds.has_nulls() and text.str.contains(f"^{pattern}").any():
                readings = [_seconds(text, calendar) for calendar in calendars]
                seconds = seconds.fill_null(_one_reading(readings, habits))
        return seconds

    def faults(self, cells: pl.Series, values: pl.Series, habits: Habits) -> Faults:
        if habits.day_first is None and values.has_nulls():
            either = cells.cast(pl.String).str.contains(r"^\s*(0?\d|1[0-2])[/-](0?\d|1[0-2])[/-]")
            reason = "may have the day or the month first; write it as YYYY-MM-DD"
            yield reason, either & values.is_null()
        yield from super().faults(cells, values, habits)


def _by_distinct(cells: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Parse each different cell once."""
    text = cells.cast(pl.String)
    distinct = text.unique().drop_nulls()
    return parse(distinct).gather(text.cast(pl.Enum(distinct)).to_physical())


def _floats(text: pl.Series, habits: Habits) -> pl.Series:
    """Most cells need only a cast; the rest are tidied first."""
    if habits.decimal == ".":
        values = text.cast(pl.Float64, strict=False)
        untidy = values.is_null() & text.is_not_null()
    else:
        values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        untidy = values.is_null() | text.str.contains(".", literal=True)
    if not untidy.any():
        return values
    tidy = _plain_digits(text.filter(untidy), habits).cast(pl.Float64, strict=False)
    return values.scatter(untidy.arg_true(), tidy)


def _plain_digits(text: pl.Series, habits: Habits) -> pl.Series:
    """Drop padding and thousands marks, and make the decimal mark a point."""
    group = "," if habits.decimal == "." else "."
    cell = pl.first().str.normalize("NFKC").str.strip_chars(' \t"').str.replace("\u2212", "-")
    grouped = cell.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{group} ']\d{{3}})+([{habits.decimal}]|$)")
    bare = pl.when(grouped).then(cell.str.replace_all(f"[{group} ']", "")).otherwise(cell)
    return text.to_frame().select(bare.str.replace(habits.decimal, ".", literal=True)).to_series()


def _seconds(text: pl.Series, calendar: str) -> pl.Series:
    seconds = pl.Series(dtype=pl.Float64).extend_constant(None, len(text))
    for clock in _CLOCKS:
        if seconds.has_nulls():
            times = text.str.to_datetime(calendar + clock, time_unit="us", strict=False)
            seconds = seconds.fill_null(times.dt.epoch("us") / 1e6)
    return seconds


def _one_reading(readings: list[pl.Series], habits: Habits) -> pl.Series:
    """Choose between day first and month first, where only one of them reads every date."""
    if len(readings) == 1:
        return readings[0]
    day_first, month_first = readings
    if habits.day_first is None and day_first.null_count() != month_first.null_count():
        habits.day_first = day_first.null_count() < month_first.null_count()
    if habits.day_first is None:
        return day_first.set(day_first.ne_missing(month_first), None)
    return day_first if habits.day_first else month_first
