"""The master's work that no request waits for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from tiger.errors import TigerError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self.tasks: dict[asyncio.Task[Any], None] = {}

    def spawn(self, work: Coroutine[Any, Any, T], logged: bool = True) -> asyncio.Task[T]:
        """Run work until it ends or the master stops."""
        task = asyncio.create_task(work)
        self.tasks[task] = None
        task.add_done_callback(lambda _: self._forget(task, logged))
        return task

    def every(
        self, period_s: float, step: Callable[[], Awaitable[object]], first_s: float = 0
    ) -> asyncio.Task[None]:
        """A failure is logged once, until it changes."""

        async def loop() -> None:
            await asyncio.sleep(first_s)
            fault = ""
            while not task.cancelling():  # a step that fails as it is cancelled hides that
                try:
                    await step()
                    fault = ""
                except Exception as error:
                    if fault != (fault := repr(error)):
                        _log(error)
                await asyncio.sleep(period_s)

        task = self.spawn(loop())
        return task

    def to_the_end(
        self, handler: Callable[..., Coroutine[Any, Any, T]]
    ) -> Callable[..., Awaitable[T]]:
        """A caller who hangs up must not stop a change half way."""
        return lambda *values: asyncio.shield(self.spawn(handler(*values), logged=False))

    async def stop(self) -> None:
        tasks = list(self.tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any], logged: bool) -> None:
        del self.tasks[task]
        if not task.cancelled() and (error := task.exception()) and logged:
            _log(error)


def _log(error: BaseException) -> None:
    log.warning("%s", error, exc_info=None if isinstance(error, TigerError) else error)
