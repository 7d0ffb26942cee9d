"""Decides which of clients' uploads the master has given room for, and still wants."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from tiger.errors import DeniedError, UnavailableError
from tiger.wire.auth import Gate
from tiger.wire.messages import Copy, CopyId, Directives, Ticket
from tiger.wire.tickets import Tickets

Key = tuple[int, int]
"""A place and a blob."""


class UploadAdmission:
    def __init__(self, gate: Gate) -> None:
        self._tickets = Tickets(gate)
        self.tickets_from = 0
        self.dropped: set[Key] = set()
        """Each stays until every ticket from before its drop is void."""
        self._newest: list[Key] = []
        self._older: list[Key] = []
        self._expiring: deque[tuple[int, list[Key]]] = deque()
        self._running: dict[asyncio.Timeout, Key] = {}

    def check(self, ticket: Ticket | None, copy: Copy) -> None:
        if ticket is None:
            raise DeniedError(f"blob {copy.blob} came without the master's ticket")
        self._tickets.check(ticket, copy)
        if ticket.issued < self.tickets_from or (self.dropped and copy[:2] in self.dropped):
            raise withdrawn(copy)

    @asynccontextmanager
    async def running(self, copy: Copy) -> AsyncIterator[None]:
        """A drop of the blob ends what runs inside this."""
        stop = asyncio.timeout(None)
        try:
            async with stop:
                self._running[stop] = copy[:2]
                yield
        except TimeoutError:
            raise withdrawn(copy) from None
        finally:
            self._running.pop(stop, None)

    def drop(self, copies: Iterable[CopyId]) -> None:
        fresh = {copy[:2] for copy in copies} - self.dropped
        self.dropped |= fresh
        self._newest += fresh
        for stop, key in self._running.items():
            if key in fresh and not stop.expired():
                stop.reschedule(0)

    def adopt(self, directives: Directives) -> None:
        """Only a heartbeat that began after a drop bounds the tickets from before it."""
        self.tickets_from = max(
            self.tickets_from, directives.tickets_from, directives.position.term
        )
        if self._older:
            until = max(directives.tickets_until, max(blob for _, blob in self._older) + 1)
            self._expiring.append((until, self._older))
        self._older, self._newest = self._newest, []
        while self._expiring and self._expiring[0][0] <= self.tickets_from:
            self.dropped.difference_update(self._expiring.popleft()[1])


def withdrawn(copy: Copy) -> UnavailableError:
    return UnavailableError(f"the master has taken back the room for blob {copy.blob}; start again")
