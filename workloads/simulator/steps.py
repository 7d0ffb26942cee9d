"""Cuts a trace into the steps at whose end the controller acts."""

from collections.abc import Iterator
from math import inf, sqrt

import numpy as np

from tiger.placement.parity.stripes import round_period_s
from tiger.site.model import Site
from tiger.units import HOUR_S
from workloads.simulator.driver import Driver
from workloads.traces.trace import READ, Requests, Trace

_INTERVAL_S, _INTERVALS_MAX = 60.0, 10
# An interval is steady if its count of requests is large, and so many deviations from the last
# step's at most. Writes must be few, since those of one step are placed together.
_STEADY_COUNT_MIN, _STEADY_DEVIATIONS, _STEADY_WRITE_SHARE = 16, 4, 0.05


def interval_s(site: Site, given_s: float | None, heedless: bool = False) -> float:
    """A `heedless` policy would do the same however often it were asked."""
    if given_s is None and heedless:
        return max(min(HOUR_S, round_period_s(site)) if site.spec.lanes else HOUR_S, _INTERVAL_S)
    return given_s or _INTERVAL_S


class Steps:
    """Intervals are taken together while they are empty and, by default, while they are steady."""

    def __init__(self, site: Site, trace: Trace, given_s: float | None, heedless: bool) -> None:
        self._interval_s = interval_s(site, given_s, heedless)
        # Within a step that is no longer than the idle timer, no volume sleeps between two reads.
        within_timer = site.spec.power.idle_timeout_s // self._interval_s
        self._steady_max = 0 if given_s else int(min(within_timer, _INTERVALS_MAX))
        self._batches = trace.batches()
        self._waiting = next(self._batches)
        self._usual_count = 0.0

    def until(self, driver: Driver, until_s: float) -> Iterator[tuple[Requests, float]]:
        while driver.now_s < until_s:
            if not len(self._waiting.op):
                self._waiting = next(self._batches, self._waiting)
            end_s = min(self._end_s(driver.now_s), until_s) if driver.watching else until_s
            time_s = self._waiting.time_s
            count = int(time_s.searchsorted(end_s))
            if 0 < count == len(time_s):
                # The next batch may go on within this interval.
                end_s = float(time_s[-1])
            requests = self._waiting.take(slice(count))
            self._waiting = self._waiting.take(slice(count, None))
            self._usual_count = count * self._interval_s / max(end_s - driver.now_s, 1e-9)
            yield requests, float(end_s)

    def _end_s(self, now_s: float) -> float:
        time_s, first = self._waiting.time_s, (now_s / self._interval_s + 1e-6) // 1
        quiet = min(
            ((time_s[0] if len(time_s) else inf) - now_s) / self._interval_s, _INTERVALS_MAX
        )
        return float(first + max(1, quiet // 1, self._steady(first))) * self._interval_s

    def _steady(self, first: float) -> int:
        """How many intervals are, from this one on."""
        if self._steady_max < 2 or self._usual_count < _STEADY_COUNT_MIN:
            return 0
        edges_s = (first + np.arange(self._steady_max + 1)) * self._interval_s
        ends = self._waiting.time_s.searchsorted(edges_s)
        odd = abs(np.diff(ends) - self._usual_count) > _STEADY_DEVIATIONS * sqrt(self._usual_count)
        count = int(np.append(odd, True).argmax())
        ops = self._waiting.op[: ends[count]]
        return count if np.count_nonzero(ops != READ) <= _STEADY_WRITE_SHARE * len(ops) else 0
