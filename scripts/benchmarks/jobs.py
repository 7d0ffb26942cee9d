"""Times the job simulator and the two programmes for mixed machines."""

import tempfile
from pathlib import Path

import numpy as np
from _measure import run_tiger, table, timed

from tiger.scheduling.mixed.packing import greedy
from tiger.scheduling.mixed.problem import CoreSet, TaskSet
from tiger.scheduling.mixed.search import allocate
from tiger.tables.table import write_table

JOBS, CASES = 100_000, 30
SITE = """room = { rows = 2, racks_per_row = 5, nodes_per_rack = 5 }
cooling = { supply_c = "follow" }
nodes = [{ count = 50, base_w = 2020, cores = 20, core_w = 25 }]
"""


def allocation(seed, busy):
    """300 tasks of 12 kinds, from 10 minutes to as much as 4 hours, on 200 cores of 3 kinds."""
    random = np.random.default_rng(seed)
    fastest_s = 600 * (2, 6, 24)[seed % 3] ** random.random((12, 1))
    run_s = fastest_s * [1.5, 2, 1] * random.uniform(1, 1.6, (12, 3))
    count = random.multinomial(300, np.full(12, 1 / 12))
    tasks = TaskSet(count, run_s, run_s * random.uniform(8, 35, (12, 3)))
    busy_s = busy * random.uniform(-1_000, 1_800, 200).clip(0)
    fleet = CoreSet(np.repeat([0, 1, 2], [60, 60, 80]), busy_s, 30 * 122.0 + 15 * 200 + 10 * 137)
    elapsed_s, solution = timed(allocate, tasks, fleet)
    return elapsed_s, solution.gap, solution.schedule.energy_j / greedy(tasks, fleet).energy_j


def write_log(path, jobs):
    """Mostly narrow jobs, with a few that take half of the site."""
    random = np.random.default_rng(0)
    submit_s, run_s = random.exponential(60, jobs).cumsum(), random.lognormal(6, 1.5, jobs)
    cores = (500 ** random.random(jobs) ** 3).astype(int)
    write_table(path, {"submit_s": submit_s, "run_s": run_s, "cores": cores})


def timings(folder):
    allocation(0, False)  # Compiles the kernels.
    for busy, name in enumerate(["idle", "busy"]):
        elapsed_s, gap, share = np.max([allocation(seed, busy) for seed in range(CASES)], axis=0)
        notes = f"gap at most {gap:.2%}; energy at most {share:.3f} of greedy"
        yield f"300 tasks on 200 {name} cores, worst of {CASES}", f"{elapsed_s:.2f}", notes
    for deadline in ([], ["--deadline", "1h"]):
        elapsed_s, _ = run_tiger("size", "--budget", 94_000, *deadline)
        yield "`tiger size`, 200 tasks", f"{elapsed_s:.2f}", " ".join(deadline)
    site, log = folder / "site.toml", folder / "log.csv"
    site.write_text(SITE)
    write_log(log, 10)
    run_tiger("jobs", site, log)  # Compiles the kernels.
    write_log(log, JOBS)
    for policy in ("fcfs", "tash", "min-energy"):
        elapsed_s, _ = run_tiger("jobs", site, log, "--utilization", 0.5, "--policy", policy)
        yield f"`tiger jobs`, {JOBS:,} jobs, 50 nodes", f"{elapsed_s:.2f}", policy


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        table(["Case", "Seconds", "Notes"], timings(Path(name)))
