"""Chooses the copy that each read goes to."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from master.catalogue.records import Blob, Replica
from master.membership.members import Members
from monitor.control import reads
from monitor.control.controller import Controller
from monitor.control.reads import READY, UNREADABLE, WAKING


@dataclass
class Routed:
    """The reads of one tick, by the first blob of each file."""

    blobs: dict[str, Blob] = field(default_factory=dict)
    places: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Where each read was sent."""
    cold: list[tuple[str, int]] = field(default_factory=list)
    """The name and place of each that had to wait."""


class Routing:
    def __init__(self, members: Members, controller: Controller, rng: random.Random) -> None:
        self._members, self._controller, self._rng = members, controller, rng
        self._routed = Routed()
        self._reads = self._cold_reads = 0

    def route(self, blobs: list[Blob]) -> tuple[list[list[int]], bool]:
        """For each part of a file, its online places in order; and whether the read must wait."""
        draw, routed, name = self._rng.random(), self._routed, blobs[0].name
        self._reads += 1
        orders = [(self._with_extra if b.extra else self._read_order)(b, draw) for b in blobs]
        if not orders[0]:
            return orders, False
        routed.blobs[name] = blobs[0]
        routed.places[name].append(place := orders[0][0])
        standing = self._members.standing[place]
        if WAKING <= standing < UNREADABLE:
            routed.cold.append((name, place))
            self._cold_reads += 1
        return orders, standing >= WAKING

    def take_routed(self) -> Routed:
        routed, self._routed = self._routed, Routed()
        return routed

    def _read_order(self, blob: Blob, draw: float) -> list[int]:
        """A damaged copy goes last, since its other blocks may be the only good ones.

        While a sound copy is only offline, readers are left to wait for it.
        """
        standing = self._members.standing
        if len(blob.replicas) == 1:  # as under parity
            return [place] if (place := blob.replicas[0].place) in standing else []
        online = [replica for replica in blob.replicas if replica.place in standing]
        if len(online) < len(blob.replicas) and not all(r.damaged for r in blob.replicas):
            online = [replica for replica in online if not replica.damaged]
        if len(online) < 2:
            return [replica.place for replica in online]
        ranks = [UNREADABLE + 1 if damaged else standing[place] for place, _, damaged in online]
        if min(ranks) < UNREADABLE:
            ranks[self._choose(online, ranks, draw)] = READY - 1
        return [online[at].place for at in sorted(range(len(online)), key=ranks.__getitem__)]

    def _with_extra(self, blob: Blob, draw: float) -> list[int]:
        order = self._read_order(blob, draw)
        if not (blob.extra and self._members.safety(blob).extra_serves):
            return order
        extra = blob.extra.place
        standing, reports, is_first = self._members.standing, self._members.reports, True
        for other in order[:1]:
            standings = standing[extra], standing[other]
            backlogs_s = reports[extra].backlog_s, reports[other].backlog_s
            spin_up_s = self._members.site.spin_up_s
            is_first = reads.takes_extra(standings, backlogs_s, spin_up_s, self._may_wake)
        order.insert(0 if is_first else 1, extra)
        return order

    @property
    def _may_wake(self) -> bool:
        cold_share_max = self._members.site.spec.service.cold_share_max
        return reads.may_go_cold(self._reads, self._cold_reads, cold_share_max)

    def _choose(self, online: list[Replica], ranks: list[int], draw: float) -> int:
        members, site = self._members, self._members.site
        backlogs_s = [members.reports[replica.place].backlog_s for replica in online]
        rule = self._controller.read_rule
        return reads.choose_copy(ranks, backlogs_s, site.spin_up_s, rule, self._may_wake, draw)
