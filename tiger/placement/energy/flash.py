"""On a site with both, flash takes what would start a disk for little: new, small and busy files.

Nothing leaves it until it is mostly full, so that the disks are written in large batches. A busy
file that is on the disks stays there, and gains an extra copy, which can go without a move.
"""

from dataclasses import replace

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.energy.batch import completed, place_batch
from tiger.placement.energy.demand import CHANCE_READS
from tiger.placement.energy.revise import move_j_per_byte, reordered, settled
from tiger.placement.extras import beside_extras, extra_bytes
from tiger.placement.layout import Layout, domains, held
from tiger.placement.load import falling, totals, within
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
    used_bytes = (site.volumes.capacity_bytes - layout.free_bytes)[flash].sum()
    full |= _free_on_disks_bytes(layout) < used_bytes  # so extra copies may be in the way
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
    is_own = flash[placed[:, 0]] | ((placed[:, 0] == NOWHERE) & (not problem.coded))
    wanted = _worth_flash(problem, is_own)
    kept, busy = wanted[is_own[wanted]], wanted[~is_own[wanted]]
    layout = Layout(problem, placed, steer_reads=True)
    extra = np.full(len(files), NOWHERE, np.int32)
    if files.extra is not None:
        extra[busy] = files.extra[busy]
    leaving = np.zeros(placed.shape, bool)
    free_bytes = layout.free_bytes - extra_bytes(files, extra, len(layout.free_bytes))
    if _fill(problem, free_bytes) > _EMPTIED_SHARE:
        leaving = flash[placed] & conditions.writable[placed]
        leaving[kept, 0] = False
    layout.pour(0, layout.missing(0, kept), _roomiest(layout, flash[:-1]))
    if problem.coded and files.age_s is not None:
        # Coding takes the younger ones to the disks.
        old = files.age_s > 2 * problem.site.spec.store.code_after_s
        _move_to_disks(layout, np.flatnonzero(leaving[:, 0] & old))
    elif not problem.coded:
        placed[leaving] = NOWHERE
    _give_extras(problem, placed, extra, busy, _room_for_extras(layout, kept))
    served, copied = flash[placed].any(axis=1), np.count_nonzero(extra != NOWHERE)
    small_bytes = _small_bytes(problem, files.size_bytes[served])
    served |= extra != NOWHERE
    problem = beside_extras(problem, extra)
    gaps = np.flatnonzero((placed == NOWHERE).any(axis=1) & (served | (present != NOWHERE).any(1)))
    if len(gaps):
        placed[gaps] = completed(_only(_on_disks(problem, placed), gaps))
    rest = np.flatnonzero(~served)
    plan = on_disks(_only(_on_disks(problem, placed), rest))
    placed[rest] = plan.volumes
    notes = [f"flash serves {np.count_nonzero(served):,} files, {copied:,} from an extra copy"]
    if left_bytes := int(files.size_bytes @ leaving.sum(axis=1)):
        notes.append(f"{format_bytes(left_bytes)} go from flash to the disks")
    plan = replace(plan, volumes=placed, extra=extra, uncoded_bytes_max=small_bytes)
    return replace(plan, reasons=(*plan.reasons, *notes))


def _room_for_extras(layout: Layout, kept: Ints) -> Floats:
    """They give way to the copies that stay on flash, and to new files once the disks are full."""
    problem, placed = layout.problem, layout.placed
    volumes, size_bytes = problem.site.volumes, problem.files.size_bytes
    kept_bytes = np.bincount(placed[kept, 0] + 1, size_bytes[kept], len(volumes) + 1)[1:]
    stored_bytes = totals(problem, placed, steer_reads=True)[1]
    room_bytes = np.minimum(
        _KEPT_SHARE * volumes.capacity_bytes - kept_bytes,
        _EMPTIED_SHARE * volumes.capacity_bytes - stored_bytes,
    )
    room_bytes = room_bytes.clip(0) * (~volumes.spins & problem.conditions.readable)
    share = _free_on_disks_bytes(layout) / max(room_bytes.sum(), 1)
    return np.asarray(room_bytes * min(share, 1))


