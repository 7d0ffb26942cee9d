"""The requests that only read the catalogue. None of them wakes a disk."""

from typing import Annotated, Any

from pydantic import Field

from master.catalogue.records import Blob, File, Replica
from master.catalogue.view import PAST_EVERY_NAME, View
from master.state import State
from monitor.control import reads
from monitor.control.reads import READY, UNREADABLE, WAKING
from tiger.errors import NotFoundError, TigerError
from tiger.wire.limits import BATCH_MAX, HIDDEN, check_batch
from tiger.wire.messages import Entry


def no_such_file(name: str) -> NotFoundError:
    return NotFoundError(f"there is no file {name!r}")


class Browsing:
    def __init__(self, state: State) -> None:
        self._state = state
        self.looked_up: dict[str, Blob] = {}
        """The first blob of files that are being read, until the steering loop takes them."""
        self._reads = self._cold_reads = 0

    async def stat(self, names: list[str]) -> list[Entry | TigerError]:
        check_batch(names)
        await self._state.ready()
        with self._state.catalogue.reading() as view:
            files = view.files(names)
        return [files[name].entry() if name in files else no_such_file(name) for name in names]

    async def lookup(self, names: list[str]) -> tuple[Any, ...]:
        """Each file's entry, its parts with their online copies, and whether a read must wait."""
        check_batch(names)
        await self._state.ready()
        with self._state.catalogue.reading() as view:
            files, blobs = _with_blobs(view, names)
        used: set[int] = set()
        found = [
            self._locate(files[name], blobs, used) if name in files else no_such_file(name)
            for name in names
        ]
        return found, self._state.fleet.urls(used)

    async def pin(self, blobs: list[int]) -> None:
        await self._state.ready()

    async def page(
        self,
        prefix: str,
        after: str,
        delimiter: str,
        limit: Annotated[int, Field(ge=1, le=BATCH_MAX)],
    ) -> tuple[list[Entry], list[str], str | None]:
        """Up to `limit` names and folders past `after`, and the last of them if more follow."""
        await self._state.ready()
        start = max(prefix.encode() or bytes([ord(HIDDEN) + 1]), after.encode() + b"\0")
        end = prefix.encode() + PAST_EVERY_NAME
        found: list[tuple[str, Entry | None]] = []
        fetch = limit + 1
        with self._state.catalogue.reading() as view:
            while len(found) <= limit and (files := view.files_between(start, end, fetch)):
                for file in files:
                    cut = file.name.find(delimiter, len(prefix)) if delimiter else -1
                    if cut < 0:
                        found.append((file.name, file.entry()))
                        start, fetch = file.name.encode() + b"\0", min(fetch + 1, limit + 1)
                        continue
                    if (folder := file.name[: cut + len(delimiter)]) > after:
                        found.append((folder, None))
                    # Seek past the folder, and expect more folders, so that each costs one row.
                    start, fetch = folder.encode() + PAST_EVERY_NAME, 1
                    break
        shown = found[:limit]
        folders = [name for name, entry in shown if entry is None]
        return [e for _, e in shown if e], folders, shown[-1][0] if len(found) > limit else None

    def _locate(self, file: File, blobs: dict[int, Blob], used: set[int]) -> tuple[Any, ...]:
        parts, draw = [], self._state.rng.random()
        for blob in map(blobs.__getitem__, file.blobs):
            places = self._read_order(blob, draw)
            parts.append((blob.id, blob.size_bytes, blob.model_bytes, places))
            used.update(places)
        self.looked_up[file.name] = blobs[file.blobs[0]]
        first = parts[0][3]
        cold = bool(first) and self._state.fleet.standing[first[0]] >= WAKING
        self._reads += 1
        self._cold_reads += cold
        return file[:6], parts, cold

    def _read_order(self, blob: Blob, draw: float) -> list[int]:
        """A damaged copy goes last, since its other blocks may be the only good ones.

        While a sound copy is only offline, readers are left to wait for it.
        """
        standing = self._state.fleet.standing
        online = [replica for replica in blob.replicas if replica.place in standing]
        if len(online) < len(blob.replicas) and not all(r.damaged for r in blob.replicas):
            online = [replica for replica in online if not replica.damaged]
        if len(online) < 2:
            return [replica.place for replica in online]
        ranks = [UNREADABLE + 1 if damaged else standing[place] for place, _, damaged in online]
        if min(ranks) < UNREADABLE:
            ranks[self._choose(online, ranks, draw)] = READY - 1
        return [online[at].place for at in sorted(range(len(online)), key=ranks.__getitem__)]

    def _choose(self, online: list[Replica], ranks: list[int], draw: float) -> int:
        state, fleet = self._state, self._state.fleet
        at = reads.choose_copy(ranks, state.controller.steer_reads, draw)
        if not state.controller.avoids_jams:
            return at
        volumes = [fleet.volume_at[replica.place] for replica in online]
        backlogs_s = [one.backlog_s if (one := fleet.reports[v]) else 0.0 for v in volumes]
        spin_up_s = state.site.volumes["spin_up_s"][volumes[at]]
        if not reads.is_jammed(ranks[at], backlogs_s[at], spin_up_s):
            return at
        cold_share_max = state.site.spec.service.max_cold_read_share
        cold = reads.may_go_cold(self._reads, self._cold_reads, cold_share_max)
        return reads.soonest_copy(ranks, backlogs_s, spin_up_s, cold)


def _with_blobs(view: View, names: list[str]) -> tuple[dict[str, File], dict[int, Blob]]:
    """A commit may land between the two queries; then the files are simply read again."""
    while True:
        files = view.files(names)
        ids = {blob for file in files.values() for blob in file.blobs}
        blobs = view.blobs(ids)
        if len(blobs) == len(ids):
            return files, blobs
        if view.files(names) == files:
            raise TigerError("the catalogue is damaged: run `tiger recover`")
