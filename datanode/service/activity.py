"""Clients' reads of each file, gathered for the next heartbeat."""

from typing import NamedTuple

import numpy as np

from monitor.control.estimator import decay
from tiger.arrays import Floats, Ints
from tiger.wire.messages import Activity

_UNFOLDED_MAX = 2**20


class _Totals(NamedTuple):
    keys: Ints
    reads: Floats
    service_s: Floats


class ReadTally:
    """Recording only extends lists. The sums and the decay are done in bulk."""

    def __init__(self, half_life_s: float) -> None:
        self._half_life_s = half_life_s
        self._keys: list[int] = []
        self._service_s: list[float] = []
        self._times_s: list[float] = []
        self._totals: list[tuple[float, _Totals]] = []

    def record(self, keys: list[int], service_s: list[float], now_s: float) -> None:
        self._keys += keys
        self._service_s += service_s
        self._times_s += [now_s] * len(keys)
        if len(self._keys) > _UNFOLDED_MAX:
            self._totals = [(now_s, self._fold(now_s))]

    def take(self, most: int, now_s: float) -> Activity:
        """The rest stay for next time."""
        if not most or not (self._keys or self._totals):
            return Activity([], [], [])
        keys, reads, service_s = self._fold(now_s)
        if len(keys) > most:
            busiest = np.argsort(-reads, kind="stable")
            keys, reads, service_s = keys[busiest], reads[busiest], service_s[busiest]
            self._totals = [(now_s, _Totals(keys[most:], reads[most:], service_s[most:]))]
        return Activity(keys[:most].tolist(), reads[:most].tolist(), service_s[:most].tolist())

    def give_back(self, activity: Activity, taken_s: float) -> None:
        if activity.keys:
            self._totals.append((taken_s, _Totals(*map(np.array, activity))))

    def _fold(self, now_s: float) -> _Totals:
        weight = decay(np.maximum(now_s - np.array(self._times_s), 0), self._half_life_s)
        parts = [_Totals(np.array(self._keys, np.int64), weight, weight * self._service_s)]
        for at_s, (keys, reads, service_s) in self._totals:
            left = decay(max(now_s - at_s, 0.0), self._half_life_s)
            parts.append(_Totals(keys, reads * left, service_s * left))
        self._keys, self._service_s, self._times_s, self._totals = [], [], [], []
        keys, reads, service_s = map(np.concatenate, zip(*parts, strict=True))
        keys, file = np.unique(keys, return_inverse=True)
        return _Totals(keys, *(np.bincount(file, one).astype(float) for one in (reads, service_s)))
