"""Where the columns of a text table stand, and how its lines split into cells."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from tiger.errors import InputError
from tiger.tables.columns import Column, Habits, Number

SURPLUS = "surplus fields"
"""The cell after a row's last column. Anything in it means that the row has split wrongly."""
_TITLE_LINES_MAX = 100


@dataclass(frozen=True)
class Header:
    """A CSV file whose header names its columns. The separator and any title are found."""


@dataclass(frozen=True)
class Fields:
    """Lines with no header, whose columns are known by position (`at`)."""

    separators: str = ",;\t"
    """Of these, the one that the file uses most. A space means any run of blanks."""
    comment: str | None = None
    skip_lines: int = 0


@dataclass(frozen=True)
class Pattern:
    """Lines that match a regular expression, which has a named group for each column."""

    regex: str
    comment: str | None = None


Layout = Header | Fields | Pattern


def key(heading: str) -> str:
    """What is left of a heading without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


def locate(columns: Sequence[Column], headings: Sequence[str]) -> dict[str, int]:
    """The position of each column that the headings name."""
    keys = [key(heading) for heading in headings]
    positions = {}
    for column in columns:
        wanted = [str(column.at or column.name), *column.aliases]
        exact = [at for at, heading in enumerate(headings) if heading == wanted[0]]
        loose = [[at for at, k in enumerate(keys) if k == key(name)] for name in wanted]
        found = next(filter(None, [exact, *loose]), [])
        if len(found) > 1:
            raise InputError(f"has {len(found)} columns named {headings[found[0]]!r}")
        if found:
            positions[column.name] = found[0]
    return positions


def require(columns: Sequence[Column], headings: Sequence[str]) -> dict[str, int]:
    positions = locate(columns, headings)
    if absent := [str(c.at or c.name) for c in columns if c.required and c.name not in positions]:
        seen = ", ".join(repr(heading[:40]) for heading in headings[:30])
        raise InputError(f"has no column {', '.join(absent)}; its header has {seen}")
    return positions


def split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return []


def find_header(lines: list[str], columns: Sequence[Column]) -> tuple[int, str]:
    """The line and separator that name the most columns; failing that, that give the most cells."""

    def merit(choice: tuple[int, str]) -> tuple[int, int]:
        cells = split_line(lines[choice[0]], choice[1])
        named = len(wanted.intersection(map(key, cells)))
        words = sum(bool(re.match(r"[^\W\d]", cell)) for cell in cells)
        return named, words if choice[1] != " " else 0

    wanted = {key(name) for c in columns for name in (str(c.at or c.name), *c.aliases)}
    first = [at for at, line in enumerate(lines[:_TITLE_LINES_MAX]) if line.strip()] or [0]
    return max(((at, separator) for at in first for separator in ",;\t| "), key=merit)


class Splitter:
    """Cuts blocks of one file into cells: a row for each line, and a column for each one wanted."""

    def __init__(self, lines: list[str], columns: Sequence[Column], layout: Layout) -> None:
        self.layout, self.habits = layout, Habits()
        self.separator, self.skip_lines, self.quoted = " ", 0, True
        self.positions = {column.name: 0 for column in columns}
        if isinstance(layout, Header):
            self._from_header(lines, columns)
        elif isinstance(layout, Fields):
            self._from_fields(lines, columns, layout)
        self.columns = [column for column in columns if column.name in self.positions]
        if not isinstance(layout, Pattern):
            self._learn_habits(lines[self.skip_lines :][:1_000])

    def _from_header(self, lines: list[str], columns: Sequence[Column]) -> None:
        at, self.separator = find_header(lines, columns)
        headings = split_line(lines[at], self.separator)
        self.positions = require(columns, headings) | {SURPLUS: len(headings)}
        self.skip_lines = at + 1
        self.habits.padded = f"{self.separator} " in lines[at]

    def _from_fields(self, lines: list[str], columns: Sequence[Column], layout: Fields) -> None:
        self.skip_lines = layout.skip_lines
        rows = [line for line in lines[self.skip_lines :] if line[:1] != layout.comment][:100]
        self.separator = max(layout.separators, key="".join(rows).count)
        self.positions = {c.name: int(at if c.at is None else c.at) for at, c in enumerate(columns)}
        self.quoted = any(row.startswith('"') for row in rows)
        self.habits.padded = True

    def _learn_habits(self, lines: list[str]) -> None:
        numeric = {self.positions[c.name] for c in self.columns if isinstance(c, Number)}
        rows = (split_line(line, self.separator) for line in lines)
        self.habits.decimal = "," if self.separator == ";" else "."
        self.habits.learn_decimal(
            [cell.strip() for row in rows for at, cell in enumerate(row) if at in numeric]
        )

    def cells(self, block: bytes) -> pl.DataFrame:
        """Clean blocks come back typed, at polars' full speed; the rest come back as text."""
        if isinstance(self.layout, Pattern) or self.separator == " ":
            return self._by_line(block)
        if comment := getattr(self.layout, "comment", None):
            block = re.sub(rb"(?m)^%s.*" % re.escape(comment.encode()), b"", block)
        if self.habits.decimal == "." and not (self.separator != "," and b"," in block):
            with suppress(pl.exceptions.ComputeError):
                return self._by_polars(block, {c.name: c.clean_type for c in self.columns})
        with suppress(pl.exceptions.ComputeError):
            return self._by_polars(block, {})
        return self._by_csv_module(block)

    def _by_polars(self, block: bytes, types: dict[str, type[pl.DataType]]) -> pl.DataFrame:
        schema = {str(at): pl.String for at in range(max(self.positions.values()) + 1)}
        # A header of our own fixes the width, and keeps a first cell from passing for a zip mark.
        header = self.separator.join(schema).encode() + b"\n"
        table = pl.scan_csv(
            header + block,
            separator=self.separator,
            quote_char='"' if self.quoted else None,
            schema=schema | {str(self.positions[name]): kind for name, kind in types.items()},
            truncate_ragged_lines=True,
        )
        return table.select(pl.nth(at).alias(name) for name, at in self.positions.items()).collect()

    def _by_csv_module(self, block: bytes) -> pl.DataFrame:
        """Slow, but it accepts a stray quote, as in `3.5" disk`."""
        text = io.StringIO(block.decode(), newline="")
        rows = list(csv.reader(text, delimiter=self.separator, skipinitialspace=self.habits.padded))
        return pl.DataFrame(
            pl.Series(name, [row[at] if at < len(row) else None for row in rows], pl.String)
            for name, at in self.positions.items()
        )

    def _by_line(self, block: bytes) -> pl.DataFrame:
        lines = pl.scan_lines(b"\n" + block).slice(1).select(pl.first().str.strip_chars())
        line = pl.first()
        if comment := getattr(self.layout, "comment", None):
            lines = lines.select(pl.when(~line.str.starts_with(comment)).then(line))
        if isinstance(self.layout, Pattern):
            groups = lines.select(line, line.str.extract_groups(self.layout.regex).alias("cell"))
            cells = [pl.col("cell").struct[name] for name in self.positions]
            unmatched = pl.when(pl.all_horizontal(cell.is_null() for cell in cells)).then(line)
            return groups.select(*cells, unmatched.alias(SURPLUS)).collect()
        fields = lines.select(line.str.replace_all(r"\s\s+|\t", " ").str.split(" "))
        return fields.select(
            line.list.get(at, null_on_oob=True).alias(name) for name, at in self.positions.items()
        ).collect()
