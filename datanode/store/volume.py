"""One volume: whether it is there and sound, and the way to its disk."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import TypeVar

from datanode.format.filesystem import PARTIAL, OpenFile, Space, explain
from datanode.format.marker import Marker, check_marker, read_marker
from datanode.power.backlog import Backlog
from datanode.power.spindle import Reach, Spindle
from datanode.store.folder import VolumeFolder, copy_entry, index_row, is_damage
from datanode.store.index import VolumeIndex
from datanode.store.reconcile import reconcile
from datanode.store.table import IndexRow, segment_file
from tiger.errors import ConflictError, FullError, InputError, TigerError, UnavailableError
from tiger.wire.messages import Copy, CopyId, Health, describe, place_of

Result = TypeVar("Result")

_THREADS_MAX = 4
_SEGMENT_BYTES_MAX = 32 * 2**20

log = logging.getLogger(__name__)


class VolumeStore:
    def __init__(
        self, expected: Marker, folder: VolumeFolder, index: VolumeIndex, spindle: Spindle
    ) -> None:
        self.expected, self.folder, self.index, self.spindle = expected, folder, index, spindle
        self.place = place_of(expected.node, expected.volume)
        self.name = describe(self.place)
        self.writing = asyncio.Lock()
        """IndexRow for every change to the volume's files."""
        self.hot = False
        self.requested_s = -inf
        """When it was last used for anything but a scrub."""
        self.backlog = Backlog(spindle.clock)
        self.space = Space(0, 0)
        self.damaged: set[CopyId] = set()
        """Found bad, and not yet reported."""
        self.open_segments: dict[int, OpenFile] = {}
        self.active_segment: int | None = None
        self.uploading: set[str] = set()
        self.indexed = False
        """Whether the index is known to list all that the volume holds."""
        self.after_use: Callable[[], None] = lambda: None
        self._health: tuple[Health, str] = "missing", "it is being opened"
        self._opened = False
        self._checked_starts = -1
        self._threads = asyncio.Semaphore(_THREADS_MAX)
        self._calls, self._progress_s = 0, 0.0

    @property
    def health(self) -> tuple[Health, str]:
        """And the fault, if it has one."""
        limit_s = self.spindle.site.power.wake_timeout_s
        if self._calls and asyncio.get_running_loop().time() - self._progress_s > limit_s:
            return "failed", f"its disk has not answered for {limit_s:g} s"
        return ("failed", self.spindle.fault) if self.spindle.fault else self._health

    @property
    def segment_bytes(self) -> int:
        """Also the space that writes leave free, so that a segment can always be compacted."""
        return min(_SEGMENT_BYTES_MAX, self.space.total_bytes // 32)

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
        """Wake it, and if it has slept make sure that it is still the same volume."""
        if cause != "scrub":
            self.requested_s = self.spindle.clock.model_s()
        try:
            with self.backlog.holding(access_s + model_bytes / self.spindle.spec.transfer_bytes_s):
                async with self.spindle.using(cause, access_s, model_bytes) as reach:
                    if self.unchecked:
                        await self.check_after_wake()
                        self.require_readable()
                    yield reach
        except OSError as error:
            raise explain(error, self.name) from None
        finally:
            self.after_use()

    async def run(self, call: Callable[..., Result], *arguments: object) -> Result:
        """Block in a thread. A disk that hangs ties up only a few."""
        loop = asyncio.get_running_loop()
        async with self._threads:
            if not self._calls:
                self._progress_s = loop.time()
            self._calls += 1
            try:
                return await loop.run_in_executor(None, call, *arguments)
            finally:
                self._calls -= 1
                self._progress_s = loop.time()

    async def change(self, call: Callable[..., Result], *arguments: object) -> Result:
        """Write to the volume, having made sure that it is the right one."""

        def checked() -> Result:
            self._identify()
            result = call(*arguments)
            self._measure()
            return result

        try:
            return await self.run(checked)
        except (OSError, ConflictError, InputError) as error:
            raise self.fail(error) from None

    async def append(self, copies: Sequence[tuple[Copy, bytes]]) -> list[IndexRow]:
        """Durably add small copies to a segment. The caller holds `writing`, and indexes them."""
        number, mode = self.active_segment, "write"
        if number is None or self.index.segments[number].end >= self.segment_bytes:
            number, mode = self.index.newest_segment + 1, "create"
            self.index.scanned([(number, 0)])
        entries = [copy_entry(copy, frame) for copy, frame in copies]
        offsets = await self.change(self.folder.append, segment_file(number), entries, mode)
        self.active_segment = number
        return [index_row(copy, number, *at) for (copy, _), at in zip(copies, offsets, strict=True)]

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
            with suppress(TigerError):
                await self.change(lambda: None)
                for row in copies:
                    self.quarantine(row)

    async def _check(self) -> None:
        starts = self.spindle.starts
        self.open_segments.clear()
        try:
            marker = await self.run(self._identify)
            await self.run(self._measure)
            if not self._opened:
                await self._open(marker)
        except (OSError, TigerError) as error:
            self.fail(error)
        self._checked_starts = starts

    async def _open(self, marker: Marker) -> None:
        if self.index.volume_id not in ("", marker.volume_id):
            self.index.reset()
        self.expected = self.expected._replace(volume_id=marker.volume_id)
        names = await self.run(self.folder.names)
        for row in await reconcile(self.index, self.folder, names, self.run):
            self.damaged.add(CopyId(self.place, row.blob, row.generation))
        self.index.claim(marker.volume_id)
        self.indexed, self.active_segment = True, None
        if self._health[0] == "failed":
            await self.run(self.folder.probe)
        if leftovers := [n for n in names if n.endswith(PARTIAL) and n not in self.uploading]:
            await self.run(self.folder.remove, leftovers)
        self._opened = True
        self._report("ok", "")

    def _identify(self) -> Marker:
        marker = read_marker(self.folder.filesystem, self.folder.path)
        check_marker(marker, self.expected, self.folder.path)
        return marker

    def _measure(self) -> None:
        with suppress(OSError):  # which must not fail a write that has succeeded
            self.space = self.folder.filesystem.space(self.folder.path)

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
        if fault and (health, fault) != self._health:
            log.error("%s is %s: %s", self.name, health, fault)
        self._health = health, fault
