"""Branch and bound over the makespan, which is what makes the paper's programmes hard."""

import heapq
from math import inf, sqrt

import numpy as np

from tiger.arrays import Ints
from tiger.errors import FullError
from tiger.scheduling.mixed.packing import greedy, improved
from tiger.scheduling.mixed.problem import Allocation, CoreSet, MachinesForSale, Solution, TaskSet
from tiger.scheduling.mixed.programme import PoolLoads, Programme, pools_of

GAP = 0.01
# Work is bounded by counts, not by a clock, so that every machine gives the same answer.
_WINDOWS_MAX = 80
_WHOLE_SOLVES_MAX = 3
_FEW_COMBINATIONS, _MANY_COMBINATIONS = 1_500, 30_000


def allocate(tasks: TaskSet, fleet: CoreSet, gap: float = GAP) -> Solution:
    """Section V-B: the cores on which tasks take the least energy. Never worse than `greedy`."""
    search = _Search(tasks, fleet, MachinesForSale.closed(tasks.run_s.shape[1]), inf, gap)
    solution = search.run(_FEW_COMBINATIONS)
    # With busy cores it is the pooling that loosens the bound, and more combinations do not help.
    if solution.gap > gap and not fleet.busy_s.any():
        return search.run(_MANY_COMBINATIONS)
    return solution


def purchase(
    tasks: TaskSet,
    owned: CoreSet,
    market: MachinesForSale,
    deadline_s: float = inf,
    gap: float = GAP,
) -> Solution:
    """Section V-A: the machines to add to those owned, so that the tasks take the least energy."""
    return _Search(tasks, owned, market, deadline_s, gap).run(_FEW_COMBINATIONS)


class _Search:
    def __init__(
        self, tasks: TaskSet, fleet: CoreSet, market: MachinesForSale, deadline_s: float, gap: float
    ) -> None:
        self.tasks, self.fleet, self.market = tasks, fleet, market
        self.deadline_s, self.gap = deadline_s, gap
        self.pools = pools_of(fleet, market)
        self.best: tuple[Allocation, Ints] | None = None
        self.best_j = inf
        if len(fleet.model):
            self._offer(greedy(tasks, fleet), 0 * market.stock)

    def run(self, combinations_max: int) -> Solution:
        """Split the window with the lowest bound. Solve it in whole numbers once it is narrow."""
        self.programme = Programme(
            self.tasks, self.fleet, self.market, self.pools, combinations_max
        )
        self.windows: list[tuple[float, float, float]] = []
        if self.pools:
            self._open_first_window()
        closed_j: list[float] = []
        for _ in range(_WINDOWS_MAX):
            if not self.windows or self._settled(self.windows[0][0]):
                break
            if self.best and len(closed_j) >= _WHOLE_SOLVES_MAX:
                break
            bound_j, from_s, to_s = heapq.heappop(self.windows)
            if to_s > from_s * (1 + self.gap / 2):
                middle_s = sqrt(from_s * to_s)
                self._open(from_s, middle_s, bound_j)
                self._open(middle_s, to_s, bound_j)
            else:
                closed_j.append(max(bound_j, self._explore(from_s, to_s, whole=True)))
        if self.best is None:
            raise FullError("no machines within the limits finish the tasks in time")
        open_j = [bound_j for bound_j, _, _ in self.windows]
        return Solution(*self.best, min([self.best_j, *closed_j, *open_j]))

    def _settled(self, bound_j: float) -> bool:
        return self.best_j <= bound_j * (1 + self.gap)

    def _open_first_window(self) -> None:
        tasks, fleet = self.tasks, self.fleet
        models = [pool.model for pool in self.pools]
        run_s, busy_s = tasks.run_s[:, models], fleet.busy_s.max(initial=0)
        least_j = float(tasks.count @ tasks.energy_j[:, models].min(axis=1))
        from_s = max(busy_s, run_s[tasks.count > 0].min(axis=1).max())
        to_s = min(busy_s + tasks.count @ run_s.max(axis=1), self.deadline_s)
        if fleet.idle_w:
            to_s = min(to_s, max((self.best_j - least_j) / fleet.idle_w, from_s))
        if from_s <= to_s:
            self.windows.append((least_j + fleet.idle_w * from_s, from_s, to_s * (1 + 1e-12)))

    def _open(self, from_s: float, to_s: float, parent_j: float) -> None:
        if (bound_j := self._explore(from_s, to_s, whole=False)) < inf:
            heapq.heappush(self.windows, (max(bound_j, parent_j), from_s, to_s))

    def _explore(self, from_s: float, to_s: float, whole: bool) -> float:
        """Bound a window, and try to realise its sketch."""
        bound_j, sketch = self.programme.solve(from_s, to_s, whole, self.gap / 4)
        if sketch and bound_j < self.best_j:
            fleet = self.market.added_to(self.fleet, sketch.bought)
            core = self._laid_out(sketch, fleet)
            for horizon_s in {to_s, sketch.makespan_s}:
                self._offer(improved(self.tasks, fleet, core, horizon_s), sketch.bought)
        return bound_j

    def _offer(self, schedule: Allocation, bought: Ints) -> None:
        if schedule.energy_j < self.best_j and schedule.makespan_s <= self.deadline_s:
            self.best, self.best_j = (schedule, bought), schedule.energy_j

    def _laid_out(self, sketch: PoolLoads, fleet: CoreSet) -> Ints:
        """Round a sketch: cores take its combinations, and the emptiest take what is left."""
        quotas = np.diff(np.rint(sketch.tasks.cumsum(axis=0)), axis=0, prepend=0).astype(int)
        chosen: list[list[int]] = [[] for _ in self.tasks.count]
        bought = np.arange(len(self.fleet.model), len(fleet.model))
        for at, pool in enumerate(self.pools):
            cores = np.append(pool.cores, bought[(fleet.model[bought] == pool.model) & pool.grows])
            uses = np.diff(np.rint(sketch.cores[at].cumsum()), prepend=0).astype(int)
            loads = np.repeat(sketch.combinations[at], uses, axis=0)[: len(cores)]
            run_s, load_s = self.tasks.run_s[:, pool.model], fleet.busy_s[cores]
            for kind in np.argsort(-run_s, kind="stable"):
                places = np.repeat(np.arange(len(loads)), loads[:, kind]).tolist()
                for _ in range(quotas[at, kind]):
                    place = places.pop() if places else load_s.argmin()
                    load_s[place] += run_s[kind]
                    chosen[kind].append(cores[place])
        return np.array([core for cores in chosen for core in cores], np.int64)
