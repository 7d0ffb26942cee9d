"""What users of other simulators have been bitten by, and the simulator's own rules."""

import json
import os
import tracemalloc
from dataclasses import replace
from operator import attrgetter

import numpy as np
import polars as pl
import pytest

from tests.support import tiger, tiger_error, tiger_json
from tests.workloads.simulator.rooms import IN_TURN, MB, poisson_reads
from tiger.errors import InputError
from tiger.tables.site import load_site
from tiger.tables.table import write_table
from tiger.units import DAY_S, HOUR_S
from workloads.simulator.options import Options
from workloads.simulator.result import Series
from workloads.simulator.run import simulate
from workloads.simulator.scoring import payback_s
from workloads.traces.trace import DELETE, READ, WRITE, Requests, Trace

SITE = load_site("small")


@pytest.fixture(scope="module")
def reads():
    return poisson_reads(np.full(500, 5 * MB), 0.01 / np.arange(1, 501) ** 0.8, DAY_S)


@pytest.fixture(scope="module")
def mixed(reads):
    time_s, op, file, size_bytes = next(reads.batches())
    op = np.where(np.arange(len(op)) % 50, READ, WRITE)
    return Trace.from_arrays(time_s, op, file, size_bytes, file_size_bytes=reads.size_bytes)


@pytest.fixture(scope="module")
def trace_file(mixed, tmp_path_factory):
    path = tmp_path_factory.mktemp("simulate") / "trace.csv"
    write_table(path, mixed.frames())
    return path


def test_the_control_interval_does_not_change_the_energy_of_a_fixed_layout(reads):
    figures = attrgetter("disk_energy_j", "cooling_energy_j", "mean_response_s", "cold_reads")
    first, *others = (
        figures(simulate(SITE, reads, "random", options))
        for options in (Options(replan=False), *(Options(interval_s=s) for s in (1, 10, 60)))
    )
    assert first[-1] > 50
    assert others == [pytest.approx(first, rel=1e-9)] * 3


def test_the_size_of_a_batch_changes_nothing(reads):
    (whole,) = reads.batches()
    parts = [whole.take(slice(at, at + 97)) for at in range(0, reads.requests, 97)]
    cut = replace(reads, batches=lambda: iter(parts))
    assert simulate(SITE, cut, "random").summary() == simulate(SITE, reads, "random").summary()


@pytest.mark.parametrize("policy", ["min-energy", "tiger", "random"])
def test_parts_sum_to_the_total_and_no_request_is_dropped(mixed, policy):
    result = simulate(SITE, mixed, policy)
    series = result.series
    assert result.response_counts.sum() == result.requests == mixed.requests
    assert series.disks.sum(axis=1) == pytest.approx(24)
    assert series.it_w @ series.length_s == pytest.approx(result.it_energy_j, rel=1e-4)
    assert result.it_energy_j == pytest.approx(result.disk_energy_j + 6 * 120 * result.span_s)
    assert series.inlet_c.shape == (len(series.time_s), 6)


@pytest.mark.parametrize("policy", ["min-energy", "sortpart", "coolest-inlet", "pdc", "random"])
@pytest.mark.parametrize(
    ("time_s", "op", "size_bytes"),
    [(0, READ, 0), (1.7e9, WRITE, 5), ([5, 5, 5], [DELETE, READ, WRITE], 1), ([0, 2e5], DELETE, 1)],
)
def test_the_smallest_traces(policy, time_s, op, size_bytes):
    trace = Trace.from_arrays(time_s, op, 0, size_bytes)
    summary = simulate(SITE, trace, policy).summary()
    assert summary["requests"] == trace.requests
    assert 720 < summary["it_energy_j"] / summary["span_s"] < 900
    json.dumps(summary, allow_nan=False)


def test_what_cannot_be_simulated_is_refused(reads):
    with pytest.raises(InputError, match="no disks"):
        simulate(load_site("compute"), reads)
    with pytest.raises(InputError, match="is its time in seconds"):
        simulate(SITE, Trace.from_arrays([0, 1e12], READ, 0, 1))
    with pytest.raises(InputError, match="fixed layout"):
        simulate(SITE, reads, options=Options(start_from="random", replan=False))


def test_a_policy_knows_only_the_past(reads):
    time_s, op, file, size_bytes = next(reads.batches())
    other = np.where(time_s > 12 * HOUR_S, 499 - file, file)
    futures = (
        Trace.from_arrays(time_s, op, files, size_bytes, file_size_bytes=reads.size_bytes)
        for files in (file, other)
    )
    one, two = (simulate(SITE, trace, "tiger", Options(warmup_s="6h")).series for trace in futures)
    past = one.time_s + one.length_s < 12 * HOUR_S
    assert (one.node_w[past] == two.node_w[past]).all()
    assert (one.node_w[~past] != two.node_w[~past]).any()


