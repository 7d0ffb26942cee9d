"""Which OSD carries which load, and how that changes with an affinity or an upmap."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from master.engines.ceph.cluster import Osds, PlacementGroup
from tiger.arrays import Floats

Shift = dict[int, float]
"""Utilisation gained, by OSD."""


class GroupLayout:
    """Ceph's primary is the first OSD, in CRUSH's order, that does not decline; else the first.

    An OSD declines a share of its groups that is picked by a hash. Planned affinities are all or
    nothing, so that it is known which groups each change hands on, and to whom.
    """

    def __init__(self, osds: Osds, groups: list[PlacementGroup]) -> None:
        self.osds = osds
        self.willing: list[bool] = (osds.affinity > 0).tolist()
        self.groups_on: list[list[PlacementGroup]] = [[] for _ in self.willing]
        self._access_s: list[float] = osds.access_s.tolist()
        self._byte_s: list[float] = osds.byte_s.tolist()
        self.load = [0.0] * len(self.willing)
        for number, group in enumerate(groups):
            self._guess_order(group.osds, number)
            for osd in group.osds:
                self.groups_on[osd].append(group)
                self.load[osd] += self.utilization(group.writes, osd)
        self.write_load = np.array(self.load)
        """What no affinity can shift."""
        for group in groups:
            primary = self.primary(group.osds)
            self.load[primary] += self.utilization(group.reads, primary)

    def primary(self, osds: list[int]) -> int:
        for osd in osds:
            if self.willing[osd]:
                return osd
        return osds[0]

    def utilization(self, traffic: tuple[float, float], osd: int) -> float:
        return traffic[0] * self._access_s[osd] + traffic[1] * self._byte_s[osd]

    def load_on(self, group: PlacementGroup, osd: int) -> float:
        serves = self.primary(group.osds) == osd
        return self.utilization(group.writes, osd) + serves * self.utilization(group.reads, osd)

    def added_w(self, nodes: int) -> Floats:
        return self.osds.by_node(np.minimum(self.load, 1) * self.osds.busy_w, nodes)

    def load_if_toggled(self, osds: Collection[int]) -> Floats:
        loads = []
        for _ in range(2):  # the second pass puts them back
            for osd in osds:
                self.toggle(osd, self.toggling(osd))
            loads.append(np.array(self.load))
        return loads[0]

    def toggling(self, osd: int) -> Shift:
        groups, shift = self.groups_on[osd], defaultdict[int, float](float)
        before = [self.primary(group.osds) for group in groups]
        self.willing[osd] ^= True
        for group, old in zip(groups, before, strict=True):
            if (new := self.primary(group.osds)) != old:
                shift[old] -= self.utilization(group.reads, old)
                shift[new] += self.utilization(group.reads, new)
        self.willing[osd] ^= True
        return shift

    def moving(self, group: PlacementGroup, source: int, target: int) -> Shift:
        shift = defaultdict[int, float](float)
        old, new = self.primary(group.osds), self.primary(_swapped(group.osds, source, target))
        shift[source] -= self.utilization(group.writes, source)
        shift[target] += self.utilization(group.writes, target)
        if new != old:
            shift[old] -= self.utilization(group.reads, old)
            shift[new] += self.utilization(group.reads, new)
        return shift

    def toggle(self, osd: int, shift: Shift) -> None:
        self.willing[osd] ^= True
        self._add(shift)

    def move(self, group: PlacementGroup, source: int, target: int, shift: Shift) -> None:
        group.osds = _swapped(group.osds, source, target)
        self.groups_on[source] = [other for other in self.groups_on[source] if other is not group]
        self.groups_on[target].append(group)
        self._add(shift)

    def _add(self, shift: Shift) -> None:
        for osd, gain in shift.items():
            self.load[osd] += gain

    def _guess_order(self, osds: list[int], draw: int) -> None:
        """Ceph lists the primary first, which hides how many of those that declined led it."""
        declined = 0
        while declined + 1 < len(osds) and not self.willing[osds[declined + 1]]:
            declined += 1
        if declined and self.willing[osds[0]]:
            osds.insert(draw % (declined + 1), osds.pop(0))


def _swapped(osds: Iterable[int], source: int, target: int) -> list[int]:
    return [target if osd == source else osd for osd in osds]
