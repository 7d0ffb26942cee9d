"""Reads a blob from datanodes, checking each block and changing copy where one fails."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from tiger.errors import CorruptError, DeniedError, NotFoundError, TigerError, UnavailableError
from tiger.wire import blocks
from tiger.wire.messages import Source, describe
from tiger.wire.transport import Transport
from tiger.wire.watching import Copies, FrozenError, StalledError, WatchedTransport, watched


class MissingError(UnavailableError):
    """Every source answered that it does not hold the blob."""


_UNANIMOUS: dict[frozenset[type], type[TigerError]] = {
    frozenset([CorruptError]): CorruptError,
    frozenset([NotFoundError]): MissingError,
}


class _Turns:
    """The copies to try for the next block.

    The first that was only silent, or was cut off while it served, gets a last, unhurried turn.
    """

    def __init__(self, transport: WatchedTransport, sources: Sequence[Source]) -> None:
        self._transport, self._sources, self._untried = transport, sources, list(sources)
        self._last: Source | None = None
        self._faults: list[TigerError] = []
        self._serving = False

    def next(self) -> Source:
        if self._untried:
            awake = self._transport.detours.get((self._last or self._untried[0]).place, ())
            self._source = min(self._untried, key=lambda source: source.place not in awake)
            self._untried.remove(self._source)
        elif self._last:
            self._source, self._last = self._last, None
        else:
            kind = _UNANIMOUS.get(frozenset(map(type, self._faults)), UnavailableError)
            raise kind("; ".join(map(str, self._faults)) or "no copy is online")
        return self._source

    def renew(self) -> None:
        """A block has come, so every other copy is worth trying again."""
        self._untried = [other for other in self._sources if other != self._source]
        self._last, self._faults, self._serving = None, [], True

    def any_left(self) -> bool:
        return bool(self._untried or self._last)

    def others(self) -> Copies:
        return [(self._source.place, other) for other in self._untried]

    def failed(self, error: TigerError) -> None:
        cut_off, self._serving = self._serving and isinstance(error, UnavailableError), False
        if (cut_off or isinstance(error, FrozenError | StalledError)) and not self._last:
            self._last = self._source
        else:
            self._faults.append(type(error)(f"{describe(self._source.place)}: {error}"))


async def read_frames(
    transport: Transport,
    sources: Sequence[Source],
    blob: int,
    size_bytes: int,
    wanted: range,
    cause: str = "read",
) -> AsyncGenerator[bytes]:
    """Yield the `wanted` blocks as frames. A copy that failed on one may serve a later one."""
    transport = watched(transport)
    index, turns = wanted.start, _Turns(transport, sources)
    while index < wanted.stop:
        source, began_at = turns.next(), index
        message = {"place": source.place, "blob": blob, "cause": cause}
        message |= {"first_block": index, "block_count": wanted.stop - index}
        wait = transport.wait(source.url, turns.any_left, turns.others)
        try:
            async with transport.download(source.url, "download", message, wait=wait) as stream:
                while index < wanted.stop:
                    frame = await stream.readexactly(blocks.frame_bytes(size_bytes, index))
                    blocks.unseal(blob, index, frame)
                    if index == began_at:
                        turns.renew()
                    yield frame
                    index += 1
        except DeniedError:
            raise
        except TigerError as error:
            if isinstance(error, CorruptError):
                await report_damage(transport, source, blob)
            turns.failed(error)


async def report_damage(transport: Transport, source: Source, blob: int) -> None:
    """Ask a datanode to check its copy. It decides, since the fault may be in the network."""
    with suppress(TigerError):
        await transport.call(source.url, "suspect", {"place": source.place, "blob": blob})
