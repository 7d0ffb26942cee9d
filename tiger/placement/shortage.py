"""The plain reasons why files cannot be placed, which need no search to find."""

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.load import copy_load, read_shares, totals
from tiger.placement.problem import NOWHERE, Problem
from tiger.units import format_bytes


def shortage(problem: Problem, placed: Ints, steer_reads: bool) -> str | None:
    """What the cluster lacks for the copies that are missing from `placed`, if that is plain."""
    site, writable, missing = problem.site, problem.conditions.writable, placed == NOWHERE
    domains = len(np.unique(site.failure_domain[writable]))
    level = site.topology.domain_level
    if domains < (copies := missing.sum(axis=1).max()):
        return f"{copies} copies need as many {level}s, and {domains} take writes"
    load, stored_bytes = totals(problem, placed, steer_reads)
    free_bytes = (site.volumes.capacity_bytes - stored_bytes).clip(0)[writable]
    size_bytes = problem.files.size_bytes * missing.any(axis=1)
    if size_bytes.max() > free_bytes.max():
        return (
            f"no room for a file of {format_bytes(size_bytes.max())}: "
            f"the most that a volume has free is {format_bytes(free_bytes.max())}"
        )
    if (needed_bytes := size_bytes.astype(float) @ missing.sum(axis=1)) > free_bytes.sum():
        return (
            f"the cluster is full: the copies take {format_bytes(needed_bytes)}, "
            f"and {format_bytes(free_bytes.sum())} is free"
        )
    limit = site.spec.service.max_utilization
    least, headroom = _least_loads(problem, missing, steer_reads), (limit - load[writable]).clip(0)
    if least.max() > headroom.max() or least.sum() > headroom.sum():
        return (
            f"no room within service.max_utilization ({limit:g}): the load is {least.sum():.4g} "
            f"busy volumes of {headroom.sum():.4g}, and {least.max():.3g} for the busiest file"
        )
    return None


def _least_loads(problem: Problem, missing: Bools, steer_reads: bool) -> Floats:
    """The load of each missing copy, on the hardware that serves it fastest."""
    site, shares = problem.site, read_shares(problem.copies, steer_reads)
    samples = site.volumes.one_of_each_kind
    loads = [
        np.min([copy_load(site, problem.files, lacks.nonzero()[0], v, share) for v in samples], 0)
        for lacks, share in zip(missing.T, shares, strict=True)
    ]
    return np.concatenate(loads)