def _give_extras(
    problem: Problem, placed: Ints, extra: Ints, busy: Ints, room_bytes: Floats
) -> None:
    """Keep those that still fit, and deal out new ones. `busy` has the most deserving first."""
    files, volumes, conditions = problem.files, problem.site.volumes, problem.conditions
    old = busy[extra[busy] != NOWHERE]
    fits = within(extra[old], files.size_bytes[old], room_bytes) & conditions.readable[extra[old]]
    new, extra[old[~fits]] = busy[extra[busy] == NOWHERE], NOWHERE
    # What is to leave the flash is still there while they are made.
    load, stored_bytes = totals(problem, held(problem), steer_reads=True)
    room_bytes = np.minimum(room_bytes, _LARGE_SHARE * volumes.capacity_bytes - stored_bytes)
    full_bytes = volumes.capacity_bytes - room_bytes
    around = replace(conditions, stored_bytes=full_bytes, utilization=load)
    single = replace(problem, copies=1, conditions=around)
    layout = Layout(single, extra[:, None], steer_reads=True)
    if len(targets := _roomiest(layout, room_bytes > 0)):
        layout.offer(0, new, targets[np.arange(len(new)) % len(targets)])
        layout.pour(0, layout.missing(0, new), targets)
    extra[busy[(placed[busy] == extra[busy, None]).any(axis=1)]] = NOWHERE


def _free_on_disks_bytes(layout: Layout) -> float:
    disks = layout.problem.site.volumes.spins & layout.problem.conditions.writable
    return float(layout.free_bytes[disks].clip(0).sum(dtype=float))


def _small_bytes(problem: Problem, size_bytes: Ints) -> int:
    """The size up to which these files can keep all of their copies on flash."""
    sizes = np.sort(size_bytes[size_bytes <= SMALL_BYTES])
    over = sizes[sizes.cumsum() * problem.site.spec.copies > _kept_bytes(problem)]
    return int(over[0]) - 1 if len(over) else SMALL_BYTES


def _kept_bytes(problem: Problem) -> float:
    volumes = problem.site.volumes
    return _KEPT_SHARE * float(volumes.capacity_bytes[~volumes.spins].sum(dtype=float))


def _fill(problem: Problem, free_bytes: Ints | Floats) -> float:
    """Of the fullest flash volume."""
    volumes = problem.site.volumes
    flash = ~volumes.spins & problem.conditions.writable
    return float((1 - free_bytes / volumes.capacity_bytes)[flash].max(initial=0))


def _worth_flash(problem: Problem, is_own: Bools) -> Ints:
    """Small files that need no move, and any whose reads repay one; the most reads a byte first.

    An extra copy costs nothing to keep, so it stays for as long as one more read is expected.
    """
    site, files, watched_s = problem.site, problem.files, max(problem.conditions.watched_s, 1)
    has_extra = np.zeros(len(files), bool) if files.extra is None else files.extra != NOWHERE
    own_per_s = np.maximum(files.reads_per_s - ~has_extra * CHANCE_READS / watched_s, 0)
    reads_ahead = own_per_s * site.spec.placement.payback_s
    if files.write_rate_per_s is not None:  # a write ends the copy
        writes_per_s = files.write_rate_per_s / (1 if files.part is None else files.part)
        reads_ahead /= np.maximum(writes_per_s * site.spec.placement.payback_s, 1)
    # Each read may save a start, and the move may cost one.
    saved_j = (reads_ahead - 1) * site.volumes["spin_up_j"].max()
    repays = saved_j > files.size_bytes * move_j_per_byte(site) * ~has_extra
    repays &= settled(problem) | is_own | has_extra
    # One that no volume can keep must not stand in the way of the rest.
    largest_bytes = site.volumes.capacity_bytes[~site.volumes.spins].max()
    repays &= files.size_bytes <= _KEPT_SHARE * largest_bytes
    wanted = np.flatnonzero(repays | (is_own & (files.size_bytes <= SMALL_BYTES)))
    reads = own_per_s[wanted] * watched_s + 1
    wanted = wanted[falling(reads / (files.size_bytes[wanted] + 1))]
    return wanted[: np.count_nonzero(files.size_bytes[wanted].cumsum() <= _kept_bytes(problem))]


def _roomiest(layout: Layout, among: Bools) -> Ints:
    conditions = layout.problem.conditions
    volumes = np.flatnonzero(among & conditions.writable & conditions.readable)
    return volumes[(-layout.free_bytes[volumes]).argsort(kind="stable")]


def _move_to_disks(layout: Layout, files: Ints) -> None:
    """Preferred copies, each within its domain, since it may have parity."""
    placed, site = layout.placed, layout.problem.site
    targets, domain = _roomiest(layout, site.volumes.spins), domains(site)
    was, placed[files, 0] = placed[files, 0], NOWHERE
    for one in np.unique(domain[was]):
        layout.pour(0, files[domain[was] == one], targets[domain[targets] == one])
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
