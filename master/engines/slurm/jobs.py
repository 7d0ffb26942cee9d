"""Slurm's jobs: which there are, and what each one needs."""

import re
import time
from math import ceil
from secrets import token_hex
from typing import NamedTuple

from master.engines.slurm.cluster import attempt, run
from tiger.scheduling.cluster import ComputeJob
from tiger.units import DAY_S

_FIELDS = (
    "JobArrayID Partition UserID NumCPUs SubmitTime TimeLeft NodeList ReqNodes tres-alloc Reason "
    "admin_comment Name"
)
_NO_LIMIT_S = DAY_S
_MEGABYTES = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}
_UNSET = {"", "(null)", "0", "*", "N/A", "0:0:*:*"}
_NOT_MODELLED = {
    "it is an array": "ArrayJobId",
    "it is heterogeneous": "HetJobId",
    "it has a dependency": "Dependency",
    "it has constraints": "Features Prefer ClusterFeatures MinTmpDiskNode Reboot",
    "it names nodes": "ReqNodeList ExcNodeList",
    "it has a reservation or a deadline": "Reservation Deadline",
    "it needs licences or a burst buffer": "Licenses BurstBuffer",
    "it asks for a layout": "Socks/Node ReqB:S:C:T CoreSpec ThreadSpec SpreadJob",
    "it has needs of the network": "Contiguous Switches SegmentSize Network",
}

JobDetails = dict[str, str]
"""The keys of `scontrol show job`."""


class NotModelledError(Exception):
    """Says why a job is left to Slurm."""


class SlurmJob(NamedTuple):
    """A row of `squeue`. Whatever changes it may have changed the job's details too."""

    id: str
    partition: str
    user: str
    cpus: str
    submitted: str
    time_left: str
    nodes: str
    required_nodes: str
    resources: str
    reason: str
    admin_comment: str
    name: str

    @property
    def left_s(self) -> float:
        match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", self.time_left)
        if not match:
            return _NO_LIMIT_S
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    def update_id(self) -> str:
        """The waiting tasks of an array, `7_[3-9%2]`, are one record with the array's number."""
        return self.id.partition("_[")[0]


class NodeTraits(NamedTuple):
    """What decides how Slurm reads a request, for the nodes that run the jobs."""

    cpus_max: int
    threads_per_core: int
    memory_min_mb: int
    counts_memory: bool
    whole_nodes: bool
    by_network: bool


async def read_jobs(states: str, *options: str) -> list[SlurmJob]:
    """By priority. A job's name may hold any text, so a new random word ends each field."""
    end, fields = f"|{token_hex(4)}", _FIELDS.split()
    layout = ",".join(f"{field}:0{end}" for field in fields)
    listing = ["--all", "--local", "--noheader", "--sort=-p,i", f"--Format={layout}"]
    cells = (await run("squeue", f"--states={states}", *listing, *options)).split(end)
    starts = range(0, len(cells) - 1, len(fields))
    return [SlurmJob(cells[at].strip(), *cells[at + 1 : at + len(fields)]) for at in starts]


async def read_details(job: SlurmJob) -> JobDetails:
    """Empty if the job is gone. One job at a time, so that no user's text can speak for another."""
    text = (await attempt("scontrol", "show", "job", job.update_id())).output
    text = re.sub(r"JobName=.*?\n +(?=UserId=)", "", text, count=1, flags=re.DOTALL)
    # The first of each key counts: commands, paths and comments come last.
    return dict(reversed(re.findall(r"([A-Z][\w:/]*)=(\S*)", text)))


def check_modelled(details: JobDetails, traits: NodeTraits) -> None:
    for reason, keys in _NOT_MODELLED.items():
        if any(details.get(key, "") not in _UNSET for key in keys.split()):
            raise NotModelledError(reason)
    resources = "".join(value for key, value in details.items() if "tres" in key.lower())
    if "gres" in resources:
        raise NotModelledError("it needs GPUs or other generic resources")
    eligible = details.get("EligibleTime", "")
    if details.get("Priority") == "0" or (
        eligible.isdecimal() and int(eligible) > time.time() + 60
    ):
        raise NotModelledError("it is held, or begins later")
    # From 26.05 a plain job has OverSubscribe=NO, which until then meant that it was exclusive.
    shares = details.get("OverSubscribe") in ("OK", "YES")
    if "Exclusive" in details:
        shares = details["Exclusive"] == "NO"
    if not (shares or traits.whole_nodes):
        raise NotModelledError("it is exclusive, and jobs.whole_nodes is off")


def shaped(job: ComputeJob, details: JobDetails, traits: NodeTraits) -> ComputeJob:
    """The job with its cores, parts and memory. Uneven shares of nodes are rounded up."""
    try:
        parts, part, apart = _parts(details)
        core_mb, node_mb = _memory_mb(details, traits)
    except (KeyError, ValueError, ZeroDivisionError):
        raise NotModelledError("its request cannot be read") from None
    part = ceil(part / traits.threads_per_core) * traits.threads_per_core
    if traits.whole_nodes and part <= traits.cpus_max:
        parts = parts if apart else ceil(parts / (traits.cpus_max // part))
        part, core_mb, node_mb = traits.cpus_max, 0, 0
    if traits.by_network and parts > 1:
        if apart or parts * part > traits.cpus_max:
            raise NotModelledError("it spans nodes, and Slurm knows the network")
        parts, part = 1, parts * part
    return job._replace(
        cores=parts * part, part_cores=part, apart=apart, core_mb=core_mb, node_mb=node_mb
    )


def _parts(details: JobDetails) -> tuple[int, int, bool]:
    """How many parts, the CPUs of each, and whether each needs a node of its own."""
    cpus, task_cpus = int(details["NumCPUs"].partition("-")[0]), int(details["CPUs/Task"])
    node_tasks, _, finer = details["NtasksPerN:B:S:C"].partition(":")
    tasks = cpus // task_cpus
    if finer != "0:*:*" or details["NumTasks"] not in (str(tasks), "N/A"):
        raise NotModelledError("it asks for a layout")
    # Only a job that has a limit on its nodes shows a range. Otherwise the figure is an estimate.
    nodes, limited, _ = details["NumNodes"].partition("-")
    least = int(details["MinCPUsNode"])
    if limited or node_tasks not in _UNSET or least > task_cpus:
        return int(nodes), max(ceil(tasks / int(nodes)) * task_cpus, least), True
    return tasks, task_cpus, False


def _memory_mb(details: JobDetails, traits: NodeTraits) -> tuple[float, float]:
    """For each CPU, and for each node. To ask for none is to ask for all of a node's."""
    if not traits.counts_memory:
        return 0, 0
    text = details.get("MinMemoryCPU") or details["MinMemoryNode"]
    number = text.rstrip("KMGTP")
    size_mb = float(number) * _MEGABYTES[text[len(number) :]]
    if size_mb and "MinMemoryCPU" in details:
        return size_mb, 0
    return 0, size_mb or traits.memory_min_mb
