import pickle
from math import exp

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.forecast import training
from monitor.job_policies import BUILT_IN
from tests.support import shared
from tests.tiger.scheduling.support import log_of, profiles_of, site_of
from tiger.errors import InputError
from tiger.scheduling.cluster import ComputeCluster
from tiger.scheduling.profiles import Costs
from tiger.tables.profiles import read_profiles
from tiger.tables.site import load_site
from workloads.jobs.reader import read_job_log
from workloads.jobs.room import RoomTracker
from workloads.jobs.simulator import TOO_WIDE, simulate_jobs

LOGS = [
    "CEA-Curie-sample-10k.swf.gz",
    "NASA-iPSC-1993-3.1-cln.swf.gz",
    "sacct-xdmod-phillips.log.gz",
]
MIXED = [{"count": 2, "machine": "RX-300 S6"}, {"count": 1, "machine": "RX-220"}]


def starts(site, log, policy="fcfs"):
    return simulate_jobs(site, log, policy).start_s.tolist()


def test_energy_and_temperature_by_hand():
    # 140 W warm the inlet by 7 °C, and 120 W by 6 °C, so the supply is 18 °C and then 19 °C.
    site, log = site_of(nodes=1, rise=[[0.05]]), log_of((50, 300, 4), (50, 300, 2), (60, 5, 5))
    run = simulate_jobs(site, log, "fcfs").summary()
    cops = [0.0068 * c**2 + 0.0008 * c + 0.458 for c in (18, 19)]
    peak_c = 70 - 30 * exp(-1)
    means_c = 70 - 30 * (1 - exp(-1)), 55 + (peak_c - 55) * (1 - exp(-1))
    assert run.pop("refused") == {TOO_WIDE: 1}
    expected = {
        "jobs": 2,
        "it_energy_j": 300 * (140 + 120),
        "cooling_energy_j": 300 * (140 / cops[0] + 120 / cops[1]),
        "peak_inlet_c": 25,
        "peak_node_c": peak_c,
        "mean_node_c": np.mean(means_c),
        "mean_response_s": 450,
        "utilization": 0.75,
    }
    assert {key: run[key] for key in expected} == pytest.approx(expected)


def test_readings_do_not_depend_on_when_the_room_is_settled():
    for settle in (False, True):
        cluster, readings = ComputeCluster(site_of(nodes=1)), []
        room = RoomTracker(cluster, 70, 100, readings.append)
        for until_s, watts in [(30, 40), (150, 0), (200, 20)]:
            cluster.compute_w[:] = watts
            room.hold_until(until_s)
            if settle:
                room.settle()
        assert room.series().node_w[:, 0] == pytest.approx([100 + 120 / 7, 100, 100 + 100 / 6])
        assert [(r.time_s, r.mean_compute_w[0]) for r in readings] == [(0, 0), (100, 12), (200, 10)]


def test_disks_beside_the_cores_draw_their_idle_power():
    site = load_site("small", {"nodes.0.cores": 2, "nodes.0.core_w": 10})
    run = simulate_jobs(site, log_of((0, 100, 3)), "min-energy").summary()
    assert run["it_energy_j"] == pytest.approx(100 * (6 * (70 + 50 + 4 * 5.3) + 30))


def test_backfilling_never_delays_the_first_job():
    log = log_of((0, 100, 8), (1, 50, 11), (2, 200, 2), (3, 60, 2), (4, 500, 1), (5, 500, 1))
    assert starts(site_of(), log) == [0, 100, 150, 150, 150, 150]
    assert starts(site_of(jobs={"backfill": True}), log) == [0, 100, 150, 3, 4, 150]


def test_backfilling_goes_by_estimates():
    log = log_of((0, 100, 8), (1, 50, 12), (2, 10, 2), estimate_s=[100, 50, 200])
    assert starts(site_of(jobs={"backfill": True}), log) == [0, 100, 150]


@pytest.mark.parametrize("policy", ["tash", "thadoop"])
def test_fair_order_serves_the_user_who_holds_least(policy):
    log = log_of((0, 500, 6), (0, 100, 6), (1, 100, 6), (2, 100, 6), user=[0, 0, 0, 1])
    assert starts(site_of(), log, policy) == [0, 0, 100, 200]
    assert starts(site_of(jobs={"order": "fair"}), log, policy) == [0, 0, 200, 100]


def test_a_job_runs_at_the_pace_of_its_slowest_node():
    site = site_of(groups=[{"count": 1, "machine": "a"}, {"count": 1, "machine": "b"}])
    profiles = profiles_of(("a", "b"), work=[(10, 7, 1, 0), (30, 2, 1, 0)])
    run = simulate_jobs(site, log_of((0, 100, 2)), "fcfs", profiles).summary()
    assert (run["span_s"], run["it_energy_j"]) == pytest.approx((300, 300 * (200 + 8 + 3)))


def test_kinds_are_given_or_drawn_with_the_seed():
    profiles, log = read_profiles(), log_of(*[(0, 1, 1)] * 40, kind=["chess", *[None] * 39])
    kinds = [[job.kind for job in log.jobs(profiles, 1, seed)] for seed in (0, 0, 1)]
    assert kinds[0] == kinds[1] != kinds[2]
    assert {profiles.kinds[drawn[0]] for drawn in kinds} == {"chess"}
    with pytest.raises(InputError, match="did you mean 'chess'"):
        log_of((0, 1, 1), kind=["ches"]).jobs(profiles, 1, 0)


