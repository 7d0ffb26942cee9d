"""What a policy is given, and what it answers. Volumes are positions in `site.volumes`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.site.model import Site

NOWHERE = -1


@dataclass(frozen=True, eq=False)
class Files:
    """One entry a file."""

    size_bytes: Ints
    rate_per_s: Floats
    """Reads and writes together."""
    write_rate_per_s: Floats | None = None
    """The part of `rate_per_s` that is writes, which load every copy."""
    volumes: Ints | None = None
    """Files x copies, in read order and padded with `NOWHERE`. None for new files."""
    moved_s: Floats | None = None
    """When each file last moved, or minus infinity."""
    folder: Ints | None = None
    """A number from 0 that the files of one folder share, where the driver knows it."""
    age_s: Floats | None = None
    """The time since each file was written, where the driver knows it."""
    part: Floats | None = None
    """Where requests take ranges: the share of a whole read's time that each takes. The rates are
    multiplied by it already, so that rate and size still give the load."""
    stands_for: Floats | None = None
    """Where a live cluster gives only a sample of its cold, coded files: how many each stands for.
    The others stay where they are, and their bytes are in `Conditions.stored_bytes`."""
    extra: Ints | None = None
    """The volume of each file's extra copy, or `NOWHERE`. None stands for none at all."""

    def __len__(self) -> int:
        return len(self.size_bytes)

    @property
    def read_rate_per_s(self) -> Floats:
        if self.write_rate_per_s is None:
            return self.rate_per_s
        return np.maximum(self.rate_per_s - self.write_rate_per_s, 0)

    @property
    def reads_per_s(self) -> Floats:
        """Counting each read as one, however little it takes."""
        return self.read_rate_per_s if self.part is None else self.read_rate_per_s / self.part

    def take(self, which: Ints) -> "Files":
        return replace(self, **{name: x[which] for name, x in vars(self).items() if x is not None})

    def with_rates_times(self, scale: Floats | float) -> "Files":
        writes = None if self.write_rate_per_s is None else self.write_rate_per_s * scale
        return replace(self, rate_per_s=self.rate_per_s * scale, write_rate_per_s=writes)


def folder_numbers(names: Iterable[str]) -> Ints:
    """For `Files.folder`. A folder is all of a name before its last `/`."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(n.rpartition("/")[0], len(numbers)) for n in names], int)


@dataclass(frozen=True, eq=False)
class Conditions:
    """The cluster around the files being placed. Arrays have an entry a volume unless noted."""

    stored_bytes: Floats
    """Space that other files take. In a replan of everything, only what is not in `Files`."""
    utilization: Floats
    """Load from those other files."""
    writable: Bools
    """False where a volume is dead, draining or hot, and so takes no new copy."""
    readable: Bools
    """False where reads should go to another copy. Hot volumes keep what they hold."""
    awake: Bools
    starts_left: Floats
    open: Bools | None = None
    """The volumes that the last plan opened for writes."""
    inlet_c: Floats | None = None
    """Measured inlets, one a node, NaN where unknown."""
    now_s: float = 0.0
    move_budget_bytes: float = inf
    keep_awake: Bools | None = None
    """The volumes that the last plan holds spinning."""
    watched_s: float = inf
    """The time behind measured rates, so that rate x time counts requests. Infinite if exact."""
    energy_j: Floats | None = None
    """Each volume's joules so far, where the driver knows them."""
    cold_share: float = 1.0
    """Of the reads of volumes that were not held awake. It is low where reads come in runs."""
    sleep_share: Floats | None = None
    """Of the time, as the measured reads would let each volume sleep on the idle timer."""
    spread_folders: bool = False
    """With parity: whether readers queue so often that a folder should span every lane."""
    peak: float = 1.0
    """The rate of reads in their usual bursts, over their mean rate."""
    arrivals_s: float = 0.0
    """For a batch: the time over which its writes come."""

    @staticmethod
    def empty(site: Site) -> "Conditions":
        """A healthy cluster that is awake and holds nothing."""
        count = len(site.volumes)
        return Conditions(
            stored_bytes=np.zeros(count),
            utilization=np.zeros(count),
            writable=np.ones(count, bool),
            readable=np.ones(count, bool),
            awake=np.ones(count, bool),
            starts_left=site.volumes["starts_per_day"].copy(),
        )


@dataclass(frozen=True, eq=False)
class Problem:
    site: Site
    files: Files
    conditions: Conditions
    copies: int
    seed: int = 0
    batch: bool = False
    """True for a few new files in a running cluster, which must be placed in microseconds each."""
    coded: bool = False
    """True where parity protects the one copy, which may then move only within its domain."""


@dataclass(frozen=True, eq=False)
class Plan:
    volumes: Ints
    """Files x copies, the preferred copy first."""
    steer_reads: bool = False
    """Whether reads follow that order and prefer awake copies, or take a copy at random."""
    keep_awake: Bools | None = None
    """Volumes to hold spinning. The rest follow the idle timer."""
    open: Bools | None = None
    """Volumes that take new writes."""
    reasons: tuple[str, ...] = ()
    fallback: str | None = None
    """Why the built-in policy made this plan in place of an external program, if it did."""
    wake_folders: bool = False
    """Whether a cold read also starts the volumes of the next files in its folder."""
    hold_if_repaid: bool = False
    """Whether a volume of `keep_awake` is held only while its measured reads repay that."""
    replan: bool = False
    """For a batch: whether room is short, so that the next replan should not wait."""
    uncoded_bytes_max: int | None = None
    """With parity: only files up to this size keep their copies on flash. None changes nothing."""
    extra: Ints | None = None
    """For a replan: a flash volume for each file, or `NOWHERE`. It gets a copy that serves the
    file's reads and counts for nothing else. Any extra copy that is not named here goes."""


def policy_seed(seed: int) -> int:
    """A trace that was made from the same seed must not share its random stream with a policy."""
    return int(np.random.SeedSequence(seed, spawn_key=[1]).generate_state(1)[0])


Policy = Callable[[Problem], Plan]
PolicyLoader = Callable[[str, Site], Policy]
"""Finds a policy by name. That may read files, so code that only decides is handed one."""
