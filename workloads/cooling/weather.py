"""Reads hourly weather from an EPW file or a table, such as a weather service's download."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tiger.arrays import Floats
from tiger.errors import InputError
from tiger.tables.columns import GAPS
from tiger.tables.dates import TIME_HEADINGS
from tiger.tables.dialect import NUMBER, find_separator, split_line
from tiger.tables.table import ROW, Date, Fields, Header, Integer, Number, Text, read_table
from tiger.tables.text import head
from tiger.thermal.psychrometrics import saturation_pa, standard_pressure_pa, wet_bulb_c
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
# Open-Meteo, TMY3, PVGIS, NSRDB, SAM and NASA POWER. Pressure at sea level is not among them.
_ALIASES = {
    "wet_bulb_c": "wet_bulb wet_bulb_temperature wet_bulb_temperature_2m twet",
    "dry_bulb_c": "dry_bulb temperature_c dry_bulb_temperature temperature_2m t2m tdry "
    "air_temperature ambient_temperature temperature temp",
    "dew_point_c": "dew_point dew_point_temperature dew_point_2m t2mdew tdew",
    "humidity_percent": "relative_humidity humidity relative_humidity_2m rhum rh rh2m",
    "pressure_pa": "surface_pressure station_pressure air_pressure pressure sp ps",
}
COLUMNS = (
    Date("time", aliases=(*TIME_HEADINGS, "observation_time")),
    *(
        Number(
            name,
            aliases=tuple(aliases.split()),
            minimum=-np.inf,
            required=False,
            nullable=True,
            missing=GAPS,
        )
        for name, aliases in _ALIASES.items()
    ),
    Text("location_id", required=False, nullable=True),
)
_RANGES = {
    "wet_bulb_c": (-70, 40),
    "dry_bulb_c": (-70, 70),
    "dew_point_c": (-70, 70),
    "humidity_percent": (0, 110),
    "pressure_pa": (31_000, 120_000),
}
_MISSING_CODE_MAX = -500  # Such as TMY3's -9900 and NASA's -999, even after a change of unit.
_TMY3_STATION_FIELDS = 7
_PRESSURE_UNITS_PA = {35: 3_386.389, 120: 1_000, 1_200: 100}
"""Inches of mercury, kilopascals and millibars, by the most that the air can measure in each."""


@dataclass(frozen=True, eq=False)
class Weather:
    """Consecutive hours, each named by its start. 29 February may be left out."""

    hour: Hours
    wet_bulb_c: Floats


def read_weather(path: str | Path, columns: Mapping[str, str] | None = None) -> Weather:
    """Several readings in one hour are averaged. An hour with none is an error.

    `columns` maps the names of a table's columns to its own headings.
    """
    path = Path(path)
    marks = (at for at, line in enumerate(head(path), 1) if re.match(r'"?DATA PERIODS', line))
    header_lines = next(marks, 0)
    if columns or not (header_lines or ".epw" in map(str.lower, path.suffixes)):
        return _read_table(path, columns)
    return _read_epw(path, header_lines or _EPW_HEADER_LINES)


def _read_epw(path: Path, header_lines: int) -> Weather:
    rows = read_table(path, _EPW_COLUMNS, Fields(skip_lines=header_lines), numbered=True)
    for name, code in _EPW_MISSING.items():
        if len(coded := rows.filter(pl.col(name) >= code)):
            raise InputError(
                f"{path}: row {coded[ROW][0]}: {name} is {code:g}, which means missing in EPW; "
                f"fill it in (rows like it: {len(coded):,})"
            )
    hour = _in_one_year(path, rows, rows["month"], rows["day"], rows["hour"] - 1)
    year = hour[0].astype("datetime64[Y]")
    return _hourly(path, hour, _wet_bulb_c(path, rows), year, year + 1)


def _read_table(path: Path, mapping: Mapping[str, str] | None) -> Weather:
    rows = read_table(path, COLUMNS, Header(notes=True), mapping=mapping, numbered=True)
    if "location_id" in rows and (count := rows["location_id"].n_unique()) > 1:
        raise InputError(f"{path}: holds {count} locations; give it one")
    hour = _hours(path, rows)
    readings = pl.col(name for name in _ALIASES if name in rows)
    rows = rows.with_columns(pl.when(readings > _MISSING_CODE_MAX).then(readings).name.keep())
    wet_c = _wet_bulb_c(path, _with_pressure(path, rows))
    # An archive's latest days are often still empty.
    hour, wet_c = hour[~np.isnan(wet_c)], wet_c[~np.isnan(wet_c)]
    return _hourly(path, hour, wet_c, hour.min(), hour.max() + 1)


def _hours(path: Path, rows: pl.DataFrame) -> Hours:
    time_h = rows["time"].to_numpy() / HOUR_S
    # Days that run from 01:00 to 24:00, as in TMY3, name each hour by its end.
    is_ending = time_h[0] % 24 == 1 and time_h[-1] % 24 == 0 and len(rows) % 24 == 0
    hour: Hours = (time_h // 1 - is_ending).astype(np.int64).astype("datetime64[h]")
    # A typical year joins whole months from different years.
    months = np.unique(hour.astype("datetime64[M]")).astype(np.int64)
    if len(np.unique(months % 12)) == len(months) <= months[-1] - months[0]:
        times = pl.Series(hour.astype("datetime64[ms]")).dt
        hour = _in_one_year(path, rows, times.month(), times.day(), times.hour())
    if hour.max() - hour.min() > np.timedelta64(YEARS_MAX * 366, "D"):
        raise InputError(f"{path}: runs from {hour.min()} to {hour.max()}, over {YEARS_MAX} years")
    return hour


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


def _with_pressure(path: Path, rows: pl.DataFrame) -> pl.DataFrame:
    """Gaps take the usual pressure: that of the readings, or else of the site's elevation."""
    if "pressure_pa" not in rows or not rows["pressure_pa"].count():
        return rows.with_columns(pressure_pa=standard_pressure_pa(_elevation_m(head(path))))
    pressure = pl.col("pressure_pa")
    # NSRDB's millibars and NASA's kilopascals have no unit in the header, but their size tells.
    most = rows.select(pressure.max()).item()
    scale = next((pa for limit, pa in _PRESSURE_UNITS_PA.items() if most <= limit), 1)
    return rows.with_columns(pressure.fill_null(pressure.median()) * scale)


