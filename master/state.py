"""What the parts of one running master share."""

import asyncio
import logging
import random
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from master.catalogue.store import Catalogue
from master.fleet import Fleet
from master.heat import Heat
from monitor.control.controller import Controller
from tiger.arrays import Floats
from tiger.clock import Clock
from tiger.errors import ConflictError, TigerError, UnavailableError
from tiger.placement.problem import Conditions
from tiger.site.model import Site
from tiger.wire.messages import place_of
from tiger.wire.transport import TIMEOUT_S, Transport

log = logging.getLogger(__name__)

T = TypeVar("T")


def no_log(*_: object, **__: object) -> None:
    pass


@dataclass
class State:
    site: Site
    clock: Clock
    transport: Transport
    rng: random.Random
    catalogue: Catalogue
    fleet: Fleet
    heat: Heat
    controller: Controller
    warm: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the nodes have had time to report, and so to show up an out-of-date catalogue."""
    halted: str = ""
    """Why this master must neither serve nor delete, if it must not."""
    measured_inlet_c: Floats | None = None
    record: Any = no_log
    """Takes each placement and move for the dashboard's log."""
    tasks: dict[asyncio.Task[Any], None] = field(default_factory=dict)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work in the background, until it ends or the master stops."""
        task = asyncio.create_task(work)
        self.tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        if not task.cancelled() and (error := task.exception()):
            log.error("%s", error, exc_info=None if isinstance(error, TigerError) else error)

    async def ready(self) -> None:
        await self.warm.wait()
        if self.halted:
            raise ConflictError(self.halted)
        if not self.fleet.members:
            raise UnavailableError("no datanode has reported yet, so the catalogue is unconfirmed")

    async def halt(self, evidence: str) -> None:
        """Stop for good. A deposed master, which only seems out of date, fails here instead."""
        async with self.catalogue.editing() as edit:
            if not self.halted:
                self.halted = edit.settings["halted"] = (
                    f"{evidence}, so the master has stopped serving and deletes nothing: "
                    "run `tiger recover`"
                )
                log.error(self.halted)

    @property
    def everyone_heard(self) -> bool:
        """Whether each node that has ever reported, and is still in the site, has in this term."""
        silent = set(self.catalogue.settings.get("nodes", ())) - self.fleet.members.keys()
        return not any(place_of(node, 0) in self.fleet.volume_at for node in silent)

    def conditions(self) -> Conditions:
        return self.fleet.conditions(self.clock.model_s(), self.measured_inlet_c)

    async def order(
        self, url: str, method: str, timeout_s: float = TIMEOUT_S, **message: Any
    ) -> Any:
        """Tell a datanode to change what it stores. It obeys only the term that it knows."""
        await self.ready()
        message["position"] = self.catalogue.position
        return await self.transport.call(url, method, message, timeout_s=timeout_s)

    async def tell_all(self, method: str, timeout_s: float = 2.0, **message: Any) -> list[Any]:
        """Call every online datanode. A failure takes the place of its reply."""
        calls = [
            self.transport.call(url, method, message, timeout_s=timeout_s)
            for url in self.fleet.online_urls()
        ]
        return await asyncio.gather(*calls, return_exceptions=True)
