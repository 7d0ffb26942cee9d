"""How the lines of a text table split into cells."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import or_

import polars as pl

from tiger.tables.columns import GAPS, Column, Number
from tiger.tables.dialect import (
    SEPARATORS,
    VALUE,
    Dialect,
    count_titles,
    find_header,
    find_separator,
    is_blank,
    split_line,
)
from tiger.tables.headings import ColumnPositions, Headings, named_counter
from tiger.tables.quotes import Quotes
from tiger.tables.units import is_unit

SURPLUS = "surplus fields"
"""The cell after a row's last column. Anything in it means that the row has split wrongly."""
_ROWS_SAMPLED = 1_000


@dataclass(frozen=True)
class Header:
    """A CSV file whose header names its columns. The separator and any title are found."""

    notes: bool = False
    """Whether to leave out a legend, or a table of other columns, that follows an empty line."""


@dataclass(frozen=True)
class Fields:
    """Lines with no header, whose columns are known by position (`at`)."""

    separators: str = ",;\t"
    """Those to choose from. A space means any run of blanks."""
    comment: str | None = None
    skip_lines: int | None = 0
    """None skips any titles."""


@dataclass(frozen=True)
class Pattern:
    """Lines that match a regular expression, which has a named group for each column."""

    regex: str
    comment: str | None = None
    usual: str | None = None
    """A narrower form to try first. One that never backtracks runs three times as fast."""


TextFormat = Header | Fields | Pattern
BY_POSITION = Fields(SEPARATORS, skip_lines=None)


@dataclass(frozen=True)
class FoundHeader:
    line: int
    first_row: int
    separator: str
    headings: Headings


def read_header(lines: list[str], columns: Sequence[Column]) -> FoundHeader:
    """The header that names the most of `columns`, with any row of units or rule under it."""
    line, separator = find_header(lines, named_counter(columns))
    texts, units, first_row = split_line(lines[line], separator), [], line + 1
    for at in [at for at in range(line + 1, len(lines))[:6] if not is_blank(lines[at])][:2]:
        cells = split_line(lines[at], separator)
        if separator == " " and texts[0] in ("#", "#Fields:") and len(cells) < len(texts):
            del texts[0]
        if lines[at].count('"') % 2 == 0 and _are_units(cells, texts, columns):
            units = cells
        elif lines[at].strip(SEPARATORS + "-=+:"):
            break
        first_row = at + 1
    return FoundHeader(line, first_row, separator, Headings(texts, units))


def _are_units(cells: list[str], texts: list[str], columns: Sequence[Column]) -> bool:
    """Whether the row has no value, and has a unit where a number is wanted."""
    if any(VALUE.match(cell) and not is_unit(cell) for cell in cells):
        return False
    known = [(text, cell) for text, cell in zip(texts, cells, strict=False) if is_unit(cell)]
    headings = Headings([text for text, _ in known], [cell for _, cell in known])
    return any(headings.has(column) for column in columns if isinstance(column, Number))


