"""What the master knows of its nodes and volumes, all of it from heartbeats."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from master.catalogue.records import Blob, Replica
from monitor.control.estimator import VolumeLoad, decay
from monitor.control.reads import ASLEEP, CROWDED, READY, UNREADABLE, WAKING
from tiger import disk
from tiger.arrays import Bools, Floats
from tiger.errors import ConflictError, InputError
from tiger.placement.problem import Conditions
from tiger.site.model import Site
from tiger.wire.messages import Heartbeat, NodeReport, VolumeReport, node_of, place_of

log = logging.getLogger(__name__)

_STANDING = {"spinning_up": WAKING, "spinning_down": ASLEEP, "asleep": ASLEEP}
_WATTS_SPAN_S = 1.0


@dataclass
class Member:
    url: str
    node_id: str
    heard_s: float
    joules: float
    model_s: float
    """When `joules` was read."""
    online: bool = True
    clock_s: float = 0.0
    """Its own model time at its last heartbeat."""


class Fleet:
    """Arrays have an entry for each volume of the site, in its order."""

    def __init__(self, site: Site, now_s: float = 0.0) -> None:
        self.site, count = site, len(site.volumes)
        self.places = list(map(place_of, site.volumes.node.tolist(), site.volumes.index.tolist()))
        self.volume_at = {place: volume for volume, place in enumerate(self.places)}
        self.domain_at = dict(zip(self.places, site.failure_domain.tolist(), strict=True))
        self.members: dict[int, Member] = {}
        self.reports: list[VolumeReport | None] = [None] * count
        self.node_w = site.node_w(site.volumes["idle_w"])
        self.online, self.hot, self.draining, self.crowded = np.zeros((4, count), bool)
        self.awake = np.ones(count, bool)
        self.starts_left, self.free_bytes, self._measured_load = np.zeros((3, count))
        self.expected_load = np.zeros(count)
        """What the last plan, and files placed since, should bring. It fades with time."""
        self.reserved_bytes = np.zeros(count)
        """Promised to uploads and moves that are under way."""
        self.lost: set[int] = set()
        """Places that have been away long enough for their copies to be made again."""
        self.arrivals = 0
        """Counts volumes that came online, or were emptied, as a replaced disk is."""
        self.standing: dict[int, int] = {}
        """How each online place stands for a read, as `monitor.control.reads` ranks it."""
        self._landed_bytes = np.zeros((2, count))  # written since the last two heartbeats
        self._down_since_s = np.full(count, asyncio.get_running_loop().time())
        self._active_s, self._busy_s = np.zeros((2, count))
        self._load = VolumeLoad(count, site.spec.migration.half_life_s, now_s)
        self._loaded_s = now_s

    def hear(self, beat: Heartbeat) -> None:
        now_s = asyncio.get_running_loop().time()
        for report in beat.nodes:
            self._check(report, beat.url)
        for report in beat.nodes:
            member = self.members.get(report.node)
            if member is None or not member.online:
                log.info("node %d is online at %s", report.node, beat.url)
                member = Member(beat.url, report.node_id, now_s, report.joules, inf)
                self.members[report.node] = member
            member.url, member.heard_s, member.clock_s = beat.url, now_s, beat.model_s
            volumes = [self._note(volume) for volume in report.volumes]
            self._landed_bytes[0, volumes] = self._landed_bytes[1, volumes]
            self._landed_bytes[1, volumes] = 0
            self._measure(member, report, volumes, beat.model_s)
            self.rank(volumes)

    def review(self) -> None:
        """Notice silent nodes, and volumes that have been away too long."""
        now_s, store = asyncio.get_running_loop().time(), self.site.spec.store
        for node, member in self.members.items():
            if member.online and now_s - member.heard_s > 2 * store.heartbeat_s + 2:
                log.warning("node %d is offline", node)
                member.online = False
                volumes = np.flatnonzero(self.site.volumes.node == node)
                self.online[volumes] = False
                self.rank(volumes.tolist())
        self._down_since_s[self.online] = now_s
        away = np.flatnonzero(now_s - self._down_since_s > store.repair_after_s)
        self.lost = {self.places[volume] for volume in away.tolist()}

    def update_load(self, now_s: float) -> None:
        self._measured_load = self._load.update(self._busy_s, now_s)
        elapsed_s, self._loaded_s = max(now_s - self._loaded_s, 0.0), now_s
        self.expected_load *= decay(elapsed_s, self.site.spec.migration.half_life_s)

    def rank(self, volumes: Iterable[int]) -> None:
        """Refresh `standing`, after a change to these volumes."""
        for volume in volumes:
            report = self.reports[volume]
            if report is None or not self.online[volume]:
                self.standing.pop(self.places[volume], None)
            elif self.hot[volume]:
                self.standing[report.place] = UNREADABLE
            else:
                ready = CROWDED if self.crowded[volume] else READY
                self.standing[report.place] = _STANDING.get(report.state, ready)

    def url(self, place: int) -> str:
        return self.members[node_of(place)].url

    def urls(self, places: Iterable[int]) -> dict[int, str]:
        return {node: self.members[node].url for node in sorted(set(map(node_of, places)))}

    def online_urls(self) -> list[str]:
        return sorted({member.url for member in self.members.values() if member.online})

    def sound(self, blob: Blob) -> list[Replica]:
        """The replicas that are undamaged and not lost. One that is briefly away still counts."""
        known, lost = self.volume_at, self.lost
        return [r for r in blob.replicas if not (r.damaged or r.place in lost) and r.place in known]

    def staying(self, blob: Blob) -> list[Replica]:
        """The sound replicas that are not being drained, at most one from each failure domain."""
        by_domain: dict[int, Replica] = {}
        for replica in self.sound(blob):
            if not self.draining[self.volume_at[replica.place]]:
                by_domain.setdefault(self.domain_at[replica.place], replica)
        return list(by_domain.values())

    @property
    def utilization(self) -> Floats:
        return np.maximum(self._measured_load, self.expected_load)

    @property
    def writable(self) -> Bools:
        return self.online & ~(self.hot | self.draining)

    @property
    def room_bytes(self) -> Floats:
        promised_bytes = self.reserved_bytes + self._landed_bytes.sum(axis=0)
        return np.asarray(np.maximum(self.free_bytes - promised_bytes, 0))

    def largest_room_bytes(self, among: Bools) -> Floats:
        """For each failure domain, the most room on any of these volumes; -1 if it has none."""
        domain = self.site.failure_domain
        most_bytes = np.full(domain.max() + 1, -1.0)
        np.maximum.at(most_bytes, domain[among], self.room_bytes[among])
        return most_bytes

    @property
    def settling(self) -> bool:
        """Whether `room_bytes` may count recent writes twice, until the next heartbeats."""
        return bool(self._landed_bytes[:, self.online].any())

    def reserve(self, volumes: Sequence[int], size_bytes: Sequence[int]) -> None:
        self.reserved_bytes += self._by_volume(volumes, size_bytes)

    def release(self, volumes: Sequence[int], size_bytes: Sequence[int]) -> None:
        """End a reservation. Its bytes count until heartbeats have shown whether they landed."""
        released_bytes = self._by_volume(volumes, size_bytes)
        self.reserved_bytes -= released_bytes
        self._landed_bytes[1] += released_bytes

    def conditions(self, now_s: float, inlet_c: Floats | None = None) -> Conditions:
        return Conditions(
            stored_bytes=self.site.volumes.capacity_bytes - self.room_bytes,
            utilization=self.utilization,
            writable=self.writable,
            readable=self.online & ~self.hot,
            awake=self.awake.copy(),
            starts_left=self.starts_left.copy(),
            inlet_c=inlet_c,
            now_s=now_s,
        )

    def _by_volume(self, volumes: Sequence[int], amounts: Sequence[int]) -> Floats:
        return np.asarray(np.bincount(np.array(volumes, int), amounts, len(self.places)), float)

    def _check(self, report: NodeReport, url: str) -> None:
        if any(volume.place not in self.volume_at for volume in report.volumes):
            raise InputError(f"node {report.node} has volumes that the master's site file lacks")
        member = self.members.get(report.node)
        if member and member.online and member.node_id != report.node_id and member.url != url:
            raise ConflictError(f"node {report.node} already runs at {member.url}")

    def _note(self, report: VolumeReport) -> int:
        volume = self.volume_at[report.place]
        last, self.reports[volume] = self.reports[volume], report
        emptied = last is not None and last.stored_bytes > 0 == report.stored_bytes
        self.arrivals += report.health == "ok" and (emptied or not self.online[volume])
        self.online[volume] = report.health == "ok"
        self.awake[volume] = _STANDING.get(report.state) != ASLEEP
        self.free_bytes[volume], self.starts_left[volume] = report.free_bytes, report.starts_left
        return volume

    def _measure(
        self, member: Member, report: NodeReport, volumes: list[int], model_s: float
    ) -> None:
        """Turn counters into watts and utilisation. A node that is away keeps its last watts."""
        span_s = model_s - member.model_s
        if 0 <= span_s < _WATTS_SPAN_S:
            return
        active_s = np.array([volume.seconds[disk.ACTIVE] for volume in report.volumes])
        if span_s > 0 and report.joules >= member.joules:
            self.node_w[report.node] = (report.joules - member.joules) / span_s
            self._busy_s[volumes] += np.maximum(active_s - self._active_s[volumes], 0)
        member.joules, member.model_s, self._active_s[volumes] = report.joules, model_s, active_s
