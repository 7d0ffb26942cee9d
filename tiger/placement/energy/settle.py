"""Completes a plan once the preferred copies are chosen: the other copies, and what to hold."""

import numpy as np

from tiger.arrays import Bools, Ints
from tiger.placement.energy.demand import Demand
from tiger.placement.layout import Layout, held
from tiger.placement.load import interleaved, running, start_turns
from tiger.placement.problem import NOWHERE, Problem
from tiger.placement.steady import Steady, steady


def with_spares(problem: Problem, preferred: Ints) -> Ints:
    """Keep each other copy where it is if it still fits; put the rest on volumes that sleep."""
    site, copies = problem.site, problem.copies
    layout = Layout(problem, np.full((len(preferred), copies), NOWHERE, np.int32), True)
    files = np.flatnonzero(preferred != NOWHERE)
    layout.offer(0, files, preferred[files])
    serving = layout.load > problem.conditions.utilization
    if problem.files.volumes is not None:
        _keep(layout, held(problem))
    domain = site.failure_domain
    free_bytes = np.bincount(domain, layout.free_bytes * ~serving)[domain]
    volumes = np.lexsort((domain, -free_bytes, serving))
    everything = np.arange(len(preferred))
    if copies > 1:
        layout.pour(0, layout.missing(0, everything), volumes)
        _spread(layout, volumes[~serving[volumes]])
    return layout.finish(everything, volumes)


def _spread(layout: Layout, volumes: Ints) -> None:
    """A sleeping volume costs the same full or empty. So the spare copies of neighbouring files
    go to as many volumes as can start at once, which can then share a burst of reads.

    Those of one volume's files keep together, so that one start relieves it of many reads.
    """
    problem, order = layout.problem, interleaved(len(layout.placed))
    preferred = layout.placed[:, 0].astype(np.min_scalar_type(-len(layout.load)))
    order = order[preferred[order].argsort(kind="stable")]
    turns = start_turns(problem.site, volumes, np.ones(len(layout.load), bool))
    spare_bytes = problem.files.size_bytes.sum(dtype=float) * (problem.copies - 1)
    share_bytes = int(spare_bytes / max(np.count_nonzero(turns == 0), 1))
    if share_bytes < layout.free_bytes.max():
        volumes = volumes[turns.argsort(kind="stable")]
    kept_bytes = (layout.free_bytes - share_bytes - problem.files.size_bytes.max()).clip(0)
    layout.free_bytes -= kept_bytes
    for slot in range(1, problem.copies):
        layout.pour(slot, layout.missing(slot, order), volumes)
    layout.free_bytes += kept_bytes


def _keep(layout: Layout, present: Ints) -> None:
    """The copy that a new preferred one replaces is that in its domain, or else the old first."""
    for column in present.T[::-1]:
        files = np.flatnonzero(column != NOWHERE)
        for slot in reversed(range(layout.problem.copies)):
            empty = layout.placed[files, slot] == NOWHERE
            layout.offer(slot, files[empty], column[files[empty]])
            files = files[~empty]


def hold(problem: Problem, demand: Demand, preferred: Ints) -> tuple[Bools, Steady]:
    """The volumes to keep spinning, and the state that results.

    Those that sleep would not repay, or would wear, come first. Then come the most read, until the
    rest can sleep within the limits.
    """
    site = problem.site
    specs, timeout_s = site.volumes.specs, site.spec.power.idle_timeout_s
    traffic = demand.traffic(preferred, len(specs))
    timed, spinning = (steady(specs, timeout_s, traffic, held) for held in (False, True))
    budget_share = 1 if demand.priced else demand.budget_share
    worn = timed.starts_per_day > budget_share * site.volumes["starts_per_day"]
    priced_w = timed.watts + timed.cold_per_s * site.spec.placement.cold_read_j
    keep = (traffic[0] > 0) & (worn | (priced_w >= spinning.watts))
    rest = np.flatnonzero(~keep & (traffic[0] > 0))
    rest = rest[traffic[0, rest].argsort(kind="stable")]
    queued = spinning.queued_at(demand.peak) + running((timed.queued - spinning.queued)[rest])
    fine = running(timed.cold_per_s[rest]) <= demand.cold_max_per_s
    fine &= queued <= demand.queued_max
    keep[rest[np.count_nonzero(fine[1:]) :]] = True
    return keep, steady(specs, timeout_s, traffic, keep)


def mostly_spinning(problem: Problem, demand: Demand, placed: Ints) -> Bools:
    """The volumes that would spin for most of the time, whether held or on the idle timer."""
    keep, state = hold(problem, demand, placed[:, 0])
    volumes = problem.site.volumes
    return keep | (state.watts > (volumes["idle_w"] + volumes["sleep_w"]) / 2) & (state.queued > 0)
