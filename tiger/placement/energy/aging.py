"""For archives that are read a folder at a time, and mostly while young.

A file's own few reads then say little, and its age says much. Folders lie in order of arrival,
nothing moves, and the volumes with the youngest files are held awake.
"""

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.energy.demand import CHANCE_READS
from tiger.placement.layout import Layout, pinned
from tiger.placement.load import running
from tiger.placement.parity.groups import groups
from tiger.placement.problem import Problem
from tiger.units import DAY_S, HOUR_S, YEAR_S

# A day's reads are few sessions, so plans use only this share of the cold reads allowed.
_COLD_BUDGET = 0.7


def rates_by_age(problem: Problem) -> Floats | None:
    """Each file's expected reads a second. None if ages say nothing, or files' own rates tell."""
    files, watched_s = problem.files, problem.conditions.watched_s
    if files.age_s is None or 2 * np.count_nonzero(files.age_s == np.inf) > len(files):
        return None
    if watched_s == np.inf:
        return None if files.rate_per_s.any() else files.rate_per_s
    if files.age_s.max() < DAY_S:
        return None
    seen_s = np.minimum(files.age_s, watched_s)
    reads = files.reads_per_s * seen_s
    own = np.maximum(reads - CHANCE_READS, 0)
    if 2 * own.sum() > reads.sum():
        return None
    from scipy.optimize import isotonic_regression

    octave = np.frexp(files.age_s.clip(HOUR_S, 100 * YEAR_S) / HOUR_S)[1].astype(np.intp)
    count = 1 if files.stands_for is None else files.stands_for
    exposure_s = np.bincount(octave, seen_s * count) + 1e-9
    mean_per_s = np.bincount(octave, reads - own) / exposure_s
    falling_per_s = isotonic_regression(mean_per_s, weights=exposure_s, increasing=False).x
    return np.asarray(falling_per_s[octave] * count + own / np.maximum(seen_s, HOUR_S))


def as_arrived(problem: Problem) -> Ints:
    """Fill volumes in turn, the oldest folder first. With parity, a group's lanes fill together."""
    site, files, lanes = problem.site, problem.files, problem.site.spec.lanes
    assert files.age_s is not None
    folder = np.zeros(len(files), np.intp) if files.folder is None else files.folder
    begun_s = np.zeros(folder.max() + 1)
    np.maximum.at(begun_s, folder, files.age_s)
    turn = (-begun_s).argsort(kind="stable").argsort()[folder]
    order, volumes = np.lexsort((-files.age_s, turn)), np.arange(len(site.volumes))
    layout = Layout(problem, pinned(problem), steer_reads=True)
    if problem.coded and lanes:
        sums, start, left = running(files.size_bytes[order]), 0, order[:0]
        for group in groups(site, lanes.total):
            room_bytes = lanes.data * int(layout.free_bytes[group].min())
            room_bytes -= int(files.size_bytes[left].sum())
            end = max(int(sums.searchsorted(sums[start] + room_bytes, "right")) - 1, start)
            share, start = np.append(left, order[start:end]), end
            lane = np.arange(len(share)) if problem.conditions.spread_folders else turn[share]
            share = share[(lane % lanes.data).argsort(kind="stable")]
            before = running(files.size_bytes[share])
            layout.offer(0, share, group[before[:-1] // (before[-1] // lanes.data + 1)])
            left = layout.missing(0, share)
    return layout.finish(order, volumes)


def hold_youngest(problem: Problem, rate_per_s: Floats, preferred: Ints) -> Bools:
    """The most read volumes, until the cold reads expected of the others are within the limit."""
    site = problem.site
    if site.spec.service.cold_share_max == 1:
        return np.zeros(len(site.volumes), bool)
    reads_per_s = np.bincount(preferred, rate_per_s, len(site.volumes))
    order = reads_per_s.argsort(kind="stable")
    cold_per_s = reads_per_s[order].cumsum() * problem.conditions.cold_share
    allowed_per_s = _COLD_BUDGET * site.spec.service.cold_share_max * reads_per_s.sum()
    keep = np.zeros(len(order), bool)
    keep[order[cold_per_s > allowed_per_s]] = True
    return keep
