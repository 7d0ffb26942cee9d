"""Slurm, through `sinfo` and `scontrol`: node weights from the room model, and heat drains."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from master.engines.engine import (
    EngineState,
    JobQueue,
    Key,
    Originals,
    Proposal,
    SettingChange,
    Settings,
)
from master.engines.room import ELSEWHERE, EngineRoom, unlisted_note
from master.engines.slurm.cluster import SlurmNode, places_by_network, read_config, read_nodes, run
from tiger.arrays import Floats, Ints
from tiger.errors import InputError
from tiger.placement.room import Switchables, optimise
from tiger.progress import Progress

WEIGHT, DRAIN = "weight", "drain"
DRAIN_REASON = "tiger: inlet too hot"

# Slurm tries one weight after another for each job, so a weight for every node would slow it.
_TIERS = 20
_WEIGHT_SCALE = 100
_WEIGHT_MAX = 2**32 - 3
_LOAD_LEVELS = 10
_NAMES_AT_A_TIME = 500
_BY_NETWORK = "weights stay yours: Slurm has a network topology, and ours would override it"
_OUT_OF_SERVICE = re.compile(r"\b(drain|down|fail|future|reboot)")


class Slurm:
    name = "slurm"
    period_s: float | None = None
    writable = True

    def __init__(self, queue: JobQueue) -> None:
        self.queue: JobQueue | None = queue

    async def read(self) -> EngineState:
        return EngineState(
            (await read_config()).get("ClusterName", ""), _settings(await read_nodes())
        )

    async def plan(self, room: EngineRoom, originals: Originals, progress: Progress) -> Proposal:
        listed = await read_nodes()
        names, settings = [node.name for node in listed], _settings(listed)
        nodes, held = room.locate(names, [node.host for node in listed]), originals.held(settings)
        before = np.array([int(node.weight) for node in listed])
        original = np.array([int(held.get(Key(WEIGHT, n.name), n.weight)) for n in listed])
        notes = unlisted_note(names, nodes)
        if await places_by_network(await read_config()):
            # Even one weight for each switch would split a job that another switch could hold.
            after, reasons = original, ["network topology"] * len(names)
            notes.append(_BY_NETWORK)
        else:
            tier = _tiers(room, tuple(nodes.tolist()))
            # The operator's own weights, which often set large nodes aside, still come first.
            after, reasons = (
                original * _WEIGHT_SCALE + tier,
                [f"tier {n} of {_TIERS}" for n in tier],
            )
        if after.max() > _WEIGHT_MAX:
            raise InputError(f"the weight of {names[after.argmax()]} is too large to extend")
        weights = [
            SettingChange(WEIGHT, name, str(old), str(new), reason)
            for name, old, new, reason in zip(names, before, after, reasons, strict=True)
            if old != new
        ]
        forecast = room.forecast(_busy_w(room, nodes, before), _busy_w(room, nodes, after))
        changes = [*_drains(room, listed, nodes, held), *weights]
        return Proposal(changes, forecast, notes)

    async def write(self, changes: Sequence[SettingChange], progress: Progress) -> None:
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
                await run("scontrol", "update", f"NodeName={listing}", *update)


def _settings(listed: Sequence[SlurmNode]) -> Settings:
    weights = {Key(WEIGHT, node.name): node.weight for node in listed}
    return weights | {Key(DRAIN, n.name): n.reason if "drain" in n.state else "" for n in listed}


def _drains(
    room: EngineRoom, listed: Sequence[SlurmNode], nodes: Ints, held: Settings
) -> Iterator[SettingChange]:
    hot = room.hot
    for entry, node in zip(listed, nodes, strict=True):
        if node == ELSEWHERE:
            continue
        reason = f"inlet {room.measured_c[node]:.1f} °C"
        drained = Key(DRAIN, entry.name) in held and entry.reason == DRAIN_REASON
        # Draining a node that is out for another reason would overwrite that reason.
        if hot[node] and not _OUT_OF_SERVICE.search(entry.state):
            yield SettingChange(DRAIN, entry.name, "", DRAIN_REASON, reason)
        elif drained and not hot[node]:
            yield SettingChange(DRAIN, entry.name, DRAIN_REASON, "", reason)


@lru_cache(maxsize=1)
def _tiers(room: EngineRoom, nodes: tuple[int, ...]) -> Ints:
    """From 1 for nodes that the room optimiser fills at the lightest loads, and prices lowest."""
    site, cores = room.site, _cores(room, np.array(nodes))
    used = np.flatnonzero(cores)
    if not len(used):
        raise InputError("set cores and core_w for the cluster's hosts, in [[nodes]]")
    options = Switchables(used, site.nodes.core_w[used], cores[used], 0 * used, np.zeros(len(used)))
    loads = cores.sum() * (np.arange(_LOAD_LEVELS)[:, None] + 0.5) / _LOAD_LEVELS
    optima = [optimise(site, room.idle_w, options, load) for load in loads]
    filled = np.mean([optimum.amount for optimum in optima], axis=0) / cores[used]
    price = np.mean([1 + o.degree_w * o.rise_c_per_w[used] for o in optima], axis=0)
    order = used[np.lexsort((price * options.unit_w, -filled.round(6)))]
    # One spare entry at the end is that of ELSEWHERE.
    tier = np.full(len(cores) + 1, _TIERS // 2)
    tier[order] = 1 + np.arange(len(order)) * _TIERS // len(order)
    return tier[list(nodes)]


def _cores(room: EngineRoom, nodes: Ints) -> Floats:
    cores = room.site.nodes.cores
    return np.where(np.isin(np.arange(len(cores)), nodes), cores, 0.0)


def _busy_w(room: EngineRoom, nodes: Ints, weight: Ints) -> Floats:
    """The usual load, if it fills the lowest weights first and spreads evenly within one."""
    cores, inside = _cores(room, nodes), nodes != ELSEWHERE
    node_weight = np.zeros(len(cores), np.int64)
    node_weight[nodes[inside]] = weight[inside]
    level = np.unique(node_weight, return_inverse=True)[1]
    offered = np.bincount(level, cores)
    left = room.usual_cores(np.flatnonzero(cores)) - (offered.cumsum() - offered)
    share = (left / np.maximum(offered, 1)).clip(0, 1)
    return np.asarray(share[level] * cores * room.site.nodes.core_w)