class Splitter:
    """Cuts blocks of one file into cells: a row for each line, and a column for each one wanted."""

    def __init__(self, lines: list[str], columns: Sequence[Column], layout: TextFormat) -> None:
        self.layout, self.dialect = layout, Dialect()
        self.separator, self.skip_lines = " ", 0
        self.places = ColumnPositions(list(columns), {column.name: 0 for column in columns})
        self._quotes: Quotes | None = None
        self._header, self._above_rows, self._in_other_table = "", set[str](), False
        if isinstance(layout, Header):
            self._from_header(lines, columns)
        elif isinstance(layout, Fields):
            self._from_fields(lines, columns, layout)
        if not isinstance(layout, Pattern):
            self._learn_dialect(lines[self.skip_lines :][:_ROWS_SAMPLED])

    def _from_header(self, lines: list[str], columns: Sequence[Column]) -> None:
        header = read_header(lines, columns)
        self.places = header.headings.places(columns)
        self.places.positions[SURPLUS] = len(header.headings.texts)
        self.separator, self.skip_lines = header.separator, header.first_row
        self._header, self._above_rows = lines[header.line], set(lines[: header.first_row])
        self.dialect.padded = f"{self.separator} " in self._header

    def _from_fields(self, lines: list[str], columns: Sequence[Column], layout: Fields) -> None:
        rows = [line for line in lines[layout.skip_lines :] if line[:1] != layout.comment]
        self.separator = find_separator(rows, layout.separators)
        self.skip_lines = layout.skip_lines or 0
        if layout.skip_lines is None:
            self.skip_lines = count_titles([split_line(line, self.separator) for line in lines])
        self.places.positions = {
            column.name: int(at if column.at is None else column.at)
            for at, column in enumerate(columns)
        }
        self.dialect.padded = True

    def _learn_dialect(self, lines: list[str]) -> None:
        positions = self.places.positions
        self._numeric = {positions[c.name] for c in self.places.columns if isinstance(c, Number)}
        rows = [split_line(line, self.separator) for line in lines]
        cells = (cell for row in rows for at, cell in enumerate(row) if at in self._numeric)
        self.dialect.learn_decimal(cells, self.separator)
        if self.separator != " ":
            widths = Counter(len(row) for row in rows if row).most_common(1) or [(0, 0)]
            width = positions.get(SURPLUS, widths[0][0])
            quotes = Quotes(self.separator, self.dialect.padded, width, self._is_row)
            is_text = not self._header.startswith('"') and quotes.are_text(lines)
            self._quotes = None if is_text else quotes

    def _is_row(self, cells: list[str]) -> bool:
        needed = (self.places.positions[c.name] for c in self.places.columns if c.required)
        numbers = [cell for at, cell in enumerate(cells) if at in self._numeric]
        unread = (cell for cell in numbers if not VALUE.match(cell))
        return (
            len(cells) > max(needed, default=0)
            and all(cell.strip() in ("", "Unknown", "None", *GAPS) for cell in unread)
            and (not numbers or any(map(VALUE.match, numbers)))
        )

    def cells(self, block: bytes) -> pl.DataFrame:
        """Clean blocks come back typed, at polars' full speed; the rest come back as text."""
        if isinstance(self.layout, Header):
            block = self._only_rows(block, self.layout.notes)
        if isinstance(self.layout, Pattern) or self.separator == " ":
            return self.places.joined(self._by_line(block))
        if comment := getattr(self.layout, "comment", None):
            block = re.sub(rb"(?m)^%s.*" % re.escape(comment.encode()), b"", block)
        if self._quotes:
            block = self._quotes.made_regular(block)
        if self.dialect.decimal == "." and not (self.separator != "," and b"," in block):
            with suppress(pl.exceptions.ComputeError):
                return self._by_polars(block, {c.name: c.clean_type for c in self.places.columns})
        return self._by_polars(block, {})

    def _only_rows(self, block: bytes, notes: bool) -> bytes:
        """Empty the headers of files that were joined to the first, and any notes."""
        if not notes and self._header.encode() not in block:
            return block
        lines, after_gap = block.decode().split("\n"), False
        for at, line in enumerate(lines):
            line = line.strip("\ufeff\r")
            if line in self._above_rows or is_blank(line):
                self._in_other_table &= line != self._header
                lines[at], after_gap = "", True
            elif self._in_other_table or (notes and after_gap and self._is_note(line)):
                lines[at] = ""
            else:
                after_gap = False
        return "\n".join(lines).encode()

    def _is_note(self, line: str) -> bool:
        cells = split_line(line, self.separator)
        filled = [cell for cell in cells if cell.strip()]
        if not filled or VALUE.match(filled[0]) or self._is_row(cells):
            return False
        first, *others = map(Headings(cells).has, self.places.columns)
        self._in_other_table = first and not any(others)
        return self._in_other_table or (len(filled) <= 2 and len(filled[0].split()) > 1)

    def _by_polars(self, block: bytes, types: dict[str, type[pl.DataType]]) -> pl.DataFrame:
        positions = self.places.positions
        schema = {str(at): pl.String for at in range(max(positions.values()) + 1)}
        # A header of our own fixes the width, and keeps a first cell from passing for a zip mark.
        header = self.separator.join(schema).encode() + b"\n"
        table = pl.scan_csv(
            header + block,
            separator=self.separator,
            quote_char='"' if self._quotes else None,
            schema=schema | {str(positions[name]): kind for name, kind in types.items()},
            truncate_ragged_lines=True,
        )
        cells = table.select(pl.nth(at).alias(name) for name, at in positions.items()).collect()
        return self.places.joined(cells)

    def _by_line(self, block: bytes) -> pl.DataFrame:
        lines = pl.scan_lines(b"\n" + block).slice(1).select(pl.first().str.strip_chars())
        line = pl.first()
        if comment := getattr(self.layout, "comment", None):
            lines = lines.select(pl.when(~line.str.starts_with(comment)).then(line))
        if isinstance(self.layout, Pattern):
            return self._by_pattern(lines.collect().to_series(), self.layout)
        fields = lines.select(line.str.replace_all(r"\s\s+|\t", " ").str.split(" "))
        return fields.select(
            line.list.get(at, null_on_oob=True).str.replace(r'^"(.*)"$', "$1").alias(name)
            for name, at in self.places.positions.items()
        ).collect()

    def _by_pattern(self, lines: pl.Series, pattern: Pattern) -> pl.DataFrame:
        cells = {name: lines.clear(len(lines)) for name in self.places.positions}
        for regex in filter(None, (pattern.usual, pattern.regex)):
            if lines.count():
                for group in lines.str.extract_groups(regex).struct.unnest():
                    if group.name in cells:
                        earlier = cells[group.name]
                        cells[group.name] = earlier.fill_null(group) if earlier.count() else group
                matched = reduce(or_, (cell.is_not_null() for cell in cells.values()))
                lines = lines.set(matched, None)
        return pl.DataFrame(cells | {SURPLUS: lines})
