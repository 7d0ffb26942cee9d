"""The check that every plan passes, whichever policy made it."""

from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np

from tiger.arrays import Bools, Ints
from tiger.errors import FullError, InputError
from tiger.placement.extras import beside_extras, find_extra_fault
from tiger.placement.layout import domains
from tiger.placement.load import ALL, copy_load, totals
from tiger.placement.problem import Plan, Policy, Problem

_TOLERANCE = 1e-9
OVERLOADED = "the estimated load is over service.max_utilization, so only space was held to"


def guarded(policy: Policy, name: str) -> Policy:
    """The policy with its plans checked. A batch is refused only for want of space."""

    def checked(problem: Problem) -> Plan:
        plan = policy(problem)
        if fault := find_fault(problem, plan):
            raise InputError(f"policy {name}: {fault}")
        return plan

    def place(problem: Problem) -> Plan:
        if not len(problem.site.volumes):
            raise InputError("the site has no disks to place files on")
        try:
            return checked(problem)
        except FullError:
            if not problem.batch:
                raise
        plan = checked(_with_less_load(problem))
        return replace(plan, reasons=(*plan.reasons, OVERLOADED))

    return place


def find_fault(problem: Problem, plan: Plan) -> str | None:
    """What is wrong with a plan. A limit that was already broken stands only against new copies."""
    if fault := _malformed(problem, plan) or find_extra_fault(problem, plan):
        return fault
    site, placed = problem.site, plan.volumes
    domain = [domains(site).take(column) for column in placed.T] if problem.copies > 1 else []
    for one, other in combinations(domain, 2):
        if np.count_nonzero(shared := one == other):
            return f"file {shared.argmax()} has two copies in one {site.topology.domain_level}"
    if not (new := new_copies(problem, placed)).any():
        return None
    load, stored_bytes = totals(beside_extras(problem, plan.extra), placed, plan.steer_reads)
    limits = {
        "takes no writes": ~problem.conditions.writable,
        "would be over its capacity": stored_bytes > site.volumes.capacity_bytes,
        "would be over service.max_utilization": (
            load > site.spec.service.max_utilization + _TOLERANCE
        ),
    }
    for fault, broken in limits.items():
        if np.count_nonzero(broken) and (bad := broken[placed] & new).any():
            volume = placed[bad][0]
            node, index = site.nodes.id[site.volumes.node[volume]], site.volumes.index[volume]
            return f"volume {index} of node {node} is given a copy, but {fault}"
    return None


def new_copies(problem: Problem, placed: Ints) -> Bools:
    """Which copies of a placement do not exist yet."""
    if (present := problem.files.volumes) is None:
        return np.ones(placed.shape, bool)
    new, rows = np.zeros(placed.shape, bool), changed_rows(present, placed)
    before, after = present.take(rows, axis=0).T, placed.take(rows, axis=0)
    new[rows] = reduce(np.logical_and, (after != column[:, None] for column in before))
    return new


def changed_rows(one: Ints, other: Ints) -> Ints:
    """The files whose volumes, or the order of them, differ between two placements."""
    if one.shape != other.shape:
        return np.arange(len(one))
    return np.flatnonzero(reduce(np.logical_or, (one != other).T))


def _malformed(problem: Problem, plan: Plan) -> str | None:
    if not isinstance(plan, Plan):
        return f"expected a Plan, not {type(plan).__name__}"
    placed, count = plan.volumes, len(problem.site.volumes)
    shape = len(problem.files), problem.copies
    if not isinstance(placed, np.ndarray) or placed.dtype.kind != "i" or placed.shape != shape:
        return f"volumes must be an array of signed integers, {shape[0]} files x {shape[1]} copies"
    if placed.size and not 0 <= placed.min() <= placed.max() < count:
        return f"every copy needs a volume from 0 to {count - 1}"
    for name, mask in (("keep_awake", plan.keep_awake), ("open", plan.open)):
        if mask is not None and not (
            isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == (count,)
        ):
            return f"{name} must be an array of {count} booleans, one for each volume"
    return None


def _with_less_load(problem: Problem) -> Problem:
    """The same batch with every load scaled down until any volume could take all of it."""
    site, files, conditions = problem.site, problem.files, problem.conditions
    loads = [copy_load(site, files, ALL, at, 1.0).sum() for at in site.volumes.one_of_each_kind]
    worst = conditions.utilization.max() + max(loads)
    scale = site.spec.service.max_utilization / (4 * worst + 1)
    return replace(
        problem,
        files=files.with_rates_times(scale),
        conditions=replace(conditions, utilization=conditions.utilization * scale),
    )
