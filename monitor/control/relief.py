"""Wakes more copies when reads outgrow the plan, and lets them sleep when the surge is over."""

from math import inf

import numpy as np

from monitor.control.estimator import decay, exposure_s, rate_per_s
from tiger.arrays import Bools, Floats, Ints
from tiger.placement.problem import NOWHERE
from tiger.site.model import Site
from tiger.site.reindex import Reindex

_HALF_LIFE_S = 300.0
_WAKE_GAP_S = 60.0
_CALM_SHARE = 0.7
# A few long reads that chance to meet are no surge, so a wake needs this many deviations to spare.
_DEVIATIONS = 2


class Relief:
    """Load is charged to the preferred copy whichever copy served it, so relief cannot hide it."""

    def __init__(self, site: Site, planned_utilization: Floats, now_s: float) -> None:
        service, count = site.spec.service, len(site.volumes)
        self.limit = _limit(site, planned_utilization)
        self._utilization_max = service.max_utilization
        self.crowded: Bools = np.zeros(count, bool)
        self._relieves = np.full(count, NOWHERE)
        self._demand_s, self._carried_s, self._variance = np.zeros((3, count))
        self._woke_s = np.full(count, -inf)
        self._updated_s = now_s
        # As if it had been quiet for a while, so that the first long read is no surge.
        self._began_s = now_s - _HALF_LIFE_S

    @property
    def woken(self) -> Bools:
        return np.asarray(self._relieves != NOWHERE)

    def carry_over(self, reindex: Reindex) -> None:
        self.limit = reindex.volumes(self.limit, _limit(reindex.new, np.zeros(1)))
        self.crowded = reindex.volumes(self.crowded)
        self._relieves = reindex.volume_positions(reindex.volumes(self._relieves, NOWHERE))
        self._demand_s = reindex.volumes(self._demand_s)
        self._carried_s = reindex.volumes(self._carried_s)
        self._variance = reindex.volumes(self._variance)
        self._woke_s = reindex.volumes(self._woke_s, -inf)

    def overloaded(self, now_s: float) -> bool:
        """Whether a volume is over `max_utilization` even with the help of other copies."""
        busiest_s = self._carried_s.max() * decay(now_s - self._updated_s, _HALF_LIFE_S)
        return bool(self._utilization(busiest_s, now_s) > self._utilization_max)

    def observe(
        self, now_s: float, copies: Ints, requests: Floats, busy_s: Floats, planned_awake: Bools
    ) -> None:
        preferred, count = copies[:, 0], len(self.limit)
        span_s = max(now_s - self._updated_s, 1e-6)
        weight = decay(span_s, _HALF_LIFE_S)
        # The reads came all through the span, and the earlier ones have faded already.
        busy_s = busy_s * (exposure_s(span_s, _HALF_LIFE_S) / span_s)
        if (stepped_back_s := self._updated_s - now_s) > 0:
            self._began_s -= stepped_back_s
            self._woke_s -= stepped_back_s
        self._updated_s = now_s
        self._demand_s = self._demand_s * weight + np.bincount(preferred, busy_s, count)
        squares = np.bincount(preferred, busy_s * busy_s / np.maximum(requests, 1), count)
        self._variance = self._variance * weight**2 + squares
        demand = self._utilization(self._demand_s, now_s)
        self.crowded = demand > np.where(self.crowded, _CALM_SHARE, 1) * self.limit
        self._relieves[~self.crowded[self._relieves]] = NOWHERE
        if not self.crowded.any():
            self._carried_s = self._demand_s
            return
        held = (planned_awake | self.woken)[copies] & (copies != NOWHERE)
        sharers = np.where(self.crowded[preferred], 1 + held[:, 1:].sum(axis=1), 1)
        self._carried_s = self._carried_s * weight + np.bincount(preferred, busy_s / sharers, count)
        self._wake(now_s, copies, busy_s, asleep=~held & (copies != NOWHERE))

    def _wake(self, now_s: float, copies: Ints, busy_s: Floats, asleep: Bools) -> None:
        """For each volume that is still over its limit, wake one copy of its heaviest file."""
        chance = _DEVIATIONS * np.sqrt(self._variance) / np.maximum(self._demand_s, 1e-9)
        over = self._utilization(self._carried_s, now_s) * (1 - chance) > self.limit
        over &= self.crowded & (now_s - self._woke_s >= _WAKE_GAP_S)
        rows = np.flatnonzero(over[copies[:, 0]] & asleep[:, 1:].any(axis=1))
        if not len(rows):
            return
        rows = rows[np.argsort(-busy_s[rows], kind="stable")]
        volumes, heaviest = np.unique(copies[rows, 0], return_index=True)
        rows = rows[heaviest]
        self._relieves[copies[rows, 1 + asleep[rows, 1:].argmax(axis=1)]] = volumes
        self._woke_s[volumes] = now_s

    def _utilization(self, busy_s: Floats, now_s: float) -> Floats:
        return busy_s * rate_per_s(1.0, max(now_s, self._updated_s) - self._began_s, _HALF_LIFE_S)


def _limit(site: Site, planned_utilization: Floats) -> Floats:
    """A queue's response time goes as 1 / (1 - utilisation)."""
    service = site.spec.service
    return np.minimum(1 - (1 - planned_utilization) / service.max_slowdown, service.max_utilization)
