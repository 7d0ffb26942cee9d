"""`min-energy` in a running cluster: batches, and replans from measured rates."""

from dataclasses import replace

import numpy as np
import pytest

from tests.tiger.placement.builders import (
    GB,
    like_files,
    moved_bytes,
    place,
    preset,
    problem_of,
    score,
    stored_bytes,
    zipf_files,
)
from tiger.placement.problem import Files

SMALL = preset("small")
WATCHED_S = 30_000.0


def replan(site, files, placed, **conditions):
    problem = problem_of(site, replace(files, volumes=placed), **conditions)
    plan = place("min-energy", problem)
    return plan, moved_bytes(problem, plan)


def scattered(site, files):
    return place("random", problem_of(site, files)).volumes


def test_writes_to_an_empty_cluster_keep_to_one_volume_for_each_copy():
    files = like_files(5, 10**7, 1e-3)
    problem, used = problem_of(SMALL, files, batch=True), []
    for _ in range(30):
        plan, was = place("min-energy", problem), problem.conditions
        used.append(plan.volumes)
        stored = was.stored_bytes + stored_bytes(SMALL, files, plan.volumes)
        now = replace(was, stored_bytes=stored, open=plan.open, keep_awake=plan.keep_awake)
        problem = replace(problem, conditions=now)
    ((preferred, spare),) = np.unique(np.vstack(used), axis=0)
    assert np.flatnonzero(plan.keep_awake).tolist() == [preferred]
    assert set(np.flatnonzero(plan.open)) == {preferred, spare}


def test_a_busy_open_volume_opens_another():
    first = place("min-energy", problem_of(SMALL, like_files(1, 1000, 1), batch=True))
    state = {"open": first.open, "keep_awake": first.keep_awake, "utilization": first.open * 0.8}
    second = place("min-energy", problem_of(SMALL, like_files(1, 1000, 1), batch=True, **state))
    assert not first.open[second.volumes].any()
    assert second.keep_awake.sum() == 2


def test_a_burst_of_long_writes_opens_many_volumes_but_leaves_most_asleep():
    plan = place("min-energy", problem_of(preset("archive"), like_files(500, 20 * GB, 0), True))
    assert 100 <= plan.open.sum() <= 600


@pytest.mark.parametrize("fill", [0.05, 0.6])
def test_a_scattered_cluster_converges_within_its_budget_and_then_rests(fill):
    files = like_files(1_000, int(fill * 24 * GB / 1_000), 1e-3)
    placed, awake = scattered(SMALL, files), []
    for _ in range(12):
        plan, moved = replan(SMALL, files, placed, move_budget_bytes=GB)
        # The moves may run in any order, so a volume must hold both its old copies and its new.
        both = np.where(plan.volumes[:, :, None] == placed[:, None], 0, 1).all(axis=2)
        arriving = np.bincount(plan.volumes[both], minlength=24) * files.size_bytes[0]
        assert (stored_bytes(SMALL, files, placed) + arriving <= 2 * GB).all()
        assert moved <= GB
        placed = plan.volumes
        awake.append(len(np.unique(placed[:, 0])))
    assert awake == sorted(awake, reverse=True)
    assert awake[-1] == np.ceil(fill * 12)
    assert moved == 0


def test_choosing_among_copies_saves_without_any_move():
    files = like_files(1_000, 10**6, 1e-3)
    plan, moved = replan(SMALL, files, scattered(SMALL, files), move_budget_bytes=0)
    assert moved == 0
    assert plan.keep_awake.sum() <= 17


def test_a_move_must_repay_itself():
    files = like_files(1_000, 10**6, 1e-3)
    hasty = preset("small", placement__payback_s=0.1)
    assert replan(hasty, files, scattered(hasty, files))[1] == 0
    assert replan(SMALL, files, scattered(SMALL, files))[1] > 0


