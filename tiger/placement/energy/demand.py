"""The reads that a plan must serve, and what the site's limits allow for them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, log

import numpy as np
from xxhash import xxh3_128_digest

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.problem import Files, Problem
from tiger.placement.steady import (
    Steady,
    busy,
    even_sortpart,
    moments,
    traffic_on,
    volumes_per_load,
)
from tiger.site.model import Site
from tiger.site.spec import ServiceLimits
from tiger.units import DAY_S, YEAR_S

# Measured rates are noisy and go stale, so plans use only these shares of what the limits allow.
_MEASURED_BUDGET, _MEASURED_SLOWDOWN = 0.5, 0.8
# Where cold reads have no limit, a volume that overspends its starts only spins until the next day.
# That still costs up to a third more than its reads would cost spread thinner.
_PRICED_BUDGET = 0.75
# Bursts that would load even an even spread beyond this are a backlog, which no plan prevents.
_PEAK_LOAD_MAX = 0.5
# This many reads of a file may be chance or a backup, and say nothing about that file.
CHANCE_READS = 2.0
# Real traffic that reads this many files once also reads one twice. A scan does not.
_ONCE_PER_TWICE = 20
# A single read counts for a little over one where its file was watched for less time than others.
_ONCE = 1.05
# A backup misses a few files, and real traffic with so few reads a file misses far more.
_SCANNED_SHARE = 0.9
# Layouts that miss a limit by about as much are told apart by their watts, so noise moves no file.
_EXCESS_STEP = 0.05
# A size of file needs about this many reads before its own mean is believed.
_PRIOR_READS = 10
# So many files stand for all, where a sort of millions would take most of a replan's time.
_SAMPLE_FILES = 50_000
# The table of means has a row for each power of two bytes, and a column for each eightfold age.
_OCTAVES, _AGES = 65, 6


@dataclass(frozen=True, eq=False)
class Demand:
    moments: Floats
    """Of each file's reads."""
    read_bytes: Ints
    singled_out: Bools
    """The files with more reads of their own than chance explains."""
    yardstick: Steady
    service: ServiceLimits
    queued_max: float
    """The slowdown to aim for, as reads waiting or in service."""
    cold_max_per_s: float
    measured: bool
    peak: float
    """The rate of reads in a burst, over their mean rate."""
    _traffic: dict[bytes, Floats] = field(default_factory=dict)

    @staticmethod
    def of(problem: Problem, rate_per_s: Floats, singled_out: Bools) -> "Demand":
        size_bytes, service = _read_bytes(problem), problem.site.spec.service
        measured = problem.conditions.watched_s < np.inf
        share, slack = (_MEASURED_BUDGET, _MEASURED_SLOWDOWN) if measured else (1.0, 1.0)
        each = moments(size_bytes, rate_per_s)
        sample = _sampled(problem.site, size_bytes, each) if measured else (size_bytes, rate_per_s)
        yardstick = even_sortpart(problem.site, *sample)
        peak = min(problem.conditions.peak, _PEAK_LOAD_MAX / (yardstick.utilization.mean() or 1))
        peak = max(peak, 1.0)
        slowdown = 1 + slack * (service.max_slowdown - 1)
        cold_share = 1 if service.cold_share_max == 1 else share * service.cold_share_max
        if cold_share < 1 and problem.conditions.watched_s == 0:
            cold_share = 0  # every rate is a guess, so no file is known to be cold
        return Demand(
            moments=each,
            read_bytes=size_bytes,
            singled_out=singled_out,
            yardstick=yardstick,
            service=service,
            queued_max=slowdown * yardstick.queued_at(peak),
            cold_max_per_s=cold_share * float(rate_per_s.sum()),
            measured=measured,
            peak=peak,
        )

    @cached_property
    def total(self) -> Floats:
        """The moments of all the reads."""
        return np.asarray(self.moments.sum(axis=1))

    @property
    def rate_per_s(self) -> Floats:
        return np.asarray(self.moments[0])

    @property
    def budget_share(self) -> float:
        """How much of each volume's start budget to plan on."""
        return (_PRICED_BUDGET if self.priced else _MEASURED_BUDGET) if self.measured else 1.0

    @property
    def priced(self) -> bool:
        """Whether cold reads have no limit, so that a volume is held only while that repays."""
        return self.service.cold_share_max == 1

    def traffic(self, preferred: Ints, count: int) -> Floats:
        """The moments of each volume. A replan asks about the same few layouts again and again."""
        preferred = np.ascontiguousarray(preferred, np.int32)
        if (key := xxh3_128_digest(preferred.data)) not in self._traffic:
            self._traffic[key] = traffic_on(preferred, self.moments, count)
        return self._traffic[key]

    def volumes_per_load(self, queued_max: Floats | float, load: Floats | float) -> Floats:
        return self.peak * volumes_per_load(queued_max, load)

    def met_by(self, volumes: Steady) -> bool:
        slow = volumes.queued_at(self.peak) > self.queued_max
        return not (slow or volumes.cold_per_s.sum() > self.cold_max_per_s)

    def excess(self, volumes: Steady) -> int:
        """How far these volumes are over the slowdown or utilisation limit, in coarse steps."""
        queued_max = self.service.max_slowdown * self.yardstick.queued_at(self.peak)
        slow = volumes.queued_at(self.peak) / (queued_max or 1)
        over = max(slow, volumes.utilization.max() / self.service.max_utilization, 1)
        return ceil(log(over) / _EXCESS_STEP)

    def after(self, volumes: Steady) -> "Demand":
        """What is left of the limits once these volumes have had their part."""
        queued_max = self.queued_max - volumes.queued_at(self.peak)
        cold_max_per_s = max(self.cold_max_per_s - float(volumes.cold_per_s.sum()), 0)
        return replace(self, queued_max=queued_max, cold_max_per_s=cold_max_per_s)


