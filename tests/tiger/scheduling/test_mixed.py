"""Both programmes against brute force, and at the paper's size."""

from itertools import product
from math import inf

import numpy as np
import pytest

from tiger.errors import FullError
from tiger.scheduling.mixed.packing import greedy
from tiger.scheduling.mixed.problem import CoreSet, MachinesForSale, TaskSet
from tiger.scheduling.mixed.search import allocate, purchase

EXACT = 1e-6
NO_FLEET = CoreSet(np.zeros(0, int), np.zeros(0), 0.0)


def random_tasks(random, tasks, kinds, models, longest_s=3_600):
    run_s = random.uniform(600, longest_s, (kinds, models))
    count = random.multinomial(tasks, np.full(kinds, 1 / kinds))
    return TaskSet(count, run_s, run_s * random.uniform(5, 60, run_s.shape))


def scores(tasks, fleet, cores):
    """Equation 3 and the makespan, for a row of cores for each schedule."""
    kind = np.repeat(np.arange(len(tasks.count)), tasks.count)
    on = cores[..., None] == np.arange(len(fleet.model))
    load_s = fleet.busy_s + (on * tasks.run_s[kind][:, fleet.model]).sum(axis=1)
    task_j = (on * tasks.energy_j[kind][:, fleet.model]).sum(axis=(1, 2))
    return task_j + fleet.idle_w * load_s.max(axis=1), load_s.max(axis=1)


def brute_force_j(tasks, fleet, deadline_s=inf):
    if not len(fleet.model):
        return inf
    cores = np.array(list(product(range(len(fleet.model)), repeat=tasks.count.sum())))
    energy_j, makespan_s = scores(tasks, fleet, cores)
    return energy_j[makespan_s <= deadline_s].min(initial=inf)


@pytest.mark.parametrize("seed", range(16))
def test_allocation_matches_brute_force(seed):
    random = np.random.default_rng(seed)
    tasks = random_tasks(random, 6, 3, 3)
    busy_s = seed % 2 * random.uniform(0, 2_000, 4)
    fleet = CoreSet(random.integers(3, size=4), busy_s, random.uniform(0, 300))
    solution = allocate(tasks, fleet, EXACT)
    best_j = brute_force_j(tasks, fleet)
    assert scores(tasks, fleet, solution.schedule.core[None])[0] == pytest.approx(best_j)
    assert solution.schedule.energy_j == pytest.approx(best_j)
    assert solution.bound_j <= best_j * (1 + EXACT)


@pytest.mark.parametrize("seed", range(16))
def test_purchase_matches_brute_force(seed):
    random = np.random.default_rng(seed)
    tasks, deadline_s = random_tasks(random, 5, 3, 2), [inf, 7_000, 4_000, 3_000][seed % 4]
    terms = random.uniform(5, 60, 2), random.uniform(1, 3, 2), np.array([1.0, 2])
    market = MachinesForSale(np.array([1, 2]), *terms, np.array([3, 2]), budget=6, space_u=5)
    owned = market.added_to(NO_FLEET, np.array([seed % 3 == 0, 0]))
    allowed = [
        n for n in product(range(4), range(3)) if market.price @ n <= 6 and n[0] + 2 * n[1] <= 5
    ]
    best_j = min(
        brute_force_j(tasks, market.added_to(owned, np.array(n)), deadline_s) for n in allowed
    )
    if best_j == inf:
        with pytest.raises(FullError):
            purchase(tasks, owned, market, deadline_s, EXACT)
        return
    solution = purchase(tasks, owned, market, deadline_s, EXACT)
    assert tuple(solution.bought) in allowed
    fleet = market.added_to(owned, solution.bought)
    assert scores(tasks, fleet, solution.schedule.core[None])[0] == pytest.approx(best_j)
    assert solution.bound_j <= best_j * (1 + EXACT)


@pytest.mark.parametrize("seed", range(6))
def test_three_hundred_tasks_come_within_one_percent(seed):
    tasks = random_tasks(np.random.default_rng(seed), 300, 12, 3, [1_800, 14_400][seed % 2])
    solution = allocate(tasks, CoreSet(np.arange(200) % 3, np.zeros(200), 8_000.0))
    assert solution.gap <= 0.01


@pytest.mark.parametrize("seed", range(2))
def test_busy_cores_do_better_than_greedy(seed):
    random = np.random.default_rng(seed)
    tasks = random_tasks(random, 300, 12, 3)
    fleet = CoreSet(np.arange(200) % 3, random.uniform(-1_000, 2_000, 200).clip(0), 8_000.0)
    assert allocate(tasks, fleet).schedule.energy_j < greedy(tasks, fleet).energy_j
