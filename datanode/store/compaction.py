"""Tells an awake volume of drops and new labels, and takes back the space of dropped copies."""

from contextlib import suppress
from itertools import islice

from datanode.format.rows import OWN_FILE, IndexRow, segment_file, segment_number
from datanode.store.folder import Entry, drop_entry, label_entry
from datanode.store.volume import VolumeStore
from tiger.errors import TigerError
from tiger.wire.messages import Copy, Label

_DEAD_SHARE = 0.5
_DEAD_SHARE_WHEN_FULL = 0.05
_SPARE_SHARE_WHEN_FULL = 0.07
_FILES_A_TURN = 256


class Compactor:
    """All but `tidy` are for a caller that holds the volume's `writing`."""

    def __init__(self, volume: VolumeStore) -> None:
        self._volume = volume
        self._stuck: set[int] = set()
        """Segments that hold a damaged copy, which stays where it is until it is replaced."""
        self._short: set[int] = set()
        """Segments that were cut short, and so can take no notes."""
        self._reclaimable = -1, 0
        self._owed = True

    @property
    def due(self) -> bool:
        index = self._volume.index
        return bool(index.dead or index.labels) or (self._owed and not self._volume.hot)

    def reclaimable_bytes(self) -> int:
        index = self._volume.index
        if self._reclaimable[0] != index.dead_changes:
            large = [name for name in index.dead if segment_number(name) == OWN_FILE]
            wasteful = [index.segments[number] for number in self._wasteful()]
            self._reclaimable = (
                index.dead_changes,
                sum(index.dead_in(name)[0].end for name in large)
                + sum(segment.end - segment.live_bytes for segment in wasteful),
            )
        return self._reclaimable[1]

    async def tidy(self) -> None:
        """Writes take their turns between the steps."""
        volume = self._volume
        while volume.index.dead or volume.index.labels:
            async with volume.writing:
                volume.require_writable()
                await self.write_notes(_FILES_A_TURN)
        self._owed = False
        for number in self._wasteful():
            async with volume.writing:
                if volume.hot:
                    self._owed = True
                    return
                volume.require_writable()
                await self._compact(number)

    async def make_room(self) -> None:
        with suppress(TigerError):
            await self.write_notes()
            for number in self._wasteful():
                await self._compact(number)
        await self._volume.change(lambda: None)

    async def write_notes(self, most: int | None = None) -> None:
        volume, index = self._volume, self._volume.index
        overfull = volume.free.spare_bytes < 0
        dead = {
            name: index.dead_in(name) for name in islice(index.dead, None if overfull else most)
        }
        large = [name for name in dead if segment_number(name) == OWN_FILE]
        self._owed |= len(large) < len(dead)
        await self._sync_index()
        if large:
            await volume.change(volume.folder.remove, large)
            index.dead_noted([(name, len(dead.pop(name))) for name in large])
        # Space is freed first, which leaves room for the notes on a full disk.
        for name, rows in dead.items() if overfull else ():
            await volume.change(volume.folder.release, name, rows)
        labels = self._waiting_labels(most)
        try:
            for name in sorted(dead | labels, key=self._is_empty, reverse=True):
                await self._note(name, dead.get(name, []), labels.get(name, []))
        finally:
            await self._sync_index()

    async def _sync_index(self) -> None:
        """With the index ahead, a crash cannot make what is removed next look lost.

        Space must be freed even if the state folder is full.
        """
        with suppress(TigerError):
            await self._volume.index.sync()

    def _waiting_labels(self, most: int | None) -> dict[str, list[tuple[IndexRow, Label]]]:
        index, void = self._volume.index, []
        by_file: dict[str, list[tuple[IndexRow, Label]]] = {}
        for blob, label in islice(index.labels.items(), most and most * _FILES_A_TURN):
            row = index.table.get(blob)
            if row and row.version <= label.version and not row.quarantined:
                by_file.setdefault(row.file, []).append((row, label))
            else:
                void.append(blob)
        index.labels_noted(void)
        return by_file

    async def _note(
        self, name: str, dead: list[IndexRow], labels: list[tuple[IndexRow, Label]]
    ) -> None:
        volume, index = self._volume, self._volume.index
        number = segment_number(name)
        if number and self._is_empty(name):
            return await self._remove(number)
        entries: list[Entry] = [label_entry(row, label) for row, label in labels]
        entries += map(drop_entry, dead)
        end = index.segments[number].end if number else labels[0][0].end
        offsets = await volume.change(volume.folder.note, name, entries, end)
        if number and offsets:
            index.scanned([(number, offsets[-1][1])])
        elif number:
            self._short.add(number)
        index.dead_noted([(name, len(dead))] if dead else [])
        for at, (row, label) in enumerate(labels):
            if not offsets:
                volume.quarantine(row)
            elif (current := index.table.get(row.blob)) and row.is_at(current):
                index.put([current._replace(label_offset=offsets[at][0])])
            if index.labels.get(row.blob) is label:
                index.labels_noted([row.blob])
        return None

    def _is_empty(self, name: str) -> bool:
        segment = self._volume.index.segments.get(segment_number(name) or OWN_FILE)
        return segment is None or not segment.live_bytes

    def _wasteful(self) -> list[int]:
        """The segments that repay compaction, the cheapest first."""
        volume, free = self._volume, self._volume.free
        full = free.spare_bytes < _SPARE_SHARE_WHEN_FULL * free.space.total_bytes
        share = _DEAD_SHARE_WHEN_FULL if full else _DEAD_SHARE
        found = []
        for number, segment in volume.index.segments.items():
            least_bytes = free.segment_bytes // 32 if number == volume.active_segment else 0
            worth = segment.end - segment.live_bytes >= max(share * segment.end, least_bytes)
            if not segment.live_bytes or (
                (worth or number in self._short) and number not in self._stuck
            ):
                found.append((segment.live_bytes, number))
        return [number for _, number in sorted(found)]

    async def _compact(self, number: int) -> None:
        """The moved copies are durable before the old segment goes."""
        volume, index = self._volume, self._volume.index
        if volume.active_segment == number:
            volume.active_segment = None
        if not self._is_empty(segment_file(number)):
            await self._move_live(number)
        if not self._is_empty(segment_file(number)):
            self._stuck.add(number)
            for row in [row for row in index.table.after(-1) if row.segment == number]:
                await self._check(row)
        else:
            await self._remove(number)

    async def _move_live(self, number: int) -> None:
        volume, index = self._volume, self._volume.index
        try:
            loaded = await volume.run(volume.folder.load, segment_file(number))
        except OSError:
            return
        live = [(one, frame) for one, frame in loaded if one.row.is_at(self._sound(one.row))]
        if not live:
            return
        copies = [(Copy(volume.place, *one.row[:4], one.label), frame) for one, frame in live]
        moved = await volume.append(copies)
        volume.spindle.charge(2 * sum(row.model_bytes for row in moved))
        still, dropped = [], []
        for (old, _), new in zip(live, moved, strict=True):
            if (current := self._sound(old.row)) and old.row.is_at(current):
                still.append(new._replace(key=current.key, version=current.version))
            else:
                dropped.append(new)
        index.put(still)
        index.mark_dead(dropped)

    def _sound(self, row: IndexRow) -> IndexRow | None:
        current = self._volume.index.table.get(row.blob)
        return None if current is None or current.quarantined else current

    async def _check(self, row: IndexRow) -> None:
        volume = self._volume
        if not await volume.run(volume.folder.verify, row, range(min(row.size_bytes, 1))):
            await volume.blame([row])

    async def _remove(self, number: int) -> None:
        volume = self._volume
        if volume.active_segment == number:
            volume.active_segment = None
        await self._sync_index()
        volume.open_segments.pop(number, None)
        await volume.change(volume.folder.remove, [segment_file(number)])
        volume.index.removed([number])
        self._stuck.discard(number)
        self._short.discard(number)
