"""The rival: an erasure-coded store that cuts each file over all lanes, and never sleeps."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from tiger.arrays import Ints
from tiger.errors import InputError
from tiger.placement.baselines import random
from tiger.placement.guard import guarded
from tiger.placement.parity.groups import groups
from tiger.placement.problem import Plan, Problem
from tiger.site.model import Site
from tiger.site.spec import Lanes

STRIPED = "striped"
_USUAL_LANES = Lanes(8, 2)


def striped_site(site: Site) -> tuple[Site, Lanes]:
    """The same hardware, always on, with a file's pieces standing as its copies."""
    spec, lanes = site.spec, site.spec.lanes or _USUAL_LANES
    changes = {
        "service": spec.service.model_copy(update={"parity": None}),
        "power": spec.power.model_copy(update={"starts_per_day": 0, "enclosure_off": False}),
    }
    for level in (site.topology.domain_level, "node", "volume"):
        topology = replace(site.topology, domain_level=level, copies=lanes.total)
        if len(topology.domains("active")) >= lanes.total:
            awake = replace(site, spec=spec.model_copy(update=changes))
            return awake.with_topology(topology), lanes
    raise InputError(f"{STRIPED} needs {lanes.total} volumes; set a narrower service.parity")


def striped(problem: Problem) -> Plan:
    """Each file takes one fixed set of volumes, whatever its load. Its size is one piece's."""
    site, conditions, size_bytes = problem.site, problem.conditions, problem.files.size_bytes
    sets = _sets(site)
    free_bytes = (site.volumes.capacity_bytes - conditions.stored_bytes) * conditions.writable
    weights = free_bytes[sets].min(axis=0).clip(0).cumsum()
    draws = np.random.default_rng(problem.seed).random(len(size_bytes))
    chosen = weights[:-1].searchsorted(draws * weights[-1], "right")
    set_bytes = np.tile(np.bincount(chosen, size_bytes + 1, len(weights)), len(sets))
    if (np.bincount(sets.ravel(), set_bytes, len(free_bytes)) > free_bytes.clip(0)).any():
        return guarded(random, STRIPED)(problem)
    return Plan(sets.T[chosen])


@lru_cache(maxsize=4)
def _sets(site: Site) -> Ints:
    """Lanes x sets: each turn of each group, so that its volumes share data and parity alike."""
    sets, lanes = [], site.spec.copies
    for group in groups(site, lanes):
        for turn in range(len(group)):
            volumes = np.roll(group, turn)
            first = np.unique(site.failure_domain[volumes], return_index=True)[1]
            sets.append(volumes[np.sort(first)[:lanes]])
    return np.array(sets, np.int32).T.copy()
