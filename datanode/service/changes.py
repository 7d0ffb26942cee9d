"""Keeps the master's changes that no snapshot holds yet, without looking inside them."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from sortedcontainers import SortedDict

from datanode.format.journal import StateJournal
from datanode.format.records import ChangesRecord
from datanode.service.folder import NodeFolder
from tiger.errors import CorruptError, TigerError, UnavailableError
from tiger.wire.limits import BATCH_MAX, MESSAGE_BYTES_MAX

Change = tuple[int, bytes]

_FOLDERS_MAX = 3
"""How many of a process's nodes keep each change."""

log = logging.getLogger(__name__)


class KeptChanges:
    def __init__(self) -> None:
        self.journals: list[StateJournal] = []
        self._changes = SortedDict()
        self._behind: set[StateJournal] = set()
        """Those that are absent or damaged, or lack a change."""
        self._forgotten = 0
        self._writing = asyncio.Lock()

    async def load(self, folder: NodeFolder) -> None:
        journal, found = folder.journal("changes"), list[ChangesRecord]()
        async with self._writing:
            if any(one.path == journal.path for one in self.journals):
                return
            try:
                await asyncio.to_thread(found.extend, journal.load())
            except FileNotFoundError:
                if len(self.journals) >= _FOLDERS_MAX:
                    return
                self._behind.add(journal)
            except CorruptError as error:
                log.error("%s; keeping what can be read", error)
                self._behind.add(journal)
            self._changes.update(change for record in found for change in record.changes)
            self.journals.append(journal)

    async def release(self, folder: NodeFolder, others: Iterable[NodeFolder]) -> None:
        """Another node's folder takes the place of this one's."""
        self.journals = [one for one in self.journals if one.path.parent != folder.state_path]
        for other in others:
            await self.load(other)
        await self.tidy()

    async def save(self, changes: Sequence[Change]) -> None:
        """Returns once at least one state folder has synced them."""
        await asyncio.shield(self._save(dict(changes)))

    async def page(self, after_id: int) -> list[Change]:
        ids = self._changes.irange(after_id, inclusive=(False, True))
        return next(_pages((one, self._changes[one]) for one in ids), [])

    def forget(self, before_id: int) -> None:
        for one in list(self._changes.irange(maximum=before_id, inclusive=(True, False))):
            del self._changes[one]
            self._forgotten += 1

    @property
    def untidy(self) -> bool:
        return self._forgotten > len(self._changes) or any(one.fault for one in self.journals)

    async def tidy(self) -> None:
        async with self._writing:
            self._forgotten = 0
            self._behind.update(self.journals)
            with suppress(TigerError):
                await self._write({})

    async def _save(self, changes: Mapping[int, bytes]) -> None:
        async with self._writing:
            if fresh := {one: data for one, data in changes.items() if one not in self._changes}:
                await self._write(fresh)
                self._changes.update(fresh)

    async def _write(self, fresh: Mapping[int, bytes]) -> None:
        writes = [self._write_to(journal, fresh) for journal in self.journals]
        faults = list(filter(None, await asyncio.gather(*writes)))
        if len(faults) == len(writes):
            raise faults[0] if faults else UnavailableError("this datanode runs no node")

    async def _write_to(
        self, journal: StateJournal, fresh: Mapping[int, bytes]
    ) -> TigerError | None:
        whole = journal in self._behind
        changes = [*(self._changes.items() if whole else ()), *fresh.items()]
        records = map(ChangesRecord, _pages(iter(changes)))
        self._behind.add(journal)
        try:
            await asyncio.to_thread(journal.rewrite if whole else journal.append, records)
        except TigerError as error:
            return error
        self._behind.remove(journal)
        return None


def _pages(changes: Iterator[Change]) -> Iterator[list[Change]]:
    page, size_bytes = list[Change](), 0
    for change in changes:
        page.append(change)
        size_bytes += len(change[1])
        if len(page) == BATCH_MAX or size_bytes >= MESSAGE_BYTES_MAX // 8:
            yield page
            page, size_bytes = [], 0
    if page:
        yield page
