"""One volume: whether it is there and sound, and the way to its disk."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    suppress,
)
from itertools import starmap
from math import inf
from typing import TypeVar

from msgspec.structs import replace

from datanode.format.filesystem import PARTIAL, OpenFile, explain
from datanode.format.marker import Marker
from datanode.format.rows import IndexRow, segment_file
from datanode.power.backlog import Backlog
from datanode.power.spindle import Reach, Spindle
from datanode.store.folder import VolumeFolder, copy_entry, index_row, is_damage
from datanode.store.guard import FolderGuard
from datanode.store.index import VolumeIndex
from datanode.store.reconcile import Reconciliation
from datanode.store.space import FreeSpace, FreeSpaces
from tiger.errors import ConflictError, FullError, InputError, TigerError, UnavailableError
from tiger.wire.blocks import Bytes
from tiger.wire.messages import Copy, CopyId, Health, describe, place_of

Result = TypeVar("Result")

_THREADS_MAX = 4
_HUNG_S = 5.0
_SPINS_ON_S = 60.0
"""After a write. Later, a drive's own timer may have stopped it, and silence may be a wake."""
_CLOSING_S = 2.0
"""A disk that hangs is not waited for."""

log = logging.getLogger(__name__)


class VolumeStore:
    def __init__(
        self,
        expected: Marker,
        folder: VolumeFolder,
        index: VolumeIndex,
        spindle: Spindle,
        spaces: FreeSpaces,
    ) -> None:
        self.folder, self.index, self.spindle = folder, index, spindle
        self.guard = FolderGuard(expected, folder, spaces)
        self.place = place_of(expected.node, expected.volume)
        self.name = describe(self.place)
        self.writing = asyncio.Lock()
        """Held for every change to the volume's files."""
        self.hot = False
        self.requested_s = -inf
        """When it was last used for anything but a scrub."""
        self.backlog = Backlog(spindle.clock)
        self.damaged: set[CopyId] = set()
        """Found bad, and not yet reported."""
        self.open_segments: dict[int, OpenFile] = {}
        self.active_segment: int | None = None
        self.uploading: set[str] = set()
        self.indexed = False
        """Whether the index is known to list all that the volume holds."""
        self.after_use: Callable[[], None] = lambda: None
        self._health: tuple[Health, str] = "missing", "it is being opened"
        self._opened = self._reconciling = self._closed = False
        self._checked_starts = -1
        self._threads = asyncio.Semaphore(_THREADS_MAX)
        self._calls: list[float] = []
        """When each of those that are under way began."""
        self._progress_s, self._changed_s = 0.0, -inf

    @property
    def health(self) -> tuple[Health, str]:
        """And the fault, if it has one."""
        limit_s = self.spindle.site.power.wake_timeout_s
        if self._is_silent_for(limit_s):
            return "failed", f"its disk has not answered for {limit_s:g} s"
        return ("failed", self.spindle.fault) if self.spindle.fault else self._health

    @property
    def hung(self) -> bool:
        return self._is_silent_for(_HUNG_S) and self._progress_s < self._changed_s + _SPINS_ON_S

    @property
    def stalled(self) -> bool:
        """Whether some call has waited longer than a wake could explain."""
        now_s = asyncio.get_running_loop().time()
        waited_s = now_s - min(self._calls, default=now_s)
        return self.hung or waited_s > _HUNG_S + self.spindle.spec.spin_up_s

    @property
    def free(self) -> FreeSpace:
        return self.guard.free

    def require_writable(self) -> None:
        health, fault = self.health
        if health != "ok":
            raise UnavailableError(f"{self.name} is {health}: {fault}")

    def require_readable(self) -> None:
        """A volume that only fails writes may hold the last copy of something."""
        if not self.indexed or self.spindle.fault:
            self.require_writable()

    @asynccontextmanager
    async def using(self, cause: str, access_s: float, model_bytes: float) -> AsyncIterator[Reach]:
        """For work that waits for nothing but the disk."""
        with self._queued(access_s, model_bytes):
            spinning = self.spindle.using(cause, access_s, model_bytes)
            async with self._awake(cause, spinning) as reach:
                yield reach

    @asynccontextmanager
    async def streaming(
        self, cause: str, access_s: float, model_bytes: float
    ) -> AsyncIterator[Reach]:
        """For work at a client's pace. The disk may sleep, except inside `touching`."""
        with self._queued(access_s, model_bytes):
            spinning = self.spindle.using(cause, access_s, model_bytes)
            async with self._awake(cause, spinning) as reach:
                pass
            yield reach

    def touching(self, cause: str) -> AbstractAsyncContextManager[object]:
        return self._awake(cause, self.spindle.touching(cause))

    def claiming(self, size_bytes: int) -> AbstractContextManager[Callable[[], None]]:
        return self.free.claiming(size_bytes, self.guard.measure)

    async def run(self, call: Callable[..., Result], *arguments: object) -> Result:
        """Block in a thread. A disk that hangs ties up only a few."""
        loop = asyncio.get_running_loop()
        async with self._threads:
            if self._closed:
                raise UnavailableError(f"{self.name} has been closed")
            if not self._calls:
                self._progress_s = loop.time()
            self._calls.append(began_s := loop.time())
            try:
                return await loop.run_in_executor(None, call, *arguments)
            finally:
                self._calls.remove(began_s)
                self._progress_s = loop.time()

    async def change(self, call: Callable[..., Result], *arguments: object) -> Result:
        """Write to the volume, having made sure that it is the right one. Hold `writing`."""
        try:
            result: Result = await self.run(self.guard.change, call, *arguments)
        except (OSError, ConflictError, InputError) as error:
            raise self.fail(error) from None
        self._changed_s = self._progress_s
        return result

    async def append(
        self, copies: Sequence[tuple[Copy, Bytes]], check_room: Callable[[], None] = lambda: None
    ) -> list[IndexRow]:
        """Durably add small copies to a segment. The caller holds `writing`, and indexes them."""
        number = self.active_segment
        if number is None or self.index.segments[number].end >= self.free.segment_bytes:
            number = self.index.newest_segment + 1
            self.index.scanned([(number, 0)])
        entries = list(starmap(copy_entry, copies))
        name, end = segment_file(number), self.index.segments[number].end
        offsets = await self.change(self.folder.append, name, entries, end, check_room)
        self.active_segment = number
        placed = zip(copies, offsets, strict=True)
        return [index_row(copy, number, head, body) for (copy, _), (head, body) in placed]

    def drop(self, orders: Sequence[tuple[int, int]]) -> None:
        """Each is a blob, and the highest generation that goes."""
        self.index.drop_up_to(orders)
        if self._reconciling or not self.indexed:
            self.index.defer(orders)

    def trust_index(self) -> None:
        """It was left asleep, which it never is before its index has been synced."""
        self.indexed, self._health = True, ("ok", "")

    @property
    def unchecked(self) -> bool:
        return self._checked_starts != self.spindle.starts

    async def check_after_wake(self) -> None:
        async with self.writing:
            if self.unchecked:
                await self._check()

    async def check(self) -> None:
        """Look at the marker. A volume that is new to this run, or was in trouble, is opened."""
        async with self.writing:
            await self._check()

    async def is_undisturbed(self) -> bool:
        async with self.writing:
            with suppress(OSError):
                await self.run(self.guard.glance)
                return not self.guard.disturbed
        return False

    async def close(self) -> None:
        """Nothing touches the folder or the index after this, since others may take them over."""
        self._closed, self.indexed = True, False
        self._health = "missing", "it has been closed"
        self.open_segments.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_S), self.writing:
                pass
        await self.index.close()

    def quarantine(self, row: IndexRow) -> None:
        """Does nothing if the copy has moved or gone since it was looked up."""
        current = self.index.table.get(row.blob)
        if current and row.is_at(current):
            if not current.quarantined:
                log.error("%s: blob %d in %s is damaged", self.name, row.blob, row.file)
                self.index.put([current._replace(quarantined=True)])
            self.damaged.add(CopyId(self.place, row.blob, row.generation))

    async def blame(self, copies: Sequence[IndexRow], error: OSError | None = None) -> None:
        """A read went wrong. The copies are at fault only if the volume is still in place."""
        if error is None or is_damage(error):
            try:
                await self.run(self.guard.identify)
            except (OSError, TigerError) as fault:
                self.fail(fault)
            else:
                for row in copies:
                    self.quarantine(row)

    def _is_silent_for(self, limit_s: float) -> bool:
        silent_s = asyncio.get_running_loop().time() - self._progress_s
        return bool(self._calls) and silent_s > limit_s

    def _queued(self, access_s: float, model_bytes: float) -> AbstractContextManager[None]:
        return self.backlog.holding(access_s + model_bytes / self.spindle.spec.transfer_bytes_s)

    @asynccontextmanager
    async def _awake(
        self, cause: str, spinning: AbstractAsyncContextManager[Result]
    ) -> AsyncIterator[Result]:
        """If it has slept, make sure that it is still the same volume."""
        if cause != "scrub":
            self.requested_s = self.spindle.clock.model_s()
        try:
            async with spinning as given:
                if self.unchecked:
                    await self.check_after_wake()
                    self.require_readable()
                yield given
        except OSError as error:
            raise explain(error, self.name) from None
        finally:
            self.after_use()

    async def _check(self) -> None:
        starts = self.spindle.starts
        self.open_segments.clear()
        try:
            marker = await self.run(self.guard.examine)
            if self.guard.disturbed or not self._opened:
                await self._open(marker)
        except (OSError, TigerError) as error:
            self.fail(error)
        self._checked_starts = starts

    async def _open(self, marker: Marker) -> None:
        if self.index.serial not in ("", marker.serial):
            self.index.reset()
        self.guard.expected = replace(self.guard.expected, serial=marker.serial)
        self.active_segment, self._reconciling = None, True
        try:
            names = await self.run(self.guard.names)
            lost = await Reconciliation(self.index, self.folder, self.run).run(names)
        finally:
            self._reconciling = False
        if lost:
            log.error("%s lacks %d copies that it had; was it restored?", self.name, len(lost))
        self.damaged |= {CopyId(self.place, row.blob, row.generation) for row in lost}
        self.index.claim(marker.serial)
        self.indexed = True
        if self._health[0] == "failed":
            await self.run(self.guard.change, self.folder.probe)
        if leftovers := [n for n in names if n.endswith(PARTIAL) and n not in self.uploading]:
            await self.run(self.guard.change, self.folder.remove, leftovers)
        if marker != self.guard.expected:
            await self.run(self.guard.change, self.guard.renew_marker)
        self._opened = self.spindle.changed = True
        self._report("ok", "")

    def fail(self, error: OSError | TigerError) -> TigerError:
        # Nothing more goes into a segment after a write to it has failed.
        self.active_segment = None
        fault = explain(error, self.folder.path) if isinstance(error, OSError) else error
        if isinstance(fault, FullError) and self._opened:
            return FullError(f"{self.name} is full: {fault}")
        missing = isinstance(error, ConflictError)
        self._opened = False
        self.indexed &= not missing
        self.open_segments.clear()
        self._report("missing" if missing else "failed", str(fault))
        return UnavailableError(f"{self.name} is {self._health[0]}: {fault}")

    def _report(self, health: Health, fault: str) -> None:
        if self._closed:
            return
        if fault and (health, fault) != self._health:
            log.error("%s is %s: %s", self.name, health, fault)
        self._health = health, fault
