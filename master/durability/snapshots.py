"""Copies of the catalogue: on request as backups, and by itself to the datanodes' state folders."""

import asyncio
import os
import shutil
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from master.catalogue.copying import RESTORED, copy_catalogue
from master.catalogue.store import Catalogue
from master.durability.witnesses import Witnesses
from master.membership.authority import Authority
from master.membership.members import Members
from master.worker import Worker
from tiger.errors import FullError, NotFoundError, TigerError
from tiger.wire.messages import Position
from tiger.wire.service import Download, FileRange

_HOLDERS = 3
_BACKUP_KEPT_S = 60.0
_CHUNK_BYTES = 2**20
_CHANGES_KEPT_S = 3600.0
"""A request that began longer ago than this may be refused, since its order is no longer known."""


class Snapshots:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        witnesses: Witnesses,
        open_stamps: Callable[[], Iterable[int]],
        worker: Worker,
        folder: Path,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._witnesses, self._open_stamps = witnesses, open_stamps
        self._worker, self._folder = worker, folder
        self._backup: BinaryIO | None = None
        self._spread: Position | None = None
        self._covered: deque[tuple[float, int]] = deque()
        """When each snapshot was safely spread, and the id below which it decides everything."""
        self._turn = asyncio.Lock()
        self.fault = ""

    async def spread(self) -> None:
        """Send a snapshot to datanodes in different racks, unless they have the newest."""
        async with self._turn:
            if self._spread == self._catalogue.position or not self._members.online_urls():
                return
            try:
                await self._spread_new()
                self.fault = ""
            except (OSError, TigerError) as error:
                self.fault = f"no snapshot of the catalogue was saved: {error}"
                raise TigerError(self.fault) from None

    async def prepare_backup(self) -> dict[str, int]:
        """Only the newest is kept, and only for a while, so that forgotten ones fill no disk."""
        file, _, _ = await self._take()
        if self._backup:
            self._backup.close()
        self._backup = file
        asyncio.get_running_loop().call_later(_BACKUP_KEPT_S, file.close)
        return {"size_bytes": _size_bytes(file)}

    async def saved_backup(self) -> Download:
        """The newest prepared backup, led by its length."""
        if self._backup is None or self._backup.closed:
            raise NotFoundError("no backup has been prepared")
        file = os.fdopen(os.dup(self._backup.fileno()), "rb")

        async def pieces() -> AsyncGenerator[bytes | FileRange]:
            with file:
                yield _size_bytes(file).to_bytes(8)
                async for chunk in _chunks(file):
                    yield chunk

        return Download(8 + _size_bytes(file), pieces())

    async def _spread_new(self) -> None:
        file, taken, decided = await self._take()
        urls, faults, saved = self._members.spread_urls(), [], 0
        needed = self._members.site.spec.min_copies
        with file:
            message = {"size_bytes": _size_bytes(file), "taken": taken}
            for url in urls:
                try:
                    if saved < max(_HOLDERS, needed):
                        call = self._authority.transport.call
                        await call(url, "save_snapshot", message, body=_chunks(file))
                        saved += 1
                except TigerError as error:
                    faults.append(error)
        if saved < min(len(urls), needed):
            raise faults[0]
        self._spread = taken
        self._covered.append((asyncio.get_running_loop().time(), decided))

    async def _take(self) -> tuple[BinaryIO, Position, int]:
        """The file is open and already unlinked, so nothing is left however it ends."""
        address = self._catalogue.address
        size_bytes = sum(path.stat().st_size for path in self._folder.glob("catalogue.db*"))
        if shutil.disk_usage(self._folder).free < 2 * size_bytes:
            raise FullError(f"{self._folder} has no room for a copy of the catalogue")
        decided = await self._mark()
        with TemporaryDirectory(prefix="snapshot-", dir=self._folder) as scratch:
            path = Path(scratch, "catalogue.db")
            with self._catalogue.noting_damage():
                taken = await self._worker.run(copy_catalogue, address, str(path), RESTORED)
            return path.open("rb"), taken, decided

    async def _mark(self) -> int:
        """Note which uploads have all ended, and forget the changes that old snapshots cover."""
        await self._authority.ready()
        old_s, covered = asyncio.get_running_loop().time() - _CHANGES_KEPT_S, 0
        while self._covered and self._covered[0][0] < old_s:
            covered = self._covered.popleft()[1]
        async with self._catalogue.editing() as edit:
            decided = min(self._open_stamps(), default=edit.next_id())
            edit.settings |= {"decided_below": decided, "witnessed": self._witnesses.told}
            # Volumes that a recovery missed may hold anything that has been deleted since.
            if covered and not self._catalogue.settings.get("unscanned"):
                edit.forget_changes(before=min(covered, decided))
        return decided


def _size_bytes(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


async def _chunks(file: BinaryIO) -> AsyncGenerator[bytes]:
    for start in range(0, _size_bytes(file), _CHUNK_BYTES):
        yield await asyncio.to_thread(os.pread, file.fileno(), _CHUNK_BYTES, start)
