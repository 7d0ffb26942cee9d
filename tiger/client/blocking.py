"""The same client for code that blocks. It is safe to share between threads."""

import asyncio
import atexit
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tiger.client.asynchronous import PATIENCE_S, AsyncClient
from tiger.wire.connection import Connection
from tiger.wire.messages import Entry

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **options: P.kwargs) -> T:
        # An iterator may itself use this client, as `ls` does, so it must not run on the loop.
        drawn: Any = [list(arg) if isinstance(arg, Iterator) else arg for arg in args]
        return self._wait(method(self._client, *drawn, **options))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    @wraps(method)
    def iterate(self: "Client", /, *args: P.args, **options: P.kwargs) -> Iterator[T]:
        items = method(self._client, *args, **options)
        while (item := self._wait(anext(items, None))) is not None:
            yield item

    return iterate


class Client:
    """Each method is that of `AsyncClient`, run on an event loop in a thread of its own."""

    def __init__(
        self,
        cluster: str | Path | Connection | None = None,
        *,
        patience_s: float | str = PATIENCE_S,
    ) -> None:
        connection = cluster if isinstance(cluster, Connection) else Connection.find(cluster)
        self._loop, self._closing = asyncio.new_event_loop(), threading.RLock()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

        async def connect() -> AsyncClient:
            return AsyncClient(connection, patience_s=patience_s)

        self._client = self._wait(connect())
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._closing:
            if self._thread.is_alive():
                self._wait(self._finish())
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()

    put = _blocking(AsyncClient.put)
    put_many = _blocking(AsyncClient.put_many)
    get = _blocking(AsyncClient.get)
    get_many = _blocking(AsyncClient.get_many)
    stream = _iterating(AsyncClient.stream)
    download = _blocking(AsyncClient.download)
    copy = _blocking(AsyncClient.copy)
    locate = _blocking(AsyncClient.locate)
    locate_many = _blocking(AsyncClient.locate_many)
    pin = _blocking(AsyncClient.pin)
    prefetch = _blocking(AsyncClient.prefetch)
    stat = _blocking(AsyncClient.stat)
    page = _blocking(AsyncClient.page)
    delete = _blocking(AsyncClient.delete)
    delete_many = _blocking(AsyncClient.delete_many)
    delete_each = _blocking(AsyncClient.delete_each)
    version_page = _blocking(AsyncClient.version_page)
    set_tags = _blocking(AsyncClient.set_tags)
    set_retention = _blocking(AsyncClient.set_retention)
    set_hold = _blocking(AsyncClient.set_hold)
    bucket = _blocking(AsyncClient.bucket)
    configure = _blocking(AsyncClient.configure)
    forget_bucket = _blocking(AsyncClient.forget_bucket)
    versions = _iterating(AsyncClient.versions)
    as_of = _iterating(AsyncClient.as_of)
    annotate = _blocking(AsyncClient.annotate)
    compose = _blocking(AsyncClient.compose)
    status = _blocking(AsyncClient.status)
    migrate = _blocking(AsyncClient.migrate)
    backup = _blocking(AsyncClient.backup)
    call = _blocking(AsyncClient.call)
    run = _blocking(AsyncClient.run)

    def ls(self, prefix: str = "") -> Iterator[Entry]:
        after: str | None = ""
        while after is not None:
            entries, _, after = self.page(prefix, after=after)
            yield from entries

    def _wait(self, work: Awaitable[T]) -> T:
        if threading.current_thread() is self._thread:
            raise RuntimeError("a Client cannot be called from a stream or iterator that it reads")

        async def run() -> T:
            return await work

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    async def _finish(self) -> None:
        """Let interrupted calls tidy up, as by removing a partial download."""
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._loop.shutdown_asyncgens()
        await self._client.close()
