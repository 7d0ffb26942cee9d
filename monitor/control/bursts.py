"""Measures how far reads bunch in time, which the mean rates of a plan cannot show."""

from collections import deque
from statistics import median_low

from tiger.units import HOUR_S

# A day's windows. Their median heeds neither one pile-up nor the swing from night to day.
_WINDOW_S, _WINDOWS = 3 * HOUR_S, 8


class Bursts:
    def __init__(self) -> None:
        self._peaks: deque[float] = deque(maxlen=_WINDOWS)
        self._span_s = self._reads = self._met_per_s = 0.0

    @property
    def peak(self) -> float:
        """The rate of reads that a read comes among, over the mean rate. Chance alone gives 1."""
        return max(median_low(self._peaks), 1.0) if self._peaks else 1.0

    def count(self, span_s: float, reads: float) -> None:
        self._span_s += span_s
        self._reads += reads
        self._met_per_s += reads * max(reads - 1, 0) / span_s
        if self._span_s >= _WINDOW_S:
            self._peaks.append(self._met_per_s * self._span_s / max(self._reads, 1) ** 2)
            self._span_s = self._reads = self._met_per_s = 0.0
