import numpy as np
import polars as pl
import pytest

from tests.support import tiger, tiger_error, tiger_json
from tiger.errors import InputError
from tiger.tables.site import load_site
from tiger.units import DAY_S, HOUR_S
from workloads.traces.stats import trace_stats
from workloads.traces.zipf import Zipf


def table(workload):
    return pl.concat(workload.trace().frames())


@pytest.mark.parametrize("skew", [0.6, 1.2])
def test_popularity_follows_the_finite_law(skew):
    workload = Zipf(files=200, rate_per_s=2, skew=skew, write_share=0.25)
    files, figures = workload.files_table(), trace_stats(workload.trace())
    weight = np.arange(1, 201) ** -skew
    np.testing.assert_allclose(files["rate_per_s"].sort(descending=True), 2 * weight / weight.sum())
    seen = workload.trace().files_table()["rate_per_s"]
    assert ((seen - files["rate_per_s"]).abs() < 5 * (files["rate_per_s"] / DAY_S).sqrt()).all()
    assert figures["skew"] == pytest.approx(skew, abs=0.03)
    assert figures["writes"] / figures["requests"] == pytest.approx(0.25, abs=0.01)
    assert files["size_bytes"].mean() == pytest.approx(1e6, rel=1e-3)
    assert files.select(pl.corr("size_bytes", "rate_per_s", method="spearman")).item() < -0.7


def test_the_seed_decides_the_trace():
    assert table(Zipf(duration_s=500, seed=1)).equals(table(Zipf(duration_s=500, seed=1)))
    assert not table(Zipf(duration_s=500, seed=1)).equals(table(Zipf(duration_s=500, seed=2)))


def test_the_daily_cycle_keeps_the_mean():
    hourly = np.bincount((table(Zipf(daily_swing=0.5))["time_s"] // HOUR_S).cast(int)) / HOUR_S
    assert [hourly[0], hourly[12], hourly.mean()] == pytest.approx([0.5, 1.5, 1.0], rel=0.08)


def test_a_shift_changes_the_popular_files_and_keeps_the_utilisation():
    workload = Zipf(files=500, duration_s=4_000, skew=1, shift_period_s=2_000, shift_share=1)
    requests = table(workload.at_utilization(load_site("small"), 0.02))
    halves = requests.with_columns(late=pl.col("time_s") >= 2_000).partition_by("late")
    assert halves[0]["name"].mode()[0] != halves[1]["name"].mode()[0]
    for half in halves:
        busy_s = (0.012 + half["size_bytes"] / 250e6).sum()
        assert busy_s / (24 * 2_000) == pytest.approx(0.02, rel=0.03)


@pytest.mark.parametrize(
    "fields", [{"files": 0}, {"skew": np.nan}, {"utilization": 0.5}, {"rate_per_s": 1e8}]
)
def test_bad_settings_are_refused(fields):
    with pytest.raises(InputError):
        Zipf(**fields).trace()


def test_the_commands_make_convert_and_describe_a_trace(tmp_path):
    def run(command):
        return tiger_json("trace", *command.split(), cwd=tmp_path)

    made = run("zipf --out t.csv.gz --files-out f.csv --count 50 --duration 10m --write-share 0.5")
    assert run("stats t.csv.gz --files f.csv") == made
    assert pl.read_csv(tmp_path / "f.csv").columns == ["name", "size_bytes", "rate_per_s"]
    converted = run("convert t.csv.gz --out t.parquet --time-scale 0.5")
    assert (converted["requests"], converted["span_s"]) == (made["requests"], made["span_s"] / 2)
    assert f"{made['reads']}" in tiger("trace", "stats", tmp_path / "t.parquet").stdout
    same = tmp_path / "t.parquet"
    assert "would be overwritten" in tiger_error("trace", "convert", same, "--out", same)
