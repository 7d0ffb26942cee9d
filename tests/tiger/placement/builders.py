"""Sites, files and problems for the placement tests."""

from dataclasses import replace
from functools import cache

import numpy as np

from tiger.placement.guard import new_copies
from tiger.placement.problem import Conditions, Files, Problem
from tiger.placement.score import plan_steady, score_volumes
from tiger.placement.steady import even_sortpart
from tiger.policies import load_policy
from tiger.site.model import Site
from tiger.site.spec import SiteSpec
from tiger.tables.site import load_site
from tiger.topology import changes
from tiger.topology.hardware import VolumeHardware

GB = 10**9


@cache
def preset(name, **settings):
    """A preset with keys changed: `power__enclosure_off=True`."""
    return load_site(name, {key.replace("__", "."): value for key, value in settings.items()})


def with_tables(site, **tables):
    return Site(SiteSpec.model_validate(site.spec.model_dump(exclude_unset=True) | tables))


@cache
def mixed_site():
    """Two racks of JBOD, one of RAID 5 on faster disks, and a rack that only computes."""
    small = preset("small")
    slow = small.spec.disks["nearline"].model_dump()
    shelf = {"base_w": 70, "enclosure_w": 50, "enclosure_off_w": 5}
    return with_tables(
        small,
        room={"rows": 1, "racks_per_row": 4, "nodes_per_rack": 2},
        disks={"slow": slow, "fast": slow | {"access_s": 0.004, "idle_w": 8.0}},
        nodes=[
            shelf | {"count": 4, "disk": "slow", "disks_per_enclosure": 4},
            shelf
            | {"count": 2, "disk": "fast", "enclosures": 2, "disks_per_enclosure": 3}
            | {"layout": "raid5"},
            {"count": 2, "base_w": 200},
        ],
    )


def drawn_site(rng):
    """Disks that differ within a node, with flash, at any level of domain, changed by commands."""
    small = preset("small")
    big = small.spec.disks["nearline"].model_dump()
    ssd = {"capacity_bytes": GB, "access_s": 1e-4, "transfer_bytes_s": 2e9, "spins": False}
    disks = {
        "big": big | {"capacity_bytes": 4 * GB},
        "old": big | {"access_s": 0.02, "transfer_bytes_s": 100e6, "idle_w": 8, "spin_up_s": 25},
        "ssd": ssd | {"active_w": 6, "idle_w": 1.5},
    }
    counts = [[1], [6], [3, 3]][rng.integers(3)]
    shelves = {"base_w": 70, "enclosures": 2, "enclosure_w": 50, "enclosure_off_w": 5}
    site = with_tables(
        small,
        disks=disks,
        nodes=[
            shelves | {"count": count, "disk": rng.choice(list(disks), 48 // sum(counts)).tolist()}
            for count in counts
        ],
        service={
            "copies": int(rng.integers(1, 4)),
            "failure_domain": rng.choice(["rack", "node", "volume"]) if counts[0] > 1 else "volume",
        },
        power={"enclosure_off": bool(rng.integers(2))},
    )
    topology = site.topology
    if rng.integers(2):
        array = VolumeHardware(site.spec.disks["big"], "raid1", 2)
        topology = changes.add_volume(changes.retire_volume(topology, 1), 0, array, enclosure=0)
        topology = changes.retire_node(topology, 2) if counts[0] > 1 else topology
    return site.with_topology(topology)


def zipf_files(site, utilization, count=23_000, skew=0.8, seed=0, smallest_bytes=500_000):
    """Popular files are small, and the volumes are this busy on average."""
    rng = np.random.default_rng(seed)
    rank = rng.permutation(count) + 1.0
    size = (smallest_bytes * rank**skew * rng.lognormal(0, 0.3, count)).astype(np.int64)
    rate, volumes = rank**-skew, site.volumes
    service_s = volumes["access_s"].mean() + size / volumes["transfer_bytes_s"].mean()
    return Files(size, rate * utilization * len(volumes) / (rate @ service_s))


def like_files(count, size_bytes, rate_per_s):
    return Files(np.full(count, size_bytes), np.full(count, float(rate_per_s)))


def problem_of(site, files, batch=False, **conditions):
    conditions = replace(Conditions.empty(site), **conditions)
    return Problem(site, files, conditions, site.spec.copies, batch=batch)


def place(policy, problem):
    return load_policy(policy, problem.site)(problem)


def moved_bytes(problem, plan):
    return problem.files.size_bytes @ new_copies(problem, plan.volumes).sum(axis=1)


def stored_bytes(site, files, placed):
    return np.bincount(placed.ravel(), files.size_bytes.repeat(placed.shape[1]), len(site.volumes))


def busy_shares(site, files, plan):
    """Each volume's utilisation, worked out one copy at a time."""
    load = np.zeros(len(site.volumes))
    writes = np.zeros(len(files)) if files.write_rate_per_s is None else files.write_rate_per_s
    rows = zip(plan.volumes, files.size_bytes, files.rate_per_s - writes, writes, strict=True)
    for row, size, read_rate, write_rate in rows:
        for slot, volume in enumerate(row):
            spec = site.volumes.spec(volume)
            share = (slot == 0) if plan.steer_reads else 1 / len(row)
            load[volume] += read_rate * share * (spec.access_s + size / spec.transfer_bytes_s)
            load[volume] += write_rate * (spec.write_access_s + size / spec.transfer_bytes_s)
    return load


def score(problem, plan):
    site, files = problem.site, problem.files
    yardstick = even_sortpart(site, files.size_bytes, files.read_rate_per_s)
    return score_volumes(site, plan_steady(problem, plan), yardstick)
