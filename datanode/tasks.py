"""Work that no request waits for."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from tiger.errors import TigerError

Work = Callable[[], Coroutine[Any, Any, object]]

log = logging.getLogger(__name__)


class BackgroundTasks:
    """At most one task runs under each key. A failure is logged once, until it changes."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._faults: dict[Hashable, str] = {}
        self._cancelled = False

    def start(self, key: Hashable, work: Work) -> asyncio.Task[None]:
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key, work))
        return self._running[key]

    def running(self, key: Hashable) -> bool:
        return key in self._running

    async def finish(self) -> None:
        while running := [task for task in self._running.values() if not task.done()]:
            await asyncio.wait(running)

    def cancel(self) -> None:
        """BackgroundTasks that start later do nothing."""
        self._cancelled = True
        for task in self._running.values():
            task.cancel()

    async def _run(self, key: Hashable, work: Work) -> None:
        try:
            if not self._cancelled:
                await work()
            self._faults.pop(key, None)
        except Exception as error:
            if self._faults.get(key) != str(error):
                log.warning("%s", error, exc_info=not isinstance(error, TigerError | OSError))
            self._faults[key] = str(error)
        finally:
            del self._running[key]
