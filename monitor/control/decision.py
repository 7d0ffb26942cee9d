"""The heavy half of a replan: a pure function from a request to moves, fit for another process."""

from dataclasses import dataclass, replace

import numpy as np

from monitor.control.triggers import BY_OPERATOR, Trigger
from tiger.arrays import Bools, Floats, Ints
from tiger.placement.extras import extra_changes, with_extras_first
from tiger.placement.guard import changed_rows
from tiger.placement.layout import domains
from tiger.placement.problem import NOWHERE, Files, Plan, PolicyLoader, Problem
from tiger.placement.score import plan_traffic
from tiger.placement.steady import busy
from tiger.units import format_bytes

_RATE_CAP_SHARE = 0.99


@dataclass(frozen=True, eq=False)
class Request:
    """Everything that `decide` needs. It can be pickled."""

    problem: Problem
    policy: str
    trigger: Trigger
    planned_load: float | None
    """The `load` of the last decision that was adopted."""

    @property
    def epoch(self) -> int:
        return self.problem.site.epoch


@dataclass(frozen=True, eq=False)
class Moves:
    """One entry a copy, the most urgent first. `file` is a row of the request's `Files`.

    The target takes the source's place in the file's read order, and with `NOWHERE` for a source
    it gets an extra copy. Any subset of the moves keeps copies apart. A driver skips a move whose
    file has changed, or whose target has no room.
    """

    file: Ints
    source: Ints
    target: Ints
    size_bytes: Ints

    def __len__(self) -> int:
        return len(self.file)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Moves":
        return Moves(self.file[rows], self.source[rows], self.target[rows], self.size_bytes[rows])


@dataclass(frozen=True, eq=False)
class Decision:
    epoch: int
    """Of the topology whose positions name the volumes here."""
    policy: str
    trigger: Trigger
    accepted: bool
    """False for a trial plan that would move too few files. Nothing of it is carried out."""
    moves: Moves
    last_move: Ints
    """For each volume, the last move that takes a preferred copy from it while it is awake, or -1.
    It stays awake until then, or those files' reads would go cold."""
    reordered: Ints
    """Rows of the request's `Files` whose read order changes at once, before any move."""
    read_order: Ints
    """For each of those, its present volumes in their new order."""
    dropped_extras: Ints
    """Rows whose extra copy goes at once."""
    steer_reads: bool
    wake_folders: bool
    hold_if_repaid: bool
    uncoded_bytes_max: int | None
    keep_awake: Bools | None
    open: Bools | None
    utilization: Floats
    """What the plan expects of each volume."""
    preferred_files: Floats
    share: float
    """The share of files that the plan would move, before the byte budget and minimum stay.
    If new extra copies take a greater share of the reads, it is that."""
    load: float
    """The I/O load, as a number of busy volumes."""
    load_change: float | None
    """The load's growth since the last plan: 0.5 is half as much again."""
    reasons: tuple[str, ...]
    fallback: str | None
    """Why the built-in policy planned in place of an external program, if it did."""

    @property
    def move_bytes(self) -> int:
        return int(self.moves.size_bytes.sum())


def decide(request: Request, load_policy: PolicyLoader) -> Decision:
    files = replace(request.problem.files, moved_s=_moved_s(request))
    problem = replace(request.problem, files=files)
    assert files.volumes is not None
    plan = load_policy(request.policy, problem.site)(with_capped_rates(problem))
    if problem.coded:
        plan = _within_domains(problem, plan)
    changed, order, target = _pair(problem, files.volumes, plan.volumes)
    row, copy = np.nonzero((order != target) & (order != NOWHERE) & (target != NOWHERE))
    wanted = Moves(
        changed[row], order[row, copy], target[row, copy], files.size_bytes[changed[row]]
    )
    share = (int(np.count_nonzero(np.diff(row))) + bool(len(row))) / max(len(files), 1)
    dropped, gaining = extra_changes(files, plan)
    wanted = _with_extras(wanted, files, plan, gaining)
    preferred = np.append(copy == 0, np.ones(len(gaining), bool))
    chosen, refusals = _affordable(problem, wanted, preferred)
    moves = wanted[chosen]
    taken_per_s = (
        files.reads_per_s[moves.file[moves.source == NOWHERE]].sum() if len(gaining) else 0
    )
    if taken_per_s:
        share = max(share, float(taken_per_s / files.reads_per_s.sum()))
    order = _gaps_last(order)[:, : files.volumes.shape[1]]
    reordered = (order != files.volumes[changed]).any(axis=1)
    utilization = read_utilization(problem, plan)
    load = float(utilization.sum())
    settings = problem.site.spec.migration
    return Decision(
        epoch=request.epoch,
        policy=request.policy,
        trigger=request.trigger,
        accepted=request.trigger is not Trigger.SHARE or share > settings.trigger_share,
        moves=moves,
        last_move=_last_move(problem, moves, preferred[chosen]),
        reordered=changed[reordered],
        read_order=order[reordered],
        dropped_extras=dropped,
        steer_reads=plan.steer_reads,
        wake_folders=plan.wake_folders,
        hold_if_repaid=plan.hold_if_repaid,
        uncoded_bytes_max=plan.uncoded_bytes_max,
        keep_awake=plan.keep_awake,
        open=plan.open,
        utilization=utilization,
        preferred_files=preferred_files(problem, plan),
        share=share,
        load=load,
        load_change=load / request.planned_load - 1 if request.planned_load else None,
        reasons=(*plan.reasons, *refusals),
        fallback=plan.fallback,
    )


