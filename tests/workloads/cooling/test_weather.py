from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import shared
from tiger.errors import InputError
from tiger.tables.table import write_table
from workloads.cooling.weather import read_weather

HEADER = ["LOCATION,Nowhere", *["COMMENTS 1,made up"] * 6, "DATA PERIODS,1,1,Data,Sunday,1/1,12/31"]


def hours_of(year):
    start = datetime(year, 1, 1)
    return [start + timedelta(hours=n) for n in range((datetime(year + 1, 1, 1) - start).days * 24)]


def epw(year=2001):
    """Always 20 °C at half humidity. Each month is from another year, as in a typical year."""
    times = hours_of(year)
    return [
        f"{1990 + t.month},{t.month},{t.day},{t.hour + 1},0,?9,20,9.26,50,101325,0" for t in times
    ]


def read(tmp_path, lines, name="weather.csv"):
    (tmp_path / name).write_text("\n".join(lines))
    return read_weather(tmp_path / name)


@pytest.mark.parametrize(("year", "name", "count"), [(2001, "a.epw", 8760), (2004, "a.txt", 8784)])
def test_epw(tmp_path, year, name, count):
    weather = read(tmp_path, HEADER + epw(year), name)
    assert len(weather.hour) == count and str(weather.hour[0]).endswith("01-01T00")
    assert_allclose(weather.wet_bulb_c, 13.8, atol=0.05)


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        (slice(745, 748), "lacks 3 of its 8,760 hours, starting with .* 01:00 on 01 February"),
        (slice(8736, None), "lacks 24 of its 8,760 hours, starting with .* 00:00 on 31 December"),
    ],
)
def test_missing_hours(tmp_path, lost, message):
    rows = epw()
    del rows[lost]
    with pytest.raises(InputError, match=message):
        read(tmp_path, HEADER + rows, "a.epw")


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        (",20,", ",99.9,", "dry_bulb_c is 99.9, which means missing"),
        ("9.26", "99.9", "dew_point_c is 99.9, which means missing"),
        ("101325", "999999", "pressure_pa is 999999, which means missing"),
        (",1,1,3,", ",2,30,3,", "the month has no such day"),
    ],
)
def test_a_bad_epw_row_is_named(tmp_path, good, bad, message):
    rows = epw()
    rows[2] = rows[2].replace(good, bad)
    with pytest.raises(InputError, match=f"row 11: {message}"):
        read(tmp_path, HEADER + rows, "a.epw")


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("wet_bulb_c", "13.8"),
        ("dry_bulb_c,dew_point_c", "20,9.26"),
        ("Dry Bulb,Relative Humidity,pressure_pa", "20,50,101325"),
    ],
)
def test_each_way_to_give_humidity(tmp_path, headings, cells):
    weather = read(tmp_path, [f"time,{headings}", f"2024-03-01 05:00,{cells}"])
    assert_allclose(weather.wet_bulb_c, [13.8], atol=0.05)


def test_rows_are_sorted_and_averaged_by_the_hour(tmp_path):
    rows = ["2024-03-01 06:00,-3", "2024-03-01 05:30,2", "2024-03-01 05:00,4"]
    assert read(tmp_path, ["time,wet_bulb_c", *rows]).wet_bulb_c.tolist() == [3, -3]


def test_a_typical_year_in_a_table(tmp_path):
    rows = [f"{t.replace(year=2020 - t.month)},{t.month}" for t in hours_of(2001)]
    weather = read(tmp_path, ["time,wet_bulb_c", *rows])
    assert len(weather.hour) == 8_760 and (np.diff(weather.wet_bulb_c) >= 0).all()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["time,dry_bulb_c", "2024-03-01,20"], "needs the column wet_bulb_c, or"),
        (["time,wet_bulb_c", "2024-03-01,68"], "row 2: wet_bulb_c is 68, .* check its unit"),
        (["time,dry_bulb_c,humidity", "2024-03-01,20,0.5"], "write 45, not 0.45"),
        (["time,wet_bulb_c", "2024-03-01,5", "2024-03-02,5"], "lacks 23 of its 25 hours"),
        (["time,wet_bulb_c", "2024-03-01,5", "2204-03-01,5"], "over 30 years"),
    ],
)
def test_bad_tables(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, lines)


def test_boston_agrees_with_the_design_wet_bulb_in_its_header():
    weather = read_weather(shared("data/weather/USA_MA_Boston-Logan.Intl.AP.725090_TMY3.epw.gz"))
    assert np.quantile(weather.wet_bulb_c, 0.996) == pytest.approx(24.6, abs=1)


def test_parquet(tmp_path):
    write_table(tmp_path / "w.parquet", {"time": hours_of(2001)[:2], "wet_bulb_c": [3.0, 4.0]})
    assert read_weather(tmp_path / "w.parquet").wet_bulb_c.tolist() == [3, 4]


# By the psychrometric chart, 30 °C at a dew point of 5 °C (20.5% humidity) has these wet bulbs.
SEA_LEVEL_C, HIGH_C = 15.8, 14.5
HIGH_M, HIGH_MBAR = 2_000, 795


