"""The closed form, against the disk model run request by request, and against worked cases."""

import numpy as np
import pytest

from tests.tiger.placement.builders import like_files, preset, problem_of, score
from tiger import disk
from tiger.placement.load import falling, foremost
from tiger.placement.problem import Files, Plan
from tiger.placement.steady import moments, sleep_saving_w, steady

SPEC = preset("paper").volumes.spec(0)._replace(starts_per_day=1e9)
SIZES = np.array([10**6, 10**8])


def run_disk(rate_per_s, timeout_s, count=40_000, spec=SPEC):
    rng = np.random.default_rng(0)
    times = rng.exponential(1 / rate_per_s, count).cumsum().tolist()
    schedule, last_s = disk.spinning(spec, 0, timeout_s), 0
    joules = response_s = cold = starts = 0
    for now_s, size in zip(times, rng.choice(SIZES, count).tolist(), strict=True):
        joules += sum(disk.joules(spec, schedule, last_s, now_s))
        starts += now_s > schedule.sleep_s
        schedule = disk.serve(spec, schedule, now_s, disk.service_s(spec, size, False), timeout_s)
        response_s += schedule.free_s - now_s
        cold += now_s < schedule.ready_s
        last_s = now_s
    return joules / last_s, response_s / count, cold / count, starts / last_s * 86_400


@pytest.mark.parametrize(("rate_per_s", "timeout_s"), [(1e-3, 60), (0.02, 60), (0.5, 600)])
def test_the_closed_form_is_the_average_of_the_disk_model(rate_per_s, timeout_s):
    traffic = moments(SIZES, np.full(2, rate_per_s / 2)).sum(axis=1)
    state = steady(np.array(SPEC), timeout_s, traffic)
    watts, response_s, cold_share, starts_per_day = run_disk(rate_per_s, timeout_s)
    assert state.watts == pytest.approx(watts, rel=0.015)
    assert state.queued / rate_per_s == pytest.approx(response_s, rel=0.03)
    assert state.cold_per_s / rate_per_s == pytest.approx(cold_share, abs=0.01)
    assert state.starts_per_day == pytest.approx(starts_per_day, rel=0.03, abs=1e-6)


def test_a_volume_that_would_overspend_its_starts_never_sleeps():
    traffic = moments(np.array([0]), np.array([0.01]))
    state = steady(np.array(SPEC._replace(starts_per_day=27)), 60, traffic)
    assert state.watts == pytest.approx(10.2, abs=1e-3)
    assert state.cold_per_s == 0


@pytest.mark.parametrize("reads_per_day", [10, 60, 200])
def test_the_timer_saves_for_as_much_of_the_day_as_the_starts_last(reads_per_day):
    site, rate_per_s = preset("paper", placement__cold_read_j=0), reads_per_day / 86_400
    spec, timeout_s = SPEC._replace(starts_per_day=27), site.spec.power.idle_timeout_s
    traffic = moments(SIZES, np.full(2, rate_per_s / 2)).sum(axis=1)
    saved_w = run_disk(rate_per_s, 1e9, 5000)[0] - run_disk(rate_per_s, timeout_s, 5000, spec)[0]
    assert sleep_saving_w(site, np.array(spec), traffic) == pytest.approx(saved_w, rel=0.06)


@pytest.mark.parametrize("enclosure_off", [False, True])
def test_a_score_worked_by_hand(enclosure_off):
    """One disk is half busy with reads of 0.02 s; an M/D/1 queue then waits half a service time."""
    site = preset("small", power__enclosure_off=enclosure_off, nodes__0__enclosure_off_w=5)
    problem = problem_of(site, like_files(1, 2_000_000, 25))
    got = score(problem, Plan(np.array([[0, 8]]), steer_reads=True))
    disk_w = (9.4 + 5.3) / 2 + (3 if enclosure_off else 23) * 1.2
    assert got.disk_w == pytest.approx(disk_w)
    assert got.it_w == pytest.approx(6 * 70 + (50 + 5 * 5 if enclosure_off else 300) + disk_w)
    assert got.mean_response_s == pytest.approx(0.03)
    assert got.max_utilization == pytest.approx(0.5)
    assert score(problem, Plan(np.array([[0, 8]]))).max_utilization == pytest.approx(0.25)


def test_a_score_names_the_limits_that_fail():
    site = preset("small", cooling__supply_c=25.0, service__max_cold_read_share=0.01)
    files = Files(np.zeros(24, int), np.full(24, 1e-4))
    placed = np.column_stack([np.arange(24), (np.arange(24) + 8) % 24])
    got = score(problem_of(site, files), Plan(placed))
    assert set(got.broken_limits) == {"service.max_cold_read_share", "room.redline_c"}


def test_a_volume_that_is_held_awake_keeps_its_enclosure_on_even_if_it_is_never_read():
    site = preset("small", service__copies=1, power__enclosure_off=True)
    problem, placed = problem_of(site, like_files(1, 10**6, 0)), np.zeros((1, 1), int)
    held = np.arange(len(site.volumes)) == 0
    asleep, awake = (score(problem, Plan(placed, True, keep)) for keep in (None, held))
    spec, neighbours = site.volumes.spec(0), np.count_nonzero(site.volumes.enclosure == 0) - 1
    disk_w = spec.idle_w + neighbours * spec.sleep_w
    assert (asleep.disk_w, awake.disk_w) == (0, pytest.approx(disk_w))
    shelf_w = site.enclosures.on_w[0] - site.enclosures.off_w[0]
    assert awake.it_w - asleep.it_w == pytest.approx(disk_w + shelf_w)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1, 2])
def test_the_foremost_items_begin_as_a_whole_sort_does(share):
    rng = np.random.default_rng(0)
    values = np.append(rng.lognormal(0, 5, 2_000).round(1), [-0.0, np.inf])
    weights = rng.random(len(values)) * (rng.random(len(values)) > 0.3)
    order, found = falling(abs(values)), foremost(values, weights, share * weights.sum())
    order = order[weights[order] > 0]
    assert np.array_equal(found, order[: len(found)])
    assert len(found) == len(order) or weights[found].sum() > share * weights.sum()
