"""Synthetic traces: Poisson arrivals over a finite set of files with Zipf popularity."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tiger.arrays import Floats, Ints
from tiger.errors import InputError
from tiger.progress import Progress, unwatched
from tiger.site.model import Site
from tiger.tables.site import load_site
from tiger.units import DAY_S
from workloads.traces.fields import settle_fields
from workloads.traces.spool import Spool
from workloads.traces.trace import BATCH_REQUESTS, Requests, Trace, numbered_names

REQUESTS_MAX = 10**10
SHIFTS_MAX = 100_000
_SIZE_SIGMA = 0.3
_RANGES = {
    "files": (1, 10**8),
    "duration_s": (1e-3, 1e10),
    "rate_per_s": (1e-9, 1e9),
    "skew": (0, 5),
    "size_skew": (0, 5),
    "mean_size_bytes": (1, 10**13),
    "write_share": (0, 1),
    "daily_swing": (0, 1),
    "shift_period_s": (1e-3, math.inf),
    "shift_share": (0, 1),
    "utilization": (1e-9, 1),
    "seed": (0, math.inf),
}


@dataclass(frozen=True)
class Zipf:
    """A workload. The same fields give the same trace."""

    files: int = 10_000
    duration_s: float = DAY_S
    rate_per_s: float = 1.0
    skew: float = 0.8
    """The file of rank r is asked for in proportion to r ** -skew."""
    size_skew: float | None = None
    """Its size grows as r ** size_skew, so popular files are small. By default this is `skew`."""
    mean_size_bytes: int = 1_000_000
    write_share: float = 0.0
    """A write replaces a file, which is chosen as for a read."""
    daily_swing: float = 0.0
    """The rate is this share below its mean at time 0, and as far above it 12 hours later."""
    shift_period_s: float | None = None
    shift_share: float = 0.2
    """The share of the files that trade ranks at each shift."""
    site: Site | None = None
    utilization: float | None = None
    """With `site`, this replaces the rate: the mean share of the time that its volumes are busy."""
    seed: int = 0

    def __post_init__(self) -> None:
        settle_fields(self, _RANGES)
        if isinstance(self.site, str | Path):
            object.__setattr__(self, "site", load_site(self.site))
        if (self.site is None) != (self.utilization is None):
            raise InputError("a target utilization and a site go together")
        if self.site is not None and not len(self.site.volumes):
            raise InputError("the site has no disks")
        if self.duration_s / (self.shift_period_s or math.inf) > SHIFTS_MAX:
            raise InputError(f"a trace has at most {SHIFTS_MAX:,} shifts")

    def at_utilization(self, site: Site, share: float) -> Self:
        return replace(self, site=site, utilization=share)

    def files_table(self) -> pl.DataFrame:
        """The FILES table, with the rates that hold before any shift."""
        rate_per_s = np.empty(self.files)
        rate_per_s[self._by_rank] = self._popularity * self._rate_per_s(self._by_rank)
        columns = {"size_bytes": self._size_bytes, "rate_per_s": rate_per_s}
        return pl.DataFrame({"name": numbered_names(self.files)} | columns)

    def trace(self, progress: Progress = unwatched) -> Trace:
        """The requests, with every file existing from the start."""
        if self._rate_per_s(self._by_rank) * self.duration_s > REQUESTS_MAX:
            raise InputError(f"a trace has at most {REQUESTS_MAX:,} requests; make it shorter")
        spool = Spool(self._batches(progress))
        return spool.trace(self._size_bytes, partial(numbered_names, self.files))

    @cached_property
    def _by_rank(self) -> Ints:
        return np.random.default_rng([self.seed, 0]).permutation(self.files)

    @cached_property
    def _popularity(self) -> Floats:
        weight = np.arange(1.0, self.files + 1) ** -self.skew
        return np.asarray(weight / weight.sum())

    @cached_property
    def _size_bytes(self) -> NDArray[np.int64]:
        exponent = self.skew if self.size_skew is None else self.size_skew
        size = np.random.default_rng([self.seed, 1]).lognormal(0, _SIZE_SIGMA, self.files)
        size[self._by_rank] *= np.arange(1.0, self.files + 1) ** exponent
        return np.asarray(np.ceil(size * self.mean_size_bytes / size.mean()), np.int64)

    def _rate_per_s(self, by_rank: Ints) -> float:
        """A shift makes larger files popular, so a target utilisation lowers the rate with it."""
        if self.site is None or self.utilization is None:
            return self.rate_per_s
        volumes = self.site.volumes
        transfer_s = self._popularity @ self._size_bytes[by_rank] / volumes["transfer_bytes_s"]
        read_s = volumes["access_s"] + transfer_s
        write_s = (volumes["write_access_s"] + transfer_s) * self.site.spec.copies
        busy_s = (1 - self.write_share) * read_s + self.write_share * write_s
        return float(self.utilization * (1 / busy_s).sum())

    def _batches(self, progress: Progress) -> Iterator[Requests]:
        rng = np.random.default_rng([self.seed, 2])
        by_rank, cumulative = self._by_rank.copy(), self._popularity.cumsum()[:-1]
        period_s = min(self.shift_period_s or math.inf, self.duration_s)
        for start_s, end_s in pairwise([*np.arange(0, self.duration_s, period_s), self.duration_s]):
            for time_s in self._arrivals(rng, self._rate_per_s(by_rank), start_s, end_s):
                file = by_rank[np.searchsorted(cumulative, rng.random(len(time_s)))]
                op = (rng.random(len(time_s)) < self.write_share).astype(np.int8)
                yield Requests(time_s, op, file, self._size_bytes[file])
                progress(time_s.max(initial=start_s) / self.duration_s)
            moved = rng.choice(self.files, round(self.shift_share * self.files), replace=False)
            by_rank[moved] = by_rank[rng.permutation(moved)]

    def _arrivals(
        self, rng: np.random.Generator, rate_per_s: float, start_s: float, end_s: float
    ) -> Iterator[Floats]:
        """Draw at the day's peak rate, and thin the draws to the rate of the hour."""
        peak_per_s = rate_per_s * (1 + self.daily_swing)
        steps = math.ceil(peak_per_s * (end_s - start_s) / BATCH_REQUESTS)
        for low_s, high_s in pairwise(np.linspace(start_s, end_s, steps + 1)):
            time_s = np.sort(rng.uniform(low_s, high_s, rng.poisson(peak_per_s * (high_s - low_s))))
            if self.daily_swing:
                level = 1 - self.daily_swing * np.cos(2 * np.pi * time_s / DAY_S)
                time_s = time_s[rng.uniform(0, 1 + self.daily_swing, len(time_s)) < level]
            yield time_s.round(6)
