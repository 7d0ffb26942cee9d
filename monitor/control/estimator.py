"""The access-pattern monitor: a decayed request rate and service time for each file.

A total (of requests, or of busy seconds) loses half its weight every half-life. Dividing it by the
time watched, decayed the same way, gives a rate that is unbiased however short the watch has been.
The functions take scalars or arrays.
"""

from dataclasses import replace
from math import inf, log
from typing import TypeVar

import numpy as np

from tiger.arrays import CACHED_ROWS, Bools, Floats, Ints, in_parts
from tiger.placement.problem import Files
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.units import DAY_S, HOUR_S

Values = TypeVar("Values", float, Floats)

NEW_RATE_MIN_PER_S = 1 / (30 * DAY_S)
READS, WRITES, BUSY_S, UPDATED_S = range(4)

_LN_2 = log(2)
_RECENT_FILES = 1024
# A first guess at a file's rate weighs as much as watching the file for this long.
_FLOOR_S, _GUESS_S, _HINT_S = 1e-3, 60.0, HOUR_S
_BURST_HALF_LIFE_S = 60.0
_WHOLE_SHARE = 0.99


def decay(elapsed_s: Values, half_life_s: float) -> Values:
    """The weight left to something that happened `elapsed_s` ago; all, if that is negative."""
    halvings = elapsed_s * (elapsed_s > 0) * (-1 / half_life_s)
    weight: Values = np.exp2(halvings) if isinstance(halvings, np.ndarray) else 2**halvings
    return weight


def exposure_s(watched_s: Values, half_life_s: float) -> Values:
    """The decayed total that one event a second would have reached."""
    return (1 - decay(watched_s, half_life_s)) * (half_life_s / _LN_2)


def rate_per_s(total: Values, watched_s: Values, half_life_s: float) -> Values:
    """A decayed total as a rate: requests give requests a second, busy seconds utilisation."""
    return total / (exposure_s(watched_s, half_life_s) + 1e-9)


def mean_service_s(busy_s: Values, requests: Values) -> Values:
    """Service time from two totals that were decayed together; 0 with no requests."""
    counted: Values = requests + (requests == 0)
    return busy_s / counted


