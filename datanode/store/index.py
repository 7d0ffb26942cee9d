"""What a volume holds, and what it has yet to be told. Kept in the state folder.

A new copy is durable on its volume first, and reaches this journal at leisure: opening the volume
finds whatever a crash kept out. Drops and labels go the other way, and so wake nothing.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from math import inf
from typing import Any

from datanode.format import records
from datanode.format.journal import StateJournal
from datanode.format.records import IndexEvent, IndexRecord, stored_label, wire_label
from datanode.format.rows import OWN_FILE, ROW, IndexRow, segment_file, unpack_rows
from datanode.store.table import RowTable
from tiger.errors import CorruptError, FullError, TigerError, UnavailableError
from tiger.wire.messages import Label

_EVENT_ITEMS = 1024
_EVENT_LABELS = 32
_CHECKPOINT_CHANGES_MIN = 20_000
_RECORD_EVENTS = 64

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Segment:
    end: int = 0
    """Every record before this offset has been indexed."""
    live_bytes: int = 0


class VolumeIndex:
    def __init__(self, journal: StateJournal) -> None:
        self.journal = journal
        self._syncing = asyncio.Lock()
        self._closed = False
        self.dead_changes = 0
        """Changes whenever the space that could be reclaimed may have."""
        self.reset()

    def reset(self) -> None:
        self.serial = ""
        self.table = RowTable()
        self.segments: dict[int, Segment] = {}
        self.newest_segment = 0
        self.model_bytes = 0
        self.quarantined = 0
        self.own_files = 0
        self.dead: dict[str, bytearray] = {}
        """By file, the rows of dropped copies that the volume does not know to be dropped."""
        self.labels: dict[int, Label] = {}
        """New labels that the volume has not been given."""
        self.deferred: dict[int, int] = {}
        """Drops, as blob and generation, of copies that opening the volume may yet find."""
        self._unsynced: list[IndexEvent] = []
        self._changes: float = inf
        """Since the last checkpoint. Infinity calls for a new one."""

    def claim(self, serial: str) -> None:
        """The index now covers all of this volume."""
        if self.serial != serial:
            self.serial, self._changes = serial, inf

    @property
    def dirty(self) -> bool:
        return bool(self._unsynced) or self._changes == inf

    def put(self, copies: Sequence[IndexRow]) -> None:
        """Add or update rows. A record that one displaces is dead."""
        for row in copies:
            if old := self.table.put(row):
                self._count(old, -1)
                if not row.is_at(old):
                    self._mark_dead(old)
            self._count(row, 1)
        self._log(records.PutEvent, list(starmap(ROW.pack, copies)))

    def drop(self, blobs: Sequence[int]) -> None:
        for blob in blobs:
            self.labels.pop(blob, None)
            if row := self.table.pop(blob):
                self._count(row, -1)
                self._mark_dead(row)
        self._log(records.DropEvent, blobs)

    def drop_up_to(self, orders: Iterable[tuple[int, int]]) -> None:
        """Drop each blob, unless its generation is above the one given."""
        found = ((self.table.get(blob), generation) for blob, generation in orders)
        self.drop([row.blob for row, most in found if row and row.generation <= most])

    def mark_dead(self, copies: Sequence[IndexRow]) -> None:
        """Note records that were dead before they were indexed."""
        for row in copies:
            self._count(row, 0)
            self._mark_dead(row)
        self._log(records.DeadEvent, list(starmap(ROW.pack, copies)))

    def defer(self, drops: Sequence[tuple[int, int]]) -> None:
        """A generation of -1 ends the wait."""
        for blob, generation in drops:
            known = self.deferred.pop(blob, -1)
            if generation >= 0:
                self.deferred[blob] = max(generation, known)
        self._log(records.DeferEvent, drops)

    def relabel(self, labels: Sequence[tuple[int, Label]]) -> None:
        for blob, label in labels:
            row, waiting = self.table.get(blob), self.labels.get(blob)
            if all(label.version >= known.version for known in (row, waiting) if known):
                self.labels[blob] = label
                if row:
                    self.table.put(row.labelled(label))
        self._log(_labels_event, labels, _EVENT_LABELS)

    def labels_noted(self, blobs: Sequence[int]) -> None:
        for blob in blobs:
            self.labels.pop(blob, None)
        self._log(records.LabelsNotedEvent, blobs)

    def dead_noted(self, files: Sequence[tuple[str, int]]) -> None:
        """The volume knows of the first so many of each file's dead copies."""
        for file, count in files:
            del self.dead.setdefault(file, bytearray())[: count * ROW.size]
            if not self.dead[file]:
                del self.dead[file]
        self.dead_changes += 1
        self._log(records.DeadNotedEvent, files)

    def scanned(self, segments: Sequence[tuple[int, int]]) -> None:
        for number, end in segments:
            self.segments.setdefault(number, Segment()).end = end
            self.newest_segment = max(self.newest_segment, number)
        self._log(records.EndsEvent, segments)

    def removed(self, segments: Sequence[int]) -> None:
        for number in segments:
            self.segments.pop(number, None)
            self.dead.pop(segment_file(number), None)
        self.dead_changes += 1
        self._log(records.RemovedEvent, segments)

    async def sync(self) -> None:
        """Make every change so far durable."""
        await asyncio.shield(self._sync())

    async def close(self) -> None:
        with suppress(TigerError):
            await self.sync()
        async with self._syncing:
            self._closed = True

    def load(self) -> None:
        """Blocks. An index that is lost or damaged comes back empty, with no `serial`."""
        self._changes, whole = 0, False
        try:
            for record in self.journal.load():
                for event in record.events:
                    self._replay(event)
                    whole |= isinstance(event, records.TotalsEvent)
                self._unsynced.clear()
            if self.journal.outdated:
                self._changes = inf
            if not whole:
                raise CorruptError(f"{self.journal.path} is incomplete")
        except FileNotFoundError:
            self.reset()
        except CorruptError as error:
            log.error("%s; rebuilding it from the volume", error)
            self.reset()

    async def _sync(self) -> None:
        async with self._syncing:
            if self._closed:
                raise UnavailableError(f"{self.journal.path} has been closed")
            if self.journal.fault:
                await self._require_room()
            if self._changes > max(_CHECKPOINT_CHANGES_MIN, len(self.table) // 4):
                write, events, self._changes = self.journal.rewrite, self._checkpoint(), 0
            elif self._unsynced:
                write, events = self.journal.append, self._unsynced
            else:
                return
            self._unsynced = []
            parts = [IndexRecord(part) for part in _chunks(events, _RECORD_EVENTS)]
            try:
                await asyncio.to_thread(write, parts)
            except TigerError:
                self._changes = inf
                raise

    async def _require_room(self) -> None:
        """A checkpoint that cannot fit would only fill the filesystem, again and again."""
        with suppress(OSError):
            if await asyncio.to_thread(self.journal.free_bytes) < len(self.table) * ROW.size:
                raise FullError(self.journal.fault)

    def _checkpoint(self) -> list[IndexEvent]:
        segments = [(number, one.end, one.live_bytes) for number, one in self.segments.items()]
        dead = [
            part for rows in self.dead.values() for part in _chunks(rows, _EVENT_ITEMS * ROW.size)
        ]
        totals = self.newest_segment, self.model_bytes, self.quarantined, self.own_files
        return [
            *map(records.PageEvent, self.table.pages()),
            *map(records.SegmentsEvent, _chunks(segments, _EVENT_ITEMS)),
            *(records.DeadEvent([bytes(part)]) for part in dead),
            *map(_labels_event, _chunks(list(self.labels.items()), _EVENT_LABELS)),
            *map(records.DeferEvent, _chunks(list(self.deferred.items()), _EVENT_ITEMS)),
            records.TotalsEvent(self.serial, *totals),
        ]

    def _replay(self, event: IndexEvent) -> None:
        match event:
            case records.PageEvent(page):
                self.table.add_page(page)
            case records.SegmentsEvent(segments):
                self.segments.update({number: Segment(*rest) for number, *rest in segments})
            case records.TotalsEvent():
                self.serial, self.newest_segment = event.serial, event.newest_segment
                self.model_bytes, self.quarantined = event.model_bytes, event.quarantined
                self.own_files = event.own_files
            case records.PutEvent(rows):
                self.put(list(unpack_rows(b"".join(rows))))
            case records.DropEvent(blobs):
                self.drop(blobs)
            case records.DeadEvent(rows):
                self.mark_dead(list(unpack_rows(b"".join(rows))))
            case records.DeadNotedEvent(files):
                self.dead_noted(files)
            case records.DeferEvent(drops):
                self.defer(drops)
            case records.LabelsEvent(labels):
                self.relabel([(blob, wire_label(label)) for blob, label in labels])
            case records.LabelsNotedEvent(blobs):
                self.labels_noted(blobs)
            case records.EndsEvent(ends):
                self.scanned(ends)
            case records.RemovedEvent(numbers):
                self.removed(numbers)

    def _log(
        self, event: Callable[[Any], IndexEvent], items: Sequence[object], most: int = _EVENT_ITEMS
    ) -> None:
        if self._changes < inf:  # or else a checkpoint is coming
            self._unsynced += map(event, _chunks(items, most))
        self._changes += len(items)

    def _count(self, row: IndexRow, sign: int) -> None:
        self.model_bytes += sign * row.model_bytes
        self.quarantined += sign * row.quarantined
        if row.segment == OWN_FILE:
            self.own_files += sign
        else:
            if (segment := self.segments.get(row.segment)) is None:
                segment = self.segments[row.segment] = Segment()
                self.newest_segment = max(self.newest_segment, row.segment)
            end = row.end
            segment.live_bytes += sign * (end - row.head_offset)
            if end > segment.end:
                segment.end = end

    def _mark_dead(self, row: IndexRow) -> None:
        self.dead_changes += 1
        self.dead.setdefault(row.file, bytearray()).extend(ROW.pack(*row))

    def dead_in(self, file: str) -> list[IndexRow]:
        return list(unpack_rows(self.dead.get(file, b"")))


def _labels_event(labels: Iterable[tuple[int, Label]]) -> IndexEvent:
    return records.LabelsEvent([(blob, stored_label(label)) for blob, label in labels])


def _chunks(items: Sequence[object], size: int) -> Iterable[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))
