"""Slurm, through `sinfo` and `scontrol`: node weights from the room model, and heat drains."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from master.engines.engine import (
    COMMAND_TIMEOUT_S,
    Change,
    Key,
    Originals,
    Proposal,
    Reading,
    Settings,
)
from master.engines.room import ELSEWHERE, Room, strangers
from tiger import programs
from tiger.arrays import Floats, Ints
from tiger.errors import InputError
from tiger.placement.room import Options, optimise
from tiger.progress import Progress

WEIGHT, DRAIN = "weight", "drain"
DRAIN_REASON = "tiger: inlet too hot"

# Slurm tries one weight after another for each job, so a weight for every node would slow it.
_TIERS = 20
_WEIGHT_SCALE = 100
_WEIGHT_MAX = 2**32 - 3
_LOAD_LEVELS = 10
_NAMES_AT_A_TIME = 500
_FIELDS = "NodeList:0|,NodeHost:0|,Weight:0|,StateComplete:0|,Reason:0"
_ROW = re.compile(r"^([^\s|]+)\|([^\s|]*)\|(\d+)\|([^\s|]+)\|(.*)$", re.MULTILINE)
_OUT_OF_SERVICE = re.compile(r"\b(drain|down|fail|future|reboot)")


class _Node(NamedTuple):
    name: str
    host: str
    weight: str
    state: str
    reason: str


class Slurm:
    name = "slurm"
    period_s: float | None = None
    writable = True

    async def read(self) -> Reading:
        config = await _run("scontrol", "show", "config")
        cluster = re.search(r"^ClusterName\s*= *(.*)$", config, re.MULTILINE)
        return Reading(cluster[1] if cluster else "", _settings(await _nodes()))

    async def plan(self, room: Room, originals: Originals, progress: Progress) -> Proposal:
        listed = await _nodes()
        names, settings = [node.name for node in listed], _settings(listed)
        nodes, held = room.locate(names, [node.host for node in listed]), originals.held(settings)
        before = np.array([int(node.weight) for node in listed])
        original = np.array([int(held.get(Key(WEIGHT, n.name), n.weight)) for n in listed])
        tier = _tiers(room, tuple(nodes.tolist()))
        # The operator's own weights, which often set large nodes aside, still come first.
        after = original * _WEIGHT_SCALE + tier
        if after.max() > _WEIGHT_MAX:
            raise InputError(f"the weight of {names[after.argmax()]} is too large to extend")
        weights = [
            Change(WEIGHT, name, str(old), str(new), f"tier {rank} of {_TIERS}")
            for name, old, new, rank in zip(names, before, after, tier, strict=True)
            if old != new
        ]
        forecast = room.forecast(_busy_w(room, nodes, before), _busy_w(room, nodes, after))
        changes = [*_drains(room, listed, nodes, held), *weights]
        return Proposal(changes, forecast, strangers(names, nodes))

    async def write(self, changes: Sequence[Change], progress: Progress) -> None:
        by_value = defaultdict(list)
        for change in changes:
            by_value[change.after].append(change.target)
        for done, (value, names) in enumerate(by_value.items()):
            progress(done / len(by_value))
            if changes[0].setting == WEIGHT:
                update = [f"Weight={value}"]
            else:
                # RESUME would also revive a node that has gone down since, or awaits a reboot.
                update = ["State=DRAIN", f"Reason={value}"] if value else ["State=UNDRAIN"]
            for at in range(0, len(names), _NAMES_AT_A_TIME):
                listing = ",".join(names[at : at + _NAMES_AT_A_TIME])
                await _run("scontrol", "update", f"NodeName={listing}", *update)


async def _run(*command: str) -> str:
    return (await programs.run(command, COMMAND_TIMEOUT_S)).check()


async def _nodes() -> list[_Node]:
    """Plain columns, since the JSON layout changes with each release."""
    rows = await _run("sinfo", "--Node", "--all", "--local", "--noheader", f"--Format={_FIELDS}")
    return list({row[0]: _Node(*row) for row in _ROW.findall(rows)}.values())


def _settings(listed: Sequence[_Node]) -> Settings:
    weights = {Key(WEIGHT, node.name): node.weight for node in listed}
    return weights | {Key(DRAIN, n.name): n.reason if "drain" in n.state else "" for n in listed}


def _drains(room: Room, listed: Sequence[_Node], nodes: Ints, held: Settings) -> Iterator[Change]:
    hot = room.hot
    for entry, node in zip(listed, nodes, strict=True):
        if node == ELSEWHERE:
            continue
        reason = f"inlet {room.measured_c[node]:.1f} °C"
        drained = Key(DRAIN, entry.name) in held and entry.reason == DRAIN_REASON
        # Draining a node that is out for another reason would overwrite that reason.
        if hot[node] and not _OUT_OF_SERVICE.search(entry.state):
            yield Change(DRAIN, entry.name, "", DRAIN_REASON, reason)
        elif drained and not hot[node]:
            yield Change(DRAIN, entry.name, DRAIN_REASON, "", reason)


@lru_cache(maxsize=1)
def _tiers(room: Room, nodes: tuple[int, ...]) -> Ints:
    """From 1 for nodes that the room optimiser fills at the lightest loads, and prices lowest."""
    site, cores = room.site, _cores(room, np.array(nodes))
    used = np.flatnonzero(cores)
    if not len(used):
        raise InputError("set cores and core_w for the cluster's hosts, in [[nodes]]")
    options = Options(used, site.nodes.core_w[used], cores[used], 0 * used, np.zeros(len(used)))
    loads = cores.sum() * (np.arange(_LOAD_LEVELS)[:, None] + 0.5) / _LOAD_LEVELS
    optima = [optimise(site, room.idle_w, options, load) for load in loads]
    filled = np.mean([optimum.amount for optimum in optima], axis=0) / cores[used]
    price = np.mean([1 + o.degree_w * o.rise_c_per_w[used] for o in optima], axis=0)
    order = used[np.lexsort((price * options.unit_w, -filled.round(6)))]
    # One spare entry at the end is that of ELSEWHERE.
    tier = np.full(len(cores) + 1, _TIERS // 2)
    tier[order] = 1 + np.arange(len(order)) * _TIERS // len(order)
    return tier[list(nodes)]


def _cores(room: Room, nodes: Ints) -> Floats:
    cores = room.site.nodes.cores
    return np.where(np.isin(np.arange(len(cores)), nodes), cores, 0.0)


def _busy_w(room: Room, nodes: Ints, weight: Ints) -> Floats:
    """The usual load, if it fills the lowest weights first and spreads evenly within one."""
    cores, inside = _cores(room, nodes), nodes != ELSEWHERE
    node_weight = np.zeros(len(cores), np.int64)
    node_weight[nodes[inside]] = weight[inside]
    level = np.unique(node_weight, return_inverse=True)[1]
    offered = np.bincount(level, cores)
    left = room.usual_cores(np.flatnonzero(cores)) - (offered.cumsum() - offered)
    share = (left / np.maximum(offered, 1)).clip(0, 1)
    return np.asarray(share[level] * cores * room.site.nodes.core_w)
