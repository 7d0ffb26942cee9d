"""Reads volumes with no master and no state folder: their copies, their stripes and any block."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from pathlib import Path
from typing import NamedTuple

from datanode.format.envelope import Read, cluster_tag
from datanode.format.filesystem import Filesystem, OpenFile
from datanode.format.marker import read_marker
from datanode.format.rows import IndexRow, segment_number
from datanode.parity.recipes import Block, Recipes
from datanode.parity.rounds import computed
from datanode.store.folder import VolumeFolder, read_block
from tiger.errors import ConflictError, CorruptError, InputError
from tiger.wire import blocks
from tiger.wire.blocks import Bytes
from tiger.wire.messages import Label
from tiger.wire.stripes import PARITY, Extent, Stripe, Window, extents, header_bytes, read_header

_SECTOR_BYTES = 4096


class FoundCopy(NamedTuple):
    folder: VolumeFolder
    row: IndexRow
    label: Label


def open_folders(filesystem: Filesystem, volumes: Sequence[Path]) -> list[VolumeFolder]:
    """A volume whose marker is lost is read all the same."""
    folders, clusters = [], set()
    for path in volumes:
        try:
            clusters.add(cluster := cluster_tag(read_marker(filesystem, path).cluster_id))
            folders.append(VolumeFolder(filesystem, path, cluster))
        except ConflictError:
            if all(segment_number(name) is None for name in filesystem.names(path)):
                raise InputError(f"{path} is not a volume; try DIR/nodes/N/volumes/I") from None
            folders.append(VolumeFolder(filesystem, path, None))
    if len(clusters) > 1:
        raise InputError("the volumes belong to different clusters")
    return folders


def find_copies(folder: VolumeFolder, damaged: list[str]) -> Iterator[FoundCopy]:
    """`damaged` gains the files with bytes that no record accounts for."""
    for name in sorted(folder.names()):
        if segment_number(name) is not None:
            try:
                with closing(folder.open(name)) as file:
                    found, _, sound_bytes = folder.replay(name, _forgiving(file))
                    whole = sound_bytes == file.size_bytes()
            except OSError:
                found, whole = [], False
            if not whole:
                damaged.append(str(folder.path / name))
            yield from (FoundCopy(folder, *one) for one in found)


def _forgiving(file: OpenFile) -> Read:
    """Sectors that cannot be read come back as zeros, which then fail their checksums."""

    def read(offset: int, size_bytes: int) -> bytes:
        with suppress(OSError):
            return file.read(offset, size_bytes)
        size_bytes = max(min(size_bytes, file.size_bytes() - offset), 0)
        if size_bytes <= _SECTOR_BYTES:
            return bytes(size_bytes)
        half = size_bytes // 2
        return read(offset, half) + read(offset + half, size_bytes - half)

    return read


def stripe_of(parity: FoundCopy) -> Stripe | None:
    """None if its header is damaged."""
    with suppress(CorruptError, OSError), closing(parity.folder.open(parity.row.file)) as file:
        count = blocks.block_count(header_bytes(read_block(file.read, parity.row, 0)))
        return read_header(b"".join(read_block(file.read, parity.row, at) for at in range(count)))
    return None


class Salvage:
    """Gives each block from any copy, or else from the other lanes of a stripe."""

    def __init__(self, found: Iterable[FoundCopy]) -> None:
        self.copies: dict[int, list[FoundCopy]] = defaultdict(list)
        stripes: dict[int, Stripe] = {}
        for copy in found:
            self.copies[copy.row.blob].append(copy)
            if copy.label == PARITY and copy.row.blob not in stripes and (one := stripe_of(copy)):
                stripes |= dict.fromkeys(one.parity, one)
        self.stripes = [
            stripes[blob] for blob in sorted(stripes) if blob == stripes[blob].parity[0]
        ]
        members = {member.blob for one in self.stripes for _, _, member in one.members()}
        self._recipes = Recipes.for_rebuilding(map(_window, self.stripes), members)
        self._damaged: set[Block] = set()

    async def blob(self, blob: int, size_bytes: int) -> AsyncGenerator[Bytes]:
        number, count = 0, blocks.block_count(size_bytes)
        while number < count:
            if (data := self._read(Block(blob, size_bytes, number))) is not None:
                yield data
                number += 1
                continue
            lost = range(number, number + 1 if blob in self.copies else count)
            wanted = (Block(blob, size_bytes, at) for at in lost)
            async with aclosing(computed(self._recipes, wanted, self)) as made:
                async for lanes in made:
                    if lanes is None:
                        raise self._fault(blob, number)
                    yield lanes[0]
                    number += 1

    def obtainable(self, extent: Extent, block: Block) -> bool:
        return block.blob in self.copies and block not in self._damaged

    async def fetch(self, wanted: Mapping[Block, Extent]) -> dict[Block, Bytes]:
        return {block: data for block in wanted if (data := self._read(block)) is not None}

    def _read(self, block: Block) -> memoryview | None:
        for folder, row, _ in self.copies.get(block.blob, ()):
            with suppress(CorruptError, OSError), closing(folder.open(row.file)) as file:
                return read_block(file.read, row, block.number)
        self._damaged.add(block)
        return None

    def _fault(self, blob: int, number: int) -> CorruptError | InputError:
        if blob in self.copies:
            return CorruptError(f"block {number} of blob {blob} is damaged")
        return InputError("it is on another volume; name that one, or more that share its parity")


def _window(stripe: Stripe) -> Window:
    lanes: list[list[Extent]] = [[] for _ in (*stripe.lanes, *stripe.parity)]
    for lane, extent in extents(stripe, stripe.header()):
        lanes[lane].append(extent)
    return Window(stripe.code, len(stripe.lanes), lanes)
