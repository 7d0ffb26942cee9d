"""Sends new files to a few open volumes, which fill and then sleep."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from tiger.arrays import Bools, Ints
from tiger.placement.layout import Layout, held
from tiger.placement.load import mean_utilization
from tiger.placement.problem import NOWHERE, Plan, Problem
from tiger.placement.room import soft_rise_c_per_w
from tiger.site.model import Site

# A volume with less than this share free is not woken for the rest.
_FULL_SHARE = 0.01
_SOFTNESS_C = 0.5
# Writes longer than a short one count as load spread over this time. The cap for a file is high
# enough that no write queues behind a very long one. That for a batch keeps the open volumes few.
_SHORT_WRITE_S, _BACKLOG_S = 1.0, 60.0
_WRITE_LOAD_MAX, _BACKLOG_LOAD_MAX = 0.7, 8.0


def place_batch(problem: Problem) -> Plan:
    """Preferred copies go to volumes that are held awake, and the others to those that are not."""
    site, conditions = problem.site, problem.conditions
    before, files = held(problem), np.arange(len(problem.files))
    layout = Layout(_with_backlog(problem), before.copy(), steer_reads=True)
    keep, opened = (
        np.zeros(len(site.volumes), bool) if mask is None else mask.copy()
        for mask in (conditions.keep_awake, conditions.open)
    )
    # A queue's response time goes as 1 / (1 - utilisation).
    level = 1 - (1 - min(mean_utilization(problem), 1)) / site.spec.service.max_slowdown
    ready = opened.nonzero()[0]
    ready = ready[(~conditions.awake[ready]).argsort(kind="stable")]
    left = 0
    for slot in range(problem.copies):
        volumes = ready[keep[ready] == (slot == 0)]
        # Spare copies serve no reads, so a queue of writes there is better than a wake.
        most = (1 + level) / 2 if slot else level
        queue = layout.pour(slot, layout.missing(slot, files), volumes, most)
        if len(queue):
            volumes = _for_spares(layout, keep) if slot else _for_preferred(layout, keep)
            left += len(layout.pour(slot, queue, volumes, most))
    placed = layout.placed
    if left:
        layout = Layout(problem, placed, steer_reads=True)
        placed = layout.finish(files, _for_preferred(layout, keep))
    new = before == NOWHERE
    keep[placed[new[:, 0], 0]] = opened[placed[new]] = True
    return Plan(placed, True, keep, opened & conditions.writable & ~_full(layout))


def _with_backlog(problem: Problem) -> Problem:
    """Count the writing itself as load, so that long writes do not all queue on one volume."""
    files = problem.files
    write_s = files.size_bytes / problem.site.volumes["transfer_bytes_s"].min()
    if write_s.max(initial=0) < _SHORT_WRITE_S:
        return problem
    backlog_s = max(_BACKLOG_S, write_s.sum() / _BACKLOG_LOAD_MAX)
    added = (write_s >= _SHORT_WRITE_S) / np.maximum(backlog_s, write_s / _WRITE_LOAD_MAX)
    writes = added if files.write_rate_per_s is None else added + files.write_rate_per_s
    files = replace(files, rate_per_s=files.rate_per_s + added, write_rate_per_s=writes)
    return replace(problem, files=files)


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
    """Each volume's place in the order of how much its watts warm the hottest inlets."""
    rise_c_per_w = soft_rise_c_per_w(site, site.peak_node_w, _SOFTNESS_C)
    return rise_c_per_w[site.volumes.node].argsort(kind="stable").argsort()
