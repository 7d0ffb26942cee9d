"""The programme for schedules that end within a window of time, solved by HiGHS.

It does not tell like cores apart. It counts the tasks of each kind in each pool of like cores, and
the cores that run each combination of long tasks. Short tasks need only fit in the pool's total
time, so the result is a lower bound on energy and a sketch of a schedule.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from tiger.arrays import Floats, Ints
from tiger.scheduling.mixed.problem import CoreSet, MachinesForSale, TaskSet

_POOLS_A_MODEL = 4
_BRANCHES_MAX = 50
_SLACK_S = 1e-6
_INFEASIBLE = 2


@dataclass(frozen=True, eq=False)
class CorePool:
    """Cores of one model that come free at about the same time."""

    model: int
    cores: Ints
    free_s: float
    """When the first comes free. Taking all to be free by then keeps the bound true."""
    grows: bool
    """Whether the model's bought machines join this pool."""


@dataclass(frozen=True, eq=False)
class PoolLoads:
    makespan_s: float
    bought: Ints
    tasks: Floats
    """Pools x kinds."""
    combinations: list[Ints]
    """For each pool, combinations x kinds."""
    cores: list[Floats]
    """For each pool, the cores that run each combination."""


def pools_of(fleet: CoreSet, market: MachinesForSale) -> list[CorePool]:
    pools = []
    for model, stock in enumerate(market.stock):
        cores = np.flatnonzero(fleet.model == model)
        busy_s = fleet.busy_s[cores]
        times_s = np.unique(np.append(busy_s, 0.0) if stock else busy_s)
        firsts_s = [part[0] for part in np.array_split(times_s, _POOLS_A_MODEL) if len(part)]
        pool = np.searchsorted(firsts_s, busy_s, side="right") - 1
        pools += [
            CorePool(model, cores[pool == at], first_s, bool(stock) and at == 0)
            for at, first_s in enumerate(firsts_s)
        ]
    return pools


