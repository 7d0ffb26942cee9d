"""Gets frames off a volume as they are stored. Whoever asked for them checks them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from itertools import islice

from datanode.format.filesystem import OpenFile, explain
from datanode.format.rows import IndexRow, segment_file
from datanode.store.volume import VolumeStore
from tiger.errors import CorruptError, InputError, NotFoundError, TigerError, UnavailableError
from tiger.wire import blocks
from tiger.wire.messages import Copy, Label
from tiger.wire.service import Download, FileRange
from tiger.wire.transport import TIMEOUT_S

Frame = bytes | bytearray | TigerError

_OPEN_SEGMENTS_MAX = 64
_PIECE_BYTES = 16 * blocks.FRAME_BYTES


def find(volume: VolumeStore, blob: int) -> IndexRow:
    if row := volume.index.table.get(blob):
        return row
    raise NotFoundError(f"{volume.name} does not hold blob {blob}")


async def read_small(volume: VolumeStore, copies: Sequence[IndexRow], cause: str) -> list[Frame]:
    access_s = len(copies) * volume.spindle.spec.access_s
    try:
        async with volume.using(cause, access_s, sum(row.model_bytes for row in copies)) as reach:
            await reach(1)
            return await _read(volume, copies)
    except TigerError as error:
        return [error] * len(copies)


async def _read(volume: VolumeStore, copies: Sequence[IndexRow]) -> list[Frame]:
    """What is in the page cache is read at once, and the rest in a thread."""
    frames: list[Frame] = []
    missed = defaultdict(list)
    for row in copies:
        file = volume.open_segments.get(row.segment)
        size_bytes = row.size_bytes and row.size_bytes + blocks.CHECKSUM_BYTES
        if (frame := file and file.read_cached(row.body_offset, size_bytes)) is None:
            missed[row.segment].append(len(frames))
        frames.append(frame or b"")
    for segment, positions in missed.items():
        read = await _read_segment(volume, segment, [copies[at] for at in positions])
        for at, result in zip(positions, read, strict=True):
            if isinstance(result, bytes):
                frames[at] = result
            else:
                frames[at] = await _recover(volume, copies[at], result)
    return frames


async def _read_segment(
    volume: VolumeStore, segment: int, copies: list[IndexRow]
) -> Sequence[bytes | OSError | None]:
    """None stands for a frame that is cut short."""

    def read_one(file: OpenFile, row: IndexRow) -> bytes | OSError | None:
        try:
            frame = file.read(row.body_offset, row.end - row.body_offset)
        except OSError as error:
            return error
        return frame if row.body_offset + len(frame) == row.end else None

    def read_all() -> tuple[OpenFile, list[bytes | OSError | None]]:
        file = volume.folder.open(segment_file(segment))
        return file, [read_one(file, row) for row in copies]

    try:
        file, frames = await volume.run(read_all)
    except OSError as error:
        return [error] * len(copies)
    if len(volume.open_segments) >= _OPEN_SEGMENTS_MAX:
        del volume.open_segments[next(iter(volume.open_segments))]
    if segment in volume.index.segments:
        volume.open_segments[segment] = file
    return frames


async def _recover(volume: VolumeStore, row: IndexRow, error: OSError | None) -> Frame:
    current = volume.index.table.get(row.blob)
    if current is None:
        return NotFoundError(f"{volume.name} does not hold blob {row.blob}")
    if not row.is_at(current):  # compaction has moved it
        return (await _read(volume, [current]))[0]
    return await _fault(volume, row, error)


async def _fault(volume: VolumeStore, row: IndexRow, error: OSError | None) -> TigerError:
    await volume.blame([row], error)
    current = volume.index.table.get(row.blob)
    if current and current.quarantined:
        return CorruptError(f"{volume.name}: blob {row.blob} is damaged")
    return explain(error, volume.name) if error else UnavailableError(f"{volume.name} has changed")


async def download(volume: VolumeStore, row: IndexRow, wanted: range, cause: str) -> Download:
    if not 0 <= wanted.start <= wanted.stop <= blocks.block_count(row.size_bytes):
        raise InputError(f"blob {row.blob} has {blocks.block_count(row.size_bytes)} blocks")
    start, stop = (
        min(index * blocks.FRAME_BYTES, row.end - row.body_offset)
        for index in (wanted.start, wanted.stop)
    )
    pieces = _pieces(volume, row, range(start, stop, _PIECE_BYTES), cause)
    await anext(pieces)
    return Download(stop - start, pieces)


async def _pieces(
    volume: VolumeStore, row: IndexRow, starts: range, cause: str
) -> AsyncGenerator[bytes | FileRange]:
    """Yields once, nothing, when the volume is awake and the file is open."""
    total_bytes = starts.stop - starts.start
    model_bytes = row.model_bytes * total_bytes / (blocks.framed_bytes(row.size_bytes) or 1)
    async with volume.streaming(cause, volume.spindle.spec.access_s, model_bytes) as reach:
        async with volume.touching(cause):
            row, file = await _open(volume, row.blob)
        with closing(file):
            yield b""
            for start in starts:
                size_bytes = min(starts.step, starts.stop - start)
                async with volume.touching(cause):
                    try:
                        piece = await volume.run(file.stage, row.body_offset + start, size_bytes)
                    except OSError as error:
                        raise await _fault(volume, row, error) from None
                    short = isinstance(piece, bytes) and len(piece) < size_bytes
                    fault = await _fault(volume, row, None) if short else None
                await reach((start + size_bytes - starts.start) / total_bytes)
                yield piece
                if fault:
                    raise fault


async def read_run(volume: VolumeStore, blob: int, wanted: range, cause: str) -> list[memoryview]:
    """Some frames of a large copy, for this process. Raises `TimeoutError` if the disk hangs."""
    volume.require_readable()
    row, start = find(volume, blob), wanted.start * blocks.FRAME_BYTES
    size_bytes = max(min(len(wanted) * blocks.FRAME_BYTES, row.end - row.body_offset - start), 0)
    model_bytes = row.model_bytes * size_bytes / (blocks.framed_bytes(row.size_bytes) or 1)
    async with volume.using(cause, volume.spindle.spec.access_s, model_bytes) as reach:
        async with asyncio.timeout(TIMEOUT_S):
            row, file = await _open(volume, blob)
            try:  # the file closes with its last reference, which a cancelled read's thread holds
                data = memoryview(await volume.run(file.read, row.body_offset + start, size_bytes))
            except OSError as error:
                raise await _fault(volume, row, error) from None
        await reach(1)
    starts = range(0, len(wanted) * blocks.FRAME_BYTES, blocks.FRAME_BYTES)
    return [data[at : at + blocks.FRAME_BYTES] for at in starts]


async def _open(volume: VolumeStore, blob: int) -> tuple[IndexRow, OpenFile]:
    while True:
        row = find(volume, blob)
        try:
            return row, await volume.run(volume.folder.open, row.file)
        except OSError as error:
            if row.is_at(volume.index.table.get(blob)):
                raise await _fault(volume, row, error) from None


async def read_labels(volume: VolumeStore, after_blob: int, most: int) -> list[Copy]:
    """A copy whose label is damaged is quarantined and left out."""
    copies: list[Copy] = []
    rows = volume.index.table.after(after_blob)
    while len(copies) < most and (blobs := [row.blob for row in islice(rows, most - len(copies))]):
        async with volume.using("recover", volume.spindle.spec.access_s, 0), volume.writing:
            found = list(filter(None, map(volume.index.table.get, blobs)))
            stored = await volume.run(list[Label | None], map(volume.folder.label, found))
            for row, label in zip(found, stored, strict=True):
                if newest := volume.index.labels.get(row.blob, label):
                    copies.append(Copy(volume.place, *row[:4], newest))
                else:
                    await volume.blame([row])
                    volume.require_readable()
    return copies
