"""A trace: requests in time order, as arrays, with each file's name held once."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from tiger.arrays import Bools, Floats, Ints
from tiger.errors import InputError
from tiger.tables.files import folders_of

OPS = ("read", "write", "delete")
READ, WRITE, DELETE = range(3)
BATCH_REQUESTS = 1 << 20
_ROWS_AT_ONCE = 4_096
DTYPES: tuple[Any, ...] = (np.float64, np.int8, np.int32, np.int64)

Row = tuple[float, int, int, int]
"""One request, with the fields of `Requests`."""


class Requests(NamedTuple):
    """Consecutive requests, as contiguous arrays of one length."""

    time_s: Floats
    op: NDArray[np.int8]
    file: NDArray[np.int32]
    size_bytes: NDArray[np.int64]
    """The bytes that move. A read may take only part of its file; a write replaces the file."""

    def take(self, which: slice | Ints | Bools) -> "Requests":
        return Requests(
            self.time_s[which], self.op[which], self.file[which], self.size_bytes[which]
        )

    def in_batches(self, length: int | None = None) -> Iterator["Requests"]:
        length = length or BATCH_REQUESTS
        for start in range(0, len(self.op), length):
            yield self.take(slice(start, start + length))

    def in_time_order(self) -> "Requests":
        if (self.time_s[1:] >= self.time_s[:-1]).all():
            return self
        return self.take(np.argsort(self.time_s, kind="stable"))


@dataclass(frozen=True, eq=False)
class Trace:
    """A file's id is its position in `size_bytes`, `existing` and `names`."""

    size_bytes: NDArray[np.int64]
    """Each file's size at the start, or else when it is first written."""
    existing: Bools
    """The files that are there at the start: those listed, and those read before any write."""
    op_counts: tuple[int, ...]
    start_s: float
    end_s: float
    batches: Callable[[], Iterator[Requests]]
    """Each call gives all the requests again, in time order."""
    load_names: Callable[[], pl.Series]
    skipped: Mapping[str, int] = field(default_factory=Counter)
    format: str = "tiger"
    hint_per_s: Floats | None = None
    """The `rate_per_s` that FILES gives for the first files, with NaN where a cell is empty."""
    modified_s: Floats | None = None
    """Likewise, when each was written, on the trace's clock."""
    listed_files: int = 0
    """How many of the first files were listed."""
    whole_files: int | None = None
    """Where large files are cut into blobs: the files from this one on are their later blobs."""

    @classmethod
    def from_arrays(
        cls,
        time_s: ArrayLike,
        op: ArrayLike,
        file: ArrayLike,
        size_bytes: ArrayLike,
        *,
        file_size_bytes: ArrayLike = (),
        names: Sequence[str] | pl.Series | None = None,
    ) -> Self:
        """A trace in memory. `op` and `size_bytes` may be one value for all the requests.

        `file_size_bytes` lists the first files as existing from the start, as FILES does.
        """
        requests = _checked_requests(time_s, op, file, size_bytes).in_time_order()
        tally = FileTally(np.asarray(file_size_bytes, np.int64))
        tally.add(requests)
        count = len(tally.size_bytes)
        if names is not None and len(names) != count:
            raise InputError(f"the trace has {count:,} files, but {len(names):,} names")
        load_names = partial(numbered_names, count) if names is None else partial(pl.Series, names)
        return cls(*tally.totals(), requests.in_batches, load_names)

    def __repr__(self) -> str:
        return f"Trace of {self.requests:,} requests on {self.file_count:,} files"

    @property
    def names(self) -> pl.Series:
        return self.load_names().alias("name")

    @cached_property
    def folder(self) -> Ints | None:
        """A number for each file's folder, or None if no name has one."""
        return folders_of(self.names)

    @cached_property
    def by_name(self) -> Ints:
        """The files in the order of a listing."""
        return self.names.arg_sort().to_numpy().view(np.int32)

    @property
    def file_count(self) -> int:
        return len(self.size_bytes)

    @property
    def requests(self) -> int:
        return sum(self.op_counts)

    @property
    def span_s(self) -> float:
        return self.end_s - self.start_s

    def scaled(self, *, time: float = 1.0, size: float = 1.0) -> "Trace":
        """The same requests, with every time and every size multiplied."""
        if not (0 < time < 1e9 and 0 < size * max(1, self.size_bytes.max()) < 2**62):
            raise InputError("a scale must be above 0, and keep times and sizes in range")

        def batches() -> Iterator[Requests]:
            for time_s, op, file, size_bytes in self.batches():
                yield Requests(time_s * time, op, file, scale_sizes(size_bytes, size))

        return replace(
            self,
            size_bytes=scale_sizes(self.size_bytes, size),
            start_s=self.start_s * time,
            end_s=self.end_s * time,
            batches=batches,
            hint_per_s=None if self.hint_per_s is None else self.hint_per_s / time,
            modified_s=None if self.modified_s is None else self.modified_s * time,
        )

    def files_table(self) -> pl.DataFrame:
        """The files that exist at the start, as a FILES table with their mean request rates."""
        counts = np.zeros(self.file_count)
        for requests in self.batches():
            np.add.at(counts, requests.file[requests.op != DELETE], 1.0)
        columns = {"size_bytes": self.size_bytes, "rate_per_s": counts / (self.span_s or 1.0)}
        return pl.DataFrame({"name": self.names} | columns).filter(self.existing)

    def rows(self) -> Iterator[Row]:
        """The requests one by one, as plain numbers."""
        for requests in self.batches():
            for part in requests.in_batches(_ROWS_AT_ONCE):
                yield from zip(*(column.tolist() for column in part), strict=True)

    def frames(self) -> Iterator[pl.DataFrame]:
        """The requests as batches of a TRACE table."""
        names, ops = self.names, pl.Series(OPS)
        for time_s, op, file, size_bytes in self.batches():
            table = {"op": ops.gather(op), "name": names.gather(file), "size_bytes": size_bytes}
            yield pl.DataFrame({"time_s": time_s} | table)