def combinations(run_s: Floats, count: Ints, room_s: float, most: int) -> tuple[Ints, Ints]:
    """The fullest loads of one core, and the kinds covered: the longest, as `most` loads allow."""
    order = np.argsort(-run_s, kind="stable")
    loads = fullest = np.zeros((1, len(count)), np.int64)
    for done, kind in enumerate(order):
        fits = np.minimum((room_s - loads @ run_s) // run_s[kind], count[kind]).astype(int) + 1
        if fits.sum() > 10 * most:
            return fullest, order[:done]
        loads = np.repeat(loads, fits, axis=0)
        loads[:, kind] = np.arange(len(loads)) - np.repeat(fits.cumsum() - fits, fits)
        kinds = order[: done + 1]
        spare_s = room_s - loads @ run_s
        full = ((run_s[kinds] > spare_s[:, None]) | (loads[:, kinds] == count[kinds])).all(axis=1)
        if full.sum() > most:
            return fullest, order[:done]
        fullest = loads[full]
    return fullest, order


@dataclass(frozen=True, eq=False)
class Programme:
    """The columns are: the makespan; for each model, the machines bought; their machine-seconds,
    which stand for the product of those two; tasks by pool and kind; and cores by combination."""

    tasks: TaskSet
    fleet: CoreSet
    market: MachinesForSale
    pools: list[CorePool]
    combinations_max: int

    def solve(
        self, from_s: float, to_s: float, whole: bool, gap: float
    ) -> tuple[float, PoolLoads | None]:
        """The bound, and any sketch found. Unless `whole`, tasks and cores may be fractions."""
        tasks, market, models = self.tasks, self.market, len(self.market.stock)
        most, model = self.combinations_max // len(self.pools), [pool.model for pool in self.pools]
        loads = [
            combinations(tasks.run_s[:, p.model], tasks.count, to_s - p.free_s + _SLACK_S, most)
            for p in self.pools
        ]
        sizes = [1, models, models, len(model) * len(tasks.count), *(len(c) for c, _ in loads)]
        cost, lower, upper = np.zeros(sum(sizes)), np.zeros(sum(sizes)), np.full(sum(sizes), np.inf)
        makespan, bought, running, placed, *cores = np.split(np.arange(len(cost)), np.cumsum(sizes))
        # Time counts in units of `to_s`, so that HiGHS sees rows of like size.
        cost[makespan], cost[running] = self.fleet.idle_w * to_s, market.idle_w * to_s
        cost[placed] = tasks.energy_j[:, model].T.ravel()
        lower[makespan], upper[makespan], upper[bought] = from_s / to_s, 1, market.stock
        integral = np.full(len(cost), whole)
        integral[makespan], integral[running], integral[bought] = False, False, market.stock > 0
        rows = [self._purchase(from_s / to_s, len(cost)), self._demand(len(cost))]
        result = milp(
            cost,
            integrality=integral,
            bounds=Bounds(lower, upper),
            constraints=[*rows, self._capacity(loads, to_s)],
            options={"mip_rel_gap": gap, "node_limit": _BRANCHES_MAX, "presolve": False},
        )
        if result.x is None:
            return np.inf if result.status == _INFEASIBLE else 0.0, None
        found = np.maximum(result.x, 0)
        return result.mip_dual_bound or result.fun, PoolLoads(
            makespan_s=found[0] * to_s,
            bought=np.rint(found[bought]).astype(np.int64),
            tasks=found[placed].reshape(len(model), -1),
            combinations=[table for table, _ in loads],
            cores=[found[columns] for columns in cores[:-1]],
        )

    def _purchase(self, earliest: float, columns: int) -> LinearConstraint:
        """Equation 7, and that a bought machine is on for a time within the window."""
        market, one = self.market, np.eye(len(self.market.stock))
        limits = np.array([market.price, market.size_u])
        block = np.block([[limits, 0 * limits], [earliest * one, -one], [-one, one]])
        matrix = np.pad(block, ((0, 0), (1, columns - 1 - block.shape[1])))
        upper = np.append([market.budget, market.space_u], np.zeros(2 * len(one)))
        return LinearConstraint(matrix, -np.inf, upper)

    def _demand(self, columns: int) -> LinearConstraint:
        """Equation 6: every task runs once."""
        count, first = self.tasks.count, 1 + 2 * len(self.market.stock)
        block = np.tile(np.eye(len(count)), len(self.pools))
        matrix = np.pad(block, ((0, 0), (first, columns - first - block.shape[1])))
        return LinearConstraint(matrix, count, count)

    def _capacity(self, loads: list[tuple[Ints, Ints]], to_s: float) -> LinearConstraint:
        """Equations 4 and 8, for each pool: its total time, its cores, and a row a long kind."""
        models, kinds = len(self.market.stock), len(self.tasks.count)
        supply, placed, cores, upper = [], [], [], []
        for pool, (table, covered) in zip(self.pools, loads, strict=True):
            new_cores = self.market.cores[pool.model] * pool.grows
            block = np.zeros((2 + len(covered), 1 + 2 * models))
            block[0, 0] = -len(pool.cores)
            block[0, 1 + models + pool.model] = block[1, 1 + pool.model] = -new_cores
            supply.append(block)
            time = self.tasks.run_s[:, pool.model] / to_s
            placed.append(np.vstack([time, np.zeros(kinds), np.eye(kinds)[covered]]))
            cores.append(np.vstack([np.zeros(len(table)), np.ones(len(table)), -table.T[covered]]))
            busy = self.fleet.busy_s[pool.cores].sum() / to_s
            upper += [-busy, len(pool.cores), *[0] * len(covered)]
        parts = [
            sparse.coo_array(np.vstack(supply)),
            sparse.block_diag(placed),
            sparse.block_diag(cores),
        ]
        return LinearConstraint(sparse.hstack(parts), -np.inf, upper)
