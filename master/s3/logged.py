"""A caller's client that writes the gateway's access log. Unlike the master, it knows of ranges."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any

from tiger.client.asynchronous import AsyncClient
from tiger.errors import TigerError
from tiger.wire.connection import Connection
from tiger.wire.logs import AccessLog
from tiger.wire.messages import Entry, Located
from tiger.wire.transport import Transport


class LoggedClient(AsyncClient):
    def __init__(self, cluster: Connection, transport: Transport, log: AccessLog, key: str) -> None:
        super().__init__(cluster, transport=transport)
        self._log, self._access_key = log, key

    async def put(self, *given: Any, **options: Any) -> Entry:
        return self._written(await super().put(*given, **options))

    async def compose(self, *given: Any, **options: Any) -> Entry:
        return self._written(await super().compose(*given, **options))

    async def get(self, file: str | Located, offset: int = 0, length: int | None = None) -> bytes:
        self._read(file, length)
        return await super().get(file, offset, length)

    def stream(
        self, file: str | Located, offset: int = 0, length: int | None = None
    ) -> AsyncGenerator[bytes]:
        self._read(file, length)
        return super().stream(file, offset, length)

    async def delete_each(
        self, files: Iterable[str | Entry], **options: Any
    ) -> list[Entry | TigerError | None]:
        outcomes = await super().delete_each(files := list(files), **options)
        names = (file if isinstance(file, str) else file.name for file in files)
        gone = (
            n for n, got in zip(names, outcomes, strict=True) if not isinstance(got, TigerError)
        )
        self._log.note(self._access_key, "delete", ((name, None) for name in gone))
        return outcomes

    def _written(self, entry: Entry) -> Entry:
        self._log.note(self._access_key, "write", [(entry.name, entry.size_bytes)])
        return entry

    def _read(self, file: str | Located, length: int | None) -> None:
        """The gateway locates an object, and works out the range, before it reads."""
        if isinstance(file, Located):
            size_bytes = file.entry.size_bytes if length is None else length
            self._log.note(self._access_key, "read", [(file.entry.name, size_bytes)])
