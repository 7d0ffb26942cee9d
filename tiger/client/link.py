"""A client's line to the cluster: which master to call, and how long to keep trying."""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, TypeVar

from tiger.errors import ConflictError, FullError, NotFoundError, TigerError, UnavailableError
from tiger.wire.limits import BATCH_MAX
from tiger.wire.masters import Masters
from tiger.wire.messages import Source, node_of
from tiger.wire.transport import Transport
from tiger.wire.watching import WatchedTransport

T = TypeVar("T")

_FIRST_CONTACT_S = 1.0
_MESSAGE_BYTES = 4 * 2**20


class Patience:
    """Backs off between tries, and gives up a set time after the first failure."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._deadline_s: float | None = None
        self._pause_s = 0.01

    async def wait(self, error: TigerError) -> None:
        now_s = asyncio.get_running_loop().time()
        if self._deadline_s is None:
            self._deadline_s = now_s + self._patience_s
        if now_s >= self._deadline_s:
            raise error
        await asyncio.sleep(self._pause_s)
        self._pause_s = min(2 * self._pause_s, 0.5)


class Link:
    def __init__(self, transport: Transport, master_urls: Sequence[str], patience_s: float) -> None:
        self.transport = WatchedTransport(transport)
        """For datanodes. There is no other master to turn to, or else `masters` does it."""
        self.masters = Masters(transport, master_urls)
        self.patience_s = patience_s
        self.urls: dict[int, str] = {}
        """Each node's address, as the master last gave it."""
        self._reached = False

    async def call(self, method: str, /, **message: Any) -> Any:
        return await self.retry(lambda: self.masters.call(method, **message))

    async def change(self, method: str, /, **message: Any) -> Any:
        tries = 0

        def attempt() -> Awaitable[Any]:
            nonlocal tries
            tries += 1
            return self.masters.call(method, **message)

        try:
            return await self.retry(attempt)
        except TigerError as error:
            raise (in_doubt(error) if tries > 1 else error) from None

    async def retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Call the master, through a restart or failover. One that was never there fails fast."""
        failover = self._reached or self.masters.has_standby
        patience = Patience(self.patience_s if failover else min(_FIRST_CONTACT_S, self.patience_s))
        while True:
            try:
                reply = await call()
            except UnavailableError as error:
                await patience.wait(error)
            else:
                self._reached = True
                return reply

    def knows_several_servers(self) -> bool:
        return len(set(self.urls.values())) > 1

    def source(self, place: int) -> Source:
        return Source(self.urls[node_of(place)], place)


def in_doubt(error: TigerError) -> TigerError:
    """A refusal that follows an unanswered try may be due to that try's own success."""
    if isinstance(error, ConflictError | FullError | NotFoundError):
        return UnavailableError(f"an earlier try may have succeeded; then {error}")
    return error


def batches(items: Iterable[T], size_bytes: Callable[[T], int] | None = None) -> Iterator[list[T]]:
    """Cut items into lists that each fit one message."""
    rest = iter(items)
    while batch := list(islice(rest, BATCH_MAX)):
        ends_bytes = [0, *accumulate(map(size_bytes, batch))] if size_bytes else [0] * len(batch)
        start = 0
        while start < len(batch):
            stop = bisect_left(ends_bytes, ends_bytes[start] + _MESSAGE_BYTES)
            yield batch[start:stop]
            start = stop


def checked(results: Iterable[T | TigerError]) -> list[T]:
    """The results of a batch, or its first failure."""
    values = []
    for result in results:
        if isinstance(result, TigerError):
            raise result
        values.append(result)
    return values