def open_meteo(headings, *cells, elevation=0.0):
    return [
        "latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation",
        f"40.0,-105.0,{elevation},0,GMT,GMT",
        "",
        f"time,{headings}",
        *(f"2025-06-01T{hour:02}:00,{row}" for hour, row in enumerate(cells)),
    ]


def tmy3(times, cells=f"30,A,5,20,{HIGH_MBAR}"):
    return [
        f'999999,"MADE-UP FIELD",XX,-7.0,40.0,-105.0,{HIGH_M}',
        "Date (MM/DD/YYYY),Time (HH:MM),Dry-bulb (C),Dry-bulb source,Dew-point (C),RHum (%),"
        "Pressure (mbar)",
        *(f"{t:%m/%d}/{1984 + 2 * t.month},{t.hour + 1:02}:00,{cells}" for t in times),
    ]


def pvgis(times):
    return [
        "Latitude (decimal degrees): 40.000",
        f"Elevation (m): {HIGH_M}",
        "month,year",
        *(f"{month},{2020 - month}" for month in range(1, 13)),
        "time(UTC),T2m,RH,G(h),SP",
        *(f"{2020 - t.month}{t:%m%d:%H%M},30.0,20.5,0.0,{HIGH_MBAR}00.0" for t in times),
        "",
        "T2m: 2-m air temperature (degree Celsius)",
        "SP: Surface (air) pressure (Pa)",
        "",
        "PVGIS (c) European Union, 2001-2025",
    ]


def nsrdb(times):
    return [
        "Source,Location ID,Time Zone,Elevation,Temperature Units,Pressure Units",
        "NSRDB,1,-7,0,c,mbar",
        "Year,Month,Day,Hour,Minute,Dew Point,Temperature,Pressure,,",
        *(f"{t.year},{t.month},{t.day},{t.hour},30,5,30,{HIGH_MBAR},," for t in times),
    ]


DAY = hours_of(2001)[:24]
AIR = "temperature_2m (°C),dew_point_2m (°C)"
DOWNLOADS = {
    "open-meteo": open_meteo(
        "temperature_2m (°C),relative_humidity_2m (%),surface_pressure (hPa)",
        *[f"30.0,20.5,{HIGH_MBAR}"] * 24,
    ),
    "in fahrenheit": open_meteo(
        "temperature_2m (°F),dewpoint_2m (°F)", *["86,41"] * 24, elevation=HIGH_M
    ),
    "with pressure at sea level": open_meteo(
        f"{AIR},pressure_msl (hPa)", *["30,5,1013"] * 24, elevation=HIGH_M
    ),
    "with days to come, and a daily table": [
        *open_meteo(AIR, *["30,5"] * 24, elevation=HIGH_M),
        *("2025-06-02T00:00,NaN,NaN", "", "time,temperature_2m_max (°C),sunrise (iso8601)"),
        "2025-06-01,35.0,2025-06-01T05:30",
    ],
    "tmy3": tmy3(DAY),
    "tmy3 with readings missing": tmy3(DAY, "30,A,-9900,20.5,-9900"),
    "pvgis": pvgis(DAY),
    "pvgis without pressure": [line.replace(",SP", ",X") for line in pvgis(DAY)],
    "nsrdb": nsrdb(DAY),
    "nsrdb, joined": nsrdb(DAY[:12]) + nsrdb(DAY[12:]),
    "nasa power": [
        *("-BEGIN HEADER-", "T2M  Temperature at 2 Meters (C)", "-END HEADER-"),
        "YEAR,MO,DY,HR,T2M,RH2M,PS",
        *(f"2001,1,1,{hour},30,20.5,79.5" for hour in range(24)),
    ],
}


@pytest.mark.parametrize("source", DOWNLOADS)
def test_downloads_are_read_at_their_own_pressure(tmp_path, source):
    weather = read(tmp_path, DOWNLOADS[source])
    assert_allclose(weather.wet_bulb_c, [HIGH_C] * 24, atol=0.15)
    assert str(weather.hour[0]).endswith("-01T00")


def test_sea_level_is_assumed_only_where_nothing_else_is_known(tmp_path):
    assert_allclose(read(tmp_path, open_meteo(AIR, "30,5")).wet_bulb_c, [SEA_LEVEL_C], atol=0.15)


@pytest.mark.parametrize("form", [tmy3, pvgis])
def test_a_downloaded_typical_year_has_twelve_months(tmp_path, form):
    hour = read(tmp_path, form(hours_of(2001))).hour
    assert (len(hour), str(hour[0]), str(hour[-1])) == (8_760, "2001-01-01T00", "2001-12-31T23")


def test_a_leap_year_may_lack_its_leap_day(tmp_path):
    times = [t for t in hours_of(2020) if (t.month, t.day) != (2, 29)]
    assert len(read(tmp_path, nsrdb(times)).hour) == 8_760


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (open_meteo(AIR, "30,5", "NaN,5", "30,5"), "lacks 1 of its 3 hours"),
        (open_meteo("temperature_2m (°R),dew_point_2m (°C)", "30,5"), "no known unit of temp"),
        (["location_id,time,wet_bulb", "0,2025-06-01,5", "1,2025-06-01,9"], "holds 2 locations"),
        (["time,temperature,dew_point", "2025-06-01,68,59"], "check its unit"),
    ],
)
def test_bad_downloads(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, lines)
