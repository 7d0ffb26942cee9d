"""Brings nodes toward their target loads, one affinity or one upmap at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from master.engines.ceph.cluster import PlacementGroup
from master.engines.ceph.layout import GroupLayout, Shift
from master.engines.ceph.targets import load_limit
from master.engines.room import ELSEWHERE, EngineRoom
from tiger.arrays import Floats

_PASSES = 3
_SOURCES_TRIED, _GROUPS_TRIED, _TARGETS_TRIED = 16, 4, 64
_NOISE = 1e-12
# Measured loads wander, so a smaller fall in overload is no reason to change anything.
_RELIEF_MIN = 0.02

Pairs = list[tuple[int, int]]


class Move(NamedTuple):
    group: PlacementGroup
    source: int
    target: int
    pairs: Pairs
    """The group's whole upmap afterwards."""


class Search:
    def __init__(
        self, room: EngineRoom, layout: GroupLayout, target: Floats, lowered: set[int]
    ) -> None:
        """`lowered` holds the OSDs whose affinities an earlier plan set to 0."""
        osds, nodes = layout.osds, len(room.site.nodes)
        load = np.array(layout.load)
        self._layout, self._node = layout, osds.node.tolist()
        self._excess = (osds.by_node(load, nodes) - target).tolist()
        self._count = osds.by_node(osds.steered, nodes).clip(1).tolist()
        self._hot = (room.hot[osds.node] & osds.steered).tolist()
        self._lowered = lowered
        self._limit = load_limit(room.site, layout.load_if_toggled(lowered)[osds.steered].max())
        self._limit_max = room.site.spec.service.max_utilization
        self.relieved = False
        """Whether a change took load off a hot or overloaded OSD."""

    def steer_primaries(self) -> None:
        """Affinities that the operator has set are left alone."""
        osds = self._layout.osds
        free = [
            o
            for o in np.flatnonzero(osds.steered).tolist()
            if osds.affinity[o] == 1 or o in self._lowered
        ]
        for _ in range(_PASSES):
            if not sum(self._try_toggle(osd) for osd in self._most_over(free)):
                break

    def remap(self, upmaps: dict[str, Pairs], settled: Collection[str], most: int) -> list[Move]:
        """Make the best of a few moves, up to `most` times, and no two in one group."""
        layout, moves, taken = self._layout, list[Move](), set(settled)
        room_bytes, steered = layout.osds.room_bytes.copy(), np.flatnonzero(layout.osds.steered)
        while len(moves) < most:
            ranked = self._most_over(steered.tolist())
            options = self._moves(ranked, upmaps, taken, room_bytes)
            _, move, shift = max(options, key=lambda option: option[0], default=(0, None, {}))
            if move is None:
                break
            layout.move(move.group, move.source, move.target, shift)
            self._account(shift)
            room_bytes[move.target] -= move.group.size_bytes
            taken.add(move.group.name)
            moves.append(move)
        return moves

    def _try_toggle(self, osd: int) -> bool:
        layout, hot = self._layout, self._hot[osd]
        shift = layout.toggling(osd)
        if layout.willing[osd]:
            urgent = hot and bool(shift) and self._fits(shift, self._limit_max)
            wanted = self._fits(shift, self._limit)
        else:
            change = self._overload_change(shift)
            urgent, wanted = not hot and change < -_RELIEF_MIN, not hot and change <= 0
        if not urgent and not (wanted and self._gain(shift) > _NOISE):
            return False
        self.relieved |= urgent
        layout.toggle(osd, shift)
        self._account(shift)
        return True

    def _moves(
        self, ranked: list[int], upmaps: dict[str, Pairs], taken: set[str], room_bytes: Floats
    ) -> Iterator[tuple[float, Move, Shift]]:
        """From the OSDs furthest over their targets, to those furthest under."""
        layout = self._layout
        targets = [o for o in reversed(ranked) if layout.load[o] < self._limit and not self._hot[o]]
        for source in ranked[:_SOURCES_TRIED]:
            groups = [g for g in layout.groups_on[source] if g.rule and g.name not in taken]
            groups.sort(key=lambda group: -layout.load_on(group, source))
            for group in groups[:_GROUPS_TRIED]:
                assert group.rule
                allowed = (t for t in targets if group.rule.allows(group.osds, source, t))
                roomy = (t for t in allowed if group.size_bytes <= room_bytes[t])
                for target in islice(roomy, _TARGETS_TRIED):
                    pairs = merged(upmaps.get(group.name, []), source, target)
                    shift = layout.moving(group, source, target)
                    if pairs is None or not self._fits(shift, self._limit):
                        continue
                    if (gain := self._gain(shift)) > _NOISE:
                        yield gain, Move(group, source, target, pairs), shift
                        break

    def _most_over(self, osds: list[int]) -> list[int]:
        over = np.divide(self._excess, self._count)[self._layout.osds.node[osds]]
        order = np.lexsort((np.array(self._layout.load)[osds], over))
        return [osds[at] for at in order[::-1].tolist()]

    def _fits(self, shift: Shift, limit: float) -> bool:
        """No load goes past the limit, to a hot node, or to or from an OSD that is not steered."""
        load = self._layout.load
        return all(
            self._node[osd] != ELSEWHERE
            and (gain <= 0 or (load[osd] + gain <= limit and not self._hot[osd]))
            for osd, gain in shift.items()
        )

    def _overload_change(self, shift: Shift) -> float:
        load, limit = self._layout.load, self._limit
        return sum(max(load[o] + gain, limit) - max(load[o], limit) for o, gain in shift.items())

    def _gain(self, shift: Shift) -> float:
        """The fall in the squared distance of nodes from their targets."""
        by_node = defaultdict[int, float](float)
        for osd, gain in shift.items():
            by_node[self._node[osd]] += gain
        by_node.pop(ELSEWHERE, None)
        return -sum(d * (2 * self._excess[n] + d) / self._count[n] for n, d in by_node.items())

    def _account(self, shift: Shift) -> None:
        for osd, gain in shift.items():
            if self._node[osd] != ELSEWHERE:
                self._excess[self._node[osd]] += gain


def merged(pairs: Pairs, source: int, target: int) -> Pairs | None:
    """A group's upmap with one more move, since a new list replaces the old. None if it chains."""
    origin = next((first for first, last in pairs if last == source), source)
    others = [pair for pair in pairs if pair[1] != source]
    if any(osd in pair for pair in others for osd in (origin, target)):
        return None
    return others if origin == target else [*others, (origin, target)]
