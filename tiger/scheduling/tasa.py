"""TASA (Wang et al., algorithm 1): hot jobs go to cool nodes, and hot nodes rest."""

from math import ceil
from typing import Protocol

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, NodeReadings
from tiger.scheduling.fill import fill
from tiger.scheduling.scheduler import Scheduler


class Predictor(Protocol):
    def observe(self, reading_c: Floats, load_w: Floats, /) -> None:
        """Take each node's temperature, and its mean load since the last reading."""

    def predict(self, coming_load_w: Floats, /) -> Floats:
        """Each node's next reading under that load."""


class Tasa(Scheduler):
    refusal = "too few nodes are below jobs.tasa_redline_c, even on an idle site"

    def __init__(self, cluster: ComputeCluster, predictor: Predictor) -> None:
        super().__init__(cluster)
        self.reading_period_s = self.settings.tasa_interval_s
        self._predictor = predictor
        self._heat_c: list[float] = cluster.costs.rise_c.mean(axis=1).tolist()
        self._rest_until_s = np.zeros(len(cluster.cores))
        self._full_w = np.maximum(cluster.cores * cluster.costs.core_w.max(axis=0), 1e-9)
        self._outlook: tuple[Floats, Floats] | None = None

    def rank(self, job: ComputeJob) -> tuple[float, ...]:
        """The hottest first within a round. Earlier rounds keep the places that they were given."""
        return self._accepted_s(job), -self._heat_c[job.kind], job.number

    def observe(self, reading: NodeReadings) -> None:
        self._predictor.observe(reading.temperature_c, reading.mean_compute_w)
        self._outlook = None
        hot = self._predictor.predict(reading.compute_w) >= self.settings.tasa_redline_c
        hot &= self._rest_until_s <= reading.time_s
        self._rest_until_s[hot] = reading.time_s + self.settings.tasa_cooling_off_s

    def place(self, job: ComputeJob) -> Ints | None:
        cluster = self.cluster
        free = cluster.free * (self._rest_until_s <= cluster.now_s)
        if cluster.now_s < self._accepted_s(job) or free.sum() < job.cores:
            return None
        idle_c, c_per_w = self._outlook = self._outlook or self._forecast()
        step_c = c_per_w * cluster.costs.core_w[job.kind]
        return fill(job.cores, free, idle_c + c_per_w * cluster.compute_w, step_c, cluster.grain)

    def _accepted_s(self, job: ComputeJob) -> float:
        return ceil(job.submit_s / self.reading_period_s) * self.reading_period_s

    def _forecast(self) -> tuple[Floats, Floats]:
        """The next reading as a line in the load, so that one round asks the predictor twice."""
        idle_c = self._predictor.predict(0 * self._full_w)
        rise_c = self._predictor.predict(self._full_w) - idle_c
        # An untrained predictor ignores the load, and would send a whole round to one node.
        return idle_c, np.maximum(rise_c, 1.0) / self._full_w
