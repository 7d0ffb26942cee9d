"""A second process for heavy work, so that planning and snapshots never hold up a lookup."""

import asyncio
import logging
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Protocol, TypeVar

from tiger.errors import TigerError, UnavailableError
from tiger.processes import process_pool

T = TypeVar("T")

log = logging.getLogger(__name__)


class Worker(Protocol):
    async def run(
        self, function: Callable[..., T], /, *args: Any, limit_s: float | None = None
    ) -> T:
        """A call that is cancelled, or runs past `limit_s`, is stopped."""

    async def close(self) -> None: ...


class ProcessWorker:
    """It starts on use, takes one call at a time, and ends when idle."""

    def __init__(self, idle_s: float = 60.0) -> None:
        self._idle_s = idle_s
        self._pool: ProcessPoolExecutor | None = None
        self._pid: int | None = None
        self._turn = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None

    async def run(
        self, function: Callable[..., T], /, *args: Any, limit_s: float | None = None
    ) -> T:
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            try:
                if self._pool is None:
                    self._pool = process_pool(1, niceness=5)
                    self._pid = await self._call(os.getpid)
                async with asyncio.timeout(limit_s):
                    return await self._call(function, *args)
            except TimeoutError:
                self._kill()
                raise UnavailableError(f"the worker was stopped after {limit_s:g} s") from None
            except asyncio.CancelledError:
                self._kill()
                raise
            finally:
                self._idle = asyncio.get_running_loop().call_later(self._idle_s, self._kill)

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._kill()

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        assert self._pool
        try:
            return await asyncio.wrap_future(self._pool.submit(function, *args))
        except TigerError:
            raise
        except (Exception, SystemExit):  # a user's policy may do anything
            log.exception("the worker failed")
            self._kill()
            raise TigerError("the planning process died; see the master's log") from None

    def _kill(self) -> None:
        for child in multiprocessing.active_children():
            if child.pid == self._pid:
                child.kill()
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._pool = self._pid = None
