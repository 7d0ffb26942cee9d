"""On a site with both, flash takes what would start a disk for little: new, small and busy files.

Nothing leaves it until it is mostly full, so that the disks are written in large batches.
"""

from dataclasses import replace

import numpy as np

from tiger.arrays import Bools, Ints
from tiger.placement.energy.batch import completed, place_batch
from tiger.placement.energy.demand import CHANCE_READS
from tiger.placement.energy.revise import move_j_per_byte, reordered, settled
from tiger.placement.layout import Layout, domains, held
from tiger.placement.load import falling, totals
from tiger.placement.parity.groups import SMALL_BYTES
from tiger.placement.problem import NOWHERE, Plan, Policy, Problem
from tiger.units import format_bytes

# Shares of the flash. Small and busy files keep the first, and the others go to the disks at the
# second, so a batch is at least a fifth of it. The third leaves time for that batch to move, and
# beyond it only small files are written, since each of those would start a disk.
_KEPT_SHARE, _EMPTIED_SHARE, _LARGE_SHARE = 0.5, 0.7, 0.9


def has_tiers(problem: Problem) -> bool:
    """With exact rates and no writes, flash is only one more kind of volume to pack."""
    spins, conditions = problem.site.volumes.spins, problem.conditions
    if spins.all() or not (spins & conditions.writable).any():
        return False
    return problem.batch or conditions.watched_s < np.inf


def place_on_flash(problem: Problem) -> Plan:
    """All copies if enough domains have flash, and otherwise a small file's preferred one."""
    site, size_bytes = problem.site, problem.files.size_bytes
    layout = Layout(problem, held(problem), steer_reads=True)
    flash = np.flatnonzero(~site.volumes.spins & problem.conditions.writable)
    flash = flash[(-layout.free_bytes[flash]).argsort(kind="stable")]
    enough = len(np.unique(site.failure_domain[flash])) >= problem.copies
    new, small = (layout.placed == NOWHERE).all(axis=1), size_bytes <= SMALL_BYTES
    for slot in range(problem.copies if enough else 1):
        layout.pour(slot, np.flatnonzero(new & small), flash)
    full = _fill(problem, layout.free_bytes) > _EMPTIED_SHARE
    layout.free_bytes -= ((1 - _LARGE_SHARE) * site.volumes.capacity_bytes).astype(np.int64)
    layout.free_bytes.clip(0, out=layout.free_bytes)
    for slot in range(problem.copies * enough):
        begun = layout.placed[:, 0] != NOWHERE
        layout.pour(slot, np.flatnonzero(new & ~small & (begun == (slot > 0))), flash)
    plan = place_batch(_on_disks(problem, layout.placed))
    return replace(plan, replan=full)


def plan_with_flash(problem: Problem, on_disks: Policy) -> Plan:
    """Settle what the flash holds, and leave the other files to `on_disks`."""
    files, conditions = problem.files, problem.conditions
    flash, present = np.append(~problem.site.volumes.spins, False), held(problem)
    placed = reordered(present, flash & np.append(conditions.readable, False))
    kept = _worth_flash(problem, flash[placed[:, 0]] | (placed[:, 0] == NOWHERE))
    layout = Layout(problem, placed, steer_reads=True)
    leaving = np.zeros(placed.shape, bool)
    if _fill(problem, layout.free_bytes) > _EMPTIED_SHARE:
        leaving = flash[placed] & conditions.writable[placed]
        leaving[kept, 0] = False
    _move_within_domains(layout, kept[~flash[placed[kept, 0]]], flash[:-1])
    if problem.coded and files.age_s is not None:
        # Coding takes the younger ones to the disks.
        old = files.age_s > 2 * problem.site.spec.store.code_after_s
        _move_within_domains(layout, np.flatnonzero(leaving[:, 0] & old), ~flash[:-1])
    elif not problem.coded:
        placed[leaving] = NOWHERE
    served = flash[placed].any(axis=1)
    gaps = np.flatnonzero((placed == NOWHERE).any(axis=1) & (served | (present != NOWHERE).any(1)))
    if len(gaps):
        placed[gaps] = completed(_only(_on_disks(problem, placed), gaps))
    rest = np.flatnonzero(~served)
    plan = on_disks(_only(_on_disks(problem, placed), rest))
    placed[rest] = plan.volumes
    notes = [f"flash serves {np.count_nonzero(served):,} files"]
    if left_bytes := int(files.size_bytes @ leaving.sum(axis=1)):
        notes.append(f"{format_bytes(left_bytes)} go from flash to the disks")
    small_bytes = _small_bytes(problem, files.size_bytes[served])
    reasons = (*plan.reasons, *notes)
    return replace(plan, volumes=placed, reasons=reasons, uncoded_bytes_max=small_bytes)


