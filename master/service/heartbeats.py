"""Takes each datanode's heartbeat to the parts that it concerns, and answers it."""

import numpy as np

from master.catalogue.store import Catalogue
from master.durability.courier import IdsAgo
from master.durability.repair import Repair
from master.membership.authority import Authority
from master.membership.capacity import Capacity
from master.membership.members import Members
from master.membership.roster import Roster, with_places
from master.namespace.keys import Access
from master.namespace.leases import Leases
from master.steering.driver import Steering
from tiger.wire.messages import Directives, Heartbeat

_TICKET_S = 60.0
_SLOW_TICKET_S = 3600.0
"""A ticket lasts for the first time, or for up to the second while any older lease is renewed."""


class Heartbeats:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        roster: Roster,
        members: Members,
        capacity: Capacity,
        access: Access,
        leases: Leases,
        repair: Repair,
        steering: Steering,
    ) -> None:
        self._catalogue, self._authority, self._roster = catalogue, authority, roster
        self._members, self._capacity, self._access = members, capacity, access
        self._repair, self._steering = repair, steering
        self._leases, term = leases, catalogue.position.term
        self._ages = [IdsAgo(catalogue, span_s, term) for span_s in (_TICKET_S, _SLOW_TICKET_S)]

    def age_tickets(self) -> None:
        for age in self._ages:
            age.update()

    async def hear(self, beat: Heartbeat) -> Directives:
        catalogue, members = self._catalogue, self._members
        await self._authority.check_history(beat)
        await self._take_in_volumes(beat)
        for report in members.hear(beat):
            self._capacity.hear(report, beat.model_s)
        await self._authority.note_members()
        await self._access.merge_revoked(beat.revoked)
        if beat.damaged:
            await self._repair.condemn(beat.damaged)
        self._steering.hear(beat.activity)
        revoked = await self._access.revoked()
        places = [v.place for r in beat.nodes for v in r.volumes if v.place in members.volume_at]
        mine, volumes = np.array(places, int), [members.volume_at[place] for place in places]
        awake, hot = self._steering.controller.keep_awake[volumes], members.hot[volumes]
        usual, slow = (age.below for age in self._ages)
        return Directives(
            position=catalogue.position,
            keep_awake=mine[awake & ~hot].tolist(),
            hot=mine[hot].tolist(),
            revoked=revoked,
            epoch=members.site.epoch,
            tickets_from=max(min(usual, next(iter(self._leases.held), usual)), slow),
            tickets_until=catalogue.next_id(),
            changes_from=catalogue.settings.get("changes_from", 0),
        )

    async def _take_in_volumes(self, beat: Heartbeat) -> None:
        """Copies must not go uncounted because the site file of an upgrade lacked their volume."""
        known = self._members.volume_at
        if found := [
            volume.place
            for report in beat.nodes
            for volume in report.volumes
            if volume.place not in known and volume.stored_bytes
        ]:
            await self._roster.change(lambda old: with_places(old, found))
