"""Empties volumes, so that they can be taken out or retired."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from master.catalogue.store import Catalogue
from master.durability.audit import Audit
from master.durability.courier import Courier
from master.durability.repair import Repair
from master.membership.capacity import Capacity
from master.membership.members import Members
from master.membership.roster import Roster
from tiger.errors import ConflictError, TigerError
from tiger.progress import Progress
from tiger.topology import changes
from tiger.topology.model import Topology
from tiger.topology.places import node_of, place_of

_POLL_S = 0.05
_UPLOADS_S = 60.0
_ERRANDS_S = 30.0
_FRUITLESS_PASSES_MAX = 3
_PASS_S = 60.0
"""Repair may never run out of other work, so the copies are counted again at least this often."""


class Drain:
    def __init__(
        self,
        catalogue: Catalogue,
        roster: Roster,
        members: Members,
        capacity: Capacity,
        audit: Audit,
        repair: Repair,
        courier: Courier,
    ) -> None:
        self._catalogue, self._roster, self._members = catalogue, roster, members
        self._capacity, self._audit, self._repair = capacity, audit, repair
        self._courier = courier

    def places(self, node: int | str, index: int | None) -> list[int]:
        found = self._roster.site.topology.node(node)
        volumes = found.live_volumes if index is None else [found.volume(index)]
        return [place_of(found.id, volume.index) for volume in volumes]

    async def drain(self, places: list[int], progress: Progress) -> dict[str, Any]:
        """Draining lasts until it is undone, so that the volumes can be taken out at leisure."""
        await self._roster.change(lambda old: changes.set_state(old, places, "draining"))
        return {"drained_copies": await self._empty(places, progress)}

    async def undo(self, places: list[int], _: Progress) -> dict[str, Any]:
        await self._roster.change(lambda old: changes.set_state(old, places, "active"))
        return {"drained_copies": 0}

    async def retire(
        self, node: int | str, index: int | None, force: bool, progress: Progress
    ) -> dict[str, Any]:
        """With `force`, copies that cannot be moved are given up."""
        places, node_id = self.places(node, index), self._roster.site.topology.node(node).id

        def retired(topology: Topology) -> Topology:
            lanes = self._roster.site.spec.lanes
            if index is None:
                return changes.retire_node(topology, node_id, lanes.total if lanes else 0)
            return changes.retire_volume(topology, places[0], lanes.total if lanes else 0)

        def retired_if_drained(topology: Topology) -> Topology:
            if not self._members.draining_places.issuperset(self.places(node_id, index)):
                raise ConflictError("the drain was undone, or a disk was added, meanwhile")
            return retired(topology)

        retired(self._roster.site.topology)  # refuse now what would be refused at the end
        result: dict[str, Any] = {"drained_copies": None}
        with suppress(*[TigerError] * force):
            result = await self.drain(places, progress)
        # What the volumes still hold is dropped first, and downloads from them end.
        owed = {node_id} & self._members.online_nodes()
        await self._wait(lambda: not owed & self._courier.owed, _ERRANDS_S)
        await self._roster.change(retired_if_drained)
        return result

    async def _empty(self, places: list[int], progress: Progress) -> int:
        """Repair until no copy is left there, or some passes in a row have moved none."""
        first = left = await self._copies_on(places)
        uploads_end_s, fruitless = asyncio.get_running_loop().time() + _UPLOADS_S, 0
        while True:
            idle = await self._wait(partial(self._is_idle, first, progress), _PASS_S)
            bound = self._is_bound(places)
            await self._catalogue.set()  # waits out the commit of what was bound there before
            before, left = left, await self._copies_on(places)
            if not (left or bound):
                return first
            if not self._members.draining_places.issuperset(places):
                raise ConflictError("the drain was undone")
            working = left < before or not idle
            fruitless = 0 if working else fruitless + 1
            if left and fruitless > _FRUITLESS_PASSES_MAX:
                raise TigerError(self._why_stuck(left, places))
            if not left and asyncio.get_running_loop().time() > uploads_end_s:
                raise TigerError(
                    "every copy has left, but uploads or moves are still bound there; their copies "
                    "will move as they end, so run this again later"
                )
            await asyncio.sleep(self._members.site.spec.store.heartbeat_s * (fruitless > 1))

    def _is_idle(self, first: int, progress: Progress) -> bool:
        progress(max(1 - self._repair.pending / max(first, 1), 0))
        return not self._repair.pending

    def _is_bound(self, places: list[int]) -> bool:
        """Uploads and moves that are under way may still land there."""
        chosen = np.isin(self._members.site.volumes.place, places)
        return bool(self._capacity.reserved_bytes[chosen].any())

    def _why_stuck(self, left: int, places: list[int]) -> str:
        level = self._members.site.topology.domain_level
        away = node_of(places[0]) not in self._members.online_nodes()
        return (
            f"{left} copies have nowhere to go: no other {level} that is online has room"
            f"{', or has a copy to read' * away}. They are kept, and will move when there is"
        )

    async def _copies_on(self, places: list[int]) -> int:
        draining = (await self._audit.survey()).draining
        if self._catalogue.damage:  # a damaged row may be of a copy there
            raise ConflictError(self._catalogue.damage)
        if set(places).intersection(self._catalogue.settings.get("unscanned", ())):
            raise ConflictError(
                "the last recovery could not read a volume there, which may hold files that are "
                "not listed: run `tiger recover` again, or retire it with --force"
            )
        return sum(draining[place] for place in places)

    async def _wait(self, is_over: Callable[[], bool], most_s: float) -> bool:
        end_s = asyncio.get_running_loop().time() + most_s
        while not is_over() and asyncio.get_running_loop().time() < end_s:
            await asyncio.sleep(_POLL_S)
        return is_over()