def _elevation_m(lines: list[str]) -> float:
    """From the lines above the header: beside its name, under it, or in TMY3's station line."""
    separator = find_separator(lines, ",;\t")
    rows = [[cell.strip() for cell in split_line(line, separator)] for line in lines[:30]]
    found = re.findall(r"(?im)^\W*elevation\b[^\n]*[:=]\s*(-?[\d.]+)", "\n".join(lines[:30]))
    for names, cells in pairwise(rows):
        found += [c for n, c in zip(names, cells, strict=False) if n.lower() == "elevation"]
    if rows[1:] and rows[1][:1] == ["Date (MM/DD/YYYY)"]:
        found += rows[0][_TMY3_STATION_FIELDS - 1 : _TMY3_STATION_FIELDS]
    heights_m = (float(cell.replace(",", ".")) for cell in found if NUMBER.fullmatch(cell))
    return next((height_m for height_m in heights_m if -500 < height_m < 9_000), 0.0)


def _wet_bulb_c(path: Path, rows: pl.DataFrame) -> Floats:
    """NaN where a row has too few readings."""
    absent = np.full(len(rows), np.nan)
    values = {name: rows[name].to_numpy() if name in rows else absent for name in _RANGES}
    wet_c, dry_c, dew_c, humidity_percent, pressure_pa = values.values()
    for name, column in values.items():
        _check_range(path, rows, name, np.where(np.isnan(wet_c), column, np.nan))
    from_dew = ~np.isnan(dew_c)
    from_humidity = np.isnan(wet_c) & ~from_dew & ~np.isnan(humidity_percent)
    if from_humidity.any() and np.nanmax(humidity_percent) <= 1:
        raise InputError(f"{path}: humidity_percent never passes 1; write 45, not 0.45")
    vapour_pa = np.where(
        from_dew, saturation_pa(dew_c), saturation_pa(dry_c) * humidity_percent / 100
    )
    worked_out = np.isnan(wet_c) & ~np.isnan(vapour_pa)
    wet_c = np.where(worked_out, wet_bulb_c(dry_c, vapour_pa, pressure_pa), wet_c)
    if np.isnan(wet_c).all():
        needs = "wet_bulb_c, or dry_bulb_c with dew_point_c or humidity_percent"
        raise InputError(f"{path}: needs the column {needs}; name others with --column")
    _check_range(path, rows, "wet_bulb_c", wet_c)
    return wet_c


def _check_range(path: Path, rows: pl.DataFrame, name: str, values: Floats) -> None:
    low, high = _RANGES[name]
    for at in np.flatnonzero((values < low) | (values > high)).tolist():
        raise InputError(
            f"{path}: row {rows[ROW][at]}: {name} is {values[at]:g}, "
            f"outside {low:,} to {high:,}; check its unit"
        )


def _hourly(
    path: Path, hour: Hours, wet_c: Floats, start: np.datetime64, end: np.datetime64
) -> Weather:
    every = np.arange(start, end, dtype="datetime64[h]")
    # NSRDB leaves out 29 February unless it is asked for.
    if not _is_leap_day(hour).any():
        every = every[~_is_leap_day(every)]
    at = np.searchsorted(every, hour)
    readings = np.bincount(at, minlength=len(every))
    if len(missing := every[readings == 0]):
        raise InputError(
            f"{path}: lacks {len(missing):,} of its {len(every):,} hours, "
            f"starting with {describe(missing[0])}"
        )
    return Weather(every, np.bincount(at, wet_c) / readings)


def _is_leap_day(hour: Hours) -> NDArray[np.bool_]:
    times = pl.Series(hour.astype("datetime64[ms]")).dt
    return ((times.month() == 2) & (times.day() == 29)).to_numpy()


def describe(hour: np.datetime64) -> str:
    """Without the year, which a typical year does not have."""
    return f"the hour from {hour.item():%H:%M on %d %B}"
