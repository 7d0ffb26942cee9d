"""Packs the files that are read into as few awake volumes as the limits allow."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.placement.energy.candidates import Candidates
from tiger.placement.energy.demand import Demand
from tiger.placement.energy.exchange import exchanged
from tiger.placement.load import cut, running
from tiger.placement.steady import Steady, busy, even_cut, steady, traffic_on

# These find the load for each volume to 0.02%, which is a quarter of a volume in 1,200.
_HALVINGS = 12
# With more files to a volume than this, cutting the list already loads volumes evenly, and
# exchanges would only take time.
_FEW_FILES = 16


@dataclass(frozen=True, eq=False)
class Packing:
    files: Ints
    position: Ints
    """For each of those files, an index into the volumes."""
    volumes: Steady
    within_limits: bool

    def __len__(self) -> int:
        return len(self.volumes.watts)


class Packer:
    """Cuts one ordering of the files into equal loads, and searches for the largest load."""

    def __init__(
        self, candidates: Candidates, demand: Demand, size_bytes: Ints, files: Ints, volumes: Ints
    ) -> None:
        self.candidates, self.demand, self.files, self.volumes = candidates, demand, files, volumes
        self.size_bytes = size_bytes[files]
        self.sums = running(demand.moments.take(files, axis=1))
        self.specs = candidates.site.volumes.specs[volumes]
        self.free_bytes, self.headroom = (
            candidates.free_bytes[volumes],
            candidates.headroom[volumes],
        )
        changes = np.flatnonzero(np.diff(candidates.kind[volumes], prepend=-1, append=-1))
        self._kinds = [
            (slice(first, last), busy(self.specs[first], self.sums))
            for first, last in pairwise(changes.tolist())
        ]
        self._sizes = running(self.size_bytes)

    def pack(self) -> Packing | None:
        """The fewest volumes within the limits, or else the most. None if the files do not fit.

        A plan file cannot hold volumes awake, so with exact rates the idle timer is tried first.
        """
        if self._cut(1.0) is None:
            return None
        if not self.demand.measured and (packing := self._search(held=False)).within_limits:
            return packing
        return self._search(held=True)

    def _search(self, held: bool) -> Packing:
        def too_slow(level: float) -> bool:
            ends = self._cut(level)
            return ends is not None and not self.demand.met_by(self._steady(ends, held))

        level = 1.0
        if too_slow(level):
            below, above = _boundary(too_slow, 0.0, 1.0, _HALVINGS)
            level = above if self._cut(below) is None else below
        ends = self._evened(level)
        state = self._steady(ends, held)
        packing = Packing(self.files, _positions(ends), state, self.demand.met_by(state))
        few = len(self.files) < _FEW_FILES * len(packing)
        return self._tightened(packing, held) if few else packing

    def _cut(self, level: float, count: int | None = None) -> Ints | None:
        """Where each volume's files end, if they all fit in the first `count` volumes."""
        ends = np.zeros(1, int)
        for like, loads in self._kinds:
            start, headroom = ends[-1], self.headroom[like]
            wanted = np.full(len(headroom), level if level < 1 else np.inf)
            more = cut(loads[start:], self._sizes[start:], wanted, headroom, self.free_bytes[like])
            ends = np.append(ends, start + more[1:])
            if ends[-1] == len(self.files):
                return ends if count is None or len(ends) <= count + 1 else None
        return None

    def _evened(self, level: float) -> Ints:
        """The lowest cut that needs no more volumes than `level` does, if it is no slower."""
        ends = self._cut(level)
        assert ends is not None
        count = len(ends) - 1
        _, lowest = _boundary(lambda at: self._cut(at, count) is not None, 0, level, _HALVINGS)
        even = self._cut(lowest, count)
        assert even is not None
        return min(even, ends, key=lambda ends: self._steady(ends, False).queued.sum())

    def _tightened(self, packing: Packing, held: bool) -> Packing:
        """Cut evenly for fewer volumes, and let exchanges of files win back the time."""
        found, each = [packing], self.demand.moments[:, self.files]

        def will_do(count: int) -> bool:
            position = _positions(even_cut(self.specs[:count], each))
            free_bytes, headroom = self.free_bytes[:count], self.headroom[:count]
            rooms = self.specs[:count], free_bytes, headroom
            position = exchanged(position, each, self.size_bytes, *rooms)
            state = self._state(traffic_on(position, each, count), held)
            fits = np.bincount(position, self.size_bytes, count) <= free_bytes
            if (fits & (state.utilization <= headroom)).all():
                found.append(Packing(self.files, position, state, self.demand.met_by(state)))
                return found[-1].within_limits
            return False

        fewest = max(ceil(packing.volumes.utilization.sum()), 1)
        counts = range(fewest, len(packing) + (not packing.within_limits))
        bisect_left(counts, True, key=will_do)
        return min(found, key=merit)

    def _steady(self, ends: Ints, held: bool) -> Steady:
        return self._state(np.diff(self.sums[:, ends]), held)

    def _state(self, traffic: Floats, held: bool) -> Steady:
        timeout_s = self.candidates.site.spec.power.idle_timeout_s
        return steady(self.specs[: traffic.shape[1]], timeout_s, traffic, held)


def merit(packing: Packing) -> tuple[float, float]:
    """Lower is better: the fewest volumes within the limits, and then the shortest queues."""
    return len(packing) if packing.within_limits else np.inf, float(packing.volumes.queued.sum())


def _positions(ends: Ints) -> Ints:
    return np.arange(len(ends) - 1).repeat(np.diff(ends))


def _boundary(
    test: Callable[[float], bool], below: float, above: float, halvings: int
) -> tuple[float, float]:
    """Narrow a range whose upper end passes the test, and whose lower end does not."""
    for _ in range(halvings):
        middle = (below + above) / 2
        below, above = (below, middle) if test(middle) else (middle, above)
    return below, above
