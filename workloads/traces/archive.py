"""An archive that has grown a folder at a time, and is read by folder, mostly while young."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tiger.arrays import Floats, Ints, spread
from tiger.errors import InputError
from tiger.units import DAY_S, YEAR_S
from workloads.traces.fields import settle_fields
from workloads.traces.trace import DELETE, READ, WRITE, Trace

_HISTORY_S = 5 * YEAR_S
_FOLDER_FILES, _SESSION_FILES = 100, 40
_CLIENT_BYTES_S = 100e6
# Interest falls as 1 / (age + this), so a week-old folder draws a tenth of a new one's reads.
_FRESH_S = 7 * DAY_S / 9
_SESSIONS_MAX = 10**6
_RANGES = {
    "files": (1, 10**8),
    "stored_bytes": (1, 10**18),
    "duration_s": (1, YEAR_S),
    "growth_per_year": (0.01, 10),
    "sessions_per_day": (1e-3, math.inf),
    "stray_share": (0, 1),
    "delete_share": (0, 1),
    "seed": (0, math.inf),
}


class _Contents(NamedTuple):
    """Files in order of folder, and folders in order of birth."""

    folder: Ints
    number: Ints
    size_bytes: Ints
    written_s: Floats
    ends: Ints
    """For each folder, where its files end."""


@dataclass(frozen=True)
class Archive:
    """A workload. The same fields give the same trace."""

    files: int = 100_000
    stored_bytes: int = 350 * 10**12
    """With `files`, what is there at the start."""
    duration_s: float = 14 * DAY_S
    growth_per_year: float = 0.45
    sessions_per_day: float = 200.0
    """Each reads a run of one folder's files, in order."""
    stray_share: float = 0.01
    """Further reads of any old file, as a share of the sessions' reads."""
    delete_share: float = 0.25
    """Old folders deleted for each new one."""
    seed: int = 0

    def __post_init__(self) -> None:
        settle_fields(self, _RANGES)
        if self.sessions_per_day * self.duration_s / DAY_S > _SESSIONS_MAX:
            raise InputError(f"a trace has at most {_SESSIONS_MAX:,} sessions; make it shorter")

    def files_table(self) -> pl.DataFrame:
        _, _, size_bytes, written_s, _ = self._contents
        columns = {"name": self._names, "size_bytes": size_bytes, "modified_s": written_s.round()}
        return pl.DataFrame(columns).head(self.files)

    def trace(self) -> Trace:
        folder, _, size_bytes, written_s, ends = self._contents
        rng, old_folders = np.random.default_rng([self.seed, 1]), folder[self.files - 1] + 1
        gone_s = np.full(len(ends), np.inf)
        count = min(round(self.delete_share * (len(ends) - old_folders)), old_folders)
        gone_s[rng.choice(old_folders, count, replace=False)] = self._times_s(rng, count)
        read_s, read = self._sessions(rng)
        strays = rng.integers(self.files, size=round(self.stray_share * len(read)))
        read_s, read = np.append(read_s, self._times_s(rng, len(strays))), np.append(read, strays)
        there = read_s < gone_s[folder[read]]
        new, deleted = np.arange(self.files, len(folder)), np.flatnonzero(gone_s[folder] < np.inf)
        file = np.concatenate([new, read[there], deleted])
        time_s = np.concatenate([written_s[new], read_s[there], gone_s[folder[deleted]]]).round(3)
        op = np.repeat([WRITE, READ, DELETE], [len(new), there.sum(), len(deleted)])
        kept = time_s <= self.duration_s
        file, op, time_s = file[kept], op[kept], time_s[kept]
        names = self._names.head(max(self.files, int(file.max(initial=0)) + 1))
        old_bytes = size_bytes[: self.files]
        trace = Trace.from_arrays(
            time_s, op, file, size_bytes[file], file_size_bytes=old_bytes, names=names
        )
        return replace(trace, modified_s=written_s[: self.files].round())

    def _times_s(self, rng: np.random.Generator, count: int) -> Floats:
        return rng.uniform(0, self.duration_s, count)

    def _sessions(self, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """An age is drawn, and the folder that was finished nearest to then is read."""
        _, _, size_bytes, written_s, ends = self._contents
        count = rng.poisson(self.sessions_per_day * self.duration_s / DAY_S)
        start_s, whole_s = self._times_s(rng, count), written_s[ends - 1]
        ages_s = np.geomspace(_FRESH_S, _HISTORY_S, 1024) - _FRESH_S
        # Steps of this scale draw equal interest, but a growing archive has fewer old folders.
        weight = np.exp(-ages_s * self._growth_per_s)
        age_s = rng.choice(ages_s, count, p=weight / weight.sum())
        by_age = whole_s.argsort(kind="stable")
        chosen = by_age[(whole_s[by_age].searchsorted(start_s - age_s) - 1).clip(0)]
        held = np.diff(ends, prepend=0)[chosen]
        skipped = rng.integers(held) // 2
        lengths = np.minimum(rng.geometric(1 / _SESSION_FILES, count), held - skipped)
        session, turn = spread(lengths)
        file = (ends[chosen] - held + skipped)[session] + turn
        return start_s[session] + _waits_s(size_bytes[file], turn), file

    @property
    def _growth_per_s(self) -> float:
        return math.log1p(self.growth_per_year) / YEAR_S

    @cached_property
    def _contents(self) -> _Contents:
        rng, growth_per_s = np.random.default_rng([self.seed, 0]), self._growth_per_s
        old = max(self.files // _FOLDER_FILES, 1)
        shares = rng.lognormal(0, 1, old)
        counts = 1 + rng.multinomial(self.files - old, shares / shares.sum())
        new = rng.poisson(old * math.expm1(growth_per_s * self.duration_s))
        counts = np.append(counts, 1 + rng.poisson(rng.choice(counts, new) - 1))
        ages_s = np.minimum(rng.exponential(1 / growth_per_s, old), _HISTORY_S)
        born_s = np.sort(np.append(-ages_s, self._times_s(rng, new)))
        folder, number = spread(counts)
        weight = rng.lognormal(0, 1, old + new)[folder] * rng.lognormal(0, 1, len(folder))
        size_bytes = np.ceil(weight * (self.stored_bytes / weight[: self.files].sum()))
        written_s = born_s[folder] + _waits_s(size_bytes, number)
        written_s[: self.files] = np.minimum(written_s[: self.files], 0)
        return _Contents(folder, number, size_bytes.astype(np.int64), written_s, counts.cumsum())

    @cached_property
    def _names(self) -> pl.Series:
        numbers = pl.DataFrame({"folder": self._contents.folder, "file": self._contents.number})
        file = pl.col("file").cast(pl.String).str.zfill(5)
        return numbers.select(pl.format("d{}/f{}", "folder", file)).to_series()


def _waits_s(size_bytes: Floats | Ints, turn: Ints) -> Floats:
    """How long a client takes over the files before each one, in runs that count from turn 0."""
    before_s = (size_bytes.cumsum(dtype=float) - size_bytes) / _CLIENT_BYTES_S
    return np.asarray(before_s - before_s[np.arange(len(turn)) - turn])
