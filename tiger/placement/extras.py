"""Extra copies: one more of a busy file, on flash, which takes the reads off its other copies."""

from dataclasses import replace

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.placement.load import copy_load, totals
from tiger.placement.problem import NOWHERE, Files, Plan, Problem


def extra_bytes(files: Files, extra: Ints | None, volume_count: int) -> Floats:
    if extra is None:
        return np.zeros(volume_count)
    return np.bincount(extra + 1, files.size_bytes, volume_count + 1)[1:].astype(float)


def with_extras_first(volumes: Ints, extra: Ints | None) -> Ints:
    """Each file's first volumes in read order, as many as before."""
    if extra is None:
        return volumes
    return np.where((extra == NOWHERE)[:, None], volumes, np.column_stack([extra, volumes[:, :-1]]))


def beside_extras(problem: Problem, extra: Ints | None) -> Problem:
    """What is left for the other copies. These extra ones become part of the conditions."""
    if extra is None:
        return problem
    site, files, conditions = problem.site, problem.files, problem.conditions
    served, count = np.flatnonzero(extra != NOWHERE), len(site.volumes)
    reading = Files(files.size_bytes[served], files.read_rate_per_s[served])
    load = copy_load(site, reading, np.arange(len(served)), extra[served], 1.0)
    rate_per_s = files.rate_per_s.copy()
    rate_per_s[served] -= reading.rate_per_s
    conditions = replace(
        conditions,
        stored_bytes=conditions.stored_bytes + extra_bytes(files, extra, count),
        utilization=conditions.utilization + np.bincount(extra[served], load, count),
    )
    files = replace(files, rate_per_s=rate_per_s, extra=None)
    return replace(problem, files=files, conditions=conditions)


def extra_changes(files: Files, plan: Plan) -> tuple[Ints, Ints]:
    """The files that lose their extra copy, and those that gain one. Some may do both."""
    had, wanted = (NOWHERE if extra is None else extra for extra in (files.extra, plan.extra))
    lose, gain = ((had != wanted) & (extra != NOWHERE) for extra in (had, wanted))
    return np.flatnonzero(lose), np.flatnonzero(gain)


def find_extra_fault(problem: Problem, plan: Plan) -> str | None:
    """A limit that was already broken stands only against new copies."""
    if (extra := plan.extra) is None:
        return None
    site, count = problem.site, len(problem.files)
    if not isinstance(extra, np.ndarray) or extra.dtype.kind != "i" or extra.shape != (count,):
        return f"extra must be an array of {count} signed integers, one for each file"
    if not np.isin(extra, [NOWHERE, *np.flatnonzero(~site.volumes.spins)]).all():
        return "an extra copy needs a volume that does not spin"
    if (twice := (plan.volumes == extra[:, None]).any(axis=1)).any():
        return f"file {twice.argmax()} has its extra copy on a volume that has another"
    _, stored_bytes = totals(beside_extras(problem, extra), plan.volumes, plan.steer_reads)
    fits = problem.conditions.writable & (stored_bytes <= site.volumes.capacity_bytes)
    gain = extra_changes(problem.files, plan)[1]
    if (bad := ~fits[extra[gain]]).any():
        return f"file {gain[bad][0]} has an extra copy on a volume that is full or takes no writes"
    return None
