"""Turns concurrent single requests into batches, without making any of them wait for a timer."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_SLOW_S = 0.02


class Batcher(Generic[Item, Result]):
    """Whatever arrives while `lanes` batches are running goes into the next one.

    `run` gives one result for each item; a result that is an exception fails that item alone.
    Up to `slow_lanes` more may run beside those, each having taken too long to hold others up.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        items_max: int,
        lanes: int = 1,
        slow_lanes: int = 0,
    ) -> None:
        self._run, self._items_max, self._lanes = run, items_max, lanes
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._running: set[asyncio.Task[None]] = set()
        self._slow: set[object] = set()
        self._slow_lanes, self._starting = slow_lanes, False

    def __call__(
        self, item: Item, result: asyncio.Future[Result] | None = None
    ) -> asyncio.Future[Result]:
        """An item that must know whether its caller has gone brings its own `result`."""
        result = result or asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        self._start()
        return result

    def _start(self) -> None:
        if self._starting or not self._waiting:
            return
        if len(self._running) < self._lanes + min(len(self._slow), self._slow_lanes):
            self._starting = True
            self._running.add(asyncio.create_task(self._run_batch()))

    def _overtake(self, task: object) -> None:
        self._slow.add(task)
        self._start()

    async def _run_batch(self) -> None:
        batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._items_max))]
        self._starting = False
        self._start()
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        timer = loop.call_later(_SLOW_S, self._overtake, task) if self._slow_lanes else None
        results: Sequence[Result | Exception]
        try:
            results = await self._run([item for item, _ in batch])
        except Exception as error:
            results = [error] * len(batch)
        finally:
            if timer:
                timer.cancel()
            self._running.discard(task)
            self._slow.discard(task)
        for (_, future), result in zip(batch, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
        self._start()
