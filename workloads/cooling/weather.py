"""Reads hourly weather from an EPW file or a table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tiger.arrays import Floats
from tiger.errors import InputError
from tiger.tables.columns import TIME_HEADINGS
from tiger.tables.table import ROW, Date, Fields, Integer, Number, read_table
from tiger.tables.text import head
from tiger.thermal.psychrometrics import SEA_LEVEL_PA, saturation_pa, wet_bulb_c
from tiger.units import HOUR_S

Hours = NDArray[np.datetime64]

YEARS_MAX = 30
_EPW_HEADER_LINES = 8
_EPW_MISSING = {"dry_bulb_c": 99.9, "dew_point_c": 99.9, "pressure_pa": 999_999}
_EPW_COLUMNS = (
    Integer("month", at=1, minimum=1, maximum=12),
    Integer("day", at=2, minimum=1, maximum=31),
    Integer("hour", at=3, minimum=1, maximum=24),
    Number("dry_bulb_c", at=6, minimum=-np.inf),
    Number("dew_point_c", at=7, minimum=-np.inf),
    Number("pressure_pa", at=9),
)
_TABLE_COLUMNS = (
    Date("time", aliases=TIME_HEADINGS),
    Number("wet_bulb_c", aliases=("wet_bulb",), minimum=-np.inf, required=False),
    Number("dry_bulb_c", aliases=("dry_bulb", "temperature_c"), minimum=-np.inf, required=False),
    Number("dew_point_c", aliases=("dew_point",), minimum=-np.inf, required=False),
    Number("humidity_percent", aliases=("relative_humidity", "humidity"), required=False),
    Number("pressure_pa", required=False),
)
_RANGES = {
    "wet_bulb_c": (-70, 40),
    "dry_bulb_c": (-70, 70),
    "dew_point_c": (-70, 70),
    "humidity_percent": (0, 110),
    "pressure_pa": (31_000, 120_000),
}


@dataclass(frozen=True, eq=False)
class Weather:
    """Consecutive hours, each named by its start."""

    hour: Hours
    wet_bulb_c: Floats


def read_weather(path: str | Path) -> Weather:
    """Several readings in one hour are averaged. An hour with none is an error."""
    path = Path(path)
    is_epw = ".epw" in map(str.lower, path.suffixes) or (
        "".join(head(path)[:1]).lstrip('"').startswith("LOCATION")
    )
    return _read_epw(path) if is_epw else _read_table(path)


def _read_epw(path: Path) -> Weather:
    rows = read_table(path, _EPW_COLUMNS, Fields(skip_lines=_EPW_HEADER_LINES), numbered=True)
    for name, code in _EPW_MISSING.items():
        if len(coded := rows.filter(pl.col(name) >= code)):
            raise InputError(
                f"{path}: row {coded[ROW][0]}: {name} is {code:g}, which means missing in EPW; "
                f"fill it in (rows like it: {len(coded):,})"
            )
    hour = _in_one_year(path, rows, rows["month"], rows["day"], rows["hour"] - 1)
    year = hour[0].astype("datetime64[Y]")
    return _hourly(path, hour, _wet_bulb_c(path, rows), year, year + 1)


def _read_table(path: Path) -> Weather:
    rows = read_table(path, _TABLE_COLUMNS, numbered=True)
    hour = (rows["time"].to_numpy() // HOUR_S).astype(np.int64).astype("datetime64[h]")
    times = pl.Series(hour.astype("datetime64[ms]")).dt
    # A typical year joins whole months from different years.
    if hour.max() - hour.min() > np.timedelta64(366, "D") and len(rows) in (8_760, 8_784):
        hour = _in_one_year(path, rows, times.month(), times.day(), times.hour())
    if hour.max() - hour.min() > np.timedelta64(YEARS_MAX * 366, "D"):
        raise InputError(f"{path}: runs from {hour.min()} to {hour.max()}, over {YEARS_MAX} years")
    return _hourly(path, hour, _wet_bulb_c(path, rows), hour.min(), hour.max() + 1)


def _in_one_year(
    path: Path, rows: pl.DataFrame, month: pl.Series, day: pl.Series, hour: pl.Series
) -> Hours:
    """Lay the dates on one calendar, which has a 29 February only if they do."""
    year = "2000" if ((month == 2) & (day == 29)).any() else "2001"
    months = np.datetime64(year, "M") + (month.to_numpy().astype(int) - 1)
    days = months.astype("datetime64[D]") + (day.to_numpy().astype(int) - 1)
    if len(wrong := np.flatnonzero(days.astype("datetime64[M]") != months)):
        raise InputError(f"{path}: row {rows[ROW][int(wrong[0])]}: the month has no such day")
    return np.asarray(days.astype("datetime64[h]") + hour.to_numpy().astype(int))


def _wet_bulb_c(path: Path, rows: pl.DataFrame) -> Floats:
    values = {name: rows[name].to_numpy() for name in _RANGES if name in rows}
    for name, column in values.items():
        low, high = _RANGES[name]
        if len(wrong := rows.filter((column < low) | (column > high))):
            raise InputError(
                f"{path}: row {wrong[ROW][0]}: {name} is {wrong[name][0]:g}, "
                f"outside {low:,} to {high:,}; check its unit"
            )
    if "wet_bulb_c" in values:
        return values["wet_bulb_c"]
    if "dry_bulb_c" not in values or not values.keys() & {"dew_point_c", "humidity_percent"}:
        needs = "wet_bulb_c, or dry_bulb_c with dew_point_c or humidity_percent"
        raise InputError(f"{path}: needs the column {needs}")
    if "dew_point_c" in values:
        vapour_pa = saturation_pa(values["dew_point_c"])
    elif values["humidity_percent"].max() > 1:
        vapour_pa = saturation_pa(values["dry_bulb_c"]) * values["humidity_percent"] / 100
    else:
        raise InputError(f"{path}: humidity_percent never passes 1; write 45, not 0.45")
    pressure_pa = values.get("pressure_pa", np.array(SEA_LEVEL_PA))
    return wet_bulb_c(values["dry_bulb_c"], vapour_pa, pressure_pa)


def _hourly(
    path: Path, hour: Hours, wet_c: Floats, start: np.datetime64, end: np.datetime64
) -> Weather:
    every = np.arange(start, end, dtype="datetime64[h]")
    at = (hour - every[0]).astype(int)
    readings = np.bincount(at, minlength=len(every))
    if len(missing := every[readings == 0]):
        raise InputError(
            f"{path}: lacks {len(missing):,} of its {len(every):,} hours, "
            f"starting with {describe(missing[0])}"
        )
    return Weather(every, np.bincount(at, wet_c) / readings)


def describe(hour: np.datetime64) -> str:
    """Without the year, which a typical year does not have."""
    return f"the hour from {hour.item():%H:%M on %d %B}"
