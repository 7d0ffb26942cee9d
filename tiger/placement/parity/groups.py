"""The fixed groups of volumes that stripes keep to, and the sizes that follow from the volumes."""

from functools import lru_cache

import numpy as np

from tiger.arrays import Ints
from tiger.errors import FullError
from tiger.site.model import Site
from tiger.units import format_bytes

_LANES_A_VOLUME = 64
_WHOLE_SHARE_MAX = 0.25


@lru_cache(maxsize=4)
def groups(site: Site, lanes: int) -> list[Ints]:
    """As many groups as can each span `lanes` domains. Neighbouring groups share enclosures."""
    domain = site.failure_domain
    order, sizes = np.lexsort((-site.volumes.capacity_bytes, domain)), np.bincount(domain)
    count = max(len(domain) // lanes, 1)
    while count > 1 and np.minimum(sizes, count).sum() < count * lanes:
        count -= 1
    # A domain's volumes beyond one for each group are dealt last, and add no lane.
    surplus = np.arange(len(order)) - (sizes.cumsum() - sizes)[domain[order]] >= count
    order = order[surplus.argsort(kind="stable")]
    return [order[first::count] for first in range(count)]


def lane_bytes_max(site: Site) -> int:
    """Lanes are short beside a volume, since one dead member has its whole stripe rewritten."""
    return max(int(site.volumes.capacity_bytes.min()) // _LANES_A_VOLUME, 1)


def reserve_bytes(site: Site) -> int:
    """What each volume keeps free of new files, so that coding and reclaiming always have room.

    Coding may use half of it. The rest is for rewrites, which alone can free a full cluster.
    """
    return 2 * lane_bytes_max(site) if site.spec.lanes else 0


def whole_bytes_max(site: Site) -> float:
    return _WHOLE_SHARE_MAX * int(site.volumes.capacity_bytes.min())


def blob_counts(site: Site, size_bytes: Ints) -> Ints:
    """A file is one blob, unless it would take much of a volume. Then each blob is a lane long."""
    capacity_bytes = site.volumes.capacity_bytes
    if (largest := size_bytes.max(initial=0)) > capacity_bytes.sum(dtype=float):
        raise FullError(f"a file of {format_bytes(largest)} is larger than the cluster")
    whole = size_bytes <= whole_bytes_max(site)
    return np.where(whole, 1, -(-size_bytes // lane_bytes_max(site)))


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """For items that each have `counts` pieces: every piece's item, and its number within it."""
    item = np.arange(len(counts)).repeat(counts)
    return item, np.arange(len(item)) - (counts.cumsum() - counts)[item]
