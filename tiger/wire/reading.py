"""Reads a blob from datanodes, checking each block and changing copy where one fails."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from tiger.errors import CorruptError, DeniedError, NotFoundError, TigerError, UnavailableError
from tiger.wire import blocks
from tiger.wire.messages import Source, describe
from tiger.wire.transport import Transport


class MissingError(UnavailableError):
    """Every source answered that it does not hold the blob."""


_UNANIMOUS: dict[frozenset[type], type[TigerError]] = {
    frozenset([CorruptError]): CorruptError,
    frozenset([NotFoundError]): MissingError,
}


async def read_frames(
    transport: Transport,
    sources: Sequence[Source],
    blob: int,
    size_bytes: int,
    wanted: range,
    cause: str = "read",
) -> AsyncGenerator[bytes]:
    """Yield the `wanted` blocks as frames. A copy that failed on one may serve a later one."""
    index, untried = wanted.start, list(sources)
    faults: list[TigerError] = []
    while index < wanted.stop:
        if not untried:
            kind = _UNANIMOUS.get(frozenset(map(type, faults)), UnavailableError)
            raise kind("; ".join(map(str, faults)) or "no copy is online")
        source, began_at = untried.pop(0), index
        message = {"place": source.place, "blob": blob, "cause": cause}
        message |= {"first_block": index, "block_count": wanted.stop - index}
        try:
            async with transport.download(source.url, "download", message) as stream:
                while index < wanted.stop:
                    frame = await stream.readexactly(blocks.frame_bytes(size_bytes, index))
                    blocks.unseal(blob, index, frame)
                    yield frame
                    index += 1
        except DeniedError:
            raise
        except TigerError as error:
            if isinstance(error, CorruptError):
                await report_damage(transport, source, blob)
            if index > began_at:
                untried, faults = [other for other in sources if other != source], []
            faults.append(type(error)(f"{describe(source.place)}: {error}"))


async def report_damage(transport: Transport, source: Source, blob: int) -> None:
    """Ask a datanode to check its copy. It decides, since the fault may be in the network."""
    with suppress(TigerError):
        await transport.call(source.url, "suspect", {"place": source.place, "blob": blob})