@pytest.mark.parametrize("name", ["compute", "pod"])
def test_no_example_kind_draws_more_than_the_site_allows_for(name):
    site = load_site(name)
    assert (Costs.of(site, read_profiles()).core_w <= site.nodes.core_w + 1e-9).all()


@pytest.mark.parametrize(
    ("policy", "tables", "reason"),
    [
        ("tasa", {"jobs": {"tasa_redline_c": 30}}, "tasa_redline_c"),
        ("grid", {"protection": {"inlet_max_c": 10}}, "too few hosts"),
        (lambda cluster, job: None, {}, "finds it no cores"),
    ],
)
def test_jobs_that_would_wait_for_ever_are_refused(policy, tables, reason):
    run = simulate_jobs(site_of(**tables), log_of((0, 10, 1), (5, 10, 1)), policy).summary()
    ((why, count),) = run["refused"].items()
    assert (run["jobs"], count, run["mean_response_s"]) == (0, 2, None)
    assert reason in why


def test_tasa_can_forecast_with_the_network(monkeypatch):
    models = []

    def noting(*args, **options):
        models.append(corrected(*args, **options))
        return models[-1]

    corrected = training._corrected
    monkeypatch.setattr(training, "_corrected", noting)
    log = log_of(*((200 * n, 700, 1 + 7 * n % 40) for n in range(40)))
    for network in (False, True):
        site = site_of(nodes=40, jobs={"tasa_network": network})
        assert simulate_jobs(site, log, "tasa").summary()["jobs"] == 40
        assert bool(models) == network


@pytest.mark.parametrize("answer", [[5, 0, 0], [6, -1, 0], [1, 1, 1], [2.5, 2.5, 0], [5], "all"])
def test_a_wrong_answer_from_a_policy_is_an_error(answer):
    with pytest.raises(InputError):
        simulate_jobs(site_of(), log_of((0, 10, 5)), lambda cluster, job: answer)


@pytest.mark.parametrize("policy", BUILT_IN)
@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0, 7.5, 400]),
            st.sampled_from([0, 0.1, 90, 900]),
            st.sampled_from([1, 1, 3, 12, 13]),
        ),
        min_size=1,
        max_size=12,
    ),
    st.fixed_dictionaries(
        {
            "backfill": st.booleans(),
            "whole_nodes": st.booleans(),
            "order": st.sampled_from(["fifo", "fair"]),
        }
    ),
)
def test_every_job_that_fits_runs_once_on_cores_of_its_own(policy, jobs, options):
    jobs = np.array(jobs)
    jobs[:, 0] = jobs[:, 0].cumsum()
    site = site_of(groups=MIXED, shares=[0.1, 0.5, 0.02], jobs=options, node={"core_w": 35})
    log = log_of(*jobs, user=np.arange(len(jobs)) % 3)
    run = simulate_jobs(site, log, policy, read_profiles())
    fits = log.cores <= 12
    assert (~np.isnan(run.start_s) == fits).all()
    assert run.refused.total() == (~fits).sum()
    assert (run.start_s >= run.submit_s)[fits].all()
    assert (run.end_s - run.start_s >= log.run_s - 1e-9)[fits].all()
    for time_s in run.start_s[fits]:
        assert log.cores[(run.start_s <= time_s) & (time_s < run.end_s)].sum() <= 12


@pytest.mark.parametrize("policy", BUILT_IN)
@pytest.mark.parametrize(("name", "rows"), [*zip(LOGS, [10_000, 18_239, 4_285], strict=True)])
def test_public_logs_run_under_every_policy(name, rows, policy):
    sparse_readings = {
        "jobs.tasa_interval_s": "1h",
        "sensors.period_s": "1h",
        "sensors.stale_s": "1h",
    }
    site = load_site(shared("sites/compute.toml"), sparse_readings)
    log = read_job_log(shared(f"data/jobs/{name}")).fitted(site, scale=name.endswith(".swf.gz"))
    run = simulate_jobs(site, log, policy)
    assert run.refused == log.skipped
    assert run.summary()["jobs"] + run.refused.total() == rows


def test_min_energy_saves_twice_what_tash_saves_on_curie():
    site = load_site(shared("sites/compute.toml"))
    log = read_job_log(shared(f"data/jobs/{LOGS[0]}")).fitted(site, scale=True, time_scale=1.249)
    fcfs, tash, ours = (
        simulate_jobs(site, log, p).summary() for p in ("fcfs", "tash", "min-energy")
    )
    saved_j = [fcfs["cooling_energy_j"] - run["cooling_energy_j"] for run in (tash, ours)]
    assert saved_j[1] >= 2 * saved_j[0] > 0
    assert ours["mean_response_s"] == pytest.approx(fcfs["mean_response_s"], rel=0.01)


@pytest.mark.parametrize("policy", ["fcfs", "grid", lambda cluster, job: cluster.free])
def test_a_result_can_go_to_another_process_and_be_lengthened_there(policy):
    result = simulate_jobs(site_of(nodes=1), log_of((0, 300, 4)), policy)
    sent = pickle.loads(pickle.dumps(result))
    spans_s = [sent.until(until_s).summary()["span_s"] for until_s in (900, 600, 0)]
    assert spans_s == [900, 600, 300]
    assert sent.summary() == result.summary()
