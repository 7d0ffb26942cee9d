"""Reads logged readings, a table for each host, onto one grid of equal steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tiger.arrays import Bools, Floats, Ints
from tiger.errors import InputError
from tiger.tables.columns import GAPS
from tiger.tables.dates import TIME_HEADINGS
from tiger.tables.headings import split_note
from tiger.tables.table import ROW, Column, Date, Number, read_table
from tiger.tables.text import COMPRESSIONS
from tiger.tables.units import find_unit, split_name

TRAINING_SHARE = 0.7
ROWS_MIN = 20
CELLS_MAX = 5_000_000
_SUFFIXES = (*COMPRESSIONS, ".csv", ".tsv", ".txt", ".parquet")


@dataclass(frozen=True, eq=False)
class Logs:
    """The axes are step and host. A step that a log lacks is NaN."""

    hosts: list[str]
    reading_c: Floats
    load: Floats
    row: Ints
    for_training: Bools


def read_logs(
    paths: Sequence[Path],
    temperature: str,
    loads: Sequence[str],
    time: str | None = None,
    aligned: bool = False,
) -> Logs:
    """`aligned` puts readings of the same time on the same step, as neighbours need."""
    tables = [_read(path, temperature, loads, time) for path in paths]
    times = [table["time"].to_numpy() for table in tables]
    steps = [_steps(each) for each in times]
    if aligned:
        start, interval = min(t[0] for t in times), np.median(np.diff(times[0]))
        steps = [np.rint((each - start) / interval).astype(int) for each in times]
    shape = max(int(step[-1]) for step in steps) + 1, len(paths)
    if shape[0] * shape[1] > CELLS_MAX:
        raise InputError(
            f"the logs span {shape[0]:,} steps on {shape[1]:,} hosts, past the limit of "
            f"{CELLS_MAX:,} readings; look for a wrong date, or use a shorter period"
        )
    values = np.full((*shape, 1 + len(loads)), np.nan)
    row, for_training = np.zeros(shape, int), np.zeros(shape, bool)
    for host, (table, step) in enumerate(zip(tables, steps, strict=True)):
        values[step, host] = table.drop(ROW, "time").to_numpy()
        row[step, host] = table[ROW].to_numpy()
        for_training[step[: int(TRAINING_SHARE * len(step))], host] = True
    return Logs([_host(path) for path in paths], values[..., 0], values[..., 1:], row, for_training)


def _read(path: Path, temperature: str, loads: Sequence[str], time: str | None) -> pl.DataFrame:
    aliases = () if time else ("time_s", *TIME_HEADINGS)
    columns: list[Column] = [Date("time", at=time, aliases=aliases, required=bool(time))]
    readings = [Number("reading_c", at=temperature)]
    for at, load in enumerate(loads):
        unit = find_unit(split_note(load)[1] or load.rpartition("_")[2]) or split_name(load)[1]
        readings.append(Number(f"load {at}", at=load, unit=unit, any_unit=True))
    columns += [replace(r, minimum=-np.inf, nullable=True, missing=GAPS) for r in readings]
    table = read_table(path, columns, numbered=True)
    if "time" not in table:
        table = table.with_row_index("time")
    # The end of summer time repeats a few. Many mean several hosts, or a date with no clock.
    if table["time"].n_unique() < 0.9 * len(table):
        raise InputError(f"{path}: many rows have the same time; give each host its own file")
    table = table.unique("time", keep="first").sort("time")
    for column in columns[1:]:
        if (count := table[column.name].count()) < ROWS_MIN:
            raise InputError(f"{path}: {column.at} has {count} values; it needs {ROWS_MIN}")
    return table


def _steps(time: Floats) -> Ints:
    """Each reading's step, where a step is the usual interval."""
    intervals = np.diff(time)
    strides = np.clip(np.rint(intervals / np.median(intervals)), 1, CELLS_MAX)
    return np.append(0, strides.cumsum()).astype(int)


def _host(path: Path) -> str:
    while path.suffix.lower() in _SUFFIXES:
        path = path.with_suffix("")
    return path.name