class AccessMonitor:
    """Totals for files that the driver numbers from 0. A number may be reused through `add`."""

    def __init__(self, half_life_s: float) -> None:
        self.half_life_s = half_life_s
        self.totals: Floats = np.zeros((0, 4))
        """One row a file: `READS`, `WRITES` and `BUSY_S`, decayed to `UPDATED_S`."""
        self._born_s, self._guess_per_s, self._guess_s = np.zeros((3, 0))
        self._recent: Ints = np.zeros(0, np.int64)
        self._new_rate_per_s, self._new_rate_until_s = NEW_RATE_MIN_PER_S, -inf
        self._latest_s = -inf

    def add(self, files: Ints, now_s: float, hint_per_s: Floats | None = None) -> None:
        """Start watching files that are already stored. A hint is a rate, or NaN for none."""
        self._reserve(int(files.max(initial=-1)) + 1)
        hint_per_s = np.full(len(files), np.nan) if hint_per_s is None else hint_per_s
        self.totals[files] = (0, 0, 0, now_s)
        self._born_s[files], self._latest_s = now_s, max(self._latest_s, now_s)
        hinted = ~np.isnan(hint_per_s)
        self._guess_per_s[files] = np.where(hinted, hint_per_s, NEW_RATE_MIN_PER_S)
        self._guess_s[files] = np.where(hinted, _HINT_S, _FLOOR_S)

    def add_new(self, files: Ints, now_s: float, hint_per_s: Floats | None = None) -> None:
        """Start watching files that were just written. Their first write is not `record`ed."""
        expected_per_s = self.new_rate_per_s(now_s)
        self.add(files, now_s, hint_per_s)
        guessed = files[self._guess_s[files] == _FLOOR_S]
        self._guess_per_s[guessed], self._guess_s[guessed] = expected_per_s, _GUESS_S
        self._recent = np.concatenate([self._recent, files])[-_RECENT_FILES:]

    def record(
        self, files: Ints, now_s: float, reads: Floats, writes: Floats, busy_s: Floats
    ) -> None:
        """Fold in activity since the last report. A file may appear more than once."""
        if now_s < self._latest_s:
            self._rewind(now_s)
        self._latest_s = now_s
        totals = self.totals.take(files, axis=0)
        totals *= decay(now_s - totals[:, UPDATED_S], self.half_life_s)[:, None]
        totals[:, UPDATED_S] = now_s
        self.totals[files] = totals
        for column, amount in ((READS, reads), (WRITES, writes), (BUSY_S, busy_s)):
            np.add.at(self.totals[:, column], files, amount)

    def rates_per_s(self, files: Ints, now_s: float) -> tuple[Floats, Floats]:
        """Each file's rate of reads and writes together, and of writes alone."""
        if len(files) > CACHED_ROWS:
            parts = (self.rates_per_s(files[part], now_s) for part in in_parts(len(files)))
            both, writes = map(np.concatenate, zip(*parts, strict=True))
            return both, writes
        reads, writes, watched_s = self._observed(files, now_s)
        guess_s = self._guess_s[files] * (1 - watched_s * (_LN_2 / self.half_life_s))
        watched_s += guess_s
        guessed = self._guess_per_s[files] * guess_s
        return (reads + writes + guessed) / watched_s, writes / watched_s

    def service_s(self, files: Ints) -> Floats:
        totals = self.totals[files]
        return mean_service_s(totals[:, BUSY_S], totals[:, READS] + totals[:, WRITES])

    def new_rate_per_s(self, now_s: float) -> float:
        """What to expect of a file with no hint: the mean of recent new files, with a floor."""
        if not self._new_rate_until_s - 2 * _GUESS_S < now_s < self._new_rate_until_s:
            reads, writes, watched_s = self._observed(self._recent, now_s)
            mean_per_s = (reads.sum() + writes.sum()) / (watched_s.sum() + _GUESS_S)
            self._new_rate_per_s = max(float(mean_per_s), NEW_RATE_MIN_PER_S)
            self._new_rate_until_s = now_s + _GUESS_S
        return self._new_rate_per_s

    def new_files(self, size_bytes: Ints, now_s: float, hint_per_s: Floats | None = None) -> Files:
        """A batch for `Controller.place`. For an overwrite, the hint is the file's present rate."""
        rate = np.full(len(size_bytes), self.new_rate_per_s(now_s))
        if hint_per_s is not None:
            rate = np.where(np.isnan(hint_per_s), rate, hint_per_s)
        return Files(size_bytes, np.maximum(rate, NEW_RATE_MIN_PER_S))

    def _observed(self, files: Ints, now_s: float) -> tuple[Floats, Floats, Floats]:
        """Reads, writes and time watched, all decayed to now."""
        totals = self.totals.take(files, axis=0)
        weight = decay(now_s - totals[:, UPDATED_S], self.half_life_s)
        until_s = np.maximum(now_s, totals[:, UPDATED_S])
        watched_s = exposure_s(until_s - self._born_s[files], self.half_life_s)
        return totals[:, READS] * weight, totals[:, WRITES] * weight, watched_s

    def _rewind(self, now_s: float) -> None:
        """The clock has stepped back. Totals from the future keep the time that they cover."""
        future = np.flatnonzero(self.totals[:, UPDATED_S] > now_s)
        watched_s = self.totals[future, UPDATED_S] - self._born_s[future]
        self._born_s[future] = now_s - np.maximum(watched_s, _GUESS_S)
        self.totals[future, UPDATED_S] = now_s

    def _reserve(self, count: int) -> None:
        self.totals = grown(self.totals, count)
        self._born_s = grown(self._born_s, count)
        self._guess_per_s = grown(self._guess_per_s, count)
        self._guess_s = grown(self._guess_s, count)


