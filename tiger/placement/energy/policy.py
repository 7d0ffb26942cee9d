"""The policy itself: it drafts layouts, and keeps the cheapest over the payback time."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.errors import FullError
from tiger.placement.baselines import random
from tiger.placement.energy.aging import as_arrived, hold_youngest, rates_by_age
from tiger.placement.energy.batch import completed, place_batch
from tiger.placement.energy.candidates import Candidates
from tiger.placement.energy.demand import Demand, demands
from tiger.placement.energy.flash import has_tiers, place_on_flash, plan_with_flash
from tiger.placement.energy.fresh import preferred_copies
from tiger.placement.energy.revise import Revision, move_j_per_byte, reordered, settled, staying_w
from tiger.placement.energy.settle import hold, mostly_spinning, with_spares
from tiger.placement.energy.tiers import split
from tiger.placement.guard import find_fault, new_copies
from tiger.placement.layout import Layout, held, pinned
from tiger.placement.paper import sortpart
from tiger.placement.problem import NOWHERE, Plan, Problem
from tiger.placement.score import node_watts, score_volumes
from tiger.placement.steady import sleep_saving_w
from tiger.thermal.cooling import cool
from tiger.units import format_bytes

# Below this, a cold read is more likely than not to be followed by others of its folder.
_IN_RUNS_COLD_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class _Draft:
    placed: Ints
    notes: tuple[str, ...] = ()


def min_energy(problem: Problem) -> Plan:
    plan = _tiered(problem)
    unlimited = problem.site.spec.service.cold_share_max == 1
    return replace(plan, hold_if_repaid=True) if unlimited else plan


def _tiered(problem: Problem) -> Plan:
    if has_tiers(problem):
        # If the disks cannot hold the rest, flash is packed like any other volume.
        with suppress(FullError):
            return place_on_flash(problem) if problem.batch else plan_with_flash(problem, _plan)
    return _plan(problem)


def _plan(problem: Problem) -> Plan:
    if problem.batch or not len(problem.files):
        return place_batch(problem)
    is_new = problem.files.volumes is None or problem.files.volumes.max(initial=NOWHERE) < 0
    if (rate_per_s := rates_by_age(problem)) is not None:
        return _by_age(problem, rate_per_s, as_arrived(problem) if is_new else _completed(problem))
    expected, proven = demands(problem)
    try:
        draft = _fresh(problem, expected) if is_new else _replan(problem, expected, proven)
    except FullError:
        if problem.copies == 1 or not is_new:
            raise
        reason = "one copy of each file cannot carry the load, so reads go to every copy"
        return replace(sortpart(problem), reasons=(reason,))
    keep, state = hold(problem, expected, draft.placed[:, 0])
    broken = score_volumes(problem.site, state, expected.yardstick).broken_limits.values()
    summary = f"{np.count_nonzero(state.reads_per_s):,} of {len(keep):,} volumes serve the reads"
    reasons = (summary, *draft.notes, *(f"the limits cannot all be met: {why}" for why in broken))
    return Plan(draft.placed, True, keep, problem.conditions.open, reasons)


def _by_age(problem: Problem, rate_per_s: Floats, placed: Ints) -> Plan:
    keep, conditions = hold_youngest(problem, rate_per_s, placed[:, 0]), problem.conditions
    reason = f"{np.count_nonzero(keep):,} of {len(keep):,} volumes are held awake for young files"
    in_runs = conditions.cold_share < _IN_RUNS_COLD_SHARE
    return Plan(placed, True, keep, conditions.open, (reason,), wake_folders=in_runs)


def _candidates(problem: Problem, demand: Demand) -> Candidates:
    return Candidates.of(Layout(problem, pinned(problem), steer_reads=True), demand)


def _fresh(problem: Problem, demand: Demand, fee_w: Floats | None = None) -> _Draft:
    candidates = _candidates(problem, demand)
    if not len(candidates.volumes):
        return _Draft(place_batch(problem).volumes)
    lanes = problem.site.spec.lanes if problem.coded else None
    tiers = split(candidates, demand, problem.files.size_bytes, lanes.data if lanes else 1)
    if not tiers.beats_even:
        return _Draft(random(problem).volumes, ("an even spread costs least",))
    return _Draft(with_spares(problem, preferred_copies(problem, candidates, demand, tiers, fee_w)))


def _replan(problem: Problem, expected: Demand, proven: Demand) -> _Draft:
    """Files move only on the proven rates. What stays awake follows the expected ones."""
    present = _completed(problem)
    if problem.coded:
        return _Draft(present)
    candidates = _candidates(problem, proven)
    if not len(candidates.volumes):
        return _Draft(present)
    popular = ~split(candidates, proven, problem.files.size_bytes).cold
    revision = Revision(
        problem, candidates, proven, popular, present, mostly_spinning(problem, expected, present)
    )
    steered = revision.placed.copy()
    revision.shed()
    spinning, sleep_share = (
        mostly_spinning(problem, expected, revision.placed),
        problem.conditions.sleep_share,
    )
    if sleep_share is not None and expected.priced:
        # Reads that come in bursts let a volume sleep, whatever their mean rate.
        spinning &= sleep_share < 0.5
    revision.evacuate(spinning)
    changes = [
        _Draft(steered),
        _Draft(revision.placed),
        *_afresh(problem, proven, popular, present),
    ]
    best = _cheapest(problem, proven, _Draft(present), changes)
    if not revision.waiting_bytes or best.notes:
        return best
    # A volume that is only partly emptied saves nothing yet, but its moves repay in the end.
    begun = _Draft(revision.placed)
    if not np.array_equal(best.placed, begun.placed) and (
        _cost(problem, proven, begun)[0] > _cost(problem, proven, best)[0]
        or find_fault(problem, Plan(begun.placed, True))
    ):
        return best
    revision.make_room()
    waiting = f"{format_bytes(revision.waiting_bytes)} worth moving wait for budget or for room"
    return _Draft(revision.placed, (waiting,))


def _completed(problem: Problem) -> Ints:
    """The present layout with a readable copy first, and any missing copies added."""
    present, readable = held(problem), problem.conditions.readable
    if present.min() == NOWHERE:
        files = replace(problem.files, volumes=reordered(present, np.append(readable, NOWHERE)))
        present = completed(replace(problem, files=files))
    return present if readable.all() else reordered(present, readable)


def _cheapest(problem: Problem, demand: Demand, present: _Draft, changes: list[_Draft]) -> _Draft:
    """The guard judges by the rates as measured, so it may refuse a change that looks good here."""
    drafts = [present]
    for draft in changes:
        if not np.array_equal(draft.placed, drafts[-1].placed):
            drafts.append(draft)
    if len(drafts) > 1:
        drafts.sort(key=lambda draft: _cost(problem, demand, draft))
    return next(d for d in drafts if d is present or not find_fault(problem, Plan(d.placed, True)))


def _afresh(problem: Problem, demand: Demand, popular: Bools, present: Ints) -> list[_Draft]:
    """A fresh layout, if all of its moves can be made at once and in any order."""
    size_bytes, budget_bytes = problem.files.size_bytes, problem.conditions.move_budget_bytes
    if size_bytes @ popular > 2 * budget_bytes:
        return []
    try:
        placed = _fresh(problem, demand, -staying_w(problem, popular, present[:, 0])).placed
    except FullError:
        return []
    file, slot = new_copies(problem, placed).nonzero()
    free_bytes = Layout(problem, present).free_bytes.clip(0)
    fits = np.bincount(placed[file, slot], size_bytes[file], len(free_bytes)) <= free_bytes
    if fits.all() and size_bytes[file].sum() <= budget_bytes and settled(problem)[file].all():
        return [_Draft(placed, ("laying the files out afresh repays",))]
    return []


def _cost(problem: Problem, demand: Demand, draft: _Draft) -> tuple[float, float]:
    """How far a layout misses the limits; then its watts, with moves spread over the payback."""
    site = problem.site
    keep, state = hold(problem, demand, draft.placed[:, 0])
    if demand.priced:
        traffic = demand.traffic(draft.placed[:, 0], len(keep))
        saved_w = keep * sleep_saving_w(site, site.volumes.specs, traffic)
        state = replace(state, watts=state.watts - saved_w)
    climate = cool(site, node_watts(site, state))
    moved = np.flatnonzero(new_copies(problem, draft.placed)) // problem.copies
    moved_bytes = problem.files.size_bytes[moved].sum()
    extra_w = moved_bytes * move_j_per_byte(site) / site.spec.placement.payback_s
    return demand.excess(state), float((climate.it_w + extra_w) * (1 + 1 / climate.cop))
