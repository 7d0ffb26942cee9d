from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import shared
from tiger.errors import InputError
from tiger.tables.table import write_table
from workloads.cooling.weather import read_weather

HEADER = ["LOCATION,Nowhere", *["COMMENTS 1,made up"] * 7]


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
