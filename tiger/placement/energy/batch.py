"""Sends new files to a few open volumes, which fill and then sleep."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.layout import Layout, held
from tiger.placement.load import interleaved, mean_utilization, start_turns
from tiger.placement.problem import NOWHERE, Plan, Problem
from tiger.site.model import Site

# A volume with less than this share free is not woken for the rest.
_FULL_SHARE = 0.01
# Writes count as load spread over this time. The cap for a file is high enough that no write
# queues behind a very long one.
_BACKLOG_S, _WRITE_LOAD_MAX = 60.0, 0.7
# A batch larger than the disks can write in that time takes this share of them. With more, the
# starts cost more than the shorter queues save, and with fewer the burst waits.
_BURST_SHARE_MAX = 0.2


def place_batch(problem: Problem) -> Plan:
    """Preferred copies go to volumes that are held awake, and the others to those that are not."""
    site, order = problem.site, interleaved(len(problem.files))
    if len(order) > 1:
        # Long writes go first, so that no short one shares a volume that they keep busy.
        short = problem.files.size_bytes < site.spin_up_s * site.volumes["transfer_bytes_s"].min()
        order = order[short[order].argsort(kind="stable")]
    return _place(problem, _with_backlog(problem), order)


def completed(problem: Problem) -> Ints:
    """The copies that a replan adds. Moves are paced, so they fill one volume after another."""
    problem, folder = replace(problem, batch=True), problem.files.folder
    order = np.arange(len(problem.files)) if folder is None else folder.argsort(kind="stable")
    return _place(problem, problem, order).volumes


def _place(problem: Problem, loaded: Problem, files: Ints) -> Plan:
    site, conditions, before = problem.site, problem.conditions, held(problem)
    layout = Layout(loaded, before.copy(), steer_reads=True)
    keep, opened = (
        np.zeros(len(site.volumes), bool) if mask is None else mask.copy()
        for mask in (conditions.keep_awake, conditions.open)
    )
    level = _level(loaded, opened)
    ready = opened.nonzero()[0]
    ready = ready[(~conditions.awake[ready]).argsort(kind="stable")]
    left = 0
    for slot in range(problem.copies):
        volumes = ready[keep[ready] == (slot == 0)]
        queue = layout.pour(slot, layout.missing(slot, files), volumes, level)
        if len(queue):
            volumes = _for_spares(layout, keep) if slot else _for_preferred(layout, keep)
            turns = start_turns(site, volumes, ~conditions.awake)
            volumes = volumes[
                np.lexsort((turns, keep[volumes] & (slot > 0), _full(layout)[volumes]))
            ]
            left += len(layout.pour(slot, queue, volumes, level))
    placed = layout.placed
    if left:
        layout = Layout(problem, placed, steer_reads=True)
        placed = layout.finish(files, _for_preferred(layout, keep))
    new = before == NOWHERE
    keep[placed[new[:, 0], 0]] = opened[placed[new]] = True
    return Plan(placed, True, keep, opened & conditions.writable & ~_full(layout))


def _with_backlog(problem: Problem) -> Problem:
    """Count the writing itself as load, so that long writes do not all queue on one volume."""
    files, conditions, volumes = problem.files, problem.conditions, problem.site.volumes
    write_s = volumes["write_access_s"].max() + files.size_bytes / volumes["transfer_bytes_s"].min()
    most = _BURST_SHARE_MAX * np.count_nonzero(conditions.writable) / problem.copies
    if files.volumes is not None:
        write_s *= (held(problem) == NOWHERE).any(axis=1)
    backlog_s = max(_BACKLOG_S, conditions.arrivals_s, float(write_s.sum() / max(most, 1)))
    added = (write_s > 0) / np.maximum(backlog_s, write_s / _WRITE_LOAD_MAX)
    writes = added if files.write_rate_per_s is None else added + files.write_rate_per_s
    # Writes go on from those that were just measured, and so must not count twice.
    utilization = conditions.utilization
    safe = utilization + files.rate_per_s @ write_s < problem.site.spec.service.max_utilization
    opened = safe if conditions.open is None else safe & conditions.open
    # A batch that spans part of the backlog's time stands for only that part of them.
    part = min(conditions.arrivals_s / _BACKLOG_S, 1) or 1
    utilization = utilization - opened * np.minimum(added @ write_s, part * utilization)
    files = replace(files, rate_per_s=files.rate_per_s + added, write_rate_per_s=writes)
    return replace(problem, files=files, conditions=replace(conditions, utilization=utilization))


def _level(problem: Problem, opened: Bools) -> float:
    """The utilisation at which the open volumes' queues use up the slowdown that all may have.

    An M/D/1 queue adds u / 2(1 - u) of its load, and half of the allowance is kept for reads.
    """
    utilization, copies = problem.conditions.utilization, problem.copies
    writable, even = problem.conditions.writable, mean_utilization(problem)
    load = even * np.count_nonzero(writable)
    writing = float(load - utilization @ (writable & ~opened)) / copies
    allowed = (problem.site.spec.service.max_slowdown - 1) * (load - (copies - 1) * writing)
    return float(even + (1 - even) * allowed / (allowed + writing)) if writing > 0 else 1.0


def _full(layout: Layout) -> Bools:
    return layout.free_bytes < _FULL_SHARE * layout.problem.site.volumes.capacity_bytes


def _for_preferred(layout: Layout, keep: Bools) -> Ints:
    """Those already held, then the half empty, since a volume costs as much awake when full."""
    site = layout.problem.site
    crowded = 2 * layout.free_bytes < site.volumes.capacity_bytes
    return np.lexsort((_heat_rank(site), crowded, ~keep, _full(layout)))


def _for_spares(layout: Layout, keep: Bools) -> Ints:
    """Those begun and still spinning; then the roomiest domain, in the spots hardest to cool."""
    site, domain = layout.problem.site, layout.problem.site.failure_domain
    begun = (layout.free_bytes < site.volumes.capacity_bytes) & layout.problem.conditions.awake
    free_bytes = np.bincount(domain, layout.free_bytes)[domain]
    return np.lexsort((-_heat_rank(site), domain, -free_bytes, ~begun, keep, _full(layout)))


@lru_cache(maxsize=4)
def _heat_rank(site: Site) -> Ints:
    """Each volume's place in the order of how much its watts warm the inlets."""
    rise_c_per_w: Floats = site.rise_c_per_w.sum(axis=0)
    return rise_c_per_w[site.volumes.node].argsort(kind="stable").argsort()
