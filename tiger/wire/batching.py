"""Turns concurrent single requests into batches. One that comes alone waits for no timer."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_SLOW_S = 0.02
_GATHER_S = 0.002
"""Only beside a running batch."""
_GATHER_TURNS = 4
"""Of the event loop, in which callers who were just answered can ask again."""


class Batcher(Generic[Item, Result]):
    """Whatever arrives while `lanes` batches are running goes into the next one.

    A free lane waits briefly for its share of the recent callers. Otherwise they split into more
    batches than lanes, each of which costs a round trip, and one of which always stands idle.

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
        self._running_items = self._share = 0
        self._gathering: asyncio.TimerHandle | None = None

    def __call__(
        self, item: Item, result: asyncio.Future[Result] | None = None
    ) -> asyncio.Future[Result]:
        """An item that must know whether its caller has gone brings its own `result`."""
        result = result or asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        self._start()
        return result

    def _start(self) -> None:
        lanes = self._lanes + min(len(self._slow), self._slow_lanes)
        if self._starting or not self._waiting or len(self._running) >= lanes:
            return
        if len(self._running) == len(self._slow) or len(self._waiting) >= self._share:
            self._begin()
        elif not self._gathering:
            self._gathering = asyncio.get_running_loop().call_later(_GATHER_S, self._begin)

    def _begin(self) -> None:
        if self._gathering:
            self._gathering.cancel()
        self._starting, self._gathering = True, None
        self._running.add(asyncio.create_task(self._run_batch()))

    def _overtake(self, task: object) -> None:
        self._slow.add(task)
        self._start()

    async def _run_batch(self) -> None:
        for _ in range(_GATHER_TURNS):
            if len(self._waiting) >= self._share:
                break
            await asyncio.sleep(0)
        batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._items_max))]
        self._starting = False
        self._running_items += len(batch)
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
            self._share = min(
                (self._running_items + len(self._waiting)) // self._lanes, self._items_max
            )
            self._running_items -= len(batch)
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
