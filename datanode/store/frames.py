"""Writes a stream of frames to a file in constant memory."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from datanode.format.filesystem import OpenFile
from tiger.errors import UnavailableError
from tiger.wire import blocks
from tiger.wire.transport import TIMEOUT_S, Stream

Frames = AsyncGenerator[bytes]

_RUN_FRAMES = 8
_SYNC_BYTES = 256 * 2**20


async def take(body: Stream, size_bytes: int) -> bytes:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            return await body.readexactly(size_bytes)
    except TimeoutError:
        raise UnavailableError(f"the upload stalled for {TIMEOUT_S:g} s") from None
    except (EOFError, ConnectionError):
        raise UnavailableError("the upload was cut short") from None


async def arriving(body: Stream, blob: int, size_bytes: int) -> Frames:
    for index in range(blocks.block_count(size_bytes)):
        frame = await take(body, blocks.frame_bytes(size_bytes, index))
        blocks.unseal(blob, index, frame)
        yield frame


async def write_frames(
    file: OpenFile, head: bytes, frames: Frames, run: Callable[..., Awaitable[Any]]
) -> None:
    """One run of frames arrives while the last is written. Ends with a sync."""
    offset, pieces = 0, [head]
    writing: asyncio.Future[None] | None = None
    try:
        async with aclosing(frames):
            async for frame in frames:
                pieces.append(frame)
                if len(pieces) >= _RUN_FRAMES:
                    if writing:
                        await asyncio.shield(writing)
                    writing = asyncio.ensure_future(run(_write, file, offset, pieces, False))
                    offset, pieces = offset + sum(map(len, pieces)), []
    finally:
        if writing:
            await writing
    await run(_write, file, offset, pieces, True)


def _write(file: OpenFile, offset: int, pieces: list[bytes], last: bool) -> None:
    if pieces:
        file.write(offset, pieces)
    # Syncing on the way keeps the last sync from being taken for a disk that hangs.
    if last or (offset + sum(map(len, pieces))) // _SYNC_BYTES > offset // _SYNC_BYTES:
        file.sync()
