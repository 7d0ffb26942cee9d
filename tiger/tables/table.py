"""The one reader and writer of tables: CSV, optionally compressed, or Parquet."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from tiger.errors import InputError
from tiger.progress import Progress, unwatched
from tiger.tables import text
from tiger.tables.columns import FORMULA, Column, Integer, Number, Text, TidyText, Word
from tiger.tables.dates import Date
from tiger.tables.dialect import Dialect
from tiger.tables.headings import ColumnPositions, Headings, mapped
from tiger.tables.layouts import (
    BY_POSITION,
    SURPLUS,
    Fields,
    Header,
    Pattern,
    Splitter,
    TextFormat,
    read_header,
)

__all__ = [
    "ROW",
    "TOTAL",
    "Column",
    "Date",
    "Fields",
    "Header",
    "Integer",
    "Number",
    "Pattern",
    "Text",
    "TextFormat",
    "TidyText",
    "Word",
    "columns_in",
    "read_batches",
    "read_table",
    "write_table",
]

ROW = "row"
"""The column that `numbered` adds: each row's place in the file, as a spreadsheet counts it."""
_HEADER = Header()
TOTAL = r"(?i)^\W*(grand |sub)?(totals?|sum)\b[^./]*$"
_PARQUET_BATCH_ROWS = 1 << 19


def read_table(
    path: str | Path,
    columns: Sequence[Column],
    layout: TextFormat = _HEADER,
    *,
    mapping: Mapping[str, str] | None = None,
    skipped: Counter[str] | None = None,
    numbered: bool = False,
) -> pl.DataFrame:
    """Read a whole table, and refuse a row of totals at its end. See `read_batches`."""
    batches = read_batches(path, columns, layout, mapping=mapping, skipped=skipped, numbered=True)
    table = pl.concat(batches)
    rows = table.drop_in_place(ROW)  # `drop` would copy the batches into one
    if _ends_with_totals(table):
        raise InputError(f"{path}: row {rows[-1]} is the total of the others; remove it")
    return table.insert_column(0, rows) if numbered else table


def read_batches(
    path: str | Path,
    columns: Sequence[Column],
    layout: TextFormat = _HEADER,
    *,
    mapping: Mapping[str, str] | None = None,
    skipped: Counter[str] | None = None,
    numbered: bool = False,
    progress: Progress = unwatched,
) -> Iterator[pl.DataFrame]:
    """Read a table in bounded memory.

    A bad row raises `InputError` with its place. Pass `skipped` to leave such rows out instead,
    and count them there by reason. A table with no good row is refused either way.

    `mapping` gives the user's own heading for a column, or its position from 1.
    """
    path, row_count = Path(path), 0
    with _explained(path):
        if mapping:
            columns = mapped(columns, mapping)
            layout = BY_POSITION if isinstance(columns[0].at, int) else layout
        if text.is_parquet(path):
            places = Headings(list(pl.read_parquet_schema(path))).places(columns)
            parts, dialect = _parquet_cells(path, places, progress), Dialect(escaped=False)
        else:
            splitter = Splitter(text.head(path), columns, layout)
            places, dialect = splitter.places, splitter.dialect
            parts = _text_cells(path, splitter, skipped, progress)
        for cells in parts:
            batch = _checked(cells, places.columns, layout, dialect, skipped)
            row_count += len(batch)
            if len(batch):
                yield batch if numbered else batch.drop(ROW)
        if row_count == 0:
            reasons = "".join(f"; in {n:,}, {why}" for why, n in (skipped or {}).items())
            raise InputError(f"has no rows that can be read{reasons}" if reasons else "has no rows")


def columns_in(path: str | Path, columns: Sequence[Column]) -> set[str]:
    """The names of those columns that a table's header has."""
    path = Path(path)
    with _explained(path):
        if text.is_parquet(path):
            headings = Headings(list(pl.read_parquet_schema(path)))
        else:
            headings = read_header(text.head(path), columns).headings
    return {column.name for column in columns if headings.has(column)}


