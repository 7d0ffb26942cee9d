"""A Ceph cluster in the site's terms: OSDs on nodes, and the load of each placement group."""

from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from master.engines.ceph.crush import Crush, Rule
from master.engines.ceph.dumps import CephDumps
from master.engines.room import ELSEWHERE, EngineRoom, unlisted_note
from tiger.arrays import Bools, Floats, Ints
from tiger.errors import InputError, unknown

# Moves stop this far short of the fullness at which Ceph first warns.
_FULLNESS_MARGIN = 0.05
_counters = attrgetter("num_read", "num_read_kb", "num_write", "num_write_kb")


@dataclass(frozen=True, eq=False)
class Osds:
    """Arrays by OSD id."""

    node: Ints
    """`ELSEWHERE` for all that are not steered: another class, another room, or out."""
    affinity: Floats
    room_bytes: Floats
    access_s: Floats
    byte_s: Floats
    busy_w: Floats
    """What full load adds to idle power."""
    notes: list[str]

    @property
    def steered(self) -> Bools:
        return np.asarray(self.node != ELSEWHERE)

    def by_node(self, values: Floats | Bools, nodes: int) -> Floats:
        return np.asarray(np.bincount(self.node[self.steered], values[self.steered], nodes), float)


@dataclass(slots=True)
class PlacementGroup:
    name: str
    osds: list[int]
    size_bytes: int
    reads: tuple[float, float]
    """Requests and bytes a second that fall on the primary alone."""
    writes: tuple[float, float]
    """Those that fall on every OSD."""
    rule: Rule | None
    """None if the group must not be remapped."""


def find_osds(
    snapshot: CephDumps, crush: Crush, room: EngineRoom, device_class: str | None
) -> Osds:
    osd_map, site = snapshot.osd_map, room.site
    count = max((osd.osd for osd in osd_map.osds), default=0) + 1
    working = [osd.osd for osd in osd_map.osds if osd.is_in and osd.osd in crush.host]
    classes = Counter(crush.device_class.get(osd, "") for osd in working)
    if device_class is None:
        device_class = (
            "hdd" if "hdd" in classes else max(classes, key=classes.__getitem__, default="")
        )
    elif device_class not in classes:
        raise InputError(unknown("device class", device_class, classes))
    chosen = [osd for osd in working if crush.device_class.get(osd, "") == device_class]
    hosts = [crush.host[osd] for osd in chosen]
    node, affinity, room_bytes = np.full(count, ELSEWHERE), np.ones(count), np.zeros(count)
    node[chosen] = room.locate(hosts)
    for osd in chosen:
        if node[osd] != ELSEWHERE and node[osd] not in site.volumes.node:
            raise InputError(f"the site gives no disk to {crush.host[osd]}, which has OSDs")
    affinity[[osd.osd for osd in osd_map.osds]] = [osd.primary_affinity for osd in osd_map.osds]
    fullest = min(osd_map.nearfull_ratio, osd_map.backfillfull_ratio) - _FULLNESS_MARGIN
    for space in snapshot.usage.nodes:
        if 0 <= space.id < count:
            room_bytes[space.id] = 1024 * (space.kb * fullest - space.kb_used)
    notes = unlisted_note(hosts, node[chosen])
    if len(classes) > 1:
        notes.append(f"only OSDs of class {device_class} are steered")
    # Each OSD is one volume of its node, and a node's volumes are alike.
    volumes, volume = site.volumes, site.volumes.node.searchsorted(node)
    access_s, byte_s = volumes["access_s"][volume], 1 / volumes["transfer_bytes_s"][volume]
    busy_w = (volumes["active_w"] - volumes["idle_w"])[volume]
    return Osds(node, affinity, room_bytes, access_s, byte_s, busy_w, notes)


def find_groups(snapshot: CephDumps, crush: Crush) -> list[PlacementGroup]:
    osd_map, known = snapshot.osd_map, {osd.osd for osd in snapshot.osd_map.osds}
    pools = {str(pool.pool): pool for pool in osd_map.pools}
    pinned = {pg.pgid for pg in (*osd_map.pg_upmap, *osd_map.pg_upmap_primaries)}
    groups = []
    for stat, rates in zip(snapshot.groups.pg_stats, _rates(snapshot).tolist(), strict=True):
        name, osds = stat.pgid, list(stat.up)
        pool = pools.get(name.partition(".")[0])
        if pool is None or not osds or not known.issuperset(osds):
            raise InputError(f"placement group {name} does not fit the OSD map; read both again")
        reads, writes = (rates[0], rates[1]), (rates[2], rates[3])
        rule = None if pool.resizing or name in pinned else crush.rules.get(pool.crush_rule)
        if not pool.replicated:
            # Erasure-coded requests touch the shards wherever the primary is.
            writes = rates[0] + rates[2], (rates[1] + rates[3]) / len(osds)
            reads, rule = (0.0, 0.0), None
        groups.append(PlacementGroup(name, osds, stat.stat_sum.num_bytes, reads, writes, rule))
    return groups


def _rates(snapshot: CephDumps) -> Floats:
    """Each group's `_counters` a second, with sizes in bytes. A split sets counters back."""
    earlier, later = snapshot.earlier.pg_stats, snapshot.groups.pg_stats
    if not earlier or not later:
        return np.zeros((len(later), 4))
    began, ended = (max(s.last_fresh.timestamp() for s in stats) for stats in (earlier, later))
    if ended < began:
        raise InputError("the statistics of the placement groups are older than the earlier ones")
    first = {stat.pgid: stat for stat in earlier}
    start, end = (
        np.array([_counters(stat.stat_sum) for stat in stats], float)
        for stats in ([first.get(stat.pgid, stat) for stat in later], later)
    )
    return np.asarray((end - start).clip(0) * [1, 1024, 1, 1024] / (ended - began or np.inf))
