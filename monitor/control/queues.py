"""What reads would meet on volumes that follow the idle timer, worked out a report at a time."""

from math import inf
from typing import NamedTuple

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.units import DAY_S


class Met(NamedTuple):
    """An entry for each volume that was read."""

    volume: Ints
    reads: Floats
    busy_s: Floats
    response_s: Floats
    """Summed over its reads, without waits for a spin-up."""
    slept_s: Floats
    """Before the first of them."""
    cold_reads: Floats


class Queues:
    def __init__(self, site: Site, now_s: float) -> None:
        self.site, count = site, len(site.volumes)
        self._free_s, self._starts = np.full(count, now_s, float), np.zeros(count)
        self._day, self._ready_s = now_s // DAY_S, np.full(count, -inf)

    def carry_over(self, reindex: Reindex, now_s: float) -> None:
        self._free_s = reindex.volumes(self._free_s, now_s)
        self._ready_s = reindex.volumes(self._ready_s, -inf)
        self.site, self._starts = reindex.new, reindex.volumes(self._starts)

    def rewind(self, by_s: float) -> None:
        self._free_s -= by_s
        self._ready_s -= by_s

    def wake(self, volumes: Bools, now_s: float) -> None:
        self._free_s[volumes] = self._free_s[volumes].clip(now_s)

    def asleep_s(self, now_s: float) -> Floats:
        """How long each volume would have been asleep."""
        return np.asarray((now_s - self._free_s - self.site.spec.power.idle_timeout_s).clip(0))

    def serve(
        self,
        now_s: float,
        span_s: float,
        volume: Ints,
        reads: Floats,
        busy_s: Floats,
        ago_s: Floats | None,
    ) -> Met:
        """Take the reads of the span that ends now. With no `ago_s`, they count from its middle."""
        if now_s // DAY_S != self._day:
            self._day, self._starts[:] = now_s // DAY_S, 0
        specs, count = self.site.volumes, np.bincount(volume, reads)
        used = count.nonzero()[0]
        count, work_s = count[used], np.bincount(volume, busy_s)[used]
        squares = np.bincount(volume, busy_s * busy_s / reads)[used]
        ends_s = np.full((2, len(self._free_s)), span_s / 2)
        if ago_s is not None:
            ends_s[0][volume[::-1]], ends_s[1][volume] = ago_s[::-1], ago_s
        first_ago_s, last_ago_s = ends_s.take(used, axis=1)
        backlog_s = self._free_s[used] - (now_s - span_s)
        slept_s = np.maximum(
            span_s - first_ago_s - backlog_s - self.site.spec.power.idle_timeout_s, 0
        )
        slept_s *= self._starts[used] < specs["starts_per_day"][used]
        self._starts[used] += (woke := slept_s > 0)
        backlog_s, others = np.maximum(backlog_s, 0), np.maximum(count - 1, 0)
        # Each waits for the old work, and for the others: as in M/G/1, or as in an overload.
        overlap_s = np.minimum(backlog_s, span_s)
        wait_s = count * (backlog_s - overlap_s + overlap_s * overlap_s / (2 * span_s))
        spread_s = span_s if ago_s is None else np.maximum(first_ago_s - last_ago_s, 1e-9)
        # The fewer the reads, the more time they may have come over than lies between them.
        spare_s = np.minimum(spread_s * (count + 3) / np.maximum(others, 1), span_s) - work_s
        overload_s = np.maximum(-spare_s, 0) / 2 + np.sqrt(squares) / 4
        wait_s += others * np.minimum(squares / np.maximum(2 * spare_s, 1e-9), overload_s)
        left_s = np.maximum(backlog_s + work_s - span_s, work_s / np.maximum(count, 1) - last_ago_s)
        self._free_s[used] = now_s + left_s
        # The reads that follow the first are cold too, until the volume is ready.
        first_s = now_s - first_ago_s
        self._ready_s[used[woke]] = (first_s + specs["spin_up_s"][used])[woke]
        waking_s = self._ready_s[used] - first_s
        cold_reads = (woke | (waking_s > 0)) * (1 + others * np.clip(waking_s / spread_s, 0, 1))
        return Met(
            used, count.astype(float), work_s.astype(float), work_s + wait_s, slept_s, cold_reads
        )