def write_table(
    path: str | Path, table: pl.DataFrame | Mapping[str, Any] | Iterable[pl.DataFrame]
) -> None:
    """Write a frame, named columns or a stream of frames, in the format that the suffix names.

    The file appears whole or not at all.
    """
    path = Path(path)
    frames = [pl.DataFrame(table)] if isinstance(table, pl.DataFrame | Mapping) else table
    with text.writing(path) as stream:
        if path.suffix.lower() == ".parquet":
            pl.concat(frames).write_parquet(stream)
        else:
            for at, frame in enumerate(frames):
                _as_text(frame).write_csv(stream, include_header=at == 0)


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before whatever a spreadsheet would run. `Text` takes it off again."""
    frame = frame.rename(lambda heading: re.sub(f"^(?={FORMULA})", "'", heading))
    cells = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
    # Searching is much quicker than replacing, and seldom finds anything.
    if not any(found.any() for found in frame.select(cells.str.contains(f"^{FORMULA}"))):
        return frame
    return frame.with_columns(cells.str.replace(f"^({FORMULA})", "'$1"))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, pl.exceptions.PolarsError) as error:
        message = str(error).splitlines()[0].removeprefix(f"{path}: ")
        raise InputError(f"{path}: {message}") from None


def _ends_with_totals(table: pl.DataFrame) -> bool:
    """A label and one sum show it, or else sums in every column of a few."""
    last, others = table.tail(1), table.head(-1)
    labels = last.select(pl.col(pl.String).str.contains(TOTAL))
    is_labelled = any(label.any() for label in labels)
    numbers = [column for column in last if column.dtype.is_numeric() and column[0]]
    if not is_labelled and (len(numbers) < 2 or len(others) < 3):
        return False
    are_sums = (
        math.isclose(column[0], others[column.name].cast(pl.Float64).sum(), rel_tol=1e-6)
        for column in numbers
    )
    return any(are_sums) if is_labelled else all(are_sums)


def _parquet_cells(
    path: Path, places: ColumnPositions, progress: Progress
) -> Iterator[pl.DataFrame]:
    table = pl.scan_parquet(path, glob=False)
    table = table.select(pl.nth(at).alias(name) for name, at in places.positions.items())
    row_count = table.select(pl.len()).collect().item()
    for start in range(0, row_count, _PARQUET_BATCH_ROWS):
        cells = places.joined(table.slice(start, _PARQUET_BATCH_ROWS).collect())
        yield cells.with_row_index(ROW, start + 1)
        progress(start / row_count)


def _text_cells(
    path: Path, splitter: Splitter, skipped: Counter[str] | None, progress: Progress
) -> Iterator[pl.DataFrame]:
    row, lines_to_skip = splitter.skip_lines + 1, splitter.skip_lines
    for block in text.blocks(path, text.BLOCK_BYTES, progress):
        while lines_to_skip and block:
            block, lines_to_skip = block.partition(b"\n")[2], lines_to_skip - 1
        if not block.isascii():
            lossy = skipped is not None
            block = (
                block.decode(errors="replace") if lossy else text.decode(block, path, row)
            ).encode()
        cells = splitter.cells(block).with_row_index(ROW, row)
        row += len(cells)
        yield _without_blank_rows(cells)


def _without_blank_rows(cells: pl.DataFrame) -> pl.DataFrame:
    filled = pl.repeat(False, len(cells), eager=True)
    for column in cells.drop(ROW):
        solid = (
            column.str.strip_chars() != "" if column.dtype == pl.String else column.is_not_null()
        )
        filled |= solid.fill_null(False)
        if filled.all():
            return cells
    return cells.filter(filled)


def _checked(
    cells: pl.DataFrame,
    columns: Sequence[Column],
    layout: TextFormat,
    dialect: Dialect,
    skipped: Counter[str] | None,
) -> pl.DataFrame:
    """Parse each column, and refuse or drop the rows with a fault."""
    values, faults = [cells[ROW]], []
    if SURPLUS in cells and cells[SURPLUS].count():
        surplus = "does not fit the format" if isinstance(layout, Pattern) else "has extra fields"
        faults.append((f"the line {surplus}", cells[SURPLUS].str.strip_chars() != "", SURPLUS))
    for column in columns:
        values.append(column.parse(cells[column.name], dialect).alias(column.name))
        for reason, mask in column.faults(cells[column.name], values[-1], dialect):
            faults.append((f"{column.heading} {reason}", mask, column.name))
    faults = [(reason, mask.fill_null(False), name) for reason, mask, name in faults if mask.any()]
    table = pl.DataFrame(values)
    if not faults:
        return table
    if skipped is None:
        reason, mask, name = min(faults, key=lambda fault: fault[1].arg_true()[0])
        first = cells.filter(mask).row(0, named=True)
        shown = f": {str(first[name])[:60]!r}" if first[name] not in (None, "") else ""
        raise InputError(f"row {first[ROW]}: {reason}{shown}")
    bad = pl.repeat(False, len(table), eager=True)
    for reason, mask, _ in faults:
        skipped += Counter({reason: int((mask & ~bad).sum())})
        bad |= mask
    return table.filter(~bad)
