"""Follows the room through a run: its energy, its temperatures and a series for charts."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass
from math import inf

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, NodeReadings
from tiger.scheduling.heat import NodeHeat
from tiger.thermal.cooling import cool

_CELLS_MAX = 1 << 18
MEANS = (
    "cooling_w",
    "supply_c",
    "hottest_inlet_c",
    "mean_inlet_c",
    "hottest_node_c",
    "mean_node_c",
    "utilization",
    "overheated",
)


@dataclass(frozen=True, eq=False)
class RoomSeries:
    """Means over steps of time from the first submission. The last step may be short."""

    time_s: Floats
    length_s: Floats
    node_w: Floats
    """Steps x nodes."""
    means: dict[str, Floats]
    """By the names in `MEANS`, and `it_w`."""

    def integral(self, name: str) -> float:
        return float(self.means[name] @ self.length_s)

    def mean(self, name: str) -> float:
        return self.integral(name) / float(self.length_s.sum())


def _unobserved(reading: NodeReadings) -> None:
    pass


class RoomTracker:
    """Loads are only noted as they come, and cooled many at a time."""

    def __init__(
        self,
        cluster: ComputeCluster,
        step_s: float,
        reading_period_s: float = inf,
        observe: Callable[[NodeReadings], None] = _unobserved,
    ) -> None:
        self._cluster, self._step_s = cluster, step_s
        self._period_s, self._observe = reading_period_s, observe
        site, nodes = cluster.site, len(cluster.cores)
        self._rows_max = max(_CELLS_MAX // nodes, 16)
        self._compute_w, self._free = np.zeros((self._rows_max, nodes)), np.zeros(self._rows_max)
        self._times_s = [0.0]
        self._computes = cluster.cores > 0
        inlet_c = cool(site, cluster.idle_w).inlet_c
        self._heat = NodeHeat(cluster, inlet_c)
        self.peak_inlet_c, self._peak_c = np.full(nodes, -inf), self._heat.node_c.copy()
        self._unread_j = np.zeros(nodes)
        self._steps: list[Floats] = []
        """For each step, its seconds and the integrals of `MEANS` and of each node's watts."""
        observe(NodeReadings(0.0, inlet_c, self._heat.node_c.copy(), *np.zeros((2, nodes))))

    @property
    def peak_node_c(self) -> float:
        return float(self._peak_c[self._computes].max())

    def hold_until(self, time_s: float) -> None:
        """The cluster's present load lasts until then."""
        if time_s > self._times_s[-1]:
            row = len(self._times_s) - 1
            self._compute_w[row], self._free[row] = (
                self._cluster.compute_w,
                self._cluster.free_count,
            )
            self._times_s.append(time_s)
            if row + 1 == self._rows_max:
                self.settle()

    def settle(self) -> None:
        """Work out all that has been noted, and pass on the readings."""
        times_s = np.array(self._times_s)
        self._times_s = self._times_s[-1:]
        readings_s = _multiples(self._period_s, times_s[0], times_s[-1])
        steps_s = _multiples(self._step_s, times_s[0], times_s[-1])
        edges_s = np.unique(np.concatenate([times_s, readings_s, steps_s]))
        for at in range(0, len(edges_s) - 1, self._rows_max):
            part_s = edges_s[at : at + self._rows_max + 1]
            rows = np.searchsorted(times_s, part_s[:-1], side="right") - 1
            self._advance(part_s, rows, np.isin(part_s[1:], readings_s))

    def ended_at(self, time_s: float) -> "RoomTracker":
        """A settled copy, with the present load until then. It has no observer, so it pickles."""
        self.settle()
        ended = copy(self)
        ended._period_s, ended._observe, ended._heat = inf, _unobserved, deepcopy(self._heat)
        ended._times_s, ended._steps = self._times_s.copy(), self._steps.copy()
        ended._compute_w, ended._free = self._compute_w[:1].copy(), self._free[:1].copy()
        ended.hold_until(time_s)
        ended.settle()
        return ended

    def series(self) -> RoomSeries:
        self.settle()
        sums = np.array(self._steps)
        means = sums[:, 1:] / sums[:, :1]
        node_w = means[:, len(MEANS) :]
        named = {"it_w": node_w.sum(axis=1), **dict(zip(MEANS, means.T, strict=False))}
        return RoomSeries(
            np.arange(len(sums), dtype=float) * self._step_s, sums[:, 0], node_w, named
        )

    def _advance(self, edges_s: Floats, rows: Ints, read: Bools) -> None:
        """Pass through spans in each of which the load, given by its row, is steady."""
        cluster, length_s = self._cluster, np.diff(edges_s)
        climate = cool(cluster.site, cluster.idle_w + self._compute_w[rows[0] : rows[-1] + 1])
        load, compute_w = rows - rows[0], self._compute_w[rows]
        inlet_c = climate.inlet_c[load]
        end_c, mean_c = self._heat.follow(inlet_c, compute_w, length_s)
        self.peak_inlet_c = np.maximum(self.peak_inlet_c, inlet_c.max(axis=0))
        self._peak_c = np.maximum(self._peak_c, end_c.max(axis=0))
        mean_c = mean_c[:, self._computes]
        values = [np.ones(len(rows)), climate.cooling_w[load], climate.supply_c[load]]
        values += [
            inlet_c.max(axis=1),
            inlet_c.mean(axis=1),
            mean_c.max(axis=1),
            mean_c.mean(axis=1),
        ]
        values += [1 - self._free[rows] / cluster.core_count, climate.overheated[load]]
        self._add(edges_s, np.column_stack([*values, cluster.idle_w + compute_w]))
        if self._period_s < inf:
            used_j = self._unread_j + np.cumsum(compute_w * length_s[:, None], axis=0)
            read_j = 0 * self._unread_j
            for at in np.flatnonzero(read):
                mean_w, read_j = (used_j[at] - read_j) / self._period_s, used_j[at]
                self._observe(
                    NodeReadings(edges_s[at + 1], inlet_c[at], end_c[at], compute_w[at], mean_w)
                )
            self._unread_j = used_j[-1] - read_j

    def _add(self, edges_s: Floats, values: Floats) -> None:
        steps, starts = np.unique(edges_s[:-1] // self._step_s, return_index=True)
        sums = np.add.reduceat(values * np.diff(edges_s)[:, None], starts)
        if steps[0] < len(self._steps):
            sums[0] += self._steps.pop()
        self._steps += list(sums)


def _multiples(period_s: float, after_s: float, until_s: float) -> Floats:
    if period_s == inf:
        return np.zeros(0)
    times_s = np.arange(after_s // period_s, until_s // period_s + 2) * period_s
    return times_s[(times_s > after_s) & (times_s <= until_s)]
