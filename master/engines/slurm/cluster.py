"""Asks Slurm about its set-up and nodes, in plain text: its JSON changes with each release."""

import re
from typing import NamedTuple

from master.engines.engine import COMMAND_TIMEOUT_S
from tiger import programs

_FIELDS = (
    "NodeList NodeHost Weight StateComplete Partition CPUsState Threads Memory AllocMem Reason"
)
_ROW = re.compile(
    r"^([^\s|]+)\|([^\s|]*)\|(\d+)\|([^\s|]+)\|([^\s|]*?)\*?\|"
    r"(\d+)/\d+/\d+/(\d+)\|(\d+)\|(\d+)\|(\d+)\|(.*)$",
    re.MULTILINE,
)
_FLAT = ("topology/none", "topology/default", "topology/flat")
_TRIES = 50


class SlurmNode(NamedTuple):
    name: str
    host: str
    weight: str
    state: str
    partitions: set[str]
    busy_cpus: int
    cpus: int
    threads_per_core: int
    memory_mb: int
    busy_mb: int
    reason: str


async def attempt(*command: str) -> programs.Finished:
    return await programs.run(command, COMMAND_TIMEOUT_S, {"SLURM_TIME_FORMAT": "%s"})


async def run(*command: str) -> str:
    return (await attempt(*command)).check()


async def update_job(job_id: str, *words: str) -> programs.Finished:
    """Without accounting, 26.05 refuses most changes of partition, for a stale `errno`."""
    for _ in range(_TRIES):
        sent = await attempt("scontrol", "update", f"JobId={job_id}", *words)
        if "Resource temporarily unavailable" not in sent.errors:
            break
    return sent


async def read_config() -> dict[str, str]:
    text = await run("scontrol", "show", "config")
    return dict(re.findall(r"^(\w+)\s*= *(.*)$", text, re.MULTILINE))


async def places_by_network(config: dict[str, str]) -> bool:
    """From 25.05, topology.yaml overrides the plugin, and may give each partition its own.

    `show topoconf` would list them all, but it crashes a controller that was built without JSON.
    """
    if config.get("TopologyPlugin", _FLAT[0]) not in _FLAT:
        return True
    for name in {each.get("Topology", "") for each in (await read_partitions()).values()}:
        if (await attempt("scontrol", "show", "topology", *name.split())).output.strip():
            return True
    return False


async def read_nodes() -> list[SlurmNode]:
    fields = "|,".join(f"{field}:0" for field in _FIELDS.split())
    rows = await run("sinfo", "--Node", "--all", "--local", "--noheader", f"--Format={fields}")
    nodes: dict[str, SlurmNode] = {}
    for name, host, weight, state, partition, *counts, reason in _ROW.findall(rows):
        node = SlurmNode._make([name, host, weight, state, set(), *map(int, counts), reason])
        nodes.setdefault(name, node).partitions.add(partition)
    return list(nodes.values())


async def read_partitions() -> dict[str, dict[str, str]]:
    lines = (await run("scontrol", "--all", "--oneliner", "show", "partition")).splitlines()
    partitions = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines]
    return {each["PartitionName"]: each for each in partitions if "PartitionName" in each}
