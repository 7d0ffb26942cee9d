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
_WHOLE_FILL_MIN = 0.97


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
    order = (group := group_numbers(site)[items.volume]).argsort(kind="stable")
    shares = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    turns = zip_longest(*(_slices(site, items, limits, share) for share in shares))
    return [batch for turn in turns for batch in turn if batch is not None]


def _slices(site: Site, items: Items, limits: Limits, share: Ints) -> list[Ints]:
    whole = list(_whole_stripes(site, items, limits, share[~items.is_stripe[share]]))
    share = np.setdiff1d(share, np.concatenate(whole)) if whole else share
    order = share[items.volume[share].argsort(kind="stable")]
    sums = running(np.maximum(items.size_bytes[order], 1) * ~items.is_stripe[order])
    volume = items.volume[order]
    height_bytes = sums[:-1] - sums[volume.searchsorted(volume)]
    order = order[np.lexsort((order, height_bytes, ~items.is_stripe[order]))]
    return [*in_order(site, items, limits, order), *whole]


def _whole_stripes(site: Site, items: Items, limits: Limits, blobs: Ints) -> Iterator[Ints]:
    """Batches of small blobs from the k domains that have the most, while these are level.

    A slice of more domains than that would be cut into as many short stripes.
    """
    assert site.spec.lanes
    data, domain = site.spec.lanes.data, site.failure_domain[items.volume[blobs]]
    count = limits.members // data
    queues = [blobs[domain == one] for one in np.flatnonzero(np.bincount(domain) >= count)]
    while len(queues := sorted((q for q in queues if len(q) >= count), key=len)[::-1]) >= data:
        runs = np.array([queue[:count] for queue in queues[:data]])
        ends_bytes = items.size_bytes[runs].cumsum(axis=1)
        taken = ends_bytes <= (height_bytes := ends_bytes[:, -1].min())
        batch = runs[taken]
        level = items.size_bytes[batch].sum() >= _WHOLE_FILL_MIN * data * height_bytes
        if not level or len(next(in_order(site, items, limits, batch))) < len(batch):
            return
        queues[:data] = [q[n:] for q, n in zip(queues, taken.sum(axis=1), strict=False)]
        yield batch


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
