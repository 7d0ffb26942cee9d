"""Times a round of `tiger slurm --schedule` for 1,000 waiting jobs on 1,000 nodes.

Slurm's commands are answered from memory, in the forms of 22.05, so the times are ours alone. They
include reading those answers.
"""

import asyncio
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from _measure import table

from master.engines.room import EngineRoom
from master.engines.slurm.queue import SlurmQueue
from monitor.job_policies import BUILT_IN, load_scheduler
from tiger.programs import Finished
from tiger.site.model import Site
from tiger.site.spec import SiteSpec
from tiger.tables.profiles import read_profiles

NODES, JOBS, CORES = 1_000, 1_000, 32
PARTITIONS = "PartitionName=tiger Default=NO State=DOWN\nPartitionName=all Default=YES State=UP\n"
DETAILS = """JobId={id} JobName={name}
   UserId=u(1) GroupId=u(1) MCS_label=N/A
   Priority=100 Nice=0 Account=(null) QOS=(null)
   JobState=PENDING Reason=PartitionDown Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0
   RunTime=00:00:00 TimeLimit=01:00:00 TimeMin=N/A
   SubmitTime=1 EligibleTime=1
   StartTime=Unknown EndTime=Unknown Deadline=N/A
   SuspendTime=None SecsPreSuspend=0 LastSchedEval=1 Scheduler=Main
   Partition=tiger AllocNode:Sid=login:1
   ReqNodeList=(null) ExcNodeList=(null)
   NumNodes={nodes} NumCPUs={cpus} NumTasks={tasks} CPUs/Task={each} ReqB:S:C:T=0:0:*:*
   Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*
   MinCPUsNode={each} MinMemoryCPU=2G MinTmpDiskNode=0
   Features=(null) DelayBoot=00:00:00
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
"""
# Nodes, tasks, and CPUs for each task.
MIXED = [("1", 1, 1), ("1", 1, 4), ("1", 1, 16), ("1", 24, 1), ("4-4", 16, 1)]
CASES = {
    "One core, idle": (MIXED[:1], 0),
    "One core, 10,000 running": (MIXED[:1], 10),
    "Mixed, 4,000 running": (MIXED, 4),
}


def site():
    group = {"base_w": 140, "cores": CORES, "core_w": 8, "airflow_m3_s": 0.05}
    counts = {"RX-300 S6": NODES * 6 // 10, "RX-220": NODES // 5, "PrimePower 450": NODES // 5}
    nodes = [group | {"machine": machine, "count": count} for machine, count in counts.items()]
    room = {"rows": 5, "racks_per_row": 10, "nodes_per_rack": NODES // 50}
    spec = {"room": room, "nodes": nodes, "cooling": {"supply_c": "follow"}}
    return Site(SiteSpec.model_validate(spec))


def slurm(shapes, running_on_each):
    """A stand-in for `programs.run`."""
    random, kinds, now = np.random.default_rng(0), read_profiles().kinds, f"{time.time():.0f}"
    details, rows = {}, {"PENDING": [], "RUNNING,CONFIGURING": []}

    def add(state, job, partition, cpus, nodes):
        left, name = f"{random.integers(1, 24)}:00:00", random.choice(kinds)
        cells = job, partition, job % 20, cpus, now, left, nodes, "", "", "None", "(null)", name
        rows[state].append([str(cell) for cell in cells])

    for job in range(JOBS):
        nodes, tasks, each = shapes[random.integers(len(shapes))]
        add("PENDING", job, "tiger", tasks * each, "")
        shape = {"nodes": nodes, "cpus": tasks * each, "tasks": tasks, "each": each}
        details[str(job)] = DETAILS.format(id=job, name="job", **shape)
    for job in range(NODES * running_on_each):
        add("RUNNING,CONFIGURING", JOBS + job, "all", 3, f"node{job % NODES}")
    busy = 3 * running_on_each
    line = f"||1|mixed|all*|{busy}/{CORES - busy}/0/{CORES}|1|128000|{2048 * busy}|none\n"
    listing = "".join(f"node{node}{line}" for node in range(NODES))

    async def run(command, *_):
        if command[0] == "squeue":
            end = next(word for word in command if "--Format" in word).rpartition(":0")[2]
            text = "".join(end.join([*row, "\n"]) for row in rows[command[1].partition("=")[2]])
        elif command[1:3] == ("show", "job"):
            text = details[command[3]]
        else:
            answers = {"config": "SelectTypeParameters = CR_CORE_MEMORY", "partition": PARTITIONS}
            text = listing if command[0] == "sinfo" else answers.get(command[-1], "")
        return Finished(command[0], 0, text, "")

    return run


async def measure(room, policy):
    """Each case runs twice, since the first run of all may have kernels to compile."""
    cells, queue = [], SlurmQueue(load_scheduler(policy))
    with patch("tiger.programs.run", slurm(MIXED, 0)):
        began_s = time.process_time()
        await queue.prepare(room)
        start_s = time.process_time() - began_s
    for case in CASES.values():
        for _ in range(2):
            with patch("tiger.programs.run", slurm(*case)):
                queue._details.clear()
                queue._began_s = None
                began_s = time.perf_counter(), time.process_time()
                outcomes = (await queue.dispatch(room, True)).outcomes
                times_s = np.subtract((time.perf_counter(), time.process_time()), began_s)
        placed = sum(outcome == "placed" for outcome, _ in outcomes)
        cells += ["{:.2f} ({:.2f})".format(*times_s), f"{placed:,}"]
    return f"`{policy}`", *cells, f"{start_s:.1f}"


if __name__ == "__main__":
    room = EngineRoom(site(), Path())
    header = [heading for case in CASES for heading in (f"{case}: s (CPU s)", "Placed")]
    rows = (asyncio.run(measure(room, policy)) for policy in BUILT_IN)
    table(["Policy", *header, "Start, CPU s"], rows)
