import json

import numpy as np
import pytest
from scipy.optimize import nnls

from monitor.calibration.fit import Log, UndeterminedError, calibrate, non_negative
from monitor.calibration.logs import read_log
from tests.support import shared, tiger, tiger_json
from tiger.errors import InputError
from tiger.placement.problem import Conditions, Files, Problem
from tiger.placement.score import node_watts, plan_steady
from tiger.policies import load_policy
from tiger.tables.site import load_site
from tiger.tables.table import write_table
from tiger.thermal.cooling import cool

SITE = load_site("small")
HOSTS, TRUE = SITE.spec.hosts, SITE.rise_c_per_w


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def logged(rng, power_w, matrix=TRUE):
    return Log(power_w, power_w @ matrix.T + rng.normal(0, 0.1, power_w.shape))


def independent(rng, readings=600, nodes=6):
    return rng.uniform(60, 1030, (readings, nodes))


def long_table(log, supply_c=15.0):
    readings, nodes = log.power_w.shape
    return {
        "time_s": np.repeat(np.arange(readings) * 300, nodes),
        "node": np.tile(np.arange(nodes), readings),
        "power_w": log.power_w.ravel(),
        "inlet_c": log.rise_c.ravel() + supply_c,
        "supply_c": np.full(readings * nodes, supply_c),
    }


def rmse_c(rng, matrix, true):
    return np.sqrt(np.mean((independent(rng, nodes=len(true)) @ (matrix - true).T) ** 2))


def saving_over_even(planned_on, site, files):
    """The cooling watts, in the true room, that choosing the awake disks saves."""
    problem = Problem(planned_on, files, Conditions.empty(planned_on), copies=1)
    plan = load_policy("min-energy", planned_on)(problem)
    node_w = node_watts(site, plan_steady(problem, plan))
    even, chosen = cool(site, np.stack([np.full_like(node_w, node_w.mean()), node_w])).cooling_w
    return even - chosen


def test_a_week_of_readings_recovers_a_published_matrix(tmp_path, rng):
    site = load_site(shared("sites/paper.toml"))
    log = logged(rng, independent(rng, 2016, 50), site.rise_c_per_w)
    write_table(tmp_path / "log.csv", long_table(log))
    result = tiger_json("calibrate", "paper", "log.csv", "--out", "rise.txt", cwd=tmp_path)
    source = {"file": str(tmp_path / "rise.txt"), "kind": "rise"}
    fitted = load_site(shared("sites/paper.toml"), {"room.recirculation": source})

    assert result["held_out_rmse_c"] == pytest.approx(0.1, abs=0.005)
    assert fitted.rise_c_per_w.min() >= 0
    error_c = rmse_c(rng, fitted.rise_c_per_w, site.rise_c_per_w)
    assert error_c < 0.03
    rank = np.arange(1, 23_001)
    size_bytes, rate = (500_000 * rank**0.8).astype(int), rank**-0.8
    rate *= len(site.volumes) / (rate @ (0.0054 + size_bytes / 55e6))
    for utilization in (0.3, 0.6):
        files = Files(size_bytes, rate * utilization)
        best_w = saving_over_even(site, site, files)
        kept = saving_over_even(fitted, site, files) / best_w
        print(f"RMSE {error_c:.4f} °C; at load {utilization}, {kept:.1%} of {best_w:.0f} W kept")
        assert best_w > 0
        assert kept >= 0.9


def test_nodes_that_vary_together_are_reported_and_nothing_is_written(tmp_path, rng):
    log = logged(rng, np.repeat(independent(rng, nodes=1), 6, axis=1))
    write_table(tmp_path / "log.csv", long_table(log))
    args = "calibrate", "small", "log.csv", "--out", "rise.txt", "--json"
    done = tiger(*args, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert "undetermined" in done.stderr
    assert json.loads(done.stdout)["determined"] is False
    assert not (tmp_path / "rise.txt").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda w: np.column_stack([w[:, :5], w[:, 2] / 2]), "of node2, node5 varies together"),
        (lambda w: np.column_stack([w[:, :5], np.full(len(w), 200)]), "of node5 varies"),
        (lambda w: w[:, :1] + w / 200, "varies together"),
        (lambda w: np.zeros_like(w), "too little"),
        (lambda w: w[:15], "need at least 22 readings"),
    ],
)
def test_an_undetermined_log_names_its_cause(rng, spoil, message):
    with pytest.raises(UndeterminedError, match=message):
        calibrate(logged(rng, spoil(independent(rng))), HOSTS, TRUE)


def test_biased_sensors_and_gaps_do_not_bend_the_matrix(rng):
    log, bias_c = logged(rng, independent(rng)), rng.normal(0, 1, 6)
    rise_c = np.where(rng.random(log.rise_c.shape) < 0.2, np.nan, log.rise_c + bias_c)
    result = calibrate(Log(log.power_w, rise_c), HOSTS, TRUE * 2)
    assert rmse_c(rng, result.fit.rise_c_per_w, TRUE) < 0.04
    assert result.fit.offset_c == pytest.approx(bias_c, abs=0.1)
    assert result.held_out_rmse_c < 0.11 < result.prior_rmse_c


def test_the_solver_agrees_with_scipy(rng):
    power_w, rise_c = independent(rng, 80, 12), rng.normal(1, 1, (80, 3))
    solution = non_negative(*np.linalg.eigh(power_w.T @ power_w), power_w.T @ rise_c)
    expected = np.column_stack([nnls(power_w, column)[0] for column in rise_c.T])
    assert (expected == 0).any()
    assert solution == pytest.approx(expected, abs=1e-8)


def read(tmp_path, text, supply_c=None, step_s=None):
    (tmp_path / "log.csv").write_text(text)
    log = read_log(tmp_path / "log.csv", ["a", "b"], supply_c, step_s)
    return log.power_w.tolist(), np.nan_to_num(log.rise_c, nan=-1).tolist()


def test_long_and_wide_logs_read_alike(tmp_path):
    long = """time,host,power_w,inlet_c,supply_c
2026-01-01 00:00:03,b,200,19,15
2026-01-01 00:00:00,a,100,18,15
2026-01-01 00:05:01,a,110,0,16
2026-01-01 00:05:02,B,210,21,16
2026-01-01 00:10:00,a,na,18,15
2026-01-01 00:10:04,b,200,19,15
"""
    wide = """time_s,supply_c,a_power_w,a_inlet_c,b_power_w,b_inlet_c
0,15,100,18,200,19
300,16,110,,210,21
"""
    expected = [[100, 200], [110, 210]], [[3, 4], [-1, 5]]
    assert read(tmp_path, long) == read(tmp_path, wide) == expected
    assert read(tmp_path, wide, step_s=900) == ([[105, 205]], [[2.5, 4.5]])


@pytest.mark.parametrize(
    ("row", "supply_c", "message"),
    [
        ("0,a,1,20", None, "--supply-c"),
        ("0,c,1,20", 15, "unknown node 'c'"),
        ("0,a,1,20", 15, "of b"),
    ],
)
def test_a_log_that_lacks_something(tmp_path, row, supply_c, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"time_s,node,power_w,inlet_c\n{row}\n", supply_c)


def test_a_log_with_its_own_headings_and_units(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "time,Server,Draw,inlet,supply_c\n,,kW,°F,\n0,a,0.5,68,\n0,b,1.25,77,\n"
    )
    log = read_log(path, ["a", "b"], 15, None, {"node": "Server", "power_w": "Draw"})
    assert log.power_w.tolist() == [[500, 1_250]]
    assert log.rise_c[0] == pytest.approx([5, 10])
