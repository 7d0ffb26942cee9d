"""TASA (Wang et al., algorithm 1): hot jobs go to the nodes that will be coolest when next free."""

from math import ceil, expm1
from typing import Protocol

import numpy as np
from numba import njit

from tiger.arrays import Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, NodeReadings
from tiger.scheduling.scheduler import Scheduler, Starts
from tiger.scheduling.timeline import Timeline

# The forecast looks this many time constants ahead, and takes a node to be steady from then on.
_TIME_CONSTANTS_AHEAD = 3
_STEPS_MAX = 12


class Predictor(Protocol):
    def observe(self, reading_c: Floats, load_w: Floats, /) -> None:
        """Take each node's temperature, and its mean load since the last reading."""

    def path(self, coming_load_w: Floats, steps: int, /) -> Floats:
        """A row for each of the next readings under that load."""


class Tasa(Scheduler):
    """Bookings last for one dispatch, since jobs often end well before their estimates."""

    reason = "coolest forecast when next free"
    refusal = "too few nodes are below jobs.tasa_redline_c, even on an idle site"

    def __init__(self, cluster: ComputeCluster, predictor: Predictor) -> None:
        super().__init__(cluster)
        self.reading_period_s = self.settings.tasa_interval_s
        self._predictor, costs, computes = predictor, cluster.costs, cluster.cores > 0
        tables = costs.rise_c, costs.rise_s / costs.slowdown
        self._curves = np.transpose([table[:, computes].mean(axis=1) for table in tables]).tolist()
        """For each kind, the rise that it settles to, and its time constant in logged seconds."""
        ahead_s = _TIME_CONSTANTS_AHEAD * cluster.site.per_node("time_constant_s")[computes].max()
        self._steps = min(ceil(ahead_s / self.reading_period_s), _STEPS_MAX)
        self._read_s, self._rest_until_s = 0.0, np.zeros(len(cluster.cores))
        self._full_w = np.maximum(cluster.cores * costs.core_w.max(axis=0), 1e-9)
        self._outlook: tuple[Floats, Floats] | None = None
        self._changed = True
        """Whether the last dispatch, if it were made again, could start more."""

    def rank(self, job: ComputeJob) -> tuple[float, ...]:
        """Line 7, within a round. The jobs of earlier rounds keep their places."""
        rise_c, rise_s = self._curves[job.kind]
        return self._accepted_s(job), rise_c * expm1(-job.estimate_s / rise_s), job.number

    def observe(self, reading: NodeReadings) -> None:
        self._predictor.observe(reading.temperature_c, reading.mean_compute_w)
        self._read_s, self._outlook, self._changed = reading.time_s, None, True
        hot = self._predictor.path(reading.compute_w, 1)[0] >= self.settings.tasa_redline_c
        hot &= self._rest_until_s <= reading.time_s
        self._rest_until_s[hot] = reading.time_s + self.settings.tasa_cooling_off_s

    def restart(self) -> None:
        super().restart()
        self._changed = True

    def submit(self, job: ComputeJob) -> None:
        super().submit(job)
        self._changed |= self._accepted_s(job) <= self.cluster.now_s

    def ended(self, job: ComputeJob) -> None:
        super().ended(job)
        self._changed = True

    def cores_needed(self) -> int:
        return 1

    def dispatch(self) -> Starts:
        cluster = self.cluster
        if self._changed and self._heads and self._free().any():
            if self._accepted_s(self.first()) <= cluster.now_s:
                yield from self._book()
            if self._heads and self.settings.backfill and cluster.free_count:
                yield from self._backfill(self.first())
        # On an idle site, the driver may withdraw a job that holds up the rest.
        self._changed = not cluster.running

    def place(self, job: ComputeJob) -> Ints | None:
        """For backfilling: the coolest of the cores that are free now."""
        cluster = self.cluster
        if cluster.now_s < self._accepted_s(job):
            return None
        now_s = np.full(len(cluster.cores), cluster.now_s)
        return self._coolest(job, self._free(), now_s, cluster.compute_w)

    def _book(self) -> Starts:
        """Lines 16 to 26, until no core is left that could start a job now."""
        cluster, now_s = self.cluster, self.cluster.now_s
        timeline, load_w, booked = Timeline(cluster), cluster.compute_w.copy(), list[ComputeJob]()
        present_s = np.full(len(load_w), now_s)
        self._rest(timeline, load_w)
        while self._heads and len(booked) < self.settings.backfill_depth:
            job = self.first()
            if timeline.free_s[:, 0].min() > now_s or self._accepted_s(job) > now_s:
                break
            if (soonest := timeline.earliest(job)) is None:
                break
            # A node offers what is free when it next has room, or by when the job must wait anyway.
            next_s = timeline.free_s[:, cluster.part_of(job) // cluster.grain - 1]
            offered = timeline.cores_by(np.maximum(next_s, timeline.start_s(soonest)))
            cores = self._coolest(job, offered, next_s, load_w)
            assert cores is not None
            if (start_s := timeline.start_s(cores)) > now_s:
                self.withdraw(job)
                booked.append(job)
            else:
                self.withdraw(job, job.cores)
                yield job, cores
                run = cluster.running[job.number]
                cores = np.bincount(run.nodes, run.cores, len(cores)).astype(np.int64)
            free, kind = timeline.cores_by(present_s), job.kind
            _add_load(load_w, cores, free, cluster.cores, cluster.costs.core_w[kind])
            run_s = job.estimate_s * cluster.costs.slowdown[kind][cores > 0].max()
            timeline.book(cores, start_s + max(run_s, 1))
        for job in booked:
            self.submit(job)

    def _rest(self, timeline: Timeline, load_w: Floats) -> None:
        """Lines 9 to 15: a busy node that will be too hot when it is next free cools off first."""
        cluster, rest_s = self.cluster, self.settings.tasa_cooling_off_s
        next_s = timeline.free_s[:, 0]
        idle_c, c_per_w = self._forecast(next_s)
        hot = (idle_c + c_per_w * load_w >= self.settings.tasa_redline_c) & (next_s > cluster.now_s)
        until_s = np.where(hot, next_s + rest_s, self._rest_until_s)
        # Cores cool as fast as the forecaster has them warm up.
        cooled = np.minimum(self._forecast(0 * load_w + self._read_s + rest_s)[1] / c_per_w, 1)
        load_w *= 1 - hot * cooled * timeline.cores_by(next_s) / np.maximum(cluster.cores, 1)
        timeline.delay(until_s)

    def _coolest(
        self, job: ComputeJob, offered: Ints, time_s: Floats, load_w: Floats
    ) -> Ints | None:
        idle_c, c_per_w = self._forecast(time_s)
        step_c = c_per_w * self.cluster.costs.core_w[job.kind]
        return self.cluster.fill(job, idle_c + c_per_w * load_w, step_c, offered)

    def _forecast(self, time_s: Floats) -> tuple[Floats, Floats]:
        """Each node's reading at its own time, as a line in its load: two paths serve a round."""
        if self._outlook is None:
            idle_c = self._predictor.path(0 * self._full_w, self._steps)
            rise_c = self._predictor.path(self._full_w, self._steps) - idle_c
            # A predictor that ignores the load would send a whole round to one node.
            self._outlook = idle_c, np.maximum(rise_c, 1.0) / self._full_w
        return _at_times(*self._outlook, time_s, self._read_s, self.reading_period_s)

    def _free(self) -> Ints:
        return self.cluster.free * (self._rest_until_s <= self.cluster.now_s)

    def _accepted_s(self, job: ComputeJob) -> float:
        return ceil(job.submit_s / self.reading_period_s) * self.reading_period_s


@njit(cache=True)
def _at_times(
    idle_c: Floats, c_per_w: Floats, time_s: Floats, read_s: float, period_s: float
) -> tuple[Floats, Floats]:
    """From each path, a row a reading, the first reading at or after each node's time."""
    found = np.empty((2, len(time_s)))
    for node, ahead_s in enumerate(time_s - read_s):
        step = int(min(max(np.ceil(ahead_s / period_s), 1), len(idle_c))) - 1
        found[0, node], found[1, node] = idle_c[step, node], c_per_w[step, node]
    return found[0], found[1]


@njit(cache=True)
def _add_load(load_w: Floats, taken: Ints, free: Ints, cores: Ints, core_w: Floats) -> None:
    """Cores that are booked beyond the free ones take the place of others' load."""
    for node in taken.nonzero()[0]:
        replaced = max(taken[node] - free[node], 0) / max(cores[node] - free[node], 1)
        load_w[node] += taken[node] * core_w[node] - replaced * load_w[node]