def with_ranges(site: Site, files: Files, service_s: Floats, file_bytes: Floats | Ints) -> Files:
    """A policy charges each request a whole file, so reads of a range count for their share.

    A file with no measured `service_s` is taken to be read as the others are.
    """
    assert files.volumes is not None
    used, volumes = np.flatnonzero(service_s), site.volumes
    first = np.maximum(files.volumes[used, 0], 0)
    whole_s = volumes["access_s"][first] + file_bytes[used] / volumes["transfer_bytes_s"][first]
    shares = service_s[used] / np.maximum(whole_s, service_s[used])
    if shares.min(initial=1) > _WHOLE_SHARE:
        return files
    part = np.full(len(files), shares.mean())
    part[used] = shares
    return replace(files.with_rates_times(part), part=part)


class VolumeLoad:
    """Each volume's utilisation, for placing writes: its usual load, or a burst's if higher."""

    def __init__(self, count: int, half_life_s: float, now_s: float) -> None:
        self._half_lives_s = half_life_s, _BURST_HALF_LIFE_S
        self._recent_s, self._busy_s = np.zeros((2, count)), np.zeros(count)
        self._measured, self._expected, self._writing = np.zeros((3, count))
        self._began_s = self._updated_s = now_s

    @property
    def utilization(self) -> Floats:
        return np.asarray(np.maximum.reduce([self._measured, self._expected, self._writing]))

    def expect(self, load: Floats, afresh: bool = False) -> None:
        """What a plan, or files placed since, should bring. It fades with time."""
        self._expected = load if afresh else self._expected + load

    def placed(
        self, site: Site, files: Files, volumes: Ints, new: Bools, steer_reads: bool
    ) -> None:
        """Charge a batch before the next is placed, since it is measured only later.

        Otherwise every write of a burst, and every `new` file that is busy, would take one volume.
        """
        specs, count, readers = site.volumes, len(self._writing), 1 if steer_reads else None
        transfer_s = files.size_bytes[:, None] / specs["transfer_bytes_s"][volumes]
        work_s = np.bincount(volumes.ravel(), transfer_s.ravel(), count)
        self._writing = self._writing + work_s * (_LN_2 / _BURST_HALF_LIFE_S)
        serving = volumes[new, :readers]
        read_s = specs["access_s"][serving] + transfer_s[new, :readers]
        load = files.rate_per_s[new, None] * read_s / serving.shape[1]
        self.expect(np.bincount(serving.ravel(), load.ravel(), count).astype(float))

    def carry_over(self, reindex: Reindex) -> None:
        self._writing = reindex.volumes(self._writing)
        self._measured, self._expected = map(reindex.volumes, (self._measured, self._expected))
        self._recent_s = reindex.volumes(self._recent_s.T).T
        self._busy_s = reindex.volumes(self._busy_s)

    def update(self, busy_s: Floats, now_s: float) -> Floats:
        """Take each volume's running total of busy seconds."""
        self._began_s -= max(self._updated_s - now_s, 0)
        gap_s, watched_s = max(now_s - self._updated_s, 1e-6), max(now_s - self._began_s, 1.0)
        rate = np.maximum(busy_s - self._busy_s, 0) / gap_s
        self._busy_s, self._updated_s = busy_s.copy(), now_s
        utilizations = []
        for recent_s, half_life_s in zip(self._recent_s, self._half_lives_s, strict=True):
            recent_s *= decay(gap_s, half_life_s)
            recent_s += rate * exposure_s(gap_s, half_life_s)
            utilizations.append(recent_s / exposure_s(watched_s, half_life_s))
        self._measured = np.maximum(*utilizations)
        self._expected = self._expected * decay(gap_s, self._half_lives_s[0])
        self._writing = self._writing * decay(gap_s, _BURST_HALF_LIFE_S)
        return self.utilization


Array = TypeVar("Array", Floats, Ints)


def grown(array: Array, count: int, fill: float = 0) -> Array:
    """`array` with at least `count` rows. It grows by a quarter or more, so growth is cheap."""
    if count <= len(array):
        return array
    larger = np.full((max(count, len(array) * 5 // 4), *array.shape[1:]), fill, array.dtype)
    larger[: len(array)] = array
    return larger
