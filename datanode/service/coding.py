"""Writes a new stripe's parity."""

import asyncio
from contextlib import aclosing

from datanode.parity.recipes import Block, Recipes
from datanode.parity.rounds import computed
from datanode.power.pace import Pace
from datanode.service.fetching import LaneSupply, Peers
from datanode.store.frames import Frames
from tiger.errors import InputError, UnavailableError
from tiger.tasks import task_group
from tiger.wire import blocks
from tiger.wire.messages import Copy, Source, Ticket
from tiger.wire.stripes import PARITY, Window
from tiger.wire.transport import TIMEOUT_S

_FRAMES_AHEAD = 8


class Coding:
    """One order. It reads each data lane once, and has each parity lane read back where it lies."""

    def __init__(
        self,
        peers: Peers,
        window: Window,
        copies: list[Copy],
        urls: list[str],
        tickets: list[Ticket],
        pace: Pace,
    ) -> None:
        if (
            not 0
            < len(copies)
            == len(urls)
            == len(tickets)
            == len(window.lanes) - window.data_lanes
        ):
            raise InputError("each parity lane needs a copy, an address and a ticket")
        extents = (extent for lane in window.lanes for extent in lane)
        lane_bytes = max((one.at_bytes + one.size_bytes for one in extents), default=0)
        self._size_bytes = len(window.header) + lane_bytes
        if any(copy.size_bytes != self._size_bytes or copy.label != PARITY for copy in copies):
            raise InputError("a parity blob holds the header and one lane, and is labelled so")
        self._peers, self._window, self._pace = peers, window, pace
        self._copies, self._urls, self._tickets = copies, urls, tickets
        self._queues = {lane: asyncio.Queue[bytes](_FRAMES_AHEAD) for lane in range(len(copies))}
        """Of the copies that still take frames. One that is already stored takes none."""

    async def run(self) -> None:
        async with task_group() as tasks:
            for lane in range(len(self._copies)):
                tasks.create_task(self._store(lane))
            tasks.create_task(self._compute())

    async def _compute(self) -> None:
        first, supply = self._copies[0], LaneSupply(self._peers, "code")
        recipes = Recipes.for_coding(self._window, first.blob, self._size_bytes)
        numbers = range(blocks.block_count(self._size_bytes))
        wanted = (Block(first.blob, self._size_bytes, number) for number in numbers)
        async with aclosing(computed(recipes, wanted, supply)) as made:
            for number in numbers:
                if (lanes := await anext(made)) is None:
                    raise supply.fault
                for lane, block in enumerate(lanes):
                    await self._send(lane, blocks.seal(self._copies[lane].blob, block, number))
                await self._pace.spend(first.model_bytes * len(lanes[0]) / self._size_bytes)

    async def _send(self, lane: int, frame: bytes) -> None:
        if (queue := self._queues.get(lane)) is None:
            return
        try:
            async with asyncio.timeout(2 * TIMEOUT_S):
                await queue.put(frame)
        except TimeoutError:
            raise UnavailableError(
                f"the upload of blob {self._copies[lane].blob} stalled"
            ) from None

    async def _store(self, lane: int) -> None:
        copy, ticket, queue = self._copies[lane], self._tickets[lane], self._queues[lane]

        async def frames() -> Frames:
            for _ in range(blocks.block_count(self._size_bytes)):
                yield await queue.get()

        if copy.place in self._peers.places:
            await self._peers.clients.receive(copy, ticket, frames())
        else:
            message = {"copy": copy, "ticket": ticket}
            await self._peers.transport.call(self._urls[lane], "upload", message, body=frames())
        del self._queues[lane]
        while not queue.empty():  # let go of a sender that waits for room
            queue.get_nowait()
        await self._peers.verify(Source(self._urls[lane], copy.place), copy)
