"""What holds for every built-in policy, checked without the guard's help."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tiger.placement.builders import (
    GB,
    busy_shares,
    drawn_site,
    like_files,
    mixed_site,
    place,
    preset,
    problem_of,
    stored_bytes,
    zipf_files,
)
from tiger.errors import FullError
from tiger.placement.guard import OVERLOADED
from tiger.placement.problem import NOWHERE, Files
from tiger.policies import BUILT_IN

pytestmark = pytest.mark.parametrize("policy", BUILT_IN)


def assert_sound(problem, plan):
    site, files, conditions = problem.site, problem.files, problem.conditions
    assert plan.volumes.shape == (len(files), problem.copies)
    assert all(len(set(row)) == problem.copies for row in site.failure_domain[plan.volumes])
    before = np.zeros((len(files), 0)) if files.volumes is None else files.volumes
    gaining = list(
        {v for row, old in zip(plan.volumes, before, strict=True) for v in {*row} - {*old}}
    )
    stored = conditions.stored_bytes + stored_bytes(site, files, plan.volumes)
    load = conditions.utilization + busy_shares(site, files, plan)
    assert conditions.writable[gaining].all()
    assert (stored <= site.volumes.capacity_bytes)[gaining].all()
    assert (load <= site.spec.service.max_utilization + 1e-9)[gaining].all()


@settings(max_examples=50)
@given(seed=st.integers(0, 2**32))
def test_any_cluster_with_room_gets_a_sound_plan(policy, seed):
    rng = np.random.default_rng(seed)
    site = [
        preset("small"),
        preset("small", service__copies=1, power__enclosure_off=True),
        preset("small", service__copies=3),
        mixed_site(),
        drawn_site(rng),
    ][min(rng.integers(8), 4)]
    count, volumes = int(rng.choice([1, 2, 30, 400])), len(site.volumes)
    size = rng.lognormal(0, 1, count) * (rng.random(count) > 0.05)
    size = np.minimum(size * rng.choice([1e-3, 1, 7]) * GB / count / 1.6, 0.2 * GB).astype(np.int64)
    rate = rng.lognormal(0, 1, count) * (rng.random(count) > rng.choice([0, 0.5, 1]))
    rate = np.minimum(rate * rng.choice([1e-6, 1e-2, 1.5]) / count, 0.2) / (0.03 + size / 250e6)
    files = Files(size, rate, rate * rng.random(count) * 0.3 if rng.random() < 0.3 else None)
    start = rng.choice(["new", "batch", "replan", "repair"])
    if start in ("replan", "repair"):
        placed = place(rng.choice(list(BUILT_IN)), problem_of(site, files)).volumes
        placed[rng.random(placed.shape) < rng.choice([0, 0.2])] = NOWHERE
        files = replace(files, volumes=placed, moved_s=rng.choice([-np.inf, 0], count))
    writable = rng.random(volumes) > rng.choice([0, 0.15])
    problem = problem_of(
        site,
        files,
        batch=start in ("batch", "repair"),
        writable=writable,
        readable=writable | (rng.random(volumes) > 0.5),
        stored_bytes=rng.random(volumes).round(3) * rng.choice([0, 0.3]) * GB,
        utilization=rng.random(volumes) * rng.choice([0, 0.1]),
        watched_s=rng.choice([np.inf, 0, 60, 30_000]),
        move_budget_bytes=rng.choice([np.inf, 0, GB]),
    )
    plan = place(policy, problem)
    assert_sound(problem, plan)
    assert np.array_equal(plan.volumes, place(policy, problem).volumes)
    if start == "repair":
        assert np.array_equal(plan.volumes[placed != NOWHERE], placed[placed != NOWHERE])


@pytest.mark.parametrize("copies", [1, 2, 3])
@pytest.mark.parametrize("rate_per_s", [0, 1e-7, 0.02])
def test_files_fill_nearly_all_the_space_at_once(policy, copies, rate_per_s):
    site = preset("small", service__copies=copies)
    size = np.random.default_rng(0).integers(1, 10**7, 5_000)
    size = (size * (0.98 * 48 * GB / copies / size.sum())).astype(np.int64)
    problem = problem_of(site, Files(size, np.full(len(size), float(rate_per_s))))
    assert_sound(problem, place(policy, problem))


@pytest.mark.parametrize("rate_per_s", [1e-7, 5])
def test_batches_are_refused_only_when_the_space_is_gone(policy, rate_per_s):
    site, files = preset("small"), like_files(4, 50_000_000, rate_per_s)
    problem = problem_of(site, files, batch=True)
    with pytest.raises(FullError, match=r"no room for a file|the cluster is full"):
        for _ in range(200):
            plan, was = place(policy, problem), problem.conditions
            now = replace(
                was,
                stored_bytes=was.stored_bytes + stored_bytes(site, files, plan.volumes),
                utilization=was.utilization + busy_shares(site, files, plan),
                open=plan.open,
                keep_awake=plan.keep_awake,
            )
            problem = replace(problem, conditions=now)
    assert problem.conditions.stored_bytes.sum() >= 0.95 * 48 * GB


def test_an_overloaded_batch_is_placed_and_says_so(policy):
    site = preset("small")
    problem = problem_of(site, like_files(3, 1000, 1), batch=True, utilization=np.full(24, 2.0))
    assert OVERLOADED in place(policy, problem).reasons


def test_a_heavy_load_is_placed_within_the_limit(policy):
    problem = problem_of(preset("paper"), zipf_files(preset("paper"), 0.87))
    assert_sound(problem, place(policy, problem))


def test_no_files_make_an_empty_plan(policy):
    assert place(policy, problem_of(preset("small"), like_files(0, 1, 1))).volumes.shape == (0, 2)


def test_a_lone_domain_takes_one_copy(policy):
    site = preset("small")
    problem = problem_of(site, like_files(5, 1000, 1), True, writable=site.failure_domain == 1)
    assert (site.failure_domain[place(policy, replace(problem, copies=1)).volumes] == 1).all()
    with pytest.raises(FullError, match="2 copies need as many racks, and 1 take"):
        place(policy, problem)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (like_files(1, 3 * GB, 0), "no room for a file of 3 GB"),
        (like_files(250, GB // 10, 0), "the cluster is full"),
        (like_files(1, 1000, 500), "max_utilization"),
        (like_files(500, 1000, 5), "max_utilization"),
    ],
)
def test_what_cannot_fit_is_an_error_that_names_the_limit(policy, files, message):
    with pytest.raises(FullError, match=message):
        place(policy, problem_of(preset("small"), files))
