"""Puts copies on a volume: small ones in groups that share a sync, and large ones as streams."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from functools import partial
from itertools import count

from datanode.format.filesystem import PARTIAL
from datanode.format.rows import OWN_FILE, IndexRow, blob_file
from datanode.power.spindle import Reach
from datanode.store.compaction import Compactor
from datanode.store.folder import index_row
from datanode.store.frames import Frames, write_frames
from datanode.store.volume import VolumeStore
from tiger.errors import ConflictError, CorruptError, FullError, TigerError, UnavailableError
from tiger.units import format_bytes
from tiger.wire import blocks
from tiger.wire.batching import Batcher
from tiger.wire.messages import Copy

Outcome = TigerError | None
Small = tuple[Copy, blocks.Bytes]

_GROUP_REQUESTS_MAX = 100
_BULK_BYTES_MIN = 8 * 2**20


class HungWriteError(UnavailableError):
    """The write may yet land, if the disk answers."""


class VolumeWriter:
    def __init__(self, volume: VolumeStore, capacity_bytes: int, dedicated: bool) -> None:
        """`dedicated` says that a real byte of its filesystem's free space is a model byte."""
        self.volume, self.compactor = volume, Compactor(volume)
        self.capacity_bytes, self._dedicated = capacity_bytes, dedicated
        self._group = Batcher(self._commit_group, _GROUP_REQUESTS_MAX)
        self._waiting: set[asyncio.Future[list[Outcome]]] = set()
        self._arriving_model_bytes = 0
        self._uploads = count()

    def free_bytes(self) -> int:
        free_bytes = self._unclaimed_bytes()
        if self._dedicated:
            free_bytes = min(
                free_bytes, self.volume.free.spare_bytes + self.compactor.reclaimable_bytes()
            )
        return max(free_bytes, 0)

    def needs(self, copy: Copy) -> bool:
        """False if the volume already holds the copy. Raises if it holds something else."""
        row, name = self.volume.index.table.get(copy.blob), self.volume.name
        if row is None or row.generation < copy.generation:
            return True
        if row.quarantined:
            raise CorruptError(f"{name} holds a damaged copy of blob {copy.blob}")
        superseded = row.generation > copy.generation != copy.blob
        if superseded or row.size_bytes != copy.size_bytes:
            raise ConflictError(f"{name} holds another copy of blob {copy.blob}")
        return False

    async def write(self, copies: list[Small], cause: str) -> list[Outcome]:
        """The frames have been verified."""
        volume = self.volume
        try:
            self._require_answering()
            if copies[0][0].model_bytes > self._unclaimed_bytes():
                fresh: dict[int, Small] = {}
                [outcomes] = self._admit([copies], fresh)
                if not fresh:  # so that a full volume is not woken only to refuse
                    return outcomes
            access_s = len(copies) * volume.spindle.spec.write_access_s
            model_bytes = sum(copy.model_bytes for copy, _ in copies)
            async with volume.using(cause, access_s, model_bytes) as reach:
                await reach(1)
                self._waiting.add(outcome := self._group(copies))
                try:
                    return await outcome
                finally:
                    self._waiting.discard(outcome)
        except TigerError as error:
            return [error] * len(copies)

    def end_hung_waits(self) -> None:
        """So that those who wait for a group can turn to another volume."""
        for outcome in self._waiting:
            if self.volume.hung and not outcome.done():
                outcome.set_exception(self._hung())

    async def finish_groups(self) -> None:
        with suppress(TigerError):
            await self._group([])

    async def store(self, copy: Copy, frames: Frames, cause: str) -> None:
        """A copy of any size. `frames` verifies what it yields."""
        self._require_answering()
        if not self.needs(copy):
            return
        if copy.size_bytes > blocks.BLOCK_BYTES:
            await self._stream(copy, frames, cause)
            return
        [error] = await self.write([(copy, b"".join([frame async for frame in frames]))], cause)
        if error:
            raise error

    async def _stream(self, copy: Copy, frames: Frames, cause: str) -> None:
        volume = self.volume
        self._require_capacity(copy, self._unclaimed_bytes())
        self._arriving_model_bytes += copy.model_bytes
        try:
            access_s = volume.spindle.spec.write_access_s
            async with volume.streaming(cause, access_s, copy.model_bytes) as reach:
                await self._receive(copy, _timed(frames, copy, reach), cause)
        finally:
            self._arriving_model_bytes -= copy.model_bytes

    async def _commit_group(self, requests: list[list[Small]]) -> list[list[Outcome]]:
        async with self.volume.writing:
            self.volume.require_writable()
            fresh: dict[int, Small] = {}
            outcomes = self._admit(requests, fresh)
            if fresh:
                await self._make_room(size_bytes := sum(len(frame) for _, frame in fresh.values()))
                with self.volume.claiming(size_bytes) as check_room:
                    self._index(await self.volume.append(list(fresh.values()), check_room))
            return outcomes

    def _admit(self, requests: list[list[Small]], fresh: dict[int, Small]) -> list[list[Outcome]]:
        free_bytes = self._unclaimed_bytes()

        def admit(small: Small) -> Outcome:
            nonlocal free_bytes
            copy, twin = small[0], fresh.get(small[0].blob)
            try:
                if self.needs(copy) and not (twin and twin[0].generation >= copy.generation):
                    if copy.model_bytes > free_bytes:
                        self._require_capacity(copy, free_bytes)
                    free_bytes -= copy.model_bytes
                    fresh[copy.blob] = small
            except TigerError as error:
                return error
            return None

        return [list(map(admit, request)) for request in requests]

    async def _receive(self, copy: Copy, frames: Frames, cause: str) -> None:
        volume, head = self.volume, self.volume.folder.head(copy)
        name = f"{copy.blob}-{next(self._uploads)}{PARTIAL}"
        bulk = copy.size_bytes >= _BULK_BYTES_MIN
        volume.uploading.add(name)
        try:
            async with volume.touching(cause), volume.writing:
                await self._make_room(blocks.framed_bytes(copy.size_bytes))
                file = await volume.change(volume.folder.open, name, "create", bulk)
            with closing(file):
                await write_frames(file, head, frames, partial(self._write_run, cause))
            row = index_row(copy, OWN_FILE, 0, len(head))
            async with volume.touching(cause):
                await asyncio.shield(self._publish(name, row, copy))
        except BaseException:
            with suppress(TigerError):
                async with volume.touching(cause), volume.writing:
                    await volume.change(volume.folder.remove, [name])
            raise
        finally:
            volume.uploading.discard(name)

    async def _write_run(self, cause: str, write: Callable[[], None], size_bytes: int) -> None:
        def checked() -> None:
            check_room()
            write()
            check_room()

        async with self.volume.touching(cause):
            try:
                with self.volume.claiming(size_bytes) as check_room:
                    await self.volume.run(checked)
            except OSError as error:
                raise self.volume.fail(error) from None

    async def _publish(self, unfinished: str, row: IndexRow, copy: Copy) -> None:
        volume, name = self.volume, blob_file(copy.blob, copy.generation)
        async with volume.writing:
            volume.require_writable()
            if not self.needs(copy):
                await volume.change(volume.folder.remove, [unfinished])
                return
            if name in volume.index.dead:  # or that drop would later remove this file
                await self.compactor.write_notes()
            await volume.change(volume.folder.publish, unfinished, name)
            self._index([row])

    def _index(self, copies: list[IndexRow]) -> None:
        index = self.volume.index
        index.put(copies)
        if index.labels:
            waiting = [row.blob for row in copies if row.blob in index.labels]
            index.relabel([(blob, index.labels[blob]) for blob in waiting])

    def _unclaimed_bytes(self) -> int:
        return self.capacity_bytes - self.volume.index.model_bytes - self._arriving_model_bytes

    def _require_capacity(self, copy: Copy, free_bytes: int) -> None:
        if copy.model_bytes > free_bytes and not self.volume.index.table.get(copy.blob):
            raise self._full(copy.model_bytes, free_bytes, "its capacity")

    async def _make_room(self, size_bytes: int) -> None:
        if size_bytes > self.volume.free.spare_bytes:
            await self.compactor.make_room()
        if size_bytes > self.volume.free.spare_bytes:
            raise self._full(size_bytes, self.volume.free.spare_bytes, "its filesystem")

    def _require_answering(self) -> None:
        self.volume.require_writable()
        if self.volume.hung:
            raise self._hung()

    def _hung(self) -> HungWriteError:
        return HungWriteError(f"{self.volume.name} spins, but has stopped answering")

    def _full(self, size_bytes: int, free_bytes: int, limit: str) -> FullError:
        wanted, left = format_bytes(size_bytes), format_bytes(max(free_bytes, 0))
        return FullError(f"{self.volume.name} is full: {limit} has {left} left, not {wanted}")


async def _timed(frames: Frames, copy: Copy, reach: Reach) -> Frames:
    total, done = blocks.block_count(copy.size_bytes), 0
    async with aclosing(frames):
        async for frame in frames:
            done += 1
            await reach(done / total)
            yield frame
