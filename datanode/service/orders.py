"""The methods that the master calls."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import Annotated, Literal

from pydantic import Field

from datanode.power.pace import Pace
from datanode.service.clients import check_label
from datanode.service.copying import Copying
from datanode.service.heartbeat import Reporter
from datanode.service.places import Places
from datanode.store import reader
from datanode.store.writer import Outcome
from tiger.clock import Clock, SteadyClock
from tiger.wire.limits import BATCH_MAX, check_batch
from tiger.wire.messages import Copy, CopyId, Label, Position, Source
from tiger.wire.transport import Transport


class MasterOrders:
    def __init__(
        self, places: Places, reporter: Reporter, transport: Transport, clock: Clock
    ) -> None:
        self._places, self._reporter, self._transport, self._clock = (
            places,
            reporter,
            transport,
            clock,
        )

    async def copy(
        self,
        position: Position,
        copies: list[Copy],
        sources: list[list[Source]],
        cause: Literal["move", "repair"],
        bytes_per_s: Annotated[float, Field(gt=0)],
    ) -> list[Outcome]:
        check_batch(copies)
        await self._reporter.obey(position)
        pace = Pace(SteadyClock(self._clock), bytes_per_s)
        return await Copying(self._places, self._transport, copies, sources, cause, pace).run()

    async def drop(self, position: Position, copies: list[CopyId]) -> None:
        check_batch(copies)
        groups = defaultdict(list)
        for place, blob, generation in copies:
            groups[place].append((blob, generation))
        await self._admit(position, groups)
        for place, drops in groups.items():
            volume = self._places[place].volume
            volume.index.drop_up_to(drops)
            if not volume.indexed:
                volume.index.defer(drops)
        await self._sync(groups)

    async def relabel(self, position: Position, labels: list[tuple[int, int, Label]]) -> None:
        check_batch(labels)
        groups = defaultdict(list)
        for place, blob, label in labels:
            check_label(label)
            groups[place].append((blob, label))
        await self._admit(position, groups)
        for place, changes in groups.items():
            self._places[place].volume.index.relabel(changes)
        await self._sync(groups)

    async def inventory(
        self, after_blob: int, until_blob: int
    ) -> dict[int, list[tuple[int, int, bool]]]:
        return {
            place: [
                (row.blob, row.generation, row.quarantined)
                for row in takewhile(
                    lambda row: row.blob <= until_blob, upkeep.volume.index.table.after(after_blob)
                )
            ]
            for place, upkeep in self._places.items()
            if upkeep.volume.health[0] == "ok"
        }

    async def labels(self, place: int, after_blob: int) -> list[Copy]:
        volume = self._places[place].volume
        volume.require_readable()
        return await reader.read_labels(volume, after_blob, BATCH_MAX)

    async def beat(self) -> None:
        await self._reporter.beat()

    async def wake_all(self, hold_s: Annotated[float, Field(ge=0)]) -> None:
        """`hold_s` is in model time."""
        for upkeep in self._places.values():
            upkeep.spindle.wake_for(hold_s)
            upkeep.start_chores()

    async def scrub(self, places: list[int]) -> None:
        for upkeep in [self._places[place] for place in places]:
            upkeep.scrubber.demand()
            upkeep.start_chores()

    async def _admit(self, position: Position, places: Iterable[int]) -> None:
        """An order that names a volume which is not here changes nothing."""
        for place in places:
            self._places[place]
        await self._reporter.obey(position)

    async def _sync(self, places: Iterable[int]) -> None:
        named = [self._places[place] for place in places]
        await asyncio.gather(*(upkeep.volume.index.sync() for upkeep in named))
        for upkeep in named:
            upkeep.start_chores()
