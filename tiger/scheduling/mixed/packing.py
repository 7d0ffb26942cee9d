"""Quick ways to put tasks on cores. `run_s` and `energy_j` have a row a task here."""

import numpy as np
from numba import njit

from tiger.arrays import Floats, Ints
from tiger.scheduling.mixed.problem import Allocation, CoreSet, TaskSet

_PASSES_MAX = 30
_NOISE = 1e-6


def greedy(tasks: TaskSet, fleet: CoreSet) -> Allocation:
    """Longest task first, each to the core where it adds the least energy."""
    run_s, energy_j = tasks.run_s[tasks.kind], tasks.energy_j[tasks.kind]
    order = np.argsort(-run_s.min(axis=1), kind="stable")
    core = _greedy(order, run_s, energy_j, fleet.model, fleet.busy_s.copy(), fleet.idle_w)
    return Allocation.of(tasks, fleet, core)


def improved(tasks: TaskSet, fleet: CoreSet, start: Ints, horizon_s: float) -> Allocation:
    """Move and swap tasks, first to end by `horizon_s` and then to save energy."""
    run_s, energy_j = tasks.run_s[tasks.kind], tasks.energy_j[tasks.kind]
    core = start.copy()
    task_s = run_s[np.arange(len(core)), fleet.model[core]]
    late_s = fleet.busy_s + np.bincount(core, task_s, len(fleet.model)) - horizon_s
    for _ in range(_PASSES_MAX):
        state = core, late_s, run_s, energy_j, fleet.model
        if not _move(*state) + _swap(*state):
            break
    return Allocation.of(tasks, fleet, core)


@njit(cache=True)
def _greedy(
    order: Ints, run_s: Floats, energy_j: Floats, model: Ints, load_s: Floats, idle_w: float
) -> Ints:
    chosen = np.zeros(len(order), np.int64)
    makespan_s = load_s.max()
    for task in order:
        least = (np.inf, np.inf, 0)
        for core in range(len(model)):
            end_s = load_s[core] + run_s[task, model[core]]
            added_j = energy_j[task, model[core]] + idle_w * max(end_s - makespan_s, 0.0)
            if (added_j, end_s, core) < least:
                least = (added_j, end_s, core)
        _, end_s, core = least
        chosen[task], load_s[core], makespan_s = core, end_s, max(makespan_s, end_s)
    return chosen


@njit(cache=True)
def _pays(late_s: Floats, a: int, a_s: float, b: int, b_s: float, added_j: float) -> bool:
    """Whether to add `a_s` to core `a` and `b_s` to core `b`. Squares even out the lateness."""
    before = max(late_s[a], 0.0) ** 2 + max(late_s[b], 0.0) ** 2
    after = max(late_s[a] + a_s, 0.0) ** 2 + max(late_s[b] + b_s, 0.0) ** 2
    return bool(a != b and (after < before - _NOISE or (after <= before and added_j < -_NOISE)))


@njit(cache=True)
def _move(core: Ints, late_s: Floats, run_s: Floats, energy_j: Floats, model: Ints) -> int:
    moves = 0
    for task in range(len(core)):
        for b in range(len(model)):
            a = core[task]
            a_s, b_s = -run_s[task, model[a]], run_s[task, model[b]]
            if _pays(late_s, a, a_s, b, b_s, energy_j[task, model[b]] - energy_j[task, model[a]]):
                late_s[a] += a_s
                late_s[b] += b_s
                core[task] = b
                moves += 1
    return moves


@njit(cache=True)
def _swap(core: Ints, late_s: Floats, run_s: Floats, energy_j: Floats, model: Ints) -> int:
    swaps = 0
    for one in range(len(core)):
        for other in range(one):
            a, b = core[one], core[other]
            m, n = model[a], model[b]
            a_s, b_s = run_s[other, m] - run_s[one, m], run_s[one, n] - run_s[other, n]
            added_j = energy_j[other, m] - energy_j[one, m] + energy_j[one, n] - energy_j[other, n]
            if _pays(late_s, a, a_s, b, b_s, added_j):
                late_s[a] += a_s
                late_s[b] += b_s
                core[one], core[other] = b, a
                swaps += 1
    return swaps
