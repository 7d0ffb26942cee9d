"""Each policy against a case worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.availability import Availability
from tests.tiger.scheduling.support import job, profiles_of, scheduler_on, site_of, started
from tiger.scheduling.capacity import capacity, weights
from tiger.scheduling.cluster import NodeReadings
from tiger.scheduling.fill import fill
from tiger.scheduling.grid import Grid
from tiger.scheduling.milp import Milp
from tiger.scheduling.min_energy import MinEnergy
from tiger.scheduling.power_balance import PowerBalance
from tiger.scheduling.scheduler import Scheduler
from tiger.scheduling.tasa import Tasa
from tiger.scheduling.tash import Tash, THadoop


def reading(time_s=0.0, inlet_c=(20, 20, 20), temperature_c=(40, 40, 40)):
    return NodeReadings(
        time_s, np.array(inlet_c, float), np.array(temperature_c, float), *np.zeros((2, 3))
    )


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 3), min_size=1, max_size=6), st.integers(1, 15))
def test_fill_takes_the_lowest_levels(nodes, wanted):
    free, level, step = np.array(nodes).T.copy()
    cores = sorted((level[n] + k * step[n], n) for n in range(len(free)) for k in range(free[n]))
    taken = fill(wanted, free, level.astype(float), step.astype(float))
    if wanted > len(cores):
        assert taken is None
    else:
        assert (taken == np.bincount([n for _, n in cores[:wanted]], minlength=len(free))).all()


def test_expected_compute_power():
    site = site_of(groups=[{"count": 1, "core_utilization": 0.25}, {"count": 1, "cores": 0}])
    assert site.expected_compute_w.tolist() == [10, 0]


def test_fcfs_takes_the_least_loaded_nodes_and_keeps_the_order():
    fcfs = scheduler_on(site_of(), Scheduler)
    placed = started(fcfs, job(0, 4), job(1, 3), job(2, 6), job(3, 1))
    assert placed == {0: [2, 1, 1], 1: [1, 1, 1]}


def test_whole_nodes_are_not_shared():
    fcfs = scheduler_on(site_of(jobs={"whole_nodes": True}), Scheduler)
    assert started(fcfs, job(0, 4), job(1, 8)) == {0: [4, 0, 0], 1: [0, 4, 4]}


def test_the_capacity_rule():
    share = np.array([0.1, 0.2, 0.3])  # ΔS is -0.5, 0 and 0.5.
    assert weights(share) == pytest.approx([1.5, 1, 0.5])
    assert capacity(share, np.full(3, 8)) == pytest.approx([8, 8, 4])
    assert weights(np.array([0, 0, 0.3])) == pytest.approx([2, 2, 0])
    assert weights(np.zeros(2)).tolist() == [1, 1]


def test_tash_fills_reduced_capacities_before_the_rest():
    # Capacities are 8, 8 and 4, so 14 cores leave 2 of each.
    tash = scheduler_on(site_of(cores=8, shares=[0.1, 0.2, 0.3]), Tash)
    assert started(tash, job(0, 14), job(1, 10)) == {0: [6, 6, 2], 1: [2, 2, 6]}


def test_thadoop_scales_the_load_factor():
    # A load factor of 0.5 gives 8 x 0.5 x (1.5, 1, 0.5) slots.
    thadoop = scheduler_on(site_of(cores=8, shares=[0.1, 0.2, 0.3]), THadoop)
    assert started(thadoop, job(0, 12)) == {0: [6, 4, 2]}


class TwoDegreesAWatt:
    def observe(self, reading_c, load_w):
        self.last_c = reading_c

    def path(self, coming_load_w, steps):
        return np.tile(self.last_c + 2 * coming_load_w, (steps, 1))


def test_tasa_gives_the_hottest_job_the_coolest_node_and_rests_hot_ones():
    profiles = profiles_of(mild=[(1, 5, 0, 1)], hot=[(1, 10, 0, 2)])
    site = site_of(cores=1, jobs={"tasa_redline_c": 60, "tasa_cooling_off_s": 600})
    tasa = scheduler_on(site, Tasa, TwoDegreesAWatt(), profiles=profiles)
    tasa.observe(reading(temperature_c=[50, 60, 40]))
    assert started(tasa, job(0, 1), job(1, 1, kind=1), job(2, 1)) == {1: [0, 0, 1], 0: [1, 0, 0]}
    for time_s, expected in [(300, {}), (600, {2: [0, 1, 0]})]:
        tasa.cluster.now_s = time_s
        tasa.observe(reading(time_s))
        assert started(tasa) == expected


def test_tasa_ranks_jobs_by_their_curves_at_the_time_that_they_ask_for():
    profiles = profiles_of(quick=[(1, 10, 0, 2, 10)], slow=[(1, 10, 0, 5, 1_000)])
    # The slow kind passes 2 °C after 511 s.
    for run_s, hottest in [(500, 0), (520, 1)]:
        site = site_of(cores=1, node={"machine": "m"})
        tasa = scheduler_on(site, Tasa, TwoDegreesAWatt(), profiles=profiles)
        tasa.observe(reading(temperature_c=[41, 42, 40]))
        assert started(tasa, job(0, 1, run_s), job(1, 1, run_s, kind=1))[hottest] == [0, 0, 1]


@pytest.mark.parametrize(("idle_c", "starts"), [(49, 1), (51, 2)])
def test_tasa_waits_for_a_busy_node_that_will_be_cooler_and_lets_the_next_job_by(idle_c, starts):
    site = site_of(cores=1, node={"machine": "m"})
    profiles = profiles_of(mild=[(1, 10, 0, 1)], hot=[(1, 12, 0, 1)])
    tasa = scheduler_on(site, Tasa, TwoDegreesAWatt(), profiles=profiles)
    tasa.observe(reading(temperature_c=[30, idle_c, 64]))
    assert started(tasa, job(0, 1)) == {0: [1, 0, 0]}
    # The first node will be at 50 °C when that job ends, and at 54 °C after a hot one.
    assert started(tasa, job(1, 1, kind=1), job(2, 1, kind=1)) == {starts: [0, 1, 0]}


def grid_on(site):
    return scheduler_on(site, Grid, Availability.of_nodes(site))


def test_grid_goes_round_from_the_most_reliable_host():
    grid = grid_on(site_of())
    for minute in range(30):  # Within 29 °C in 20, 30 and 19 of the 30 readings.
        grid.observe(reading(inlet_c=[30 if minute >= 20 else 20, 29, 30 if minute >= 19 else 20]))
    placed = started(grid, job(0, 1), job(1, 1), job(2, 3), job(3, 4))
    assert placed == {0: [0, 1, 0], 1: [1, 0, 0], 2: [1, 2, 0]}


def test_grid_gives_no_host_more_than_it_requests():
    grid = grid_on(
        site_of(groups=[{"count": 1, "cores": 1}, {"count": 1}], jobs={"grid_request_s": 100})
    )
    # The hosts request 100 s and 400 s.
    placed = started(grid, job(0, 2, run_s=150), job(1, 1, run_s=150))
    assert placed == {0: [0, 2]}


def test_power_balance_joins_the_nearest_running_work():
    kinds = {"cpu": [(1, 10, 0, 1)], "memory": [(1, 2, 8, 1)], "between": [(1, 7, 3, 1)]}
    site = site_of(
        nodes=4, cores=2, jobs={"balance_cpu_weight": 0.5}, plant={"racks_per_cooler": 2}
    )
    for cpu_s, expected in [(100, [1, 0, 0, 0]), (1_000, [0, 0, 1, 0])]:
        balance = scheduler_on(site, PowerBalance, profiles=profiles_of(**kinds))
        jobs = job(0, 1, cpu_s), job(1, 1, 100, kind=1), job(2, 1, 500, kind=2)
        # The second cooler is 5 W x 100 s away; the first, 3 W x 100 s or 3 W x 500 s.
        assert started(balance, *jobs) == {0: [1, 0, 0, 0], 1: [0, 0, 1, 0], 2: expected}


def test_power_balance_passes_over_a_full_cooler():
    balance = scheduler_on(site_of(nodes=4, cores=1, plant={"racks_per_cooler": 2}), PowerBalance)
    assert started(balance, job(0, 2), job(1, 1)) == {0: [1, 1, 0, 0], 1: [0, 0, 1, 0]}


def test_min_energy_spares_the_nodes_that_heat_the_hottest_inlet():
    rise = [[0.03, 0.001, 0.01], [0, 0, 0], [0, 0, 0]]
    ours = scheduler_on(site_of(rise=rise), MinEnergy)
    placed = started(ours, job(0, 4), job(1, 5))
    assert placed == {0: [0, 4, 0], 1: [1, 0, 4]}


MIXED = [{"count": 1, "cores": 2, "machine": "fast"}, {"count": 1, "cores": 2, "machine": "slow"}]


@pytest.mark.parametrize(("first_s", "expected"), [(150, {}), (250, {1: [0, 2]})])
def test_min_energy_waits_for_fast_machines_only_if_the_job_ends_sooner(first_s, expected):
    profiles = profiles_of(("fast", "slow"), work=[(1, 10, 0, 1), (3, 10, 0, 1)])
    ours = scheduler_on(site_of(groups=MIXED), MinEnergy, profiles=profiles)
    assert started(ours, job(0, 2, first_s)) == {0: [2, 0]}
    assert started(ours, job(1, 2, 100)) == expected


def test_milp_sends_each_kind_where_it_takes_least():
    kinds = {"a": [(1, 0, 0, 1), (1, 0, 0, 2)], "b": [(1, 0, 0, 3), (1, 0, 0, 1)]}
    milp = scheduler_on(
        site_of(groups=MIXED), Milp, profiles=profiles_of(("fast", "slow"), **kinds)
    )
    placed = started(milp, job(0, 1, kind=1), job(1, 1), job(2, 1), job(3, 1, kind=1))
    assert placed == {0: [0, 1], 1: [1, 0], 2: [1, 0], 3: [0, 1]}


@pytest.mark.parametrize(("base_w", "running"), [(50, 1), (70, 2)])
def test_milp_weighs_task_energy_against_idling(base_w, running):
    # The air takes 119.6 W for each degree, so the dearer machine pays once both idle at over 60 W.
    profiles = profiles_of(("fast", "slow"), work=[(1, 0, 0, 1), (1, 0, 0, 2)])
    milp = scheduler_on(site_of(groups=MIXED, node={"base_w": base_w}), Milp, profiles=profiles)
    assert len(started(milp, job(0, 2), job(1, 2))) == 1
    milp = scheduler_on(site_of(groups=MIXED, node={"base_w": base_w}), Milp, profiles=profiles)
    assert len(started(milp, job(0, 1), job(1, 1), job(2, 1))) == 1 + running


def test_milp_books_a_large_set_of_unlike_jobs():
    milp = scheduler_on(site_of(nodes=50), Milp)
    placed = started(milp, *(job(number, 1, 600.0 + number) for number in range(1_200)))
    assert len(placed) == 200