class FileTally:
    """Learns from requests in time order which files exist at the start, and their sizes."""

    def __init__(self, listed_size_bytes: NDArray[np.int64]) -> None:
        if (listed_size_bytes < 0).any():
            raise InputError("a file's size is negative")
        self.size_bytes = listed_size_bytes.copy()
        self._listed = len(listed_size_bytes)
        self._first_op = np.full(self._listed, READ, np.int8)
        self._changed = np.ones(self._listed, np.bool_)
        self._op_counts = np.zeros(len(OPS), np.int64)
        self._start_s, self._end_s = np.inf, -np.inf

    def add(self, requests: Requests) -> None:
        self._op_counts += [np.count_nonzero(requests.op == op) for op in range(len(OPS))]
        self._start_s = min(self._start_s, float(requests.time_s[0]))
        self._end_s = float(requests.time_s[-1])
        if (more := int(requests.file.max()) + 1 - len(self.size_bytes)) > 0:
            self.size_bytes = np.pad(self.size_bytes, (0, more))
            self._first_op = np.pad(self._first_op, (0, more), constant_values=-1)
            self._changed = np.pad(self._changed, (0, more))
        if len(self.size_bytes) > self._listed:
            self._add_unlisted(requests.take(~self._changed[requests.file]))

    def _add_unlisted(self, requests: Requests) -> None:
        """A file is as large as its largest read before it first changes, or as its first write."""
        _, op, file, size_bytes = requests
        order = np.arange(len(file), dtype=np.int32)
        changes = op != READ
        first_change = np.full(len(self.size_bytes), len(file), np.int32)
        np.minimum.at(first_change, file[changes], order[changes])
        early = order < first_change[file]
        np.maximum.at(self.size_bytes, file[early], size_bytes[early])
        self._first_op[file[early]] = READ
        opening = (order == first_change[file]) & (self._first_op[file] < 0)
        self.size_bytes[file[opening]] = size_bytes[opening]
        self._first_op[file[opening]] = op[opening]
        self._changed[file[changes]] = True

    def totals(self) -> tuple[NDArray[np.int64], Bools, tuple[int, ...], float, float]:
        """The leading fields of a `Trace`. A file that is first deleted must have been there."""
        existing = (self._first_op == READ) | (self._first_op == DELETE)
        counts = tuple(self._op_counts.tolist())
        return self.size_bytes, existing, counts, self._start_s, self._end_s


def scale_sizes(size_bytes: NDArray[np.int64], scale: float) -> NDArray[np.int64]:
    """Only an empty file scales to nothing."""
    if scale == 1:
        return size_bytes
    return np.asarray(np.maximum(np.rint(size_bytes * scale), size_bytes > 0), np.int64)


def numbered_names(count: int) -> pl.Series:
    return pl.select(pl.format("f{}", pl.int_range(count))).to_series()


def _checked_requests(*columns: ArrayLike) -> Requests:
    try:
        arrays = np.broadcast_arrays(*map(np.atleast_1d, columns))
    except ValueError:
        raise InputError("time_s, op, file and size_bytes differ in length") from None
    if arrays[0].size == 0:
        raise InputError("the trace has no requests")
    limits = (np.inf, len(OPS), 2**31, 2**63)
    for name, values, limit in zip(Requests._fields, arrays, limits, strict=True):
        if not 0 <= values.min() <= values.max() < limit:
            at = np.argmin((values >= 0) & (values < limit))
            raise InputError(f"request {at}: {name} cannot be {values[at]}")
    return Requests(*map(np.ascontiguousarray, arrays, DTYPES))
