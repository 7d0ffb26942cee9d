"""The methods that clients call."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import chain, repeat
from typing import Literal

from datanode.format.records import NAMELESS
from datanode.format.rows import IndexRow
from datanode.service.admission import withdrawn
from datanode.service.heartbeat import Reporter
from datanode.service.places import ServedVolumes
from datanode.service.upkeep import VolumeUpkeep
from datanode.store import reader
from datanode.store.frames import Frames, arriving
from datanode.store.writer import HungWriteError, Outcome, Small
from datanode.tasks import BackgroundTasks
from tiger import disk
from tiger.clock import SteadyClock
from tiger.errors import CorruptError, InputError, TigerError, UnavailableError
from tiger.wire import blocks
from tiger.wire.limits import (
    FILE_BYTES_MAX,
    MESSAGE_BYTES_MAX,
    check_metadata,
    check_name,
)
from tiger.wire.messages import Copy, Label, Ticket, file_key
from tiger.wire.service import Download
from tiger.wire.stripes import PARITY
from tiger.wire.transport import Stream

Cause = Literal["read", "move", "repair", "code", "rebuild"]

_ID_MAX = 2**63 - 1
_ETAG_LENGTH_MAX = 1024
_NO_FILE = file_key("")


def check_label(label: Label) -> None:
    if label not in NAMELESS.values():
        check_name(label.name)
    _check_description(label)
    if not 0 <= label.version <= _ID_MAX:
        raise InputError(f"the version of {label.name[:40]!r} is out of range")


def check_copy(copy: Copy) -> None:
    _, blob, generation, size_bytes, model_bytes, label = copy
    sized = 0 <= size_bytes <= FILE_BYTES_MAX and 0 <= model_bytes <= FILE_BYTES_MAX
    if not (sized and 0 <= blob <= _ID_MAX and 0 <= generation <= _ID_MAX):
        raise InputError(f"the id, generation or size of blob {blob} is out of range")
    check_label(label)


def check_frame(copy: Copy, frame: blocks.Bytes) -> None:
    size_bytes = copy.size_bytes
    if size_bytes > blocks.BLOCK_BYTES or len(frame) != blocks.framed_bytes(size_bytes):
        raise InputError(f"blob {copy.blob} is not one frame of its stated size")
    if size_bytes:
        blocks.unseal(copy.blob, 0, frame)


def _check_upload(copy: Copy) -> None:
    """Its ticket vouches for the rest."""
    _check_description(copy.label)
    if not copy.label.name and copy.label != PARITY:
        raise InputError(f"blob {copy.blob} has no name")
    if copy.generation != copy.blob:
        raise InputError(f"an upload of blob {copy.blob} has that id as its generation")


def _check_description(label: Label) -> None:
    if label.metadata:
        check_metadata(label.metadata)
    if len(label.etag) > _ETAG_LENGTH_MAX:
        raise InputError(f"the ETag of {label.name[:40]!r} is too long")


class ClientMethods:
    def __init__(
        self, places: ServedVolumes, reporter: Reporter, clock: SteadyClock, tasks: BackgroundTasks
    ) -> None:
        self._places, self._reporter, self._clock, self._tasks = places, reporter, clock, tasks
        self._reads, self._admission = reporter.reads, reporter.admission

    async def write(
        self, copies: list[Copy], frames: list[blocks.Bytes], tickets: list[Ticket]
    ) -> list[Outcome]:
        """One frame and one ticket for each copy. An empty blob's frame may be left out."""
        if len(frames) != len(copies):
            if len(frames) != sum(copy.size_bytes > 0 for copy in copies):
                raise InputError(f"{len(copies)} copies came with {len(frames)} frames")
            given = iter(frames)
            frames = [next(given) if copy.size_bytes > 0 else b"" for copy in copies]
        await self._reporter.introduce()
        outcomes: list[Outcome] = [None] * len(copies)
        groups: dict[int, list[tuple[int, Small]]] = defaultdict(list)
        padded = chain(tickets, repeat(None))
        for at, (copy, frame, ticket) in enumerate(zip(copies, frames, padded, strict=False)):
            try:
                _check_upload(copy)
                self._admission.check(ticket, copy)
                check_frame(copy, frame)
                if (place := copy.place) not in groups:
                    place = self._places[place].volume.place
                groups[place].append((at, (copy, frame)))
            except TigerError as error:
                outcomes[at] = error
        await self._places.scatter(groups, self._write, outcomes)
        return outcomes

    async def upload(self, copy: Copy, ticket: Ticket | None, body: Stream) -> None:
        await self.receive(copy, ticket, arriving(body, copy.blob, copy.size_bytes))

    async def receive(self, copy: Copy, ticket: Ticket | None, frames: Frames) -> None:
        """The master gives tickets for parity to datanodes only."""
        _check_upload(copy)
        await self._reporter.introduce()
        self._admission.check(ticket, copy)
        upkeep, cause = self._places[copy.place], "write" if copy.label.name else "code"
        try:
            async with self._admission.running(copy):
                await upkeep.writer.store(copy, frames, cause)
        finally:
            dropped = await self._drop_again(upkeep, [copy])
        if dropped:
            raise withdrawn(copy)

    async def read(
        self, wanted: list[tuple[int, int]], cause: Cause = "read"
    ) -> list[reader.Frame]:
        frames: list[reader.Frame] = [b""] * len(wanted)
        groups: dict[int, list[tuple[int, IndexRow]]] = defaultdict(list)
        room_bytes = MESSAGE_BYTES_MAX
        for at, (place, blob) in enumerate(wanted):
            try:
                volume = self._places[place].volume
                if place not in groups:
                    volume.require_readable()
                row = reader.find(volume, blob)
                if row.size_bytes > blocks.BLOCK_BYTES:
                    raise InputError(f"blob {blob} is longer than a block; download it")
                if (room_bytes := room_bytes - row.size_bytes) < 0:
                    raise UnavailableError(f"a reply holds at most {MESSAGE_BYTES_MAX} bytes")
                groups[place].append((at, row))
            except TigerError as error:
                frames[at] = error
        await self._places.scatter(groups, partial(self._read, cause), frames)
        return frames

    async def download(
        self, place: int, blob: int, first_block: int, block_count: int, cause: Cause = "read"
    ) -> Download:
        volume = self._places[place].volume
        volume.require_readable()
        row = reader.find(volume, blob)
        wanted = range(first_block, first_block + block_count)
        download = await reader.download(volume, row, wanted, cause)
        if cause == "read" and row.key != _NO_FILE:
            share = download.size_bytes / (blocks.framed_bytes(row.size_bytes) or 1)
            service_s = disk.service_s(volume.spindle.spec, share * row.model_bytes, False)
            self._reads.record([row.key], [service_s], self._clock.model_s())
        return download

    async def suspect(self, place: int, blob: int) -> None:
        upkeep = self._places[place]
        if row := upkeep.volume.index.table.get(blob):
            if row.quarantined:
                upkeep.volume.quarantine(row)
            else:
                self._tasks.start((upkeep, blob), lambda: upkeep.scrubber.verify([row], "suspect"))

    async def verify(self, place: int, blob: int, size_bytes: int) -> None:
        """Raises unless every block of a new parity lane reads back sound."""
        upkeep = self._places[place]
        upkeep.volume.require_readable()
        row = reader.find(upkeep.volume, blob)
        if row.size_bytes != size_bytes or not await upkeep.scrubber.verify([row], "code"):
            raise CorruptError(f"{upkeep.volume.name}: blob {blob} does not read back")

    async def stalled(self) -> list[int]:
        return [place for place, upkeep in self._places.items() if upkeep.volume.stalled]

    async def awake(self) -> list[int]:
        """The places that could be read now."""
        now_s = self._clock.model_s()
        spindles = {place: upkeep.spindle for place, upkeep in self._places.items()}
        return [
            at for at, one in spindles.items() if one.spinning and one.schedule.ready_s <= now_s
        ]

    async def prefetch(self, places: list[int]) -> None:
        for upkeep in [self._places[place] for place in places]:
            upkeep.spindle.wake("prefetch")
            upkeep.start_chores()

    async def _write(self, upkeep: VolumeUpkeep, smalls: list[Small]) -> list[Outcome]:
        outcomes = await upkeep.writer.write(smalls, "write")
        if isinstance(outcomes[0], HungWriteError):
            self._tasks.start((upkeep, "hung"), partial(self._drop_late, upkeep))
        elif dropped := await self._drop_again(upkeep, (copy for copy, _ in smalls)):
            for at, (copy, _) in enumerate(smalls):
                outcomes[at] = withdrawn(copy) if copy.blob in dropped else outcomes[at]
        return outcomes

    async def _drop_late(self, upkeep: VolumeUpkeep) -> None:
        """What a hung disk stores in the end may have been dropped meanwhile."""
        await upkeep.writer.finish_groups()
        blobs = sorted(blob for at, blob in self._admission.dropped if at == upkeep.volume.place)
        upkeep.volume.drop([(blob, blob) for blob in blobs])

    async def _drop_again(self, upkeep: VolumeUpkeep, copies: Iterable[Copy]) -> set[int]:
        """A drop that came during a write found nothing to drop. Returns the blobs."""
        dropped = self._admission.dropped
        blobs = {copy.blob for copy in copies if copy[:2] in dropped} if dropped else set()
        if blobs:
            upkeep.volume.drop([(blob, blob) for blob in sorted(blobs)])
            await upkeep.make_durable()
        return blobs

    async def _read(
        self, cause: str, upkeep: VolumeUpkeep, copies: list[IndexRow]
    ) -> list[reader.Frame]:
        frames = await reader.read_small(upkeep.volume, copies, cause)
        if cause == "read" and not isinstance(frames[0], UnavailableError):
            access_s, _, bytes_s, *_ = upkeep.spindle.spec
            copies = [row for row in copies if row.key != _NO_FILE]
            service_s = [access_s + row.model_bytes / bytes_s for row in copies]
            self._reads.record([row.key for row in copies], service_s, self._clock.model_s())
        return frames
