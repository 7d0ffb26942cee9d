"""Small sites and logs whose schedules can be worked by hand."""

import numpy as np

from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.profiles import ALIKE, Profiles
from tiger.site.model import Site
from tiger.site.recirculation import rise_from_fraction
from tiger.site.spec import SiteSpec
from workloads.jobs.log import JobLog

AIRFLOW_M3_S = 0.1


def site_of(nodes=3, cores=4, rise=None, shares=None, groups=None, node=(), **tables):
    """A rack for each node. `shares` of their heat recirculate, evenly to all inlets."""
    group = {"count": nodes, "cores": cores, "core_w": 10, "base_w": 100} | dict(node)
    groups = [group | {"airflow_m3_s": AIRFLOW_M3_S} | each for each in groups or [{}]]
    nodes = sum(each["count"] for each in groups)
    room = {"rows": 1, "racks_per_row": nodes, "nodes_per_rack": 1}
    spec = {"room": room, "nodes": groups, "cooling": {"supply_c": "follow"}} | tables
    if shares is not None:
        fraction = np.outer(shares, np.full(nodes, 1 / nodes))
        rise = rise_from_fraction(fraction, np.full(nodes, AIRFLOW_M3_S))
    rise = np.zeros((nodes, nodes)) if rise is None else np.array(rise, float)
    return Site(SiteSpec.model_validate(spec), rise)


def log_of(*jobs, **columns):
    """Each job is its submit time, run time and cores."""
    submit_s, run_s, cores = np.array(jobs, float).T
    columns = {k: v if k == "kind" else np.array(v) for k, v in columns.items()}
    return JobLog(submit_s, run_s, cores.astype(int), **columns)


def profiles_of(machines=("m",), **kinds):
    """For each kind, a (run_s, cpu_w, memory_w, rise_c) for each machine."""
    return Profiles(tuple(kinds), machines, *np.array([*kinds.values()], float).transpose(2, 0, 1))


def job(number, cores, run_s=100.0, kind=0, submit_s=0.0):
    return ComputeJob(number, submit_s, run_s, cores, run_s, 0, kind)


def started(scheduler, *jobs):
    """Submit jobs, start what the policy starts, and give each one's cores by node."""
    for each in jobs:
        scheduler.submit(each)
    placed = {}
    for each, cores in scheduler.dispatch():
        scheduler.cluster.start(each, cores)
        placed[each.number] = cores.tolist()
    return placed


def scheduler_on(site, policy, *args, profiles=ALIKE):
    return policy(ComputeCluster(site, profiles), *args)
