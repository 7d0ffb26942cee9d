"""How busy each file is, gathered from the datanodes' monitors and the master's own commits."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse, repeat
from typing import NamedTuple

import numpy as np

from master.catalogue.records import Blob
from monitor.control.estimator import AccessMonitor, grown
from tiger.arrays import Floats, Ints
from tiger.wire.messages import Activity, file_key

_SAVED_MAX = 100_000
_CODED_KEPT = 50_000
"""Once twice as many coded files have rates, all but the busiest are forgotten."""
_UNUSED = -1


class Rates(NamedTuple):
    """One entry for each file that has been used, in order of key."""

    keys: Ints
    rate_per_s: Floats
    write_rate_per_s: Floats
    service_s: Floats
    coded_blobs: Ints
    """For one that is coded, a blob by which a plan finds it. For the others, -1."""


class FileRates:
    """A file takes memory only once it is used, so a cold archive costs nothing at start."""

    def __init__(self, half_life_s: float, now_s: float) -> None:
        self.monitor = AccessMonitor(half_life_s)
        self._began_s = now_s
        self._row_of: dict[int, int] = {}
        self._keys: Ints = np.zeros(0, np.int64)
        self._blobs: Ints = np.zeros(0, np.int64)
        self._spare_rows: list[int] = []
        self._marks = 0

    def read(self, activity: Activity, now_s: float) -> None:
        rows, new = self._rows(activity.keys)
        self.monitor.add(new, self._began_s)
        reads, busy_s = np.array(activity.reads), np.array(activity.service_s)
        self.monitor.record(rows, now_s, reads, np.zeros(len(rows)), busy_s)

    def created(self, keys: Sequence[int], hints_per_s: Sequence[float], now_s: float) -> None:
        self.monitor.add_new(self._rows(keys)[0], now_s, np.array(hints_per_s))

    def overwritten(self, keys: Sequence[int], busy_s: Sequence[float], now_s: float) -> None:
        rows, new = self._rows(keys)
        self.monitor.add(new, self._began_s)
        self.monitor.record(rows, now_s, np.zeros(len(rows)), np.ones(len(rows)), np.array(busy_s))

    def coded(self, blobs: Iterable[Blob], now_s: float) -> None:
        """Of blobs that have just been coded or looked up."""
        if not (found := {file_key(b.name): b.id for b in blobs if b.coding and b.name}):
            return
        rows, new = self._rows(list(found))
        self.monitor.add(new, self._began_s)
        self._marks += int(np.count_nonzero(self._blobs[rows] == _UNUSED))
        self._blobs[rows] = list(found.values())
        if self._marks > 2 * _CODED_KEPT:
            rows = np.flatnonzero(self._blobs != _UNUSED)
            rows = rows[np.argsort(-self.monitor.rates_per_s(rows, now_s)[0], kind="stable")]
            self.forget(self._keys[rows[_CODED_KEPT:]].tolist())
            self._marks = _CODED_KEPT

    def forget(self, keys: Iterable[int]) -> None:
        rows = [self._row_of.pop(key) for key in keys if key in self._row_of]
        self._keys[rows] = self._blobs[rows] = _UNUSED
        self._spare_rows += rows

    def rate_per_s(self, keys: Sequence[int], now_s: float) -> Floats:
        """NaN for a file that has never been used."""
        rows = np.fromiter(map(self._row_of.get, keys, repeat(_UNUSED)), np.int64, len(keys))
        rate_per_s = np.full(len(rows), np.nan)
        if (known := rows != _UNUSED).any():
            rate_per_s[known] = self.monitor.rates_per_s(rows[known], now_s)[0]
        return rate_per_s

    def rates(self, now_s: float) -> Rates:
        """Safe in a thread, where a change that races with it only blurs an estimate."""
        keys = self._keys[: len(self.monitor.totals)].copy()
        rows = np.flatnonzero(keys != _UNUSED)
        rows = rows[np.argsort(keys[rows])]
        rates = self.monitor.rates_per_s(rows, now_s)
        return Rates(keys[rows], *rates, self.monitor.service_s(rows), self._blobs[rows])

    def dump(self, now_s: float) -> list[bytes]:
        """The busiest files' rates, to carry over a restart."""
        keys, rate_per_s, _, _, blobs = self.rates(now_s)
        busiest = np.argsort(-rate_per_s, kind="stable")[:_SAVED_MAX]
        columns = keys.astype("<i8"), rate_per_s.astype("<f8"), blobs.astype("<i8")
        return [column[busiest].tobytes() for column in columns]

    def restore(self, dumped: Sequence[bytes]) -> None:
        rows, _ = self._rows(np.frombuffer(dumped[0], "<i8").tolist())
        self.monitor.add(rows, self._began_s, np.frombuffer(dumped[1], "<f8"))
        for blobs in dumped[2:]:  # format 1 has none
            self._blobs[rows] = np.frombuffer(blobs, "<i8")

    def _rows(self, keys: Sequence[int]) -> tuple[Ints, Ints]:
        """Each key's row, and the rows of the keys that had none."""
        row_of, spare = self._row_of, self._spare_rows
        fresh = list(dict.fromkeys(filterfalse(row_of.__contains__, keys)))
        first_unused = len(row_of) + len(spare)
        taken = [spare.pop() for _ in fresh[: len(spare)]]
        taken += range(first_unused, first_unused + len(fresh) - len(taken))
        row_of.update(zip(fresh, taken, strict=True))
        new = np.array(taken, np.int64)
        if fresh:
            self._blobs = grown(self._blobs, len(row_of) + len(spare), _UNUSED)
            self._keys = grown(self._keys, len(row_of) + len(spare), _UNUSED)
            self._keys[new] = fresh
        return np.fromiter(map(row_of.__getitem__, keys), np.int64, len(keys)), new
