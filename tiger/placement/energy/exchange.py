"""Shortens queues by swapping files between volumes, for when each holds only a few."""

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.placement.steady import busy, second_moment, traffic_on

# This bounds the time. The first rounds gain the most, and a small room is done before the last.
_OFFERS_IN_ALL = 200_000
# Files further apart than this many volumes' worth differ too much in size to gain by a swap.
_REACH_VOLUMES = 40


def exchanged(
    position: Ints,
    moments: Floats,
    size_bytes: Ints,
    specs: Floats,
    free_bytes: Ints,
    headroom: Floats,
) -> Ints:
    """Each round offers every file for one near it in the list, and each volume takes its best.

    `position` gives each file's volume. The last three arguments have an entry a volume.
    """
    position, count, rng = position.copy(), len(specs), np.random.default_rng(0)
    one, reach = np.arange(len(position)), _REACH_VOLUMES * len(position) // count

    def waiting(volume: Ints, traffic: Floats) -> Floats:
        load = busy(specs[volume], traffic)
        queue = traffic[0] * second_moment(specs[volume], traffic) / (2 - 2 * load.clip(0, 0.999))
        return np.asarray(queue + len(position) * (load - headroom[volume]).clip(0))

    for _ in range(_OFFERS_IN_ALL // len(one) + 1):
        traffic = traffic_on(position, moments, count)
        spare_bytes = free_bytes - np.bincount(position, size_bytes, count)
        other = (one + rng.integers(-reach, reach + 1, len(one))).clip(0, len(one) - 1)
        source, target = position.copy(), position[other]
        sent, sent_bytes = moments - moments[:, other], size_bytes - size_bytes[other]
        before = waiting(np.arange(count), traffic)
        change = waiting(source, traffic[:, source] - sent) - before[source]
        change += waiting(target, traffic[:, target] + sent) - before[target]
        fits = (sent_bytes <= spare_bytes[target]) & (-sent_bytes <= spare_bytes[source])
        if not len(good := np.flatnonzero(fits & (change < 0) & (source != target))):
            break
        best = _disjoint(good[change[good].argsort(kind="stable")], source, target, count)
        position[best], position[other[best]] = target[best], source[best]
    return position


def _disjoint(ranked: Ints, source: Ints, target: Ints, count: int) -> Ints:
    """The offers that come first for both of their volumes."""
    rank, first = np.arange(len(ranked)), np.full(count, len(ranked))
    for volume in (source[ranked], target[ranked]):
        np.minimum.at(first, volume, rank)
    return np.asarray(ranked[(first[source[ranked]] == rank) & (first[target[ranked]] == rank)])
