"""Brings an index into line with its volume, whichever is older. That rebuilds an empty index.

Nothing is destroyed here, since a restore may be half done. A copy that the volume has lost is
quarantined, and one that it has gained is listed; the master then replaces or drops each.
"""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any

from datanode.format.records import DropNote, wire_label
from datanode.format.rows import IndexRow, segment_file, segment_number, unpack_rows
from datanode.store.folder import Note, VolumeFolder
from datanode.store.index import VolumeIndex

Run = Callable[..., Awaitable[Any]]

_ROWS_A_TURN = 4096


class Reconciliation:
    """It reads only the files whose sizes the index does not account for."""

    def __init__(self, index: VolumeIndex, folder: VolumeFolder, run: Run) -> None:
        self._index, self._folder, self._run = index, folder, run
        self._sizes: dict[str, int] = {}
        self._lost: dict[int, IndexRow] = {}
        dead = [row for rows in index.dead.values() for row in unpack_rows(rows)]
        self._dead = {(row.blob, row.generation) for row in dead}
        self._dead_records = {(row.file, row.head_offset) for row in dead}

    async def run(self, names: list[str]) -> list[IndexRow]:
        """Returns the copies that are lost."""
        index, folder = self._index, self._folder
        await self._run(folder.filesystem.sync_folder, folder.path)
        unknown, whole_count = await self._measure(await self._run(_oldest_first, names))
        short = {
            number
            for number, segment in index.segments.items()
            if self._sizes.get(segment_file(number), 0) < segment.end
        }
        if short or whole_count != index.own_files:
            await self._quarantine_lost()
        for name in unknown:
            if number := segment_number(name):
                await self._scan_segment(number, number in short)
            elif name not in index.dead:
                live = (await self._run(folder.scan, name)).live
                self._adopt([row for row, _ in live if row.file == name])
        index.drop_up_to(index.deferred.items())
        index.defer([(blob, -1) for blob in index.deferred])
        index.relabel(list(index.labels.items()))
        return [row for row in self._lost.values() if self._is_lost(index.table.get(row.blob))]

    async def _measure(self, names: list[str]) -> tuple[list[str], int]:
        """The files that need reading, and how many large copies are as the index has them."""
        unknown, whole_count = [], 0
        for start in range(0, len(names), _ROWS_A_TURN):
            sizes = await self._run(self._folder.sizes, names[start : start + _ROWS_A_TURN])
            self._sizes |= sizes
            for name, size_bytes in sizes.items():
                if number := segment_number(name):
                    segment = self._index.segments.get(number)
                    known = segment is not None and segment.end == size_bytes
                else:
                    row = self._index.table.get(int(name.partition(".")[0].partition("-")[0]))
                    if known := row is not None and row.file == name:
                        whole_count += self._is_whole(row)
                if not known:
                    unknown.append(name)
        return unknown, whole_count

    def _is_whole(self, row: IndexRow | None) -> bool:
        return bool(row and self._sizes.get(row.file, 0) >= max(row.end, row.label_offset + 1))

    def _is_lost(self, row: IndexRow | None) -> bool:
        return bool(row and row.quarantined and row.blob in self._lost)

    async def _quarantine_lost(self) -> None:
        after_blob = -1
        while turn := list(islice(self._index.table.after(after_blob), _ROWS_A_TURN)):
            lost = [row for row in turn if not self._is_whole(row)]
            self._lost |= {row.blob: row for row in lost}
            self._index.put([row._replace(quarantined=True) for row in lost if not row.quarantined])
            after_blob = turn[-1].blob
            await asyncio.sleep(0)

    async def _scan_segment(self, number: int, short: bool) -> None:
        index, name = self._index, segment_file(number)
        start = index.segments[number].end if number in index.segments and not short else 0
        live, notes, _ = await self._run(self._folder.scan, name, start)
        self._adopt([row for row, _ in live])
        for offset, note in notes:
            self._apply(number, offset, note)
        if not short:
            index.scanned([(number, self._sizes[name])])

    def _adopt(self, found: list[IndexRow]) -> None:
        """Of two records of one generation, the later is where compaction moved it."""
        index = self._index
        for row in found:
            known = index.table.get(row.blob)
            if row.is_at(known) or (row.file, row.head_offset) in self._dead_records:
                continue
            if known and self._is_lost(known) and row.generation <= known.generation:
                named = row.version >= known.version or row.blob in index.labels
                index.put(
                    [row._replace(quarantined=row.generation < known.generation or not named)]
                )
            elif _recency(row) > _recency(known) if known else row[:2] not in self._dead:
                index.put([row])
            else:
                index.mark_dead([row])

    def _apply(self, number: int, offset: int, note: Note) -> None:
        """A crash, or a full state folder, kept this note out of the index."""
        row = None if note.blob is None else self._index.table.get(note.blob)
        if row and (row.segment, row.head_offset) == (number, note.head_offset):
            if isinstance(note, DropNote):
                self._index.drop([row.blob])
            elif wire_label(note.label).version >= row.version:
                labelled = row.labelled(wire_label(note.label))
                self._index.put([labelled._replace(label_offset=offset)])


def _recency(row: IndexRow) -> tuple[int, int, int]:
    return row.generation, row.segment, row.head_offset


def _oldest_first(names: list[str]) -> list[str]:
    """Which is also about the order in which the disk holds their sizes."""
    stored = [name for name in names if segment_number(name) is not None]
    return sorted(stored, key=lambda name: (len(name), name))
