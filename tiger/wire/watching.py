"""Tells a frozen server from one that is only slow, as when its disk wakes: it answers no ping."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from math import inf
from typing import Any

from tiger.errors import TigerError, UnavailableError
from tiger.wire.messages import Source
from tiger.wire.transport import TIMEOUT_S, Message, Stream, Transport

SILENCE_S = 1.0
"""A server is pinged once a call has waited this long, and as often from then on."""
PING_S = 3.0
DISK_SILENCE_S = 4.0
"""A read that has waited this long gives way to a copy that is awake."""

_PING_STEPS = 6
_SEEK_S = 0.02
_AVOID_S = 30.0

Copies = Iterable[tuple[int, Source]]
"""Pairs of a place that is being read, and another copy of the same blob."""


class FrozenError(UnavailableError):
    """The server answers no ping."""


class StalledError(UnavailableError):
    """The server answers, but its disk has not, and another copy is awake."""


class HungError(UnavailableError):
    """The server says that its disk has stopped answering, and parity can stand in for it."""


def always() -> bool:
    return True


class Wait:
    """Entered around each wait for a server, which it ends with an error if that is frozen.

    `may_give_up` is asked first. A read gives `others`, how many blobs it asks for, and the places
    of those that are `coded`.
    """

    def __init__(
        self,
        watcher: "_Watcher",
        may_give_up: Callable[[], bool],
        others: Callable[[], Copies],
        blobs: int,
        coded: Collection[int],
    ) -> None:
        self._watcher, self.may_give_up, self.others = watcher, may_give_up, others
        self.coded = coded
        self.stalled_after_s = DISK_SILENCE_S + (blobs - 1) * _SEEK_S
        self._fault: TigerError | None = None

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._cancellations = task, task.cancelling()
        self._watcher.add(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        del self._watcher.began_s[self]
        if self._fault:
            fault, self._fault = self._fault, None
            if self._task.uncancel() <= self._cancellations and kind is asyncio.CancelledError:
                raise fault from None

    def give_up(self, fault: TigerError) -> None:
        if not self._fault and self.may_give_up():
            self._fault = fault
            self._task.cancel()


class _Watcher:
    """Of one server. Its task runs only while someone waits, or has lately been turned away."""

    def __init__(self, transport: Transport, url: str, detours: dict[int, set[int]]) -> None:
        self._transport, self._url, self._detours = transport, url, detours
        self._now_s = asyncio.get_running_loop().time
        self.began_s: dict[Wait, float] = {}
        self.task: asyncio.Task[None] | None = None
        self.replies = 0
        self._frozen, self._wanted_s = False, -inf

    def add(self, wait: Wait) -> None:
        self._wanted_s = self._now_s()
        if self.task is None or self.task.done():
            self._frozen, self.task = False, asyncio.create_task(self._watch())
        if self._frozen and wait.may_give_up():
            raise self._frozen_error()
        self.began_s[wait] = self._wanted_s

    async def _watch(self) -> None:
        while self.began_s or (self._frozen and self._now_s() < self._wanted_s + TIMEOUT_S):
            if not self._frozen:
                await asyncio.sleep(SILENCE_S)
                if min(self.began_s.values(), default=inf) > self._now_s() - SILENCE_S:
                    continue
            self._frozen = not await self._answers()
            if self._frozen:
                for wait in self.began_s:
                    wait.give_up(self._frozen_error())
            else:
                await self._end_stalled_reads()
                await self._end_hung_reads()

    async def _answers(self) -> bool:
        """Even a refusal counts, since calls then fail by themselves."""
        replies, ping = self.replies, asyncio.create_task(self._ask(self._url, "ping"))
        try:
            for _ in range(_PING_STEPS):  # so that a pause of this process is not blamed on it
                if (await asyncio.wait([ping], timeout=PING_S / _PING_STEPS))[0]:
                    return True
            return self.replies > replies
        finally:
            ping.cancel()

    async def _end_stalled_reads(self) -> None:
        urls = sorted({other.url for wait in self._stalled() for _, other in wait.others()})
        replies = await asyncio.gather(*(self._ask(url, "awake", SILENCE_S) for url in urls))
        awake = {place for places in replies for place in places or ()}
        for wait in self._stalled():
            for place, other in wait.others():
                if other.place in awake:
                    self._add_detour(place, other.place)
                    wait.give_up(StalledError(f"its disk gave nothing for {DISK_SILENCE_S:g} s"))

    async def _end_hung_reads(self) -> None:
        """Rebuilding wakes many disks, so the server must say that this one is not just waking."""
        if any(wait.coded for wait in self.began_s):
            hung = set(await self._ask(self._url, "stalled", SILENCE_S) or ())
            for wait in [wait for wait in self.began_s if hung.intersection(wait.coded)]:
                wait.give_up(HungError("its disk has stopped answering"))

    def _stalled(self) -> list[Wait]:
        now_s = self._now_s()
        return [wait for wait, at_s in self.began_s.items() if now_s >= at_s + wait.stalled_after_s]

    def _add_detour(self, place: int, awake_place: int) -> None:
        if place not in self._detours:
            self._detours[place] = set()
            asyncio.get_running_loop().call_later(_AVOID_S, self._detours.pop, place)
        self._detours[place].add(awake_place)

    async def _ask(self, url: str, method: str, most_s: float = TIMEOUT_S) -> Any:
        try:
            async with asyncio.timeout(most_s):
                return await self._transport.call(url, method, {})
        except (TigerError, TimeoutError):
            return None

    def _frozen_error(self) -> FrozenError:
        return FrozenError(f"{self._url} did not answer a ping in {PING_S:g} s")


class _WatchedStream:
    def __init__(self, stream: Stream, wait: Wait) -> None:
        self._stream, self._wait = stream, wait

    async def read(self, n: int, /) -> bytes:
        with self._wait:
            return await self._stream.read(n)

    async def readexactly(self, n: int, /) -> bytes:
        with self._wait:
            return await self._stream.readexactly(n)


class WatchedTransport:
    """Calls to a frozen server fail within seconds, and then at once until it answers again.

    A caller with no other server to turn to says so through `wait`, or uses `inner`.
    """

    def __init__(self, inner: Transport) -> None:
        self.inner = inner
        self._watchers: dict[str, _Watcher] = {}
        self.detours: dict[int, set[int]] = {}
        """For each place whose disk lately stalled a read, the places that were awake instead."""

    def wait(
        self,
        url: str,
        may_give_up: Callable[[], bool] = always,
        others: Callable[[], Copies] = tuple,
        blobs: int = 1,
        coded: Collection[int] = (),
    ) -> Wait:
        if url not in self._watchers:
            self._watchers[url] = _Watcher(self.inner, url, self.detours)
        return Wait(self._watchers[url], may_give_up, others, blobs, coded)

    def in_read_order(self, places: list[int]) -> list[int]:
        """As given, unless the first has lately stalled."""
        awake = self.detours.get(places[0], ()) if places else ()
        return sorted(places, key=lambda place: place not in awake)

    async def call(
        self,
        url: str,
        method: str,
        message: Message,
        *,
        body: AsyncIterable[bytes] | None = None,
        timeout_s: float = TIMEOUT_S,
        wait: Wait | None = None,
    ) -> Any:
        with wait or self.wait(url):
            reply = await self.inner.call(url, method, message, body=body, timeout_s=timeout_s)
        self._watchers[url].replies += 1
        return reply

    @asynccontextmanager
    async def download(
        self,
        url: str,
        method: str,
        message: Message,
        *,
        timeout_s: float = TIMEOUT_S,
        wait: Wait | None = None,
    ) -> AsyncIterator[Stream]:
        wait = wait or self.wait(url)
        async with AsyncExitStack() as stack:
            with wait:
                opening = self.inner.download(url, method, message, timeout_s=timeout_s)
                stream = await stack.enter_async_context(opening)
            yield _WatchedStream(stream, wait)

    async def close(self) -> None:
        for watcher in self._watchers.values():
            if watcher.task:
                watcher.task.cancel()
        await self.inner.close()


def watched(transport: Transport) -> WatchedTransport:
    return transport if isinstance(transport, WatchedTransport) else WatchedTransport(transport)