def demands(problem: Problem) -> tuple[Demand, Demand]:
    """The reads to expect, and the part of them that is certain enough to move files for.

    A file that was not read yesterday may be today. So files with few reads pool them, and the
    pool is shared among all files of like size.
    """
    rate_per_s, watched_s = problem.files.reads_per_s, problem.conditions.watched_s
    if not 0 < watched_s < np.inf:
        return (exact := Demand.of(problem, rate_per_s, rate_per_s > 0)), exact
    reads = rate_per_s * watched_s
    reads = np.maximum(reads - _scan_reads(reads), 0)
    own = np.clip(2 * (reads - CHANCE_READS), 0, reads)

    part = _parts(problem.files, reads - own)

    def sharing(pool: float) -> Demand:
        # Less than half a read in all is the last trace of reads long ago.
        shared = pool * part if pool >= 0.5 else 0
        return Demand.of(problem, (own + shared) / watched_s, own > 0)

    pool = float(reads.sum() - own.sum())
    proven = _ONCE_PER_TWICE * int(np.count_nonzero((reads > _ONCE) & (own == 0)))
    expected = sharing(pool)
    return expected, expected if proven >= pool else sharing(proven)


def _sampled(site: Site, size_bytes: Ints, each: Floats) -> tuple[Ints, Floats]:
    """The sizes and rates of fewer files with the same load, drawn at even steps of it."""
    if len(size_bytes) <= 2 * _SAMPLE_FILES or not each[0].any():
        return size_bytes, each[0]
    load = busy(site.volumes.specs.mean(axis=0), each)
    sums = load.cumsum()
    step = sums[-1] / _SAMPLE_FILES
    drawn = sums.searchsorted((np.arange(_SAMPLE_FILES) + 0.5) * step)
    files, draws = np.unique(drawn, return_counts=True)
    return size_bytes[files], each[0, files] * draws * step / np.maximum(load[files], 1e-100)


def _read_bytes(problem: Problem) -> Ints:
    files, volumes = problem.files, problem.site.volumes
    if files.part is None:
        return files.size_bytes
    seek_bytes = volumes["access_s"].mean() * volumes["transfer_bytes_s"].mean()
    read_bytes: Floats = (files.size_bytes + seek_bytes) * files.part - seek_bytes
    return read_bytes.clip(0).astype(np.int64)


def _scan_reads(reads: Floats) -> float:
    """What a backup scan has left in every file's count: the little that nearly all files have."""
    sample = reads[:: len(reads) // _SAMPLE_FILES + 1]
    least = float(np.quantile(sample, 1 - _SCANNED_SHARE))
    return min(least, 1.0) if least <= CHANCE_READS else 0.0


def _parts(files: Files, reads: Floats) -> Floats:
    """Each file's share of the pool: the mean for its octave of size, drawn to the overall mean.

    Files of a like age then get as much more or less as they were read.
    """
    group = np.frexp(files.size_bytes)[1].astype(np.intp) * _AGES
    if files.age_s is not None:
        group += np.frexp(files.age_s.clip(DAY_S, 100 * YEAR_S) / DAY_S)[1] // 3
    sums = (np.bincount(group, weights, _OCTAVES * _AGES) for weights in (reads, None))
    read, count = (table.reshape(_OCTAVES, _AGES) for table in sums)
    prior_files = _PRIOR_READS / max(read.sum() / len(files), 1e-12)
    by_size = (read.sum(axis=1) + _PRIOR_READS) / (count.sum(axis=1) + prior_files)
    each = np.outer(by_size, (read.sum(axis=0) + 1) / (by_size @ count + 1))
    return np.asarray((each / (each * count).sum()).take(group))
