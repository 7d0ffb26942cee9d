"""Policies from other systems, to compare against."""

import numpy as np

from tiger.arrays import Ints
from tiger.placement.layout import Layout, held, pinned
from tiger.placement.load import falling
from tiger.placement.problem import Plan, Problem

_DRAWS = 12


def random(problem: Problem) -> Plan:
    """Scatter copies in proportion to capacity, as hashing does. A stored copy never moves."""
    site, conditions = problem.site, problem.conditions
    # Successive batches differ, even under one seed.
    rng = np.random.default_rng([problem.seed, int(abs(conditions.stored_bytes.sum()))])
    layout = Layout(problem, held(problem))
    everything = np.arange(len(problem.files))
    left = [_scatter(layout, s, layout.missing(s, everything), rng) for s in range(problem.copies)]
    if not any(left):
        return Plan(layout.placed)
    return Plan(
        layout.finish(falling(problem.files.size_bytes), rng.permutation(len(site.volumes)))
    )


def pdc(problem: Problem) -> Plan:
    """Popular data concentration (Pinheiro and Bianchini, 2004): the most read files go first."""
    layout = Layout(problem, pinned(problem))
    order, volumes = falling(problem.files.rate_per_s), np.arange(len(problem.site.volumes))
    layout.pour_all(order, volumes, problem.site.spec.placement.pdc_utilization)
    return Plan(layout.finish(order, volumes))


def gears(problem: Problem) -> Plan:
    """As in Rabbit (Amur et al., 2010) and Sierra (Thereska et al., 2011): one copy of everything
    lies on the fewest volumes, which are held awake. The others sleep. Nothing ever moves."""
    site, conditions = problem.site, problem.conditions
    layout, files = Layout(problem, held(problem), steer_reads=True), np.arange(len(problem.files))
    awake = np.zeros(len(site.volumes), bool)
    if conditions.keep_awake is not None and problem.batch:
        awake |= conditions.keep_awake
    volumes = np.lexsort((site.failure_domain, ~awake))
    layout.pour(0, layout.missing(0, files), volumes)
    awake[layout.placed[layout.placed[:, 0] >= 0, 0]] = True
    placed = layout.finish(files, np.lexsort((-site.failure_domain, awake)))
    awake[placed[:, 0]] = True
    return Plan(placed, steer_reads=True, keep_awake=awake)


def _scatter(layout: Layout, slot: int, files: Ints, rng: np.random.Generator) -> int:
    """Draw volumes, and draw again for the copies that break a limit. Return how many are left."""
    problem = layout.problem
    site = problem.site
    for _ in range(_DRAWS):
        roomy = problem.conditions.writable & (layout.free_bytes > 0)
        if not len(files) or not roomy.any():
            break
        among, draws = np.flatnonzero(roomy), rng.random(len(files))
        if len(site.volumes.kinds) == 1:
            volume = among[(draws * len(among)).astype(np.intp)]
        else:
            ends = site.volumes.capacity_bytes[among].cumsum()
            volume = among[ends.searchsorted(draws * ends[-1], "right")]
        layout.offer(slot, files, volume)
        files = layout.missing(slot, files)
    return len(files)
