"""Brings an index into line with its volume. With an empty index, that is a rebuild."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any

from datanode.store.folder import LabelledRow, VolumeFolder, segment_number
from datanode.store.index import VolumeIndex
from datanode.store.table import OWN_FILE, IndexRow, segment_file

Run = Callable[..., Awaitable[Any]]

_ROWS_A_TURN = 4096


async def reconcile(
    index: VolumeIndex, folder: VolumeFolder, names: list[str], run: Run
) -> list[IndexRow]:
    """Returns the copies whose files have gone. Only files that the index lacks are read."""
    numbers = await run(lambda: {name: segment_number(name) for name in names})
    await run(folder.filesystem.sync_folder, folder.path)
    newest = index.newest_segment
    for number in sorted(filter(None, numbers.values())):
        if number == newest or number not in index.segments:
            start = index.segments[number].end if number in index.segments else 0
            found, end = await run(folder.scan, segment_file(number), start)
            _adopt(index, found)
            index.scanned([(number, end)])
    large = [name for name, number in numbers.items() if number == OWN_FILE]
    known = await _unindexed(index, folder, large, run)
    gone = [number for number in index.segments if segment_file(number) not in numbers]
    lost = await _lost(index, numbers) if gone or known != index.own_files else []
    index.drop([row.blob for row in lost])
    index.removed(gone)
    _obey_waiting_orders(index)
    return lost


async def _unindexed(index: VolumeIndex, folder: VolumeFolder, names: list[str], run: Run) -> int:
    """Adopt large copies that the index lacks, and count those that it then has."""
    known = set()
    for count, name in enumerate(names, 1):
        blob = int(name.partition(".")[0].partition("-")[0])
        row = index.table.get(blob)
        if not (row and row.file == name) and name not in index.dead:
            found, _ = await run(folder.scan, name)
            _adopt(index, [one for one in found if one.row.file == name])
            row = index.table.get(blob)
        if row and row.file == name:
            known.add(blob)
        if count % _ROWS_A_TURN == 0:
            await asyncio.sleep(0)
    return len(known)


async def _lost(index: VolumeIndex, present: dict[str, int | None]) -> list[IndexRow]:
    rows, lost = index.table.after(-1), []
    while turn := list(islice(rows, _ROWS_A_TURN)):
        lost += [row for row in turn if row.file not in present]
        await asyncio.sleep(0)
    return lost


def _adopt(index: VolumeIndex, found: list[LabelledRow]) -> None:
    """Of two records of one generation, the later is where compaction moved it."""
    for row, _ in found:
        known = index.table.get(row.blob)
        (index.mark_dead if known and known.generation > row.generation else index.put)([row])


def _obey_waiting_orders(index: VolumeIndex) -> None:
    index.drop_up_to(index.deferred.items())
    index.defer([(blob, -1) for blob in index.deferred])
    index.relabel(list(index.labels.items()))