def _small_bytes(problem: Problem, size_bytes: Ints) -> int:
    """The size up to which these files can keep all of their copies on flash."""
    sizes = np.sort(size_bytes[size_bytes <= SMALL_BYTES])
    over = sizes[sizes.cumsum() * problem.site.spec.copies > _kept_bytes(problem)]
    return int(over[0]) - 1 if len(over) else SMALL_BYTES


def _kept_bytes(problem: Problem) -> float:
    volumes = problem.site.volumes
    return _KEPT_SHARE * float(volumes.capacity_bytes[~volumes.spins].sum(dtype=float))


def _fill(problem: Problem, free_bytes: Ints) -> float:
    """Of the fullest flash volume."""
    volumes = problem.site.volumes
    flash = ~volumes.spins & problem.conditions.writable
    return float((1 - free_bytes / volumes.capacity_bytes)[flash].max(initial=0))


def _worth_flash(problem: Problem, free_to_place: Bools) -> Ints:
    """Small files that need no move, and any whose reads repay one; the most reads a byte first."""
    site, files, watched_s = problem.site, problem.files, max(problem.conditions.watched_s, 1)
    own_per_s = np.maximum(files.reads_per_s - CHANCE_READS / watched_s, 0)
    saved_j = own_per_s * site.spec.placement.payback_s * site.volumes["spin_up_j"].max()
    repays = (saved_j > files.size_bytes * move_j_per_byte(site)) & (
        settled(problem) | free_to_place
    )
    wanted = np.flatnonzero(repays | (free_to_place & (files.size_bytes <= SMALL_BYTES)))
    reads = own_per_s[wanted] * watched_s + 1
    wanted = wanted[falling(reads / (files.size_bytes[wanted] + 1))]
    return wanted[: np.count_nonzero(files.size_bytes[wanted].cumsum() <= _kept_bytes(problem))]


def _move_within_domains(layout: Layout, files: Ints, among: Bools) -> None:
    """Move preferred copies to these volumes, and to another domain only if they have no parity."""
    problem, placed, domain = layout.problem, layout.placed, domains(layout.problem.site)
    targets = np.flatnonzero(among & problem.conditions.writable & problem.conditions.readable)
    targets = targets[(-layout.free_bytes[targets]).argsort(kind="stable")]
    was, placed[files, 0] = placed[files, 0], NOWHERE
    for one in np.unique(domain[was]):
        layout.pour(0, files[domain[was] == one], targets[domain[targets] == one])
    free = (placed[files, 0] == NOWHERE) & ((was == NOWHERE) | (not problem.coded))
    layout.pour(0, files[free], targets)
    placed[files, 0] = np.where(placed[files, 0] == NOWHERE, was, placed[files, 0])


def _on_disks(problem: Problem, placed: Ints) -> Problem:
    writable = problem.conditions.writable & problem.site.volumes.spins
    conditions = replace(problem.conditions, writable=writable)
    return replace(problem, files=replace(problem.files, volumes=placed), conditions=conditions)


def _only(problem: Problem, which: Ints) -> Problem:
    """The other files become part of the conditions."""
    assert problem.files.volumes is not None
    others = problem.files.volumes.copy()
    others[which] = NOWHERE
    load, stored_bytes = totals(problem, others, steer_reads=True)
    conditions = replace(problem.conditions, stored_bytes=stored_bytes, utilization=load)
    return replace(problem, files=problem.files.take(which), conditions=conditions)
