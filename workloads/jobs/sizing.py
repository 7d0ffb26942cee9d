"""Which machines to buy for a set of tasks, against the best choice of a single model."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from tiger.arrays import Ints
from tiger.errors import FullError, InputError, unknown
from tiger.progress import Progress, unwatched
from tiger.scheduling.mixed.problem import KINDS_MAX, CoreSet, MachinesForSale, Solution, TaskSet
from tiger.scheduling.mixed.search import GAP, purchase
from tiger.scheduling.profiles import Profiles, task_energy_j
from workloads.jobs.tables import Machines

TASKS_MAX = 10_000


@dataclass(frozen=True, eq=False)
class Sizing:
    machines: Machines
    best: Solution
    single: dict[str, Solution]
    """The best purchase of each model alone, where that meets the limits."""

    def summary(self) -> dict[str, Any]:
        single = {name: self._figures(solution) for name, solution in self.single.items()}
        rival = min(single, key=lambda name: single[name]["energy_j"], default=None)
        rival_j = single[rival]["energy_j"] if rival else 0
        return self._figures(self.best) | {
            "single_model": single,
            "best_single_model": rival,
            "saving": 1 - self.best.schedule.energy_j / rival_j if rival_j else None,
        }

    def _figures(self, solution: Solution) -> dict[str, Any]:
        machines, bought = self.machines, solution.bought
        return {
            "buy": dict(zip(machines.names, bought.tolist(), strict=True)),
            "price": float(machines.price @ bought),
            "space_u": float(machines.size_u @ (bought + machines.owned)),
            "cores": int(machines.cores @ (bought + machines.owned)),
            "makespan_s": solution.schedule.makespan_s,
            "energy_j": solution.schedule.energy_j,
            "gap": solution.gap,
        }


def size_fleet(
    machines: Machines,
    profiles: Profiles,
    tasks: int | Mapping[str, int] = 200,
    *,
    budget: float = inf,
    space_u: float = inf,
    deadline_s: float = inf,
    gap: float = GAP,
    progress: Progress = unwatched,
) -> Sizing:
    """`tasks` is a count for each kind, or a total to share evenly. Owned machines take space."""
    columns = [profiles.column(name) for name in machines.names]
    run_s = profiles.run_s[:, columns]
    energy_j = task_energy_j(machines.airflow_m3_s, profiles.rise_c[:, columns], run_s)
    count = _counts(profiles, tasks)
    work = TaskSet(count[count > 0], run_s[count > 0], energy_j[count > 0])
    if len(work.count) > KINDS_MAX:
        raise InputError(f"the tasks are of {len(work.count)} kinds; merge them into {KINDS_MAX}")
    if (left_u := space_u - machines.size_u @ machines.owned) < 0:
        raise InputError(f"the machines that are owned take more than {space_u:g} U")
    terms = machines.cores, machines.idle_w, machines.price, machines.size_u, machines.stock
    market = MachinesForSale(*terms, budget=budget, space_u=float(left_u))
    owned = market.added_to(CoreSet(np.zeros(0, np.int64), np.zeros(0), 0.0), machines.owned)
    mixed, single = purchase(work, owned, market, deadline_s, gap), {}
    for model, name in enumerate(machines.names):
        progress((model + 1) / (len(columns) + 1))
        alone = replace(market, stock=market.stock * (np.arange(len(columns)) == model))
        with suppress(FullError):
            single[name] = purchase(work, owned, alone, deadline_s, gap)
    # Each search stops within its gap, so one with fewer choices may still end lower.
    best = min([mixed, *single.values()], key=lambda solution: solution.schedule.energy_j)
    return Sizing(machines, replace(best, bound_j=mixed.bound_j), single)


def _counts(profiles: Profiles, tasks: int | Mapping[str, int]) -> Ints:
    kinds = profiles.kinds
    if not 1 <= (tasks if isinstance(tasks, int) else sum(tasks.values())) <= TASKS_MAX:
        raise InputError(f"expected from 1 to {TASKS_MAX:,} tasks")
    if isinstance(tasks, int):
        return np.bincount(np.arange(tasks) % len(kinds), minlength=len(kinds))
    for kind in tasks.keys() - kinds:
        raise InputError(unknown("kind", kind, kinds))
    return np.array([tasks.get(kind, 0) for kind in kinds])
