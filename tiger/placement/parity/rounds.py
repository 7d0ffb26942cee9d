"""How a round of coding is cut into batches, and their stripes into jobs that commit as one."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tiger.arrays import Bools, Ints
from tiger.placement.load import running
from tiger.placement.parity.groups import group_numbers, lane_bytes_max
from tiger.placement.parity.stripes import Stripes, bytes_on
from tiger.site.model import Site

# A failure undoes a job, which may be all of a batch.
_STRIPES_A_BATCH, _BLOBS_A_LANE_MIN = 4, 8
_EXTRA_RAW_SHARE_MAX = 0.1


class Items(NamedTuple):
    """Stale stripes, and then blobs that are due, the oldest first."""

    volume: Ints
    size_bytes: Ints
    members: Ints
    label_bytes: Ints
    is_stripe: Bools


class Limits(NamedTuple):
    """What one batch may hold."""

    members: int
    label_bytes: int


def by_group(site: Site, items: Items, limits: Limits) -> list[Ints]:
    """Each batch is a level slice of one group's volumes, so that its blobs need not move.

    Groups take turns, so that batches which run together use different disks.
    """
    group, order = group_numbers(site)[items.volume], items.volume.argsort(kind="stable")
    sums = running((np.maximum(items.size_bytes, 1) * ~items.is_stripe)[order])
    volume, height_bytes = items.volume[order], np.empty_like(order)
    height_bytes[order] = sums[:-1] - sums[volume.searchsorted(volume)]
    order = np.lexsort((height_bytes, ~items.is_stripe, group))
    shares = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    turns = zip_longest(*(in_order(site, items, limits, share) for share in shares))
    return [batch for turn in turns for batch in turn if batch is not None]


def in_order(site: Site, items: Items, limits: Limits, order: Ints) -> Iterator[Ints]:
    assert site.spec.lanes
    data, start = site.spec.lanes.data, 0
    sizes, members, labels = (running(column[order]) for column in items[1:4])
    while start < len(order):
        enough = max(
            sizes.searchsorted(sizes[start] + _STRIPES_A_BATCH * data * lane_bytes_max(site)),
            members.searchsorted(members[start] + _BLOBS_A_LANE_MIN * data),
        )
        most = min(
            members.searchsorted(members[start] + limits.members, "right"),
            labels.searchsorted(labels[start] + limits.label_bytes, "right"),
        )
        end = max(int(min(enough, most - 1)), start + 1)
        yield order[start:end]
        start = end


def jobs_of(stripes: Stripes, blob: Ints, old_stripe: Ints) -> Ints:
    """A number for each stripe, shared by those that share a blob or an old stripe's members.

    `blob` and `old_stripe` have an entry for each row of the `Due`, the latter -1 for none.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    members, count = stripes.members, len(stripes)
    ties = np.append(np.where(old_stripe < 0, blob, ~old_stripe), blob)
    tie = count + np.unique(ties, return_inverse=True)[1].reshape(2, -1)[:, members.blob].ravel()
    links = np.ones(len(tie)), (np.tile(members.stripe, 2), tie)
    graph = coo_array(links, (count + len(ties),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][:count])


def padded(site: Site, stripes: Stripes, job: Ints) -> Bools:
    """For each stripe, whether its job wastes so much room that it is better coded afresh.

    Members stay where they are in a rewrite, so the dead may leave its lanes uneven.
    """
    assert site.spec.lanes
    (data, parity), members, count = site.spec.lanes, stripes.members, job.max(initial=0) + 1
    live_bytes = bytes_on(job[members.stripe], members.size_bytes, count)
    raw_bytes = live_bytes + parity * bytes_on(job, stripes.lane_bytes, count)
    return np.asarray(raw_bytes > (1 + _EXTRA_RAW_SHARE_MAX) * (1 + parity / data) * live_bytes)[
        job
    ]
