"""What a volume holds, and what it has yet to be told. Kept in the state folder.

A new copy is durable on its volume first, and reaches this journal at leisure: opening the volume
finds whatever a crash kept out. Drops and labels go the other way, and so wake nothing.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from math import inf
from typing import TypeVar

from datanode.format.filesystem import explain
from datanode.format.journal import Event, StateJournal
from datanode.store.table import OWN_FILE, ROW, IndexRow, RowTable, segment_file, unpack_rows
from tiger.errors import CorruptError
from tiger.wire.messages import Label

Item = TypeVar("Item")

_EVENT_ITEMS = 1024
_EVENT_LABELS = 32
_CHECKPOINT_CHANGES_MIN = 20_000
_TOTALS = "volume_id", "newest_segment", "model_bytes", "quarantined", "own_files"

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Segment:
    end: int = 0
    """Every copy before this offset has been indexed."""
    live_bytes: int = 0


class VolumeIndex:
    def __init__(self, journal: StateJournal) -> None:
        self._journal = journal
        self._syncing = asyncio.Lock()
        self.dead_changes = 0
        """Changes whenever the space that could be reclaimed may have."""
        self.reset()

    def reset(self) -> None:
        self.volume_id = ""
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
        self._unsynced: list[Event] = []
        self._changes: float = inf
        """Since the last checkpoint. Infinity calls for a new one."""

    def claim(self, volume_id: str) -> None:
        """The index now covers all of this volume."""
        if self.volume_id != volume_id:
            self.volume_id, self._changes = volume_id, inf

    @property
    def dirty(self) -> bool:
        return bool(self._unsynced) or self._changes == inf

    def put(self, copies: Sequence[IndexRow]) -> None:
        """Add or update rows. A record that one displaces is buried."""
        for row in copies:
            if old := self.table.put(row):
                self._count(old, -1)
                if not row.is_at(old):
                    self._mark_dead(old)
            self._count(row, 1)
        self._log_rows("put", copies)

    def drop(self, blobs: Sequence[int]) -> None:
        for blob in blobs:
            self.labels.pop(blob, None)
            if row := self.table.pop(blob):
                self._count(row, -1)
                self._mark_dead(row)
        self._log("drop", blobs)

    def drop_up_to(self, orders: Iterable[tuple[int, int]]) -> None:
        """Drop each blob, unless its generation is above the one given."""
        found = ((self.table.get(blob), generation) for blob, generation in orders)
        self.drop([row.blob for row, most in found if row and row.generation <= most])

    def mark_dead(self, copies: Sequence[IndexRow]) -> None:
        """Note records that were dead before they were indexed."""
        for row in copies:
            self._count(row, 0)
            self._mark_dead(row)
        self._log_rows("mark_dead", copies)

    def defer(self, drops: Sequence[tuple[int, int]]) -> None:
        """A generation of -1 ends the wait."""
        for blob, generation in drops:
            known = self.deferred.pop(blob, -1)
            if generation >= 0:
                self.deferred[blob] = max(generation, known)
        self._log("defer", drops)

    def relabel(self, labels: Sequence[tuple[int, Label]]) -> None:
        for blob, label in labels:
            row, waiting = self.table.get(blob), self.labels.get(blob)
            if all(label.version >= known.version for known in (row, waiting) if known):
                self.labels[blob] = label
                if row:
                    self.table.put(row.labelled(label))
        self._log("relabel", labels, _EVENT_LABELS)

    def labelled(self, blobs: Sequence[int]) -> None:
        for blob in blobs:
            self.labels.pop(blob, None)
        self._log("labelled", blobs)

    def dead_noted(self, files: Sequence[tuple[str, int]]) -> None:
        """The volume knows of the first so many of each file's graves."""
        for file, count in files:
            del self.dead.setdefault(file, bytearray())[: count * ROW.size]
            if not self.dead[file]:
                del self.dead[file]
        self._log("dead_noted", files)

    def scanned(self, segments: Sequence[tuple[int, int]]) -> None:
        for number, end in segments:
            self.segments.setdefault(number, Segment()).end = end
            self.newest_segment = max(self.newest_segment, number)
        self._log("scanned", segments)

    def removed(self, segments: Sequence[int]) -> None:
        for number in segments:
            self.segments.pop(number, None)
            self.dead.pop(segment_file(number), None)
        self._log("removed", segments)

    async def sync(self) -> None:
        """Make every change so far durable."""
        await asyncio.shield(self._sync())

    def load(self) -> None:
        """Blocks. An index that is lost or damaged comes back empty, with no `volume_id`."""
        self._changes, whole = 0, False
        try:
            for kind, items in self._journal.load():
                self._replay(kind, items)
                self._unsynced.clear()
                whole |= kind == "totals"
            if not whole:
                raise CorruptError(f"{self._journal.path} is incomplete")
        except FileNotFoundError:
            self.reset()
        except CorruptError as error:
            log.error("%s; rebuilding it from the volume", error)
            self.reset()

    async def _sync(self) -> None:
        async with self._syncing:
            if self._changes > max(_CHECKPOINT_CHANGES_MIN, len(self.table) // 4):
                write, events, self._changes = self._journal.rewrite, self._checkpoint(), 0
            elif self._unsynced:
                write, events = self._journal.append, self._unsynced
            else:
                return
            self._unsynced = []
            try:
                await asyncio.to_thread(write, events)
            except OSError as error:
                self._changes = inf
                raise explain(error, self._journal.path) from None

    def _checkpoint(self) -> list[Event]:
        segments = [(number, one.end, one.live_bytes) for number, one in self.segments.items()]
        dead = [
            (file, bytes(part))
            for file, packed in self.dead.items()
            for part in _chunks(packed, _EVENT_ITEMS * ROW.size)
        ]
        return [
            *(("page", page) for page in self.table.pages()),
            *(("segments", part) for part in _chunks(segments, _EVENT_ITEMS)),
            *(("graves", dead_part) for dead_part in dead),
            *(("relabel", part) for part in _chunks(list(self.labels.items()), _EVENT_LABELS)),
            *(("defer", part) for part in _chunks(list(self.deferred.items()), _EVENT_ITEMS)),
            ("totals", {key: getattr(self, key) for key in _TOTALS}),
        ]

    def _replay(self, *event: object) -> None:
        match event:
            case "page", bytes(page):
                self.table.add_page(page)
            case "segments", list(segments):
                self.segments.update({number: Segment(*rest) for number, *rest in segments})
            case "graves", [str(file), bytes(packed)]:
                self.dead.setdefault(file, bytearray()).extend(packed)
            case "totals", dict(totals):
                vars(self).update(totals)
            case "put" | "bury" | "mark_dead" as kind, list(packed):
                (self.put if kind == "put" else self.mark_dead)(list(unpack_rows(b"".join(packed))))
            case "relabel", list(labels):
                self.relabel([(blob, Label(*label)) for blob, label in labels])
            case str(kind), items:
                getattr(self, {"buried": "dead_noted"}.get(kind, kind))(items)

    def _log_rows(self, kind: str, copies: Sequence[IndexRow]) -> None:
        self._log(kind, list(starmap(ROW.pack, copies)))

    def _log(self, kind: str, items: Sequence[object], most: int = _EVENT_ITEMS) -> None:
        if self._changes < inf:  # or else a checkpoint is coming
            self._unsynced += [(kind, part) for part in _chunks(items, most)]
        self._changes += len(items)
        self.dead_changes += kind in ("dead_noted", "removed")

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


def _chunks(items: Sequence[Item], size: int) -> Iterable[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
