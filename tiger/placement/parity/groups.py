"""The fixed groups of volumes that stripes keep to, and the sizes that follow from the volumes."""

from functools import lru_cache

import numpy as np

from tiger.arrays import Bools, Ints
from tiger.errors import FullError
from tiger.site.model import Site
from tiger.units import format_bytes

_LANES_A_VOLUME = 64
_WHOLE_SHARE_MAX = 0.25
SMALL_BYTES = 16 * 2**20
"""Starting a disk costs as much as reading thousands of files of this size."""


@lru_cache(maxsize=4)
def takes_lanes(site: Site) -> Bools:
    """Flash is kept for new, small and busy files, unless the disks are too few without it."""
    spins, lanes = site.volumes.spins, site.spec.lanes
    enough = lanes and len(np.unique(site.failure_domain[spins])) >= lanes.total
    return spins if enough else np.ones_like(spins)


@lru_cache(maxsize=4)
def groups(site: Site, lanes: int) -> list[Ints]:
    """As many groups as can each span `lanes` domains. Neighbouring groups share enclosures."""
    volumes = np.flatnonzero(takes_lanes(site))
    domain = site.failure_domain[volumes]
    order, sizes = np.lexsort((-site.volumes.capacity_bytes[volumes], domain)), np.bincount(domain)
    count = max(len(domain) // lanes, 1)
    while count > 1 and np.minimum(sizes, count).sum() < count * lanes:
        count -= 1
    # A domain's volumes beyond one for each group are dealt last, and add no lane.
    surplus = np.arange(len(order)) - (sizes.cumsum() - sizes)[domain[order]] >= count
    order = volumes[order[surplus.argsort(kind="stable")]]
    return [order[first::count] for first in range(count)]


@lru_cache(maxsize=4)
def group_numbers(site: Site) -> Ints:
    """For each volume. One that takes no lanes counts with the first group."""
    assert site.spec.lanes
    numbers = np.zeros(len(site.volumes), np.int32)
    for number, group in enumerate(groups(site, site.spec.lanes.total)):
        numbers[group] = number
    return numbers


def lane_bytes_max(site: Site) -> int:
    """Lanes are short beside a volume, since one dead member has its whole stripe rewritten."""
    return max(int(site.volumes.capacity_bytes[takes_lanes(site)].min()) // _LANES_A_VOLUME, 1)


def reserve_bytes(site: Site) -> Ints:
    """What each volume keeps free of new files, so that coding and reclaiming always have room.

    Coding may use half of it. The rest is for rewrites, which alone can free a full cluster.
    """
    return takes_lanes(site) * np.int64(2 * lane_bytes_max(site) if site.spec.lanes else 0)


def whole_bytes_max(site: Site) -> float:
    return _WHOLE_SHARE_MAX * int(site.volumes.capacity_bytes[takes_lanes(site)].min())


def blob_counts(site: Site, size_bytes: Ints) -> Ints:
    """A file is one blob, unless it would take much of a volume. Then each blob is a lane long."""
    capacity_bytes = site.volumes.capacity_bytes
    if (largest := size_bytes.max(initial=0)) > capacity_bytes.sum(dtype=float):
        raise FullError(f"a file of {format_bytes(largest)} is larger than the cluster")
    whole = size_bytes <= whole_bytes_max(site)
    return np.where(whole, 1, -(-size_bytes // lane_bytes_max(site)))
