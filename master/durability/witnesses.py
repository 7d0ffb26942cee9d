"""Sends the change log to a few datanodes, so that a delete outlives the catalogue."""

import asyncio
from itertools import islice

from master.background import Background
from master.catalogue.store import Catalogue
from master.membership.authority import Authority
from master.membership.members import Members
from tiger.errors import FullError, TigerError, UnavailableError
from tiger.wire.batching import Batcher
from tiger.wire.limits import BATCH_MAX

_SPARES = 1
"""Witnesses that are asked beyond those needed, so that one which is slow holds nothing up."""
_TIMEOUT_S = 10.0
_MESSAGE_BYTES = 4 * 2**20


class Witnesses:
    def __init__(
        self, catalogue: Catalogue, authority: Authority, members: Members, background: Background
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._background = background
        self.told: int = catalogue.settings.get("witnessed", 0)
        """The last change that witnesses have."""
        self._telling = Batcher(self._tell_all, 2**20)

    async def tell(self) -> None:
        """Returns once `min_copies` datanodes, or as many as can, have every change so far."""
        if self.told < self._catalogue.last_change:
            await self._telling(None)

    async def _tell_all(self, callers: list[None]) -> list[None]:
        last = self._catalogue.last_change
        while self.told < last:
            with self._catalogue.reading() as view:
                changes = view.changes(self.told, BATCH_MAX)
            size_bytes = 0
            for count, (_, packed) in enumerate(changes, 1):
                if (size_bytes := size_bytes + len(packed)) > _MESSAGE_BYTES:
                    del changes[count:]
            if changes:
                await self._send(changes)
            self.told = changes[-1][0] if changes else last
        return callers

    async def _send(self, changes: list[tuple[int, bytes]]) -> None:
        """Full state folders must not stop a delete, which is how room is made."""
        urls, needed = iter(self._members.spread_urls()), self._members.site.spec.min_copies
        calls: list[asyncio.Task[TigerError | None]] = []
        while True:
            outcomes = [call.result() for call in calls if call.done()]
            saved, waiting = outcomes.count(None), [call for call in calls if not call.done()]
            if saved >= needed:
                return
            more = islice(urls, needed + _SPARES - saved - len(waiting))
            started = [self._background.spawn(self._save(url, changes)) for url in more]
            if not (waiting or started):
                break
            calls += started
            await asyncio.wait(waiting + started, return_when=asyncio.FIRST_COMPLETED)
        if not (saved or any(isinstance(fault, FullError) for fault in outcomes)):
            raise UnavailableError(f"no datanode could record the change: {outcomes[:1]}")

    async def _save(self, url: str, changes: list[tuple[int, bytes]]) -> TigerError | None:
        try:
            await self._authority.order(url, "save_changes", _TIMEOUT_S, changes=changes)
        except TigerError as error:
            return error
        return None
