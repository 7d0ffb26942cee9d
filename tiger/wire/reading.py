"""Reads a blob from datanodes, checking each block and changing copy where one fails.

Where all fail, it turns to parity.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from tiger.errors import (
    BusyError,
    CorruptError,
    DeniedError,
    NotFoundError,
    TigerError,
    UnavailableError,
)
from tiger.wire import blocks
from tiger.wire.messages import Source, describe
from tiger.wire.transport import Message, Transport
from tiger.wire.watching import (
    Copies,
    FrozenError,
    HungError,
    StalledError,
    Wait,
    WatchedTransport,
    watched,
)

_AROUND_DAMAGE_BLOCKS = 32
"""After this many have been rebuilt, a damaged copy is tried again."""


class Parity(NamedTuple):
    rebuild: Callable[[range], AsyncGenerator[bytes]]
    """Yields some blocks as checked frames."""
    sources_current: bool
    """If not, a source that lacks the blob may only mean that it has moved."""


class MissingError(UnavailableError):
    """Every source answered that it does not hold the blob."""


_UNANIMOUS: dict[frozenset[type], type[TigerError]] = {
    frozenset([CorruptError]): CorruptError,
    frozenset([NotFoundError]): MissingError,
}


class _Turns:
    """The copies to try for the next block.

    The first that was only silent, or was cut off while it served, gets a last, unhurried turn.
    Rebuilding wakes many disks, so it comes only once each copy has failed, frozen or hung.
    """

    def __init__(
        self, transport: WatchedTransport, sources: Sequence[Source], parity: Parity | None
    ) -> None:
        self._parity = self._untried_parity = parity
        self._may_have_moved = parity is not None and not parity.sources_current
        self._source: Source | Parity
        self._transport, self._sources, self._untried = transport, sources, list(sources)
        self._last: Source | None = None
        self._faults: list[TigerError] = []
        self._serving = self._last_frozen = False

    def next(self) -> Source | Parity:
        if self._untried:
            awake = self._transport.detours.get((self._last or self._untried[0]).place, ())
            self._source = copy = min(self._untried, key=lambda one: one.place not in awake)
            self._untried.remove(copy)
        elif self._untried_parity and (self._last_frozen or not self._last):
            self._source, self._untried_parity = self._untried_parity, None
        # A repair may have moved it meanwhile, so a frozen copy is waited for only after a lookup.
        elif self._last and not (self._last_frozen and self._may_have_moved):
            self._source, self._last = self._last, None
        else:
            kind = _UNANIMOUS.get(frozenset(map(type, self._faults)), UnavailableError)
            raise kind("; ".join(map(str, self._faults)) or "no copy is online")
        return self._source

    def renew(self) -> None:
        """A block has come, so every other copy is worth trying again."""
        self._untried = [other for other in self._sources if other != self._source]
        self._last, self._faults = None, []
        self._serving = isinstance(self._source, Source)
        self._untried_parity = self._parity

    def any_left(self) -> bool:
        return bool(self._untried or self._last or self._untried_parity)

    def others(self, source: Source) -> Copies:
        return [(source.place, other) for other in self._untried]

    def met_damage(self) -> bool:
        return any(isinstance(fault, CorruptError) for fault in self._faults)

    def failed(self, error: TigerError) -> None:
        if isinstance(self._source, Parity):
            self._faults.append(UnavailableError(str(error)))
            return
        moved = isinstance(error, NotFoundError) and self._may_have_moved
        if moved or isinstance(error, BusyError):
            self._untried_parity = None
        cut_off, self._serving = self._serving and isinstance(error, UnavailableError), False
        if (
            cut_off or isinstance(error, FrozenError | HungError | StalledError)
        ) and not self._last:
            self._last, self._last_frozen = self._source, isinstance(error, FrozenError | HungError)
        else:
            self._faults.append(type(error)(f"{describe(self._source.place)}: {error}"))


async def read_frames(
    transport: Transport,
    sources: Sequence[Source],
    blob: int,
    size_bytes: int,
    wanted: range,
    cause: str = "read",
    parity: Parity | None = None,
) -> AsyncGenerator[bytes]:
    """Yield the `wanted` blocks as frames. A copy that failed on one may serve a later one."""
    transport = watched(transport)
    index, turns = wanted.start, _Turns(transport, sources, parity)
    while index < wanted.stop:
        source, left = turns.next(), range(index, wanted.stop)
        if isinstance(source, Parity):
            frames = source.rebuild(left[:_AROUND_DAMAGE_BLOCKS] if turns.met_damage() else left)
        else:
            message = {"place": source.place, "cause": cause}
            others, coded = partial(turns.others, source), [source.place] if parity else []
            wait = transport.wait(source.url, turns.any_left, others, coded=coded)
            frames = _download(
                transport, source.url, "download", message, blob, size_bytes, left, wait
            )
        try:
            async with aclosing(frames):
                async for frame in frames:
                    if index == left.start:
                        turns.renew()
                    yield frame
                    index += 1
        except DeniedError:
            raise
        except TigerError as error:
            if isinstance(error, CorruptError) and isinstance(source, Source):
                await report_damage(transport, source, blob)
            turns.failed(error)


async def rebuilt_frames(
    transport: WatchedTransport, urls: Sequence[str], blob: int, size_bytes: int, wanted: range
) -> AsyncGenerator[bytes]:
    """From the first of these datanodes that can rebuild them."""
    faults, message = [], {"size_bytes": size_bytes}
    for url in urls:
        frames = _download(transport, url, "rebuild", message, blob, size_bytes, wanted)
        try:
            async with aclosing(frames):
                async for frame in frames:
                    yield frame
                    wanted = wanted[1:]
            return
        except (UnavailableError, CorruptError) as error:
            faults.append(str(error))
    raise UnavailableError("; ".join(dict.fromkeys(faults)))


async def _download(
    transport: WatchedTransport,
    url: str,
    method: str,
    message: Message,
    blob: int,
    size_bytes: int,
    wanted: range,
    wait: Wait | None = None,
) -> AsyncGenerator[bytes]:
    message = {**message, "blob": blob, "first_block": wanted.start, "block_count": len(wanted)}
    async with transport.download(url, method, message, wait=wait) as stream:
        for index in wanted:
            frame = await stream.readexactly(blocks.frame_bytes(size_bytes, index))
            blocks.unseal(blob, index, frame)
            yield frame


async def report_damage(transport: Transport, source: Source, blob: int) -> None:
    """Ask a datanode to check its copy. It decides, since the fault may be in the network."""
    with suppress(TigerError):
        await transport.call(source.url, "suspect", {"place": source.place, "blob": blob})
