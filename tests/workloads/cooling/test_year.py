import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.support import shared, tiger, tiger_error, tiger_json
from tiger.errors import InputError
from tiger.tables.site import load_site
from workloads.cooling.load import at_utilization
from workloads.cooling.weather import Weather, read_weather
from workloads.cooling.year import run_year

HOUR = np.arange("2001-01-31", "2001-02-03", dtype="datetime64[h]")
WEATHER = Weather(HOUR, np.repeat([0.0, 24.0, 0.0], 24))


@pytest.fixture
def weather(tmp_path):
    rows = (f"{hour}:00,{wet_c}" for hour, wet_c in zip(HOUR, WEATHER.wet_bulb_c, strict=True))
    (tmp_path / "weather.csv").write_text("\n".join(["time,wet_bulb_c", *rows]))
    return tmp_path / "weather.csv"


def run(controls=(), **keys):
    site = load_site("pod", {f"plant.{key}": value for key, value in keys.items()})
    return run_year(site, WEATHER, at_utilization(site, 0.6), controls)


def test_the_bill_by_hand():
    year = run(["optimal"])["optimal"]
    cold_kw, hot_kw = year.plant.total_w[[0, 24]] / 1_000
    summary = year.summary()
    assert summary["energy_kwh"] == approx(48 * cold_kw + 24 * hot_kw)
    assert summary["bill"] == approx(0.0596 * summary["energy_kwh"] + 12 * (cold_kw + hot_kw))
    assert summary["co2_kg"] == approx(0.37 * summary["energy_kwh"])
    assert summary["peak_kw"] == approx(hot_kw) and hot_kw > cold_kw
    months = [(month["month"], month["free_cooling_hours"]) for month in summary["months"]]
    assert months == [("Jan", 24), ("Feb", 24)]


def test_optimal_may_take_a_fixed_inlet_that_lies_between_the_steps():
    years = run(["fixed-24.9", "optimal"], fan_speeds=[0.4])
    assert (years["fixed-24.9"].plant.inlet_c == 24.9).all()
    assert (years["optimal"].plant.total_w <= years["fixed-24.9"].plant.total_w).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"chiller_capacity_w": 2e5}, "24 of 72 hours.* 01 February.* is 200.0 kW"),
        ({"cooler_capacity_w": 2e4}, "cooler 0 must take .*cooler_capacity_w is 20.0 kW"),
        ({"tower_capacity_w": 3e4}, "condenser pass 45 °C; plant.tower_capacity_w is 30.0 kW"),
        ({"cpu_max_c": 40}, "plant.cpu_max_c"),
    ],
)
def test_a_plant_too_small_says_what_and_when(keys, message):
    with pytest.raises(InputError, match=f"too small.*{message}"):
        run(**keys)


@pytest.mark.parametrize(
    ("control", "message"), [("optimum", "did you mean 'optimal'"), ("fixed-30", "18 to 26 °C")]
)
def test_bad_controls(control, message):
    with pytest.raises(InputError, match=message):
        run([control])


@pytest.mark.parametrize(
    "name", ["USA_MA_Boston-Logan.Intl.AP.725090_TMY3", "USA_AZ_Phoenix-Sky.Harbor"]
)
def test_optimal_is_least_in_every_hour_of_a_real_year(name):
    site, weather = load_site("pod"), read_weather(shared(f"data/weather/{name}.epw.gz"))
    node_w = np.random.default_rng(0).uniform(450, 738, (8_760, 20)).repeat(20, axis=1)
    years = run_year(site, weather, node_w)
    for year in years.values():
        assert (years["optimal"].plant.total_w <= year.plant.total_w * (1 + 1e-12)).all()
        assert year.summary()["peak_cpu_c"] <= 85 and len(year.summary()["months"]) == 12


def test_the_command_writes_json_hours_and_charts(weather, tmp_path):
    files = "--series", tmp_path / "hours.csv", "--report", tmp_path / "year.html"
    controls = tiger_json("cooling", "pod", "--weather", weather, "--it-kw", 250, *files)[
        "controls"
    ]
    assert list(controls) == ["fixed-22", "fixed-26", "budget", "optimal"]
    hours = pl.read_csv(tmp_path / "hours.csv").filter(control="budget")
    assert hours["it_w"].to_list() == approx([250_000] * 72)
    assert hours["total_w"].sum() / 1_000 == approx(controls["budget"]["energy_kwh"])
    assert f"{controls['optimal']['bill']:,.0f}" in (tmp_path / "year.html").read_text("utf-8")


def test_a_job_simulation_and_its_year_agree(weather, tmp_path):
    (tmp_path / "log.swf").write_text(f"1 0 0 {72 * 3600} 6400 -1 -1 6400 -1 -1 1{' -1' * 7}\n")
    series = tmp_path / "series.csv"
    jobs = tiger_json("jobs", "pod", tmp_path / "log.swf", "--policy", "fcfs", "--series", series)
    tiger("cooling", "pod", "--weather", weather, "--load", series, "--series", tmp_path / "h.csv")
    it_w = pl.read_csv(tmp_path / "h.csv").filter(control="optimal")["it_w"]
    assert it_w.sum() * 3_600 == approx(jobs["policies"]["fcfs"]["it_energy_j"])


def test_two_loads_are_refused(weather):
    options = "--weather", weather, "--it-kw", 1, "--utilization", 1
    assert "only one of" in tiger_error("cooling", "pod", *options)
