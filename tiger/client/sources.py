"""The bytes of an upload, from memory, a local file or a stream."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable
from itertools import starmap
from pathlib import Path

from tiger.errors import InputError

CHUNK_BYTES = 2**20
REWIND_BYTES = 6 * CHUNK_BYTES
"""More than is drawn from a stream before a datanode's refusal of it arrives."""
_GATHER_S = 1.0

Content = bytes | bytearray | memoryview | Path | AsyncIterable[bytes]
_BUFFERS = bytes, bytearray, memoryview


def own_bytes(data: object) -> bytes:
    """A buffer is copied, so that its next use cannot change the file."""
    if isinstance(data, _BUFFERS):
        return bytes(data)
    raise InputError(f"a file holds bytes, not {type(data).__name__}")


async def read_small(files: list[tuple[Path, int]]) -> list[bytes | OSError]:
    """Each is a path and its stated size. A byte more is read, to show one that has grown."""

    def read(path: Path, size_bytes: int) -> bytes | OSError:
        try:
            with path.open("rb") as file:
                return file.read(size_bytes + 1)
        except OSError as error:
            return error

    return await asyncio.to_thread(list, starmap(read, files))


class Rewinder:
    """A stream that can start again until it is `spent`."""

    def __init__(self, stream: AsyncIterable[bytes]) -> None:
        self._stream = aiter(stream)
        self._kept: list[bytes] = []
        self._drawn_bytes = 0
        self.spent = False

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        for chunk in self._kept:
            yield chunk
        while (drawn := await self._draw()) is not None:
            yield drawn

    async def _draw(self) -> bytes | None:
        self.spent = True  # and stays so if the stream raises
        if (chunk := await anext(self._stream, None)) is not None:
            self._kept.append(chunk := own_bytes(chunk))
            self._drawn_bytes += len(chunk)
        self.spent = self._drawn_bytes > REWIND_BYTES
        if self.spent:
            self._kept.clear()
        return chunk


class Feed:
    """Hands out exactly the stated number of bytes, in pieces."""

    def __init__(self, name: str, content: Content) -> None:
        self._name = name
        self._chunks = _chunks(content)
        self._held = memoryview(b"")

    async def take(self, most_bytes: int) -> bytes | memoryview:
        """Fewer when they come slowly, so that datanodes do not take the upload for dead."""
        now_s = asyncio.get_running_loop().time
        pieces: list[memoryview] = []
        until_s = now_s() + _GATHER_S
        while most_bytes and not (pieces and now_s() > until_s):
            if not self._held and not await self._refill():
                raise InputError(f"the bytes of {self._name!r} ended before its stated size")
            pieces.append(self._held[:most_bytes])
            self._held = self._held[most_bytes:]
            most_bytes -= len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    async def finish(self) -> None:
        """Run the stream to its end, where it may still object, as to a wrong trailer."""
        if self._held or await self._refill():
            raise InputError(f"the bytes of {self._name!r} went on past its stated size")

    async def aclose(self) -> None:
        await self._chunks.aclose()

    async def _refill(self) -> bool:
        async for chunk in self._chunks:
            if chunk:
                self._held = memoryview(chunk)
                return True
        return False


async def _chunks(content: Content) -> AsyncGenerator[bytes]:
    if isinstance(content, bytes | bytearray | memoryview):
        yield own_bytes(content)
    elif isinstance(content, Path):
        with content.open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                yield chunk
    else:
        async for chunk in content:
            yield own_bytes(chunk)
