"""Fresh layouts, and the bound that they are held to."""

from dataclasses import replace

import numpy as np
import pytest

from tests.tiger.placement.builders import (
    GB,
    like_files,
    mixed_site,
    place,
    preset,
    problem_of,
    score,
    with_tables,
    zipf_files,
)
from tiger.placement.bound import lower_bound
from tiger.placement.problem import Files


def assert_near_the_bound(problem, gap=0.02):
    plan = place("min-energy", problem)
    got, bound = score(problem, plan), lower_bound(problem)
    assert got.broken_limits == {}
    assert bound.it_w <= got.it_w <= (1 + gap) * bound.it_w
    assert bound.cooling_w <= got.cooling_w <= (1 + gap) * bound.cooling_w
    return plan


@pytest.mark.parametrize("enclosure_off", [False, True])
@pytest.mark.parametrize(
    ("utilization", "count", "skew"),
    [(0.1, 23_000, 0.8), (0.6, 23_000, 0.6), (0.4, 23_000, 1.0), (0.3, 3_000, 0.8)],
)
def test_cooling_is_within_2_percent_of_the_bound(enclosure_off, utilization, count, skew):
    site = preset("paper", power__enclosure_off=enclosure_off)
    noise = np.random.default_rng(count).lognormal(0, 0.5, (50, 50))
    site = replace(site, given_rise_c_per_w=site.rise_c_per_w * noise * 0.8)
    assert_near_the_bound(problem_of(site, zipf_files(site, utilization, count, skew)))


def test_an_archive_keeps_one_set_of_copies_awake():
    site, rng = preset("archive"), np.random.default_rng(0)
    size = rng.lognormal(0, 0.5, 200_000)
    size = (size * (0.7 * 1200 * 18e12 / 3 / size.sum())).astype(np.int64)
    problem = problem_of(site, Files(size, rng.lognormal(0, 0.5, len(size)) * 1e-6))
    plan = assert_near_the_bound(problem)
    assert plan.steer_reads
    assert plan.keep_awake.sum() <= 1.01 * 0.7 * 1200 / 3
    assert not plan.keep_awake[plan.volumes[:, 1:]].any()


def test_cold_files_sleep():
    site = preset("small", service__copies=1)
    rate_per_s = np.append(np.full(10, 1.0), np.full(290, 1e-8))
    problem = problem_of(
        site, Files(np.append(np.full(10, 10**7), np.full(290, 10**8)), rate_per_s)
    )
    plan = assert_near_the_bound(problem)
    assert plan.keep_awake.sum() <= 3
    assert plan.keep_awake[plan.volumes[:10]].all()


def test_volumes_that_sleep_between_long_reads_keep_clear_of_the_utilization_limit():
    site = preset("paper", power__idle_timeout_s=0, power__starts_per_day=10**15)
    problem = problem_of(site, zipf_files(site, 0.1))
    utilization = score(problem, place("min-energy", problem)).max_utilization
    assert utilization < site.spec.service.max_utilization - 0.05


def test_mixed_hardware_beats_every_other_policy_that_meets_the_limits():
    site = mixed_site()
    problem = problem_of(site, zipf_files(site, 0.1, 2_000, smallest_bytes=10_000))
    best = score(problem, place("min-energy", problem))
    assert best.broken_limits == {}
    assert lower_bound(problem).it_w <= best.it_w
    for policy in ("sortpart", "tiger", "random"):
        assert best.it_w < score(problem, place(policy, problem)).it_w


def test_the_thriftiest_disks_are_passed_over_if_they_are_too_slow():
    site = mixed_site()
    problem = problem_of(site, Files(np.zeros(2, int), np.array([1.0, 2.0])))
    assert score(problem, place("min-energy", problem)).broken_limits == {}


def test_the_plant_model_is_planned_for_too():
    site = with_tables(preset("paper"), cooling={"model": "plant", "supply_c": "follow"})
    assert_near_the_bound(problem_of(site, zipf_files(site, 0.4)))


def test_the_bound_worked_by_hand():
    """Evenly, a load of 6 waits 6 x 0.25 / 1.5. A quarter more of 7 lets 6 / (11 / 23) serve it."""
    problem = problem_of(preset("small"), like_files(2_400, 2_000_000, 0.125))
    awake = 6 * (1 + 6 / (2 * (1.25 * 7 - 6)))
    expected_w = 6 * 120 + 24 * 1.2 + awake * (5.3 - 1.2) + 6 * (9.4 - 5.3)
    assert lower_bound(problem).it_w == pytest.approx(expected_w, rel=1e-4)


def test_it_says_which_limit_fails():
    site = preset("small", service__copies=1)
    problem = problem_of(site, like_files(2_400, 1_000, 0.2), writable=np.arange(24) < 8)
    assert "over service.max_slowdown (1.25)" in place("min-energy", problem).reasons[-1]


def test_no_bound_where_no_plan_can_exist():
    assert lower_bound(problem_of(preset("small"), like_files(100, GB, 1e-3))) is None


def test_a_file_too_busy_for_one_volume_is_read_from_every_copy():
    plan = place("min-energy", problem_of(preset("small"), like_files(1, 2_000_000, 60)))
    assert not plan.steer_reads
    assert "reads go to every copy" in plan.reasons[0]