def test_the_warm_up_is_not_scored_and_its_layout_is_free(reads):
    result = simulate(SITE, reads, "pdc", Options(warmup_s="12h", replan=False))
    assert result.requests == np.count_nonzero(next(reads.batches()).time_s >= 12 * HOUR_S)
    assert result.span_s == pytest.approx(reads.end_s - 12 * HOUR_S)
    assert result.moved_bytes == 0


def test_a_conversion_is_charged_and_pays_back(reads):
    result = simulate(SITE, reads, "min-energy", Options(warmup_s="6h", start_from="random"))
    assert result.moved_bytes > 0
    assert result.replans[1].trigger == "policy"
    assert 0 <= result.payback_s < 6 * HOUR_S


@pytest.mark.parametrize(
    ("extra_w", "expected_s"),
    [
        ([30, -10, -40, -5], 25),
        ([30, 10, -10, -10], 60),
        ([-1, -1, -1, -1], 0),
        ([5, 0, 0, 0], None),
    ],
)
def test_payback(extra_w, expected_s):
    def series(it_w):
        blank = dict.fromkeys(Series.__annotations__, np.zeros(4))
        return Series(**blank | {"length_s": np.full(4, 10.0), "it_w": np.array(it_w)})

    assert payback_s(series(extra_w), series([0] * 4)) == expected_s


def test_reading_awake_copies_makes_fewer_reads_cold(reads):
    awake = load_site("small", {"placement.read_awake": True})
    plain, steered = (simulate(site, reads, "random") for site in (SITE, awake))
    assert steered.cold_reads < 0.7 * plain.cold_reads


def test_a_policy_reads_running_totals(reads, tmp_path):
    log = tmp_path / "joules"
    (tmp_path / "reader.py").write_text(
        "from tests.workloads.simulator.rooms import in_turn\n"
        "def policy(problem):\n"
        "    if problem.conditions.energy_j is not None:\n"
        f"        open({str(log)!r}, 'w').write(str(problem.conditions.energy_j.sum()))\n"
        "    return in_turn(problem)\n"
    )
    site = load_site("small", {"migration.period_s": "20h", "migration.trial_period_s": 0})
    result = simulate(site, reads, str(tmp_path / "reader.py"))
    assert float(log.read_text()) == pytest.approx(result.disk_energy_j * 20 / 24, rel=0.02)


def test_memory_does_not_grow_with_the_length_of_the_trace():
    def peak_bytes(count):
        def batches():
            for start in range(count):
                time_s, zeros = 3_600.0 * start + np.arange(3_600.0), np.zeros(3_600, int)
                yield Requests(time_s, zeros.astype(np.int8), zeros.astype(np.int32), zeros)

        first = Trace.from_arrays(0, READ, 0, 0)
        tracemalloc.start()
        simulate(SITE, replace(first, batches=batches, end_s=3_600.0 * count - 1), IN_TURN)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak_bytes(1)
    more_requests = 80 * 3_600
    assert peak_bytes(100) - peak_bytes(20) < 2 * more_requests


def test_the_same_seed_gives_the_same_bytes_under_any_hash_seed(trace_file):
    def output(seed, hash_seed):
        arguments = "small", trace_file, "--policy", "random", "min-energy", "--seed", seed
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        return tiger("simulate", *arguments, "--json", env=env).stdout

    first = output(1, "1")
    assert first == output(1, "2")
    assert first.replace('"seed": 1', '"seed": 2') != output(2, "1")


def test_the_command_writes_every_form(trace_file, tmp_path):
    paths = {"--out": "totals.csv", "--series": "series.parquet", "--report": "report.html"}
    outputs = [part for flag, name in paths.items() for part in (flag, tmp_path / name)]
    arguments = "--policy", "tiger", "--policy", IN_TURN, "--warmup", "1h", *outputs
    policies = tiger_json("simulate", "small", trace_file, *arguments)["policies"]
    assert list(policies) == ["tiger", IN_TURN]
    totals = pl.read_csv(tmp_path / "totals.csv")
    assert totals["it_energy_j"].to_list() == [run["it_energy_j"] for run in policies.values()]
    assert len(pl.read_parquet(tmp_path / "series.parquet")) == 2 * 1_024
    assert "tiger" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "randum"], "did you mean 'random'"),
        (["--warmup", "2d"], "the warm-up leaves nothing to score"),
        (["--set", "power.idle_timeout=5"], "did you mean 'idle_timeout_s'"),
        (["--interval", "0"], "interval_s: should be greater than 0"),
        (["--set", "store.scrub_period_s=1ns"], "scrub_period_s is too short for this trace"),
        (["--report", "absent/report.html"], "no such folder"),
    ],
)
def test_bad_arguments_name_the_cause(trace_file, arguments, message):
    assert message in tiger_error("simulate", "small", trace_file, *arguments)
