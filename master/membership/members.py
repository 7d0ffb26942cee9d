"""How each node and volume is now, from the topology and from heartbeats."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from master.catalogue.records import Blob
from monitor.control.reads import ASLEEP, CROWDED, READY, UNREADABLE, WAKING
from tiger.arrays import Bools
from tiger.errors import ConflictError
from tiger.redundancy import Outlook, Safety, assess
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.topology.places import node_of
from tiger.wire.messages import Heartbeat, NodeReport, Source, VolumeReport

log = logging.getLogger(__name__)

_SAFETIES_MAX = 8192
_STANDING = {"spinning_up": WAKING, "spinning_down": ASLEEP, "asleep": ASLEEP}


@dataclass
class Member:
    url: str
    report: NodeReport
    heard_s: float
    clock_s: float
    """Its own model time at its last heartbeat."""
    online: bool = True


class Members:
    """Arrays have an entry for each volume of `site`. Only this class changes them."""

    def __init__(self, site: Site) -> None:
        self.nodes: dict[int, Member] = {}
        self.reports: dict[int, VolumeReport] = {}
        self.standing: dict[int, int] = {}
        """How each online place stands for a read, as `monitor.control.reads` ranks it."""
        self.outlooks: dict[int, Outlook] = {}
        self.lost: set[int] = set()
        """Places that have been away long enough for their copies to be made again."""
        self.held: set[int] = set()
        """Nodes that are held for maintenance. They take no writes, and are never lost."""
        self.strangers: set[int] = set()
        """Nodes that have reported though the topology lacks them."""
        self.on_arrival: Callable[[int], None] = lambda place: None
        """Hears of each volume that comes online, or is emptied, as a replaced disk is."""
        self._hot: set[int] = set()
        self._crowded: set[int] = set()
        self._away_since_s: dict[int, float] = {}
        self._servers: list[int] | None = None
        self._safeties: dict[tuple[int | None, ...], Safety] = {}
        self._fit(site)

    def carry_over(self, reindex: Reindex) -> None:
        self._fit(reindex.new)

    def _fit(self, site: Site) -> None:
        self.site, topology = site, site.topology
        self.places: list[int] = site.volumes.place.tolist()
        self.volume_at = {place: volume for volume, place in enumerate(self.places)}
        self._domains: list[int] = site.failure_domain.tolist()
        self.nodes = {n: one for n, one in self.nodes.items() if not topology.by_id[n].retired}
        self.draining_places = set(topology.places("draining"))
        self.draining, self.hot = self._mask(self.draining_places), self._mask(self._hot)
        self.online, self.awake, self._serviceable = np.zeros((3, len(self.places)), bool)
        for table in (self.reports, self.standing, self.outlooks, self._away_since_s):
            for place in table.keys() - self.volume_at.keys():
                del table[place]
        self._safeties.clear()
        self._copies = topology.copies
        self.lost &= self.volume_at.keys()
        self._refresh(self.places)

    def hear(self, beat: Heartbeat) -> list[NodeReport]:
        """Gives the reports of the nodes and volumes that the topology has."""
        now_s = asyncio.get_running_loop().time()
        self.strangers |= {r.node for r in beat.nodes if r.node not in self.site.topology.by_id}
        known = [report for report in map(self._known_part, beat.nodes) if report]
        for report in known:
            old = self.nodes.get(report.node)
            if old and old.online and old.report.node_id != report.node_id and old.url != beat.url:
                raise ConflictError(f"node {report.node} already runs at {old.url}")
        for report in known:
            if not ((old := self.nodes.get(report.node)) and old.online):
                log.info("node %d is online at %s", report.node, beat.url)
            self.nodes[report.node] = Member(beat.url, report, now_s, beat.model_s)
            for volume in report.volumes:
                last, self.reports[volume.place] = self.reports.get(volume.place), volume
                emptied = last is not None and last.stored_bytes > 0 == volume.stored_bytes
                arrived = emptied or volume.place not in self.standing
                if volume.health == "ok" and arrived:
                    self.on_arrival(volume.place)
            self._refresh(volume.place for volume in report.volumes)
        return known

    def review(self, wall_s: float) -> None:
        """Notice silent nodes, holds that have ended, and volumes that have been away too long."""
        now_s, store = asyncio.get_running_loop().time(), self.site.spec.store
        held = {node.id for node in self.site.topology.live_nodes if node.held_until_s > wall_s}
        changed, self.held = held ^ self.held, held
        for node, member in self.nodes.items():
            if member.online and now_s - member.heard_s > 2 * store.heartbeat_s + 2:
                log.warning("node %d is offline", node)
                member.online = False
                changed.add(node)
        if changed:
            self._refresh([place for place in self.places if node_of(place) in changed])
        lost = {
            place
            for place, since_s in self._away_since_s.items()
            if now_s - since_s > store.repair_after_s and node_of(place) not in held
        }
        self.set_lost(lost)

    def set_lost(self, lost: set[int]) -> None:
        changed, self.lost = lost ^ self.lost, lost
        self._refresh(changed)

    def set_hot(self, hot: Bools) -> None:
        old, self._hot, self.hot = self._hot, self._places_of(hot), hot
        self._refresh(old ^ self._hot)

    def set_crowded(self, crowded: Bools) -> None:
        old, self._crowded = self._crowded, self._places_of(crowded)
        self._refresh(old ^ self._crowded)

    def safety(self, blob: Blob) -> Safety:
        """Blobs that lie alike share one answer, which must not be changed."""
        wanted, extra = self.copies_wanted(blob), blob.extra
        key = [wanted, extra and (~extra.place if extra.damaged else extra.place)]
        for place, _, damaged in blob.replicas:
            key.append(~place if damaged else place)
        if (safety := self._safeties.get(shape := tuple(key))) is None:
            if len(self._safeties) >= _SAFETIES_MAX:
                self._safeties.clear()
            safety = assess(blob.replicas, self.outlooks, wanted, extra)
            self._safeties[shape] = safety
        return safety

    def copies_wanted(self, blob: Blob) -> int:
        if (coding := blob.coding) is None:
            return self._copies
        return max(coding.copies, self._copies) if coding.copies > 1 else coding.copies

    def can_do_without_parity(self, blob: Blob) -> bool:
        if not blob.name:
            return True
        safe = self.standing.keys() & self.safety(blob).staying
        return not blob.is_coded and len(safe) >= self.site.topology.copies

    def sources(self, blob: Blob) -> list[Source]:
        """Its online copies, the readiest first. A damaged one may have the only good block."""
        ranked = sorted(
            (self.standing[place] + UNREADABLE * damaged, place)
            for place, _, damaged in blob.stored
            if place in self.standing
        )
        return [Source(self.url(place), place) for _, place in ranked]

    @property
    def writable(self) -> Bools:
        """A held node takes writes only where they could not be made without it."""
        usable = self.online & ~(self.hot | self.draining)
        if self.held and self.domain_count(usable & self._serviceable) >= self.site.spec.min_copies:
            return usable & self._serviceable
        return usable

    def domain_count(self, among: Bools) -> int:
        return int(np.count_nonzero(np.bincount(self.site.failure_domain[among])))

    def url(self, place: int) -> str:
        return self.nodes[node_of(place)].url

    def urls(self, places: Iterable[int]) -> dict[int, str]:
        return {node: self.nodes[node].url for node in sorted(set(map(node_of, places)))}

    def online_nodes(self) -> set[int]:
        return {node for node, member in self.nodes.items() if member.online}

    def some_nodes(self, count: int, turn: int) -> list[int]:
        """Online nodes that are in different processes. Each `turn` starts at the next one."""
        if self._servers is None:
            self._servers = [*{self.nodes[n].url: n for n in sorted(self.online_nodes())}.values()]
        servers = self._servers
        return [servers[(turn + at) % len(servers)] for at in range(min(count, len(servers)))]

    def online_urls(self) -> list[str]:
        return sorted({member.url for member in self.nodes.values() if member.online})

    def spread_urls(self) -> list[str]:
        """Every online datanode, with one from each rack first."""
        topology = self.site.topology
        by_rack = {
            topology.by_id[node].slot // topology.nodes_per_rack: self.nodes[node].url
            for node in sorted(self.online_nodes())
        }
        return list(dict.fromkeys([*by_rack.values(), *self.online_urls()]))

    def _known_part(self, report: NodeReport) -> NodeReport | None:
        node = self.site.topology.by_id.get(report.node)
        if node is None or node.retired:
            return None
        return report._replace(volumes=[v for v in report.volumes if v.place in self.volume_at])

    def _refresh(self, places: Iterable[int]) -> None:
        now_s = asyncio.get_running_loop().time()
        self._servers = None
        for place in places:
            if (volume := self.volume_at.get(place)) is None:
                continue
            report, node = self.reports.get(place), node_of(place)
            online = report is not None and report.health == "ok" and self.nodes[node].online
            standing = _STANDING.get(report.state if report else "", READY)
            self.online[volume], self.awake[volume] = online, standing != ASLEEP
            self._serviceable[volume] = node not in self.held
            if online:
                crowded = standing == READY and place in self._crowded
                ranked = CROWDED if crowded else standing
                self.standing[place] = UNREADABLE if place in self._hot else ranked
                self._away_since_s.pop(place, None)
            else:
                self.standing.pop(place, None)
                self._away_since_s.setdefault(place, now_s)
            lost, draining = place in self.lost and not online, place in self.draining_places
            outlook = Outlook(self._domains[volume], online, lost, draining)
            if self.outlooks.get(place) != outlook:
                self.outlooks[place] = outlook
                self._safeties.clear()

    def _mask(self, places: set[int]) -> Bools:
        return np.isin(self.site.volumes.place, list(places))

    def _places_of(self, mask: Bools) -> set[int]:
        return set(self.site.volumes.place[mask].tolist())
