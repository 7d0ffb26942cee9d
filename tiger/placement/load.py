"""The load and the bytes that copies put on volumes."""

from bisect import bisect_left, bisect_right
from math import gcd
from typing import TypeVar

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.problem import NOWHERE, Files, Problem, policy_seed
from tiger.site.model import Site

ALL = slice(None)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# What is left of a float is its exponent, and four bits more.
_BAND_SHIFT = 48
Numbers = TypeVar("Numbers", Floats, Ints)


def read_shares(copies: int, steer_reads: bool) -> list[float]:
    """The share of a file's reads that each of its copies serves."""
    return [1.0] + [0.0] * (copies - 1) if steer_reads else [1 / copies] * copies


def copy_load(
    site: Site, files: Files, which: Ints | slice, volume: Ints | int, read_share: float
) -> Floats:
    """Equation 4.1: the utilisation that one copy of each file adds to its volume."""
    volumes, writes = site.volumes, files.write_rate_per_s
    transfer_s = files.size_bytes[which] / volumes["transfer_bytes_s"][volume]
    if not read_share and writes is None:
        return np.zeros(len(transfer_s))
    load: Floats | float = 0.0
    if writes is not None:
        load = writes[which] * (transfer_s + volumes["write_access_s"][volume])
    if read_share:
        rate = (
            files.rate_per_s[which] if writes is None else files.rate_per_s[which] - writes[which]
        )
        load = load + rate * (read_share * (transfer_s + volumes["access_s"][volume]))
    return np.asarray(load)


def totals(problem: Problem, placed: Ints, steer_reads: bool) -> tuple[Floats, Floats]:
    """Each volume's utilisation and stored bytes, with these copies added to the conditions."""
    site, files, count = problem.site, problem.files, len(problem.site.volumes)
    load = problem.conditions.utilization.astype(float)
    stored_bytes = problem.conditions.stored_bytes.astype(float)
    whole = placed.min(initial=0) > NOWHERE
    for column, share in zip(placed.T, read_shares(problem.copies, steer_reads), strict=True):
        which = ALL if whole else np.flatnonzero(column > NOWHERE)
        volume = column[which].astype(np.intp)
        stored_bytes += np.bincount(volume, files.size_bytes[which], count)
        if share or files.write_rate_per_s is not None:
            like = 0 if len(site.volumes.kinds) == 1 else volume
            load += np.bincount(volume, copy_load(site, files, which, like, share), count)
    return load, stored_bytes


def mean_utilization(problem: Problem) -> float:
    """Equation 4.2, over the volumes that take files."""
    site, files, writable = problem.site, problem.files, problem.conditions.writable
    count, weight = max(int(np.count_nonzero(writable)), 1), writable.astype(float)
    writes = 0.0 if files.write_rate_per_s is None else files.write_rate_per_s
    visits = files.rate_per_s + (problem.copies - 1) * writes
    access_s = site.volumes["access_s"] @ weight / count
    byte_s = (1 / site.volumes["transfer_bytes_s"]) @ weight / count
    added = visits.sum() * access_s + (visits * files.size_bytes).sum() * byte_s
    return float(problem.conditions.utilization @ weight + added) / count


def falling(values: Floats | Ints) -> Ints:
    """Indices from the largest of these non-negative values down, with ties in index order.

    The index rides in the low bits of the value, because a plain sort is several times faster
    than a stable argsort. Values that differ only in those bits count as ties.
    """
    low_bits = (1 << len(values).bit_length()) - 1
    keys = values.astype(np.float64).view(np.int64)
    keys |= low_bits
    np.invert(keys, out=keys)
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= low_bits
    return keys


def foremost(values: Floats, weights: Floats, total: float) -> Ints:
    """The start of `falling`, without weightless items, at least until the weights pass `total`."""
    band = np.abs(values).view(np.int64) >> _BAND_SHIFT  # a zero may have a sign
    above = np.bincount(band, weights)[::-1].cumsum()
    last = len(above) - 1 - above.searchsorted(total * (1 + 1e-9), "right")
    near = np.flatnonzero((band >= last) & (weights > 0))
    return near[falling(values[near])]


def shuffled(items: Ints) -> Ints:
    return np.random.default_rng(policy_seed(0)).permutation(items)


def interleaved(count: int) -> Ints:
    """An order of which any stretch is spread evenly over the whole."""
    step = round(count / _GOLDEN_RATIO)
    while gcd(step, count) > 1:
        step += 1
    return np.arange(count) * step % max(count, 1)


def start_turns(site: Site, volumes: Ints, asleep: Bools) -> Ints:
    """If these were all started, in this order: how many spin-ups each would first wait for."""
    enclosure = site.volumes.enclosure[volumes]
    disks = site.volumes.members[volumes] * asleep[volumes]
    order = enclosure.argsort(kind="stable")
    before = running(disks[order])[:-1]
    before -= before[enclosure[order].searchsorted(enclosure[order])]
    turns = np.empty_like(before)
    turns[order] = before // site.spec.power.spin_ups_max
    return turns * asleep[volumes]


def running(values: Numbers) -> Numbers:
    """Sums along the last axis, starting from zero: entry k is the sum of the first k values."""
    sums = np.empty((*values.shape[:-1], values.shape[-1] + 1), values.dtype)
    sums[..., 0] = 0
    values.cumsum(axis=-1, out=sums[..., 1:])
    return sums


def cut(loads: Floats, sizes: Ints, wanted: Floats, headroom: Floats, free_bytes: Ints) -> Ints:
    """Cut a list of files among volumes in turn, given the files' `running` load and size.

    A volume takes files until it has its `wanted` load, or the next would pass its `headroom` or
    its free bytes. The result is where the first volume's files start, and where each one's end.
    """
    load, size, count = loads.data, sizes.data, len(loads) - 1
    start, ends = 0, [0]
    for enough, most, free in zip(wanted.data, headroom.data, free_bytes.data, strict=True):
        before = load[start]
        end = bisect_left(load, before + enough, start, count)
        if load[end] - before > most:
            end = bisect_right(load, before + most, start + 1, end) - 1
        if size[end] - size[start] > free:
            end = bisect_right(size, size[start] + free, start + 1, end) - 1
        ends.append(start := end)
        if end == count:
            break
    return np.array(ends)


def within(volume: Ints, amount: Floats | Ints, room: Floats | Ints) -> Bools:
    """Which items fit, if each volume takes its items in order until one does not."""
    fits: Bools = (np.bincount(volume, amount, len(room)) <= room).take(volume)
    if not fits.all():
        crowd = np.flatnonzero(~fits)
        crowd = crowd[volume[crowd].argsort(kind="stable")]
        sums = amount[crowd].cumsum()
        before = (sums - amount[crowd])[volume[crowd].searchsorted(volume[crowd])]
        fits[crowd] = sums - before <= room[volume[crowd]]
    return fits
