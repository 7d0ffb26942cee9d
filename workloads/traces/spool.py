"""Keeps requests in a temporary file, so that memory does not grow with a sorted trace's length."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tiger.errors import InputError
from workloads.traces.trace import DTYPES, FileTally, Requests, Trace


class Spool:
    """Takes batches in any order, and gives them back in time order, as often as asked."""

    def __init__(self, batches: Iterable[Requests]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lengths: list[int] = []
        self.origin_s = 0.0
        """Taken off every time that is given back."""
        self.start_s = np.inf
        if not self._write(batches):
            whole = Requests(*map(np.concatenate, zip(*self.batches(), strict=True)))
            self._write(whole.in_time_order().in_batches())

    def _write(self, batches: Iterable[Requests]) -> bool:
        """Replace the contents, and say whether they are in order."""
        self._file.seek(0)
        self._lengths.clear()
        is_sorted, end_s = True, -np.inf
        for batch in batches:
            if len(batch.op):
                batch = batch.in_time_order()
                is_sorted &= bool(batch.time_s[0] >= end_s)
                self.start_s, end_s = min(self.start_s, batch.time_s[0]), batch.time_s[-1]
                self._lengths.append(len(batch.op))
                self._file.writelines(c.data for c in map(np.ascontiguousarray, batch, DTYPES))
        self._file.flush()
        return is_sorted

    def batches(self) -> Iterator[Requests]:
        offset = 0
        for length in self._lengths:
            requests = Requests(*(np.empty(length, dtype) for dtype in DTYPES))
            offset += os.preadv(self._file.fileno(), [column.data for column in requests], offset)
            np.subtract(requests.time_s, self.origin_s, out=requests.time_s)
            yield requests

    def trace(self, listed_size_bytes: NDArray[np.int64], names: Callable[[], pl.Series]) -> Trace:
        if not self._lengths:
            raise InputError("the trace has no requests")
        tally = FileTally(listed_size_bytes)
        for requests in self.batches():
            tally.add(requests)
        return Trace(*tally.totals(), self.batches, names)
