"""Reruns the job experiments of three papers, and prints our figures beside theirs.

python scripts/benchmarks/job_papers.py             # mixed machines, and TASH
python scripts/benchmarks/job_papers.py SITE LOG    # TASA at the redlines of its table 4
"""

import sys

import numpy as np
from _measure import table

from tiger.scheduling.capacity import capacity
from tiger.site.model import Site
from tiger.site.spec import SiteSpec
from tiger.tables.site import load_site
from tiger.units import HOUR_S, KWH_J
from workloads import JobLog, read_job_log, read_machines, read_profiles, simulate_jobs

SEEDS, TASKS = 3, 2_000
AMD, SPARC, INTEL = "RX-220", "PrimePower 450", "RX-300 S6"
# Machines; hours and kWh in table II; and hours and kWh of tasks in table III. The paper gives
# cores, and the first mix is the only one that has its 214 cores for its $94,000.
FLEETS = {
    "27 AMD, 40 Sparc": ({AMD: 27, SPARC: 40}, (118, 2761), (112, 151)),
    "94 AMD": ({AMD: 94}, (276, 3472), (248, 218)),
    "47 Sparc": ({SPARC: 47}, (269, 2913), (261, 290)),
    "107 AMD": ({AMD: 107}, (249, 3540), None),
    "54 Sparc": ({SPARC: 54}, (243, 2942), (103, 301)),
    "24 Intel, 5 Sparc": ({INTEL: 24, SPARC: 5}, None, (90, 101)),
    "27 Intel": ({INTEL: 27}, None, (100, 134)),
}
BLOCKS, BLOCK_S = 800, 120.0
"""100 GB in Hadoop's blocks of 128 MB, with a time for each that ends near the paper's 1,500 s."""


def site_of(nodes, racks_per_row, nodes_per_rack):
    room = {"rows": 2, "racks_per_row": racks_per_row, "nodes_per_rack": nodes_per_rack}
    spec = {"room": room, "nodes": nodes, "cooling": {"supply_c": "follow"}}
    return Site(SiteSpec.model_validate(spec))


def fleet(counts):
    machines = read_machines()
    columns = {"cores": machines.cores, "base_w": machines.idle_w}
    columns["airflow_m3_s"] = machines.airflow_m3_s
    nodes = [
        {"machine": name, "count": count}
        | {key: column[machines.names.index(name)].item() for key, column in columns.items()}
        for name, count in counts.items()
    ]
    return site_of(nodes, 6, 10)


def task_sets(seed):
    """Section VI-A: sets of 150 to 300 tasks, 10 to 30 minutes apart."""
    random, profiles = np.random.default_rng(seed), read_profiles()
    sizes, gaps_s = random.choice([150, 200, 250, 300], 14), random.choice([600, 1200, 1800], 14)
    submit_s, kind = np.repeat(gaps_s.cumsum(), sizes)[:TASKS], random.integers(12, size=TASKS)
    kinds = [profiles.kinds[row] for row in kind]
    return JobLog(submit_s, profiles.run_s[kind, 0], np.ones(TASKS, int), kind=kinds)


def hours_and_kwh(site, policy):
    """The time, all the energy, and that of the tasks alone."""
    runs = [simulate_jobs(site, task_sets(seed), policy, read_profiles()) for seed in range(SEEDS)]
    figures = [[run.summary()[key] for key in ("span_s", "it_energy_j")] for run in runs]
    span_s, all_j = np.mean(figures, axis=0)
    return span_s / HOUR_S, all_j / KWH_J, (all_j - span_s * site.nodes.base_w.sum()) / KWH_J


def mixed_machines():
    for name, (counts, *published) in FLEETS.items():
        theirs = ["{:,} h, {:,} kWh".format(*each) if each else "" for each in published]
        fcfs, milp = (hours_and_kwh(fleet(counts), policy) for policy in ("fcfs", "milp"))
        ours = ["{:.2f} h, {:.1f} kWh ({:.1f})".format(*figures) for figures in (fcfs, milp)]
        yield name, theirs[0], ours[0], theirs[1], ours[1]


def capped(cluster, job):
    """TASH as in YARN: the cores that it cuts are never used."""
    offered = capacity(cluster.site.recirculated_share, cluster.cores).round()
    left = offered - (cluster.cores - cluster.free)
    return np.bincount([left.argmax()], minlength=len(left)) if left.max() >= 1 else None


def tash():
    """Section 6.2: 16 nodes of four cores in four racks, with the watts of a blade chassis."""
    site = site_of([{"count": 16, "cores": 4, "base_w": 2020, "core_w": 125}], 2, 4)
    for name, gap_s in {"All tasks at once": 0, "Half load": BLOCK_S / 32}.items():
        log = JobLog(gap_s * np.arange(BLOCKS), np.full(BLOCKS, BLOCK_S), np.ones(BLOCKS, int))
        base = simulate_jobs(site, log, "fcfs").series
        for label, policy in {"`tash`": "tash", "cut cores never used": capped}.items():
            run = simulate_jobs(site, log, policy).series
            supply_c = run.mean("supply_c") - base.mean("supply_c")
            power = run.mean("cooling_w") / base.mean("cooling_w") - 1
            time = run.length_s.sum() / base.length_s.sum() - 1
            yield f"{name}, {label}", f"{supply_c:+.2f}", f"{power:+.1%}", f"{time:+.1%}"


def figures(site, log, policy):
    """Mean response and three node temperatures, with a row for each draw of job kinds."""
    runs = [simulate_jobs(site, log, policy, read_profiles(), seed=seed) for seed in range(SEEDS)]
    response_s = [run.summary()["mean_response_s"] for run in runs]
    means_c = [[run.series.mean(key) for key in ("mean_node_c", "hottest_node_c")] for run in runs]
    return np.column_stack([response_s, means_c, [run.peak_node_c for run in runs]])


def trade_off(site_name, log_path):
    site = load_site(site_name)
    log = read_job_log(log_path).fitted(site, scale=True, utilization=0.5)
    fcfs = figures(site, log, "fcfs")
    for redline_f in (125.5, 130.5, 135.5):
        site = load_site(site_name, {"jobs.tasa_redline_c": (redline_f - 32) / 1.8})
        tasa = figures(site, log, "tasa")
        longer = tasa[:, 0] / fcfs[:, 0] - 1
        response = f"{longer.mean():+.1%} ({longer.min():.1%} to {longer.max():.1%})"
        yield redline_f, response, *(f"{1.8 * c:+.1f}" for c in (tasa - fcfs).mean(axis=0)[1:])


if __name__ == "__main__":
    if sys.argv[1:]:
        nodes = ["Mean node, °F", "Hottest node, mean, °F", "Peak node, °F"]
        table(["Redline, °F", "Response", *nodes], trade_off(*sys.argv[1:]))
    else:
        table(["Machines", "Table II", "`fcfs`", "Table III", "`milp`"], mixed_machines())
        table(["Case", "Supply, °C", "Cooling power", "Run time"], tash())
