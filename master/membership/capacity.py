"""The room on each volume, what has been promised of it, and how busy each is."""

from collections.abc import Sequence
from math import inf

import numpy as np

from master.membership.members import Members
from monitor.control.estimator import VolumeLoad
from tiger import disk
from tiger.arrays import Bools, Floats
from tiger.placement.parity.groups import reserve_bytes
from tiger.placement.problem import Conditions
from tiger.site.reindex import Reindex
from tiger.wire.messages import NodeReport

_WATTS_SPAN_S = 1.0

Claims = tuple[Sequence[int], Sequence[int]]
"""Places, and the model bytes for each."""


class Capacity:
    """Arrays have an entry for each volume of the site. Only this class changes them."""

    def __init__(self, members: Members, now_s: float) -> None:
        self._members, self._site, count = members, members.site, len(members.places)
        self.node_w: dict[int, float] = {}
        """By node id. One that is away keeps its last."""
        self._inlet_c: Floats | None = None
        self._rows = np.zeros((7, count))
        self._name_rows()
        self._meters: dict[int, tuple[float, float]] = {}
        """By node id: its joules, and its model time when they were read."""
        self.load = VolumeLoad(count, self._site.spec.migration.half_life_s, now_s)

    def carry_over(self, reindex: Reindex) -> None:
        self._rows = np.array([reindex.volumes(row) for row in self._rows])
        self._name_rows()
        self.load.carry_over(reindex)
        self._site, self._inlet_c = reindex.new, None

    def set_inlets(self, inlet_c: Floats | None) -> None:
        """None while no sensor has a fresh reading."""
        self._inlet_c = inlet_c

    def _name_rows(self) -> None:
        self._free_bytes, self._starts_left, self._active_s, self._busy_s = self._rows[:4]
        self._reserved_bytes = self._rows[4]
        self._landed_bytes = self._rows[5:]  # written since the last two heartbeats

    def hear(self, report: NodeReport, model_s: float) -> None:
        volumes = [self._members.volume_at[volume.place] for volume in report.volumes]
        self._free_bytes[volumes] = [volume.free_bytes for volume in report.volumes]
        self._starts_left[volumes] = [volume.starts_left for volume in report.volumes]
        self._landed_bytes[0, volumes] = self._landed_bytes[1, volumes]
        self._landed_bytes[1, volumes] = 0
        joules, read_s = self._meters.get(report.node, (0.0, inf))
        if 0 <= (span_s := model_s - read_s) < _WATTS_SPAN_S:
            return
        active_s = np.array([volume.seconds[disk.ACTIVE] for volume in report.volumes])
        if span_s > 0 and report.joules >= joules:
            self.node_w[report.node] = (report.joules - joules) / span_s
            self._busy_s[volumes] += np.maximum(active_s - self._active_s[volumes], 0)
        self._meters[report.node], self._active_s[volumes] = (report.joules, model_s), active_s

    def update_load(self, now_s: float) -> None:
        self.load.update(self._busy_s, now_s)

    @property
    def utilization(self) -> Floats:
        return self.load.utilization

    @property
    def room_bytes(self) -> Floats:
        promised_bytes = self._reserved_bytes + self._landed_bytes.sum(axis=0)
        return np.asarray(np.maximum(self._free_bytes - promised_bytes, 0))

    @property
    def open_bytes(self) -> Floats:
        """The room that new copies may take. The rest lets a full cluster code and reclaim."""
        return np.asarray(np.maximum(self.room_bytes - reserve_bytes(self._site), 0))

    @property
    def reserved_bytes(self) -> Floats:
        """Promised to uploads and moves that are under way."""
        return np.array(self._reserved_bytes)

    @property
    def settling(self) -> bool:
        """Whether `room_bytes` may count recent writes twice, until the next heartbeats."""
        return bool(self._landed_bytes[:, self._members.online].any())

    def largest_room_bytes(self, among: Bools) -> Floats:
        """For each failure domain, the most room on any of these volumes; -1 if it has none."""
        domain = self._site.failure_domain
        most_bytes = np.full(domain.max() + 1, -1.0)
        np.maximum.at(most_bytes, domain[among], self.open_bytes[among])
        return most_bytes

    def reserve(self, claims: Claims) -> None:
        self._reserved_bytes += self._by_volume(claims)

    def release(self, claims: Claims, written: bool = True) -> None:
        """End a reservation. Its bytes count until heartbeats have shown whether they landed."""
        released_bytes = self._by_volume(claims)
        self._reserved_bytes -= released_bytes
        self._landed_bytes[1] += released_bytes * written

    def conditions(self, now_s: float) -> Conditions:
        members = self._members
        return Conditions(
            stored_bytes=self._site.volumes.capacity_bytes - self.open_bytes,
            utilization=self.utilization,
            writable=members.writable,
            readable=members.online & ~members.hot,
            awake=members.awake.copy(),
            starts_left=self._starts_left.copy(),
            inlet_c=self._inlet_c,
            now_s=now_s,
        )

    def _by_volume(self, claims: Claims) -> Floats:
        """A volume that has been retired meanwhile falls past the end."""
        count, volume_at = len(self._members.places), self._members.volume_at
        volumes = np.array([volume_at.get(place, count) for place in claims[0]], int)
        return np.asarray(np.bincount(volumes, claims[1], count + 1)[:count], float)