def _with_extras(moves: Moves, files: Files, plan: Plan, gaining: Ints) -> Moves:
    if plan.extra is None:
        return moves
    more = gaining, np.full(len(gaining), NOWHERE), plan.extra[gaining], files.size_bytes[gaining]
    return Moves(*map(np.append, vars(moves).values(), more))


def _within_domains(problem: Problem, plan: Plan) -> Plan:
    """A blob that left its lane's domain would leave its stripe short of a lane."""
    present, domain = problem.files.volumes, domains(problem.site)
    assert present is not None
    leaves = domain[plan.volumes] != domain[present]
    if not leaves.any():
        return plan
    reason = f"{np.count_nonzero(leaves):,} moves are not made: they would leave a lane's domain"
    volumes = np.where(leaves, present, plan.volumes)
    return replace(plan, volumes=volumes, reasons=(*plan.reasons, reason))


def _moved_s(request: Request) -> Floats | None:
    """The minimum stay damps the triggers; it does not stand in an operator's way.

    A move dated far in the future, by a clock that has since stepped back, holds nothing.
    """
    problem, moved_s = request.problem, request.problem.files.moved_s
    if moved_s is None or request.trigger in BY_OPERATOR:
        return None
    now_s, stay_s = problem.conditions.now_s, problem.site.spec.migration.stay_min_s
    if moved_s.max(initial=now_s) <= now_s:
        return moved_s
    return np.where(moved_s > now_s + stay_s, -np.inf, np.minimum(moved_s, now_s))


def with_capped_rates(problem: Problem) -> Problem:
    """Hold each file's rate to what one volume can serve, so that one busy file stops no plan."""
    files, volumes = problem.files, problem.site.volumes
    service_s = (
        volumes["write_access_s"].max() + files.size_bytes / volumes["transfer_bytes_s"].min()
    )
    most = _RATE_CAP_SHARE * problem.site.spec.service.max_utilization
    scale = most / np.maximum(files.rate_per_s * service_s, most)
    if scale.min(initial=1) == 1:
        return problem
    return replace(problem, files=files.with_rates_times(scale))


def _pair(problem: Problem, present: Ints, planned: Ints) -> tuple[Ints, Ints, Ints]:
    """For files that change: their rows, the present copy behind each planned one, and the plan.

    A copy that stays pairs with itself, and one that moves within a failure domain with the copy
    that it replaces there, so that no single move brings two copies together.
    """
    width = max(present.shape[1], planned.shape[1])
    present, planned = (_padded(volumes, width) for volumes in (present, planned))
    changed = changed_rows(present, planned)
    old, new = present[changed].T.copy(), planned[changed].T.copy()
    domain = domains(problem.site)
    order = np.full_like(new, NOWHERE)
    paired, used = np.zeros((2, *new.shape), bool)
    anything = np.zeros(new.shape, bool)
    keys = (old, new), (domain[old], domain[new]), (old < 0, new < 0), (anything, anything)
    for old_key, new_key in keys:
        for slot, copy in np.ndindex(width, width):
            match = (new_key[slot] == old_key[copy]) & ~(paired[slot] | used[copy])
            np.copyto(order[slot], old[copy], where=match)
            paired[slot] |= match
            used[copy] |= match
    return changed, order.T, new.T


def _padded(volumes: Ints, width: int) -> Ints:
    missing = ((0, 0), (0, width - volumes.shape[1]))
    volumes = volumes.astype(np.int32, copy=False)
    return np.pad(volumes, missing, constant_values=NOWHERE) if missing[1][1] else volumes


def _gaps_last(order: Ints) -> Ints:
    gaps = order == NOWHERE
    if not gaps.any():
        return order
    return np.take_along_axis(order, np.argsort(gaps, axis=1, kind="stable"), axis=1)


def _affordable(problem: Problem, wanted: Moves, preferred: Bools) -> tuple[Ints, list[str]]:
    """Hold back files that moved lately, then spend the byte budget on the busiest bytes first."""
    files, refusals = problem.files, []
    urgency = files.rate_per_s[wanted.file] / (wanted.size_bytes + 1.0)
    ranked = np.argsort(-urgency * np.where(preferred, 1, 0.5), kind="stable")
    if files.moved_s is not None:
        stayed_s = problem.conditions.now_s - files.moved_s[wanted.file[ranked]]
        ranked = ranked[stayed_s >= problem.site.spec.migration.stay_min_s]
        if held := len(wanted) - len(ranked):
            refusals.append(f"{held:,} moves wait for migration.stay_min_s")
    spent_bytes = np.cumsum(wanted.size_bytes[ranked])
    budget_bytes = problem.conditions.move_budget_bytes
    count = int(np.searchsorted(spent_bytes, budget_bytes, side="right"))
    if held := len(ranked) - count:
        refusals.append(f"{held:,} moves wait: today's budget is {format_bytes(budget_bytes)}")
    return ranked[:count], refusals


def _last_move(problem: Problem, moves: Moves, preferred: Bools) -> Ints:
    last = np.full(len(problem.site.volumes), -1)
    assert problem.files.volumes is not None
    source = np.where(moves.source == NOWHERE, problem.files.volumes[moves.file, 0], moves.source)
    np.maximum.at(last, source[preferred], np.flatnonzero(preferred))
    return np.where(problem.conditions.awake, last, -1)


def preferred_files(problem: Problem, plan: Plan) -> Floats:
    first = with_extras_first(plan.volumes, plan.extra)[:, 0]
    return np.bincount(first, minlength=len(problem.site.volumes)).astype(float)


def read_utilization(problem: Problem, plan: Plan) -> Floats:
    """Each volume's load from reads, which is what `Relief` watches."""
    return busy(problem.site.volumes.specs, plan_traffic(problem, plan))
