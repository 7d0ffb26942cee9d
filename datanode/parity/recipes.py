"""Works out which blocks of other lanes give a block of a blob, and computes it from them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from datanode.parity.erasure import erasure_code
from tiger.wire import blocks
from tiger.wire.blocks import Bytes
from tiger.wire.stripes import Extent, Window, read_header


class Block(NamedTuple):
    blob: int
    blob_bytes: int
    number: int

    @property
    def size_bytes(self) -> int:
        return min(self.blob_bytes - self.number * blocks.BLOCK_BYTES, blocks.BLOCK_BYTES)


class Piece(NamedTuple):
    """Part of one block, as it lies in a lane."""

    at_bytes: int
    size_bytes: int
    block: Block
    within_bytes: int
    extent: Extent


Obtainable = Callable[[Extent, Block], bool]


class Step(NamedTuple):
    """A span of the wanted lanes, and the k lanes that give it."""

    window: Window
    wanted: tuple[int, ...]
    span: range
    known: dict[int, list[Piece]]

    def solve(self, held: Mapping[Block, Bytes]) -> list[memoryview]:
        code = erasure_code(self.window.code, self.window.data_lanes, len(self.window.lanes))
        known = {lane: self._fill(pieces, held) for lane, pieces in self.known.items()}
        return code.solve(known, self.wanted, len(self.span))

    def _fill(self, pieces: list[Piece], held: Mapping[Block, Bytes]) -> list[Bytes]:
        filled: list[Bytes] = []
        done_bytes = self.span.start
        for at_bytes, size_bytes, block, within_bytes, _ in pieces:
            if at_bytes > done_bytes:
                filled.append(bytes(at_bytes - done_bytes))
            filled.append(held[block][within_bytes : within_bytes + size_bytes])
            done_bytes = at_bytes + size_bytes
        return [*filled, bytes(self.span.stop - done_bytes)]


class Recipe(NamedTuple):
    header: bytes
    """What the block holds of a parity blob's header."""
    steps: list[Step]

    def needs(self) -> dict[Block, Extent]:
        lanes = (pieces for step in self.steps for pieces in step.known.values())
        return {piece.block: piece.extent for pieces in lanes for piece in pieces}

    def make(self, held: Mapping[Block, Bytes], lanes: int) -> list[Bytes]:
        """The block of each wanted lane."""
        solved = [step.solve(held) for step in self.steps]
        if len(solved) == 1 and not self.header:
            return list(solved[0])
        return [b"".join([self.header, *(one[lane] for one in solved)]) for lane in range(lanes)]


class _Home(NamedTuple):
    """Where a range of a wanted blob lies."""

    window: Window
    lanes: tuple[int, ...]
    extent: Extent
    window_number: int = 0


class Recipes:
    """For the ranges that some windows were made for, and no others: the rest would seem zeros."""

    def __init__(self, lanes: int = 1) -> None:
        self.lanes = lanes
        """How many are computed at once."""
        self._homes: dict[tuple[int, int], list[_Home]] = defaultdict(list)
        self._headers: dict[int, bytes] = {}

    @classmethod
    def for_rebuilding(cls, windows: Iterable[Window], blobs: set[int]) -> "Recipes":
        recipes = cls()
        for number, window in enumerate(windows):
            if window.header:
                recipes._headers |= dict.fromkeys(read_header(window.header).parity, window.header)
            for lane, extents in enumerate(window.lanes):
                for extent in extents:
                    if extent.blob in blobs:
                        home = _Home(window, (lane,), extent, number)
                        recipes._homes[extent.blob, extent.blob_bytes].append(home)
        return recipes

    @classmethod
    def for_coding(cls, window: Window, blob: int, size_bytes: int) -> "Recipes":
        """A block of one parity blob comes with the same block of the others."""
        lanes, header_bytes = tuple(range(window.data_lanes, len(window.lanes))), len(window.header)
        extent = Extent(0, blob, header_bytes, size_bytes - header_bytes, size_bytes, [])
        recipes = cls(len(lanes))
        recipes._headers[blob] = window.header
        recipes._homes[blob, size_bytes].append(_Home(window, lanes, extent))
        return recipes

    def knows(self, blob: int, size_bytes: int) -> bool:
        return bool(self._homes[blob, size_bytes])

    def in_lane_order(self, wanted: Iterable[Block]) -> list[Block]:
        """Small blobs that lie side by side then share their reads."""

        def position(block: Block) -> list[tuple[int, int]]:
            return [(home.window_number, home.extent.at_bytes) for home in self._homes[block[:2]]]

        return sorted(wanted, key=position)

    def find(self, block: Block, obtainable: Obtainable) -> Recipe | None:
        start = block.number * blocks.BLOCK_BYTES
        stop = start + block.size_bytes
        recipe = Recipe(self._headers.get(block.blob, b"")[start:stop], [])
        start += len(recipe.header)
        while start < stop:
            steps = (_step(home, start, stop, obtainable) for home in self._homes[block[:2]])
            if (step := next(filter(None, steps), None)) is None:
                return None
            recipe.steps.append(step)
            start += len(step.span)
        return recipe


def _step(home: _Home, start: int, stop: int, obtainable: Obtainable) -> Step | None:
    """From a byte of the blob, as far as some k lanes are sound. Zeros and data come first."""
    window, wanted, (at_bytes, _, offset_bytes, size_bytes, *_), _ = home
    if not offset_bytes <= start < offset_bytes + size_bytes:
        return None
    span = range(at_bytes + start - offset_bytes, at_bytes + min(stop - offset_bytes, size_bytes))
    reaches = sorted(
        (-reach, bool(pieces), lane, pieces)
        for lane in range(len(window.lanes))
        if lane not in wanted
        for reach, pieces in [_sound_pieces(window, lane, span, obtainable)]
    )[: window.data_lanes]
    if (reach := -reaches[-1][0]) == span.start:
        return None
    if reach < span.stop:
        return _step(home, start, start + reach - span.start, obtainable)
    return Step(window, wanted, span, {lane: pieces for _, _, lane, pieces in reaches})


def _sound_pieces(
    window: Window, lane: int, span: range, obtainable: Obtainable
) -> tuple[int, list[Piece]]:
    """How far into the span a lane can be read, and its pieces up to there."""
    extents, pieces = window.lanes[lane], list[Piece]()
    first = bisect_right(extents, span.start, key=lambda one: one.at_bytes + one.size_bytes)
    for extent in map(extents.__getitem__, range(first, len(extents))):
        if extent.at_bytes >= span.stop:
            break
        at_bytes = max(extent.at_bytes, span.start)
        stop = min(extent.at_bytes + extent.size_bytes, span.stop)
        while at_bytes < stop:
            offset_bytes = extent.offset_bytes + at_bytes - extent.at_bytes
            number, within_bytes = divmod(offset_bytes, blocks.BLOCK_BYTES)
            if not obtainable(extent, block := Block(extent.blob, extent.blob_bytes, number)):
                return at_bytes, pieces
            size_bytes = min(stop - at_bytes, blocks.BLOCK_BYTES - within_bytes)
            pieces.append(Piece(at_bytes, size_bytes, block, within_bytes, extent))
            at_bytes += size_bytes
    if lane >= window.data_lanes and sum(piece.size_bytes for piece in pieces) < len(span):
        return span.start, []  # only data is padded
    return span.stop, pieces
