"""Writes a stream of frames to a file in constant memory."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial

from datanode.format.filesystem import PAGE_BYTES, OpenFile
from tiger.errors import UnavailableError
from tiger.wire import blocks
from tiger.wire.transport import TIMEOUT_S, Stream

Frames = AsyncGenerator[bytes]
RunWrite = Callable[[Callable[[], None], int], Awaitable[None]]
"""Takes a write that blocks, and its size."""

_RUN_FRAMES = 8
_RUN_S = 1.0
"""A slow stream is written as it comes, so that its disk does not doze between runs."""
_SYNC_BYTES = 256 * 2**20


async def take(body: Stream, size_bytes: int) -> bytes:
    """Only silence ends the wait, however slowly the bytes come."""
    pieces, now_s = [], asyncio.get_running_loop().time
    try:
        async with asyncio.timeout_at(due_s := now_s() + TIMEOUT_S) as silence:
            while size_bytes:
                if not (piece := await body.read(size_bytes)):
                    raise EOFError
                pieces.append(piece)
                size_bytes -= len(piece)
                if size_bytes and now_s() + TIMEOUT_S > due_s + _RUN_S:  # a new timer is dear
                    silence.reschedule(due_s := now_s() + TIMEOUT_S)
    except TimeoutError:
        raise UnavailableError(f"the upload stalled for {TIMEOUT_S:g} s") from None
    except (EOFError, ConnectionError):
        raise UnavailableError("the upload was cut short") from None
    return b"".join(pieces)


async def arriving(body: Stream, blob: int, size_bytes: int) -> Frames:
    for index in range(blocks.block_count(size_bytes)):
        frame = await take(body, blocks.frame_bytes(size_bytes, index))
        blocks.unseal(blob, index, frame)
        yield frame


async def write_frames(file: OpenFile, head: bytes, frames: Frames, run: RunWrite) -> None:
    """One run of frames arrives while the last is written. Ends with a sync."""
    now_s = asyncio.get_running_loop().time
    offset, pieces, due_s = 0, list[blocks.Bytes]([head]), now_s() + _RUN_S
    writing: asyncio.Future[None] | None = None
    try:
        async with aclosing(frames):
            async for frame in frames:
                pieces.append(frame)
                if len(pieces) > _RUN_FRAMES or now_s() > due_s:
                    if writing:
                        await asyncio.shield(writing)
                    # Runs end on a page, or one cached page would lie between each two on disk.
                    over_bytes = (offset + sum(map(len, pieces))) % PAGE_BYTES
                    last, cut = memoryview(frame), max(len(frame) - over_bytes, 0)
                    pieces[-1] = last[:cut]
                    size_bytes = sum(map(len, pieces))
                    write = partial(_write, file, offset, pieces, False)
                    writing = asyncio.ensure_future(run(write, size_bytes))
                    offset, pieces, due_s = offset + size_bytes, [last[cut:]], now_s() + _RUN_S
    finally:
        if writing:
            await writing
    await run(partial(_write, file, offset, pieces, True), sum(map(len, pieces)))


def _write(file: OpenFile, offset: int, pieces: list[blocks.Bytes], last: bool) -> None:
    file.write(offset, pieces)
    # Syncing on the way keeps the last sync from being taken for a disk that hangs.
    if last or (offset + sum(map(len, pieces))) // _SYNC_BYTES > offset // _SYNC_BYTES:
        file.sync()
