"""Keeps the newest snapshot of the master's catalogue, without looking inside it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress
from typing import NamedTuple

from datanode.format import envelope
from datanode.format.filesystem import PARTIAL, OpenFile, explain
from datanode.format.records import SnapshotHead
from datanode.service.folder import NodeFolder
from datanode.service.nodes import RunningNodes
from datanode.store.frames import Frames, take, write_frames
from tiger.durable import publish
from tiger.errors import NotFoundError, UnavailableError
from tiger.wire import blocks
from tiger.wire.messages import Position
from tiger.wire.service import Download, FileRange
from tiger.wire.transport import Stream

_FILE = "catalogue"
_BLOB = 0


class _Kept(NamedTuple):
    taken: Position
    size_bytes: int
    body_offset: int
    file: OpenFile


class SnapshotStore:
    """It writes to the first node's state folder, and reads from any."""

    def __init__(self, nodes: RunningNodes) -> None:
        self._nodes, self._saving = nodes, asyncio.Lock()

    async def save_snapshot(self, size_bytes: int, taken: Position, body: Stream) -> None:
        async with self._saving:
            kept = await asyncio.to_thread(self._newest)
            if kept is None or kept.taken <= taken:
                for node in self._nodes:
                    return await self._save(node.folder, size_bytes, taken, body)
                raise UnavailableError("this datanode runs no node")
        return None

    async def snapshot_info(self) -> tuple[Position, int] | None:
        kept = await asyncio.to_thread(self._newest)
        return kept and (kept.taken, kept.size_bytes)

    async def load_snapshot(self) -> Download:
        if kept := await asyncio.to_thread(self._newest):
            return Download(kept.size_bytes, _unsealed(kept))
        raise NotFoundError("this datanode has no snapshot of the catalogue")

    async def _save(
        self, folder: NodeFolder, size_bytes: int, taken: Position, body: Stream
    ) -> None:
        filesystem, path = folder.filesystem, folder.state_path / _FILE
        partial = path.with_name(_FILE + PARTIAL)
        head = envelope.encode(folder.cluster, 0, SnapshotHead(taken, size_bytes))
        try:
            with closing(await asyncio.to_thread(filesystem.open, partial, "create")) as file:
                await write_frames(file, head, _sealed(body, size_bytes), _in_thread)
            await asyncio.to_thread(publish, filesystem, partial, path)
        except OSError as error:
            raise explain(error, path) from None
        finally:
            with suppress(OSError):
                await asyncio.to_thread(filesystem.remove, partial)

    def _newest(self) -> _Kept | None:
        found = []
        for folder in (node.folder for node in self._nodes):
            with suppress(OSError):
                file = folder.filesystem.open(path := folder.state_path / _FILE)
                head = envelope.record_at(file.read, 0, path)
                if head and head.cluster == folder.cluster:
                    found.append(
                        _Kept(
                            Position(*head.payload.taken), head.payload.size_bytes, head.end, file
                        )
                    )
        return max(found, key=lambda kept: kept.taken, default=None)


async def _in_thread(write: Callable[[], None], _size_bytes: int) -> None:
    await asyncio.to_thread(write)


async def _sealed(body: Stream, size_bytes: int) -> Frames:
    for index in range(blocks.block_count(size_bytes)):
        block = await take(body, blocks.frame_bytes(size_bytes, index) - blocks.CHECKSUM_BYTES)
        yield blocks.seal(_BLOB, block, index)


async def _unsealed(kept: _Kept) -> AsyncGenerator[bytes | FileRange]:
    with closing(kept.file) as file:
        for index in range(blocks.block_count(kept.size_bytes)):
            offset = kept.body_offset + index * blocks.FRAME_BYTES
            frame = await asyncio.to_thread(file.read, offset, blocks.FRAME_BYTES)
            yield bytes(blocks.unseal(_BLOB, index, frame))