def test_a_file_that_has_just_moved_stays():
    moved_s = np.where(np.arange(1_000) < 3, 0.0, -np.inf)
    files = replace(like_files(1_000, 10**6, 1e-3), moved_s=moved_s)
    placed = scattered(SMALL, files)
    plan, moved = replan(SMALL, files, placed, now_s=3_600.0)
    assert moved > 0
    assert np.array_equal(np.sort(plan.volumes[:3]), np.sort(placed[:3]))
    assert replan(SMALL, files, plan.volumes, now_s=90_000.0)[0].keep_awake.sum() == 1


def hot_and_cold():
    """Twenty files are read all day, and 980 never."""
    site, size = preset("small", service__copies=1), np.full(1_000, 2 * 10**7)
    files = Files(size, np.where(np.arange(1_000) < 20, 0.05, 0))
    plan = place("min-energy", problem_of(site, files, watched_s=WATCHED_S))
    assert plan.keep_awake.sum() == 1
    return site, files, plan


@pytest.mark.parametrize(("scanned", "oldest"), [(1_000, 1.0), (1_000, 0.3), (500, 0.5)])
def test_a_backup_scan_promotes_nothing(scanned, oldest):
    site, files, plan = hot_and_cold()
    reads = np.append(np.linspace(oldest, 1, scanned), np.zeros(1_000 - scanned))
    files = replace(files, rate_per_s=files.rate_per_s + reads / WATCHED_S)
    after, moved = replan(site, files, plan.volumes, watched_s=WATCHED_S)
    assert moved == 0
    assert oldest < 1 or after.keep_awake.sum() == 1


def test_a_cold_file_that_turns_popular_is_promoted():
    site, files, plan = hot_and_cold()
    files.rate_per_s[500] = 0.05
    after, moved = replan(site, files, plan.volumes, watched_s=WATCHED_S)
    assert moved == files.size_bytes[500]
    assert np.array_equal(after.keep_awake, plan.keep_awake)


def test_files_not_yet_read_stay_awake_if_their_like_are_being_read():
    reads = np.random.default_rng(0).poisson(0.3, 1_000)
    files = Files(np.full(1_000, 10**7), reads / WATCHED_S)
    plan = place("min-energy", problem_of(SMALL, files, watched_s=WATCHED_S))
    assert plan.keep_awake[plan.volumes[:, 0]].all()


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("budget_bytes", [np.inf, 0.9 * GB])
def test_a_rise_in_load_spreads_out_again(copies, budget_bytes):
    site = preset("small", service__copies=copies)
    plan = place("min-energy", problem_of(site, like_files(1_000, 10**6, 0.01)))
    files = like_files(1_000, 10**6, 0.2)
    after, _ = replan(site, files, plan.volumes, move_budget_bytes=budget_bytes)
    assert plan.keep_awake.sum() == 1
    assert score(problem_of(site, files), after).broken_limits == {}


def test_a_fresh_layout_goes_on_using_the_volume_that_served():
    placed = place("min-energy", problem_of(SMALL, like_files(1_000, 10**6, 0.01))).volumes
    placed = (placed + 12) % 24
    after, _ = replan(SMALL, like_files(1_000, 10**6, 0.2), placed)
    assert "afresh" in after.reasons[-1]
    assert set(placed[:, 0]) < set(after.volumes[:, 0])


def test_reads_leave_a_volume_that_is_too_hot():
    files = like_files(100, 10**6, 0.01)
    plan = place("min-energy", problem_of(SMALL, files))
    fine = ~plan.keep_awake
    after, _ = replan(SMALL, files, plan.volumes, readable=fine, writable=fine)
    assert fine[after.volumes[:, 0]].all()
    assert not after.keep_awake[~fine].any()


def test_the_papers_workload_converts_once_and_noise_moves_little():
    site = preset("paper")
    files, rng = zipf_files(site, 0.4), np.random.default_rng(0)

    def measured():
        return replace(files, rate_per_s=rng.poisson(files.rate_per_s * WATCHED_S) / WATCHED_S)

    start = place("sortpart", problem_of(site, files)).volumes
    plan, _ = replan(site, measured(), start, watched_s=WATCHED_S)
    got = score(problem_of(site, files), plan)
    assert got.cooling_saved > 0.08
    assert got.broken_limits == {}
    assert replan(site, measured(), plan.volumes, watched_s=WATCHED_S)[1] == 0
