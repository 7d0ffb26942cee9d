"""Chooses the copy that each read goes to."""

import random

from master.catalogue.records import Blob, Replica
from master.membership.members import Members
from monitor.control import reads
from monitor.control.controller import Controller
from monitor.control.reads import READY, UNREADABLE, WAKING


class Routing:
    def __init__(self, members: Members, controller: Controller, rng: random.Random) -> None:
        self._members, self._controller, self._rng = members, controller, rng
        self._routed: dict[str, Blob] = {}
        self._reads = self._cold_reads = 0

    def route(self, blobs: list[Blob]) -> tuple[list[list[int]], bool]:
        """For each part of a file, its online places in order; and whether the read must wait."""
        draw = self._rng.random()
        orders = [self._read_order(blob, draw) for blob in blobs]
        self._routed[blobs[0].name] = blobs[0]
        cold = bool(orders[0]) and self._members.standing[orders[0][0]] >= WAKING
        self._reads += 1
        self._cold_reads += cold
        return orders, cold

    def take_routed(self) -> dict[str, Blob]:
        """The first blob of each file that has been routed since the last call."""
        routed, self._routed = self._routed, {}
        return routed

    def _read_order(self, blob: Blob, draw: float) -> list[int]:
        """A damaged copy goes last, since its other blocks may be the only good ones.

        While a sound copy is only offline, readers are left to wait for it.
        """
        standing = self._members.standing
        online = [replica for replica in blob.replicas if replica.place in standing]
        if len(online) < len(blob.replicas) and not all(r.damaged for r in blob.replicas):
            online = [replica for replica in online if not replica.damaged]
        if len(online) < 2:
            return [replica.place for replica in online]
        ranks = [UNREADABLE + 1 if damaged else standing[place] for place, _, damaged in online]
        if min(ranks) < UNREADABLE:
            ranks[self._choose(online, ranks, draw)] = READY - 1
        return [online[at].place for at in sorted(range(len(online)), key=ranks.__getitem__)]

    def _choose(self, online: list[Replica], ranks: list[int], draw: float) -> int:
        members, controller = self._members, self._controller
        at = reads.choose_copy(ranks, controller.steer_reads, draw)
        if not controller.avoids_jams:
            return at
        backlogs_s = [members.reports[replica.place].backlog_s for replica in online]
        spin_ups_s = members.site.volumes["spin_up_s"]
        spin_up_s = max(spin_ups_s[members.volume_at[replica.place]] for replica in online)
        if not reads.is_jammed(ranks[at], backlogs_s[at], spin_up_s):
            return at
        cold_share_max = members.site.spec.service.max_cold_read_share
        cold = reads.may_go_cold(self._reads, self._cold_reads, cold_share_max)
        return reads.soonest_copy(ranks, backlogs_s, spin_up_s, cold)
