"""Whether this master may serve, and its way to give datanodes orders."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from master.catalogue.store import Catalogue
from master.membership.members import Members
from tiger.errors import ConflictError, UnavailableError
from tiger.wire.messages import Heartbeat
from tiger.wire.transport import TIMEOUT_S, Transport

log = logging.getLogger(__name__)

_WARM_UP_S = 2.5


class Authority:
    def __init__(self, catalogue: Catalogue, members: Members, transport: Transport) -> None:
        self._catalogue, self._members, self.transport = catalogue, members, transport
        self.halted: str = catalogue.settings.get("halted", "")
        """Why this master must neither serve nor delete, if it must not."""
        self._warm = asyncio.Event()

    async def warm_up(self) -> None:
        """Give the nodes time to report, and so to show up an out-of-date catalogue."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._warm.wait(), _WARM_UP_S)
        self._warm.set()
        while not (self._members.nodes or self.halted):
            await asyncio.sleep(self._members.site.spec.store.heartbeat_s / 4)

    async def ready(self, in_doubt: bool = False) -> None:
        """`in_doubt` is for a write whose bytes are stored, which a recovery may yet take in."""
        await self._warm.wait()
        if self.halted:
            raise (UnavailableError if in_doubt else ConflictError)(self.halted)
        if not self._members.nodes:
            raise UnavailableError("no datanode has reported yet, so the catalogue is unconfirmed")

    async def check_history(self, beat: Heartbeat) -> None:
        """A node that has seen further than this catalogue proves that it lacks commits."""
        ahead = [report.node for report in beat.nodes if not self._catalogue.knows(report.seen)]
        if ahead and not self.halted:
            await self.halt(f"node {ahead[0]} has seen changes that this catalogue lacks")
        if self.halted:
            self._warm.set()
            raise ConflictError(self.halted)

    async def note_members(self) -> None:
        known = self._catalogue.settings.get("nodes", [])
        if not self._members.nodes.keys() <= set(known):
            await self._catalogue.set(nodes=sorted({*known, *self._members.nodes}))
        if not self._warm.is_set() and self.everyone_heard:
            self._warm.set()

    async def halt(self, evidence: str) -> None:
        """Stop for good. A deposed master, which only seems out of date, fails here instead."""
        async with self._catalogue.editing() as edit:
            if not self.halted:
                self.halted = edit.settings["halted"] = (
                    f"{evidence}, so the master has stopped serving and deletes nothing: "
                    "run `tiger recover`"
                )
                log.error(self.halted)

    @property
    def starting(self) -> bool:
        """Whether the nodes have yet to have their chance to report."""
        return not self._warm.is_set()

    @property
    def everyone_heard(self) -> bool:
        """Whether each node that has ever reported, and is not retired, has in this term."""
        silent = set(self._catalogue.settings.get("nodes", ())) - self._members.nodes.keys()
        return not any(node.id in silent for node in self._members.site.topology.live_nodes)

    async def order(
        self, url: str, method: str, timeout_s: float = TIMEOUT_S, **message: Any
    ) -> Any:
        """Tell a datanode to change what it stores. It obeys only the term that it knows."""
        await self.ready()
        message["position"] = self._catalogue.position
        return await self.transport.call(url, method, message, timeout_s=timeout_s)

    async def tell_all(self, method: str, timeout_s: float = 2.0, **message: Any) -> list[Any]:
        """Call every online datanode. A failure takes the place of its reply."""
        calls = [
            self.transport.call(url, method, message, timeout_s=timeout_s)
            for url in self._members.online_urls()
        ]
        return await asyncio.gather(*calls, return_exceptions=True)
