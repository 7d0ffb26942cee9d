"""Chooses the copy that each read goes to."""

import random

from master.catalogue.records import Blob, Replica
from master.membership.members import Members
from master.steering.routed import Routed
from monitor.control import reads
from monitor.control.controller import Controller
from monitor.control.reads import READY, UNREADABLE, WAKING
from tiger.wire.messages import file_key


class Routing:
    def __init__(self, members: Members, controller: Controller, rng: random.Random) -> None:
        self._members, self._controller, self._rng = members, controller, rng
        self._routed = Routed()
        self._reads = self._cold_reads = 0

    def route(self, blobs: list[Blob]) -> tuple[list[tuple[int, int, int, list[int]]], bool]:
        """A file's parts, each with its online places in order; and whether the read must wait."""
        draw, routed, parts = self._rng.random(), self._routed, []
        self._reads += 1
        for blob in blobs:
            order = self._with_extra(blob, draw) if blob.extra else self._read_order(blob, draw)
            parts.append((blob.id, blob.size_bytes, blob.model_bytes, order))
        if not (order := parts[0][3]):
            return parts, False
        first, place = blobs[0], order[0]
        routed.keys.append(key := file_key(first.name))
        routed.sent.append(place)
        routed.layout.append(routed.layouts.setdefault(first.stored_places, len(routed.layouts)))
        if first.coding:
            routed.coded[key] = first
        if (standing := self._members.standing[place]) < WAKING:
            return parts, False
        if standing < UNREADABLE:
            routed.cold.append((first.name, place))
            self._cold_reads += 1
        return parts, True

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
