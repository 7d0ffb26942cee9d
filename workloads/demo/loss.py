"""The demo's last act: its cluster converts to parity, loses a node, and reads every file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import md5
from typing import Any

from tiger.errors import CorruptError
from tiger.launcher.local import LocalCluster
from tiger.topology.places import node_of

PARITY = "4+2"
_SETTINGS = {"service.parity": PARITY, "service.failure_domain": "node", "store.code_after_s": 0}


@dataclass(frozen=True)
class Loss:
    parity: str
    coded_share: float
    raw_per_stored_byte: float
    lost_node: int
    files_read: int
    files_rebuilt: int
    """Those whose only copy was on the lost node."""


def code_and_lose_a_node(
    site: str, folder: str, speed: float, settings: Mapping[str, Any], say: Callable[[str], None]
) -> Loss:
    say(f"\nRestarting with service.parity = {PARITY}, and a process for each node.")
    overrides, roles = {**settings, **_SETTINGS}, ("master", "datanode")
    with (
        LocalCluster(site, folder, speed=speed, overrides=overrides, roles=roles) as cluster,
        cluster.client() as client,
    ):
        client.migrate()
        status = client.status()
        coded, raw = (status[key] / status["stored_bytes"] for key in ("coded_bytes", "raw_bytes"))
        say(f"  {coded:.0%} is coded. A byte takes {raw:.2f} on disk, not {status['copies']}.")
        files = client.locate_many(entry.name for entry in client.ls())
        sole = [node_of(places[0]) for file in files if len(places := file.parts[0].places) == 1]
        node = max(sole, key=sole.count, default=0)
        next(server for server in cluster.servers if node in server.nodes).reap(0)
        say(f"  Killed node {node}, which had the only copy of {sole.count(node)} files.")
        for (entry, *_), data in zip(files, client.get_many(files), strict=True):
            if md5(data, usedforsecurity=False).hexdigest() != entry.etag:
                raise CorruptError(f"{entry.name!r} came back with other bytes")
        say(f"  All {len(files)} files still read, with the right bytes.")
    return Loss(PARITY, coded, raw, node, len(files), sole.count(node))
