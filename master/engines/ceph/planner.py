"""From a snapshot of a cluster to a plan, and the reasons not to carry one out."""

from collections.abc import Iterator

import numpy as np

from master.engines.ceph.cluster import Osds, find_groups, find_osds
from master.engines.ceph.crush import Crush
from master.engines.ceph.dumps import CephDumps, OsdMap
from master.engines.ceph.layout import GroupLayout
from master.engines.ceph.search import Move, Pairs, Search
from master.engines.ceph.targets import node_targets
from master.engines.engine import Key, Originals, Proposal, SettingChange, Settings
from master.engines.room import EngineRoom, abridged
from tiger.thermal.cooling import cool
from tiger.units import format_bytes

AFFINITY, UPMAP = "primary-affinity", "pg-upmap-items"

# Each new affinity makes groups peer again, so together they must cool the hottest inlet this much.
_GAIN_MIN_C = 0.01
_HALTING_FLAGS = {"nobackfill", "norebalance", "norecover"}


def settings_of(osd_map: OsdMap) -> Settings:
    settings = {Key(AFFINITY, f"osd.{o.osd}"): f"{o.primary_affinity:g}" for o in osd_map.osds}
    upmaps = osd_map.upmaps
    for pool in osd_map.pools:
        for name in (f"{pool.pool}.{seed:x}" for seed in range(pool.pg_num)):
            settings[Key(UPMAP, name)] = _text(upmaps[name]) if name in upmaps else ""
    return settings


def outages(osd_map: OsdMap) -> list[str]:
    down = [f"osd.{osd.osd}" for osd in osd_map.osds if osd.is_in and not osd.up]
    return [f"the cluster is degraded, with {abridged(down)} down"] if down else []


def plan(
    snapshot: CephDumps,
    room: EngineRoom,
    originals: Originals,
    policy: str | None,
    upmaps_max: int,
    device_class: str | None,
) -> Proposal:
    if faults := outages(snapshot.osd_map) or _unclean(snapshot):
        return Proposal(obstacles=faults)
    crush = Crush(snapshot.crush)
    osds = find_osds(snapshot, crush, room, device_class)
    layout, settings = (
        GroupLayout(osds, find_groups(snapshot, crush)),
        settings_of(snapshot.osd_map),
    )
    held = originals.held(settings)
    lowered = {int(key.target.removeprefix("osd.")) for key in held if key.setting == AFFINITY}
    remapped = [key.target for key in held if key.setting == UPMAP]
    search = Search(room, layout, node_targets(room, layout, policy), lowered)
    start = _Stage(room, layout, [], [])

    search.steer_primaries()
    reads = _Stage(room, layout, list(_affinities(layout, crush, settings)), [])
    moves = search.remap(snapshot.osd_map.upmaps, remapped, upmaps_max - len(remapped))
    both = _Stage(room, layout, [*reads.changes, *_upmaps(moves, settings)], moves)

    best = reads if search.relieved or reads.rise_c <= start.rise_c - _GAIN_MIN_C else start
    if moves and _repays(room, osds, both, [best, reads]):
        best = both
    obstacles = list(_conflicts(snapshot, bool(best.moves or remapped))) if best.changes else []
    return _proposal(room, start, best, osds.notes, obstacles)


class _Stage:
    """The room as some changes would leave it."""

    def __init__(
        self, room: EngineRoom, layout: GroupLayout, changes: list[SettingChange], moves: list[Move]
    ) -> None:
        self.changes, self.moves = changes, moves
        self.added_w = layout.added_w(len(room.site.nodes))
        load = np.array(layout.load)[layout.osds.steered]
        self.busiest = float(load.max())
        self.waiting = float((load / (1 - load).clip(0.01)).sum())
        """Requests in the queues, to which the mean response time is proportional."""
        self.rise_c = float((room.site.rise_c_per_w @ (room.idle_w + self.added_w)).max())


def _proposal(
    room: EngineRoom, start: _Stage, end: _Stage, notes: list[str], obstacles: list[str]
) -> Proposal:
    moved_bytes = sum(move.group.size_bytes for move in end.moves)
    slowdown = end.waiting / start.waiting if start.waiting else 1.0
    busiest = [start.busiest, end.busiest]
    figures = {"moved_bytes": moved_bytes, "slowdown": slowdown, "max_utilization": busiest}
    price = (
        f"the plan moves {format_bytes(moved_bytes)}; in the model, responses take {slowdown:.2f} "
        f"times as long, and the busiest OSD goes from {start.busiest:.0%} to {end.busiest:.0%}"
    )
    forecast = room.forecast(start.added_w, end.added_w)
    return Proposal(end.changes, forecast, [*notes, price], obstacles, figures=figures)


def _repays(room: EngineRoom, osds: Osds, stage: _Stage, rivals: list[_Stage]) -> bool:
    """Whether the moves save more, within `placement.payback_s`, than their copying takes."""
    climate = cool(room.site, room.idle_w + np.array([s.added_w for s in (stage, *rivals)]))
    total_w = climate.it_w + climate.cooling_w
    byte_j = osds.byte_s * osds.busy_w
    cost_j = sum(m.group.size_bytes * (byte_j[m.source] + byte_j[m.target]) for m in stage.moves)
    return bool((total_w[1:].min() - total_w[0]) * room.site.spec.placement.payback_s > cost_j)


def _affinities(layout: GroupLayout, crush: Crush, settings: Settings) -> Iterator[SettingChange]:
    for osd in np.flatnonzero((layout.osds.affinity > 0) != layout.willing).tolist():
        key, willing = Key(AFFINITY, f"osd.{osd}"), layout.willing[osd]
        reason = f"{'more' if willing else 'fewer'} reads on {crush.host[osd]}"
        yield SettingChange(*key, settings[key], str(int(willing)), reason)


def _upmaps(moves: list[Move], settings: Settings) -> Iterator[SettingChange]:
    for group, source, target, pairs in moves:
        key = Key(UPMAP, group.name)
        reason = f"{format_bytes(group.size_bytes)} from osd.{source} to osd.{target}"
        yield SettingChange(*key, settings.get(key, ""), _text(pairs), reason)


def _unclean(snapshot: CephDumps) -> list[str]:
    if not snapshot.groups.pg_ready:
        return ["the manager has yet to hear from every placement group"]
    states = {
        stat.pgid: stat.state
        for stat in snapshot.groups.pg_stats
        if not {"active", "clean"} <= (flags := set(stat.state.split("+")))
        or flags & {"remapped", "stale", "inconsistent"}
    }
    listing = abridged(f"{name} is {state}" for name, state in states.items())
    return [f"the cluster is degraded or still moving data: {listing}"] if states else []


def _conflicts(snapshot: CephDumps, remaps: bool) -> Iterator[str]:
    balancer, osd_map = snapshot.balancer, snapshot.osd_map
    if balancer.active and balancer.mode != "none" and (remaps or "read" in balancer.mode):
        yield f"the balancer, in mode {balancer.mode}, would undo this; run `ceph balancer off`"
    if remaps and (flags := _HALTING_FLAGS & set(osd_map.flags.split(","))):
        yield f"no data can move while {abridged(sorted(flags))} is set; give --upmaps 0"
    # Releases are named in alphabetical order.
    client = osd_map.require_min_compat_client
    if remaps and (client < "luminous" or client in ("unknown", "???")):
        yield "upmaps need `ceph osd set-require-min-compat-client luminous`; or give --upmaps 0"


def _text(pairs: Pairs) -> str:
    return " ".join(f"{source} {target}" for source, target in pairs)
