"""The requests that change files. Each can be repeated, or arrive late, without harm."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import nan
from typing import Any

import numpy as np

from master.browsing import no_such_file
from master.catalogue.edit import Edit, check_quota
from master.catalogue.records import NEVER_MOVED_S, Blob, File, Replica
from master.placer import Lease, Placer
from master.state import State
from tiger import disk
from tiger.errors import ConflictError, FullError, InputError, TigerError, UnavailableError
from tiger.wire.batching import Batcher
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.limits import (
    FILE_BYTES_MAX,
    PARTS_MAX,
    check_batch,
    check_metadata,
    check_name,
)
from tiger.wire.messages import Entry, Part, Ticket, Wanted, Written, file_key
from tiger.wire.tickets import Tickets

_REQUESTS_PER_SYNC = 64
_ETAG_MAX = 128


class Writing:
    def __init__(
        self, state: State, placer: Placer, tickets: Tickets, endangered: Callable[[Blob], None]
    ) -> None:
        self._state, self._placer, self._endangered = state, placer, endangered
        self._commit = Batcher(self._commit_requests, _REQUESTS_PER_SYNC)
        self._delete = Batcher(self._delete_requests, _REQUESTS_PER_SYNC)
        self._labelled_s: dict[int, float] = {}
        self.writes, self._tickets = 0, tickets

    async def allocate(
        self, files: list[Wanted], avoid_places: list[int], avoid_nodes: list[int]
    ) -> tuple[Any, ...]:
        check_batch(files)
        await self._state.ready()
        begun, now_s = self._state.catalogue.next_id() + 1, self._state.clock.wall_s()
        stamps = [self._state.catalogue.next_id() for _ in files]
        files = [f._replace(begun=f.begun or stamp) for f, stamp in zip(files, stamps, strict=True)]
        fleet, faults = self._state.fleet, [self._refusal(file) for file in files]
        avoid = np.zeros(len(fleet.places), bool)
        if avoid_places:
            avoid = np.isin(fleet.places, avoid_places) | np.isin(
                fleet.site.volumes.node, avoid_nodes
            )
        accepted = [file for file, fault in zip(files, faults, strict=True) if not fault]
        placed = iter(self._placer.allocate(accepted, avoid))
        results = [fault or next(placed) for fault in faults]
        parts = [part for result in results if isinstance(result, list) for part in result]
        grants: list[Any] = []
        for result in results:
            if isinstance(result, list):
                self._labelled_s[result[0].blob] = now_s
                grants.append((result, await self.ticket(result[0].blob, 0)))
            else:
                grants.append(result)
        urls, spec = fleet.urls({at for part in parts for at in part.places}), fleet.site.spec
        return grants, begun, urls, spec.min_copies, now_s, spec.store.upload_lease_s

    async def ticket(self, blob: int, part: int) -> Ticket:
        wanted, parts, _ = self._placer.leases[blob]
        offset_bytes = sum(one.size_bytes for one in parts[:part])
        claim = wanted.name, wanted.begun, offset_bytes, wanted.size_bytes, self._labelled_s[blob]
        return self._tickets.issue(self._state.catalogue.next_id(), parts[part], claim)

    async def renew(self, blobs: list[int]) -> None:
        for blob in blobs:
            self._placer.renew(blob)

    async def abandon(self, blobs: list[int]) -> None:
        if leases := self._placer.take(blobs):
            async with self._state.catalogue.editing() as edit:
                for lease in leases.values():
                    _discard(edit, lease.parts)

    async def commit(self, files: list[Written]) -> list[Entry | TigerError]:
        check_batch(files)
        await self._state.ready()
        return await self._commit(files)

    async def begin(self, names: list[str]) -> tuple[int, list[bool]]:
        await self._state.ready()
        with self._state.catalogue.reading() as view:
            files = view.files(names)
        return self._state.catalogue.next_id(), [name in files for name in names]

    async def delete(self, begun: int, files: list[tuple[str, int | None]]) -> None:
        """Delete each name if it still holds the bytes of the given version."""
        check_batch(files)
        await self._state.ready()
        await self._delete([(name, version or -begun) for name, version in files])

    async def annotate(self, name: str, version: int, metadata: dict[str, str]) -> Entry:
        check_metadata(metadata)
        await self._state.ready()
        async with self._state.catalogue.editing() as edit:
            edit.load_files([name])
            if (file := edit.files.get(name)) is None:
                raise no_such_file(name)
            if file.first_version <= version < file.version and file.metadata == metadata:
                return file.entry()
            _check_version(name, file, version)
            now_s = self._state.clock.wall_s()
            file = file._replace(version=edit.next_id(), modified_s=now_s, metadata=metadata)
            edit.add_file(file)
            for blob in file.blobs:
                edit.relabel(edit.blobs[blob])
        return file.entry()

    async def compose(
        self,
        begun: int,
        name: str,
        sources: list[tuple[str, int]],
        etag: str,
        metadata: dict[str, str],
        if_version: int | None,
    ) -> Entry:
        check_name(name)
        _check_attributes(etag, metadata)
        check_batch(sources, PARTS_MAX)
        names = [source for source, _ in sources]
        if not names or len(set(names)) < len(names):
            raise InputError("compose needs one or more different files")
        await self._state.ready()
        async with self._state.catalogue.editing() as edit:
            edit.load_files([name, *names])
            old = edit.files.get(name)
            if old and old.etag == etag and not any(source in edit.files for source in names):
                return old.entry()
            _check_version(name, old, if_version)
            blobs = _take_blobs(edit, name, sources)
            size_bytes, version = sum(blob.size_bytes for blob in blobs), edit.next_id()
            now_s, ids = self._state.clock.wall_s(), [blob.id for blob in blobs]
            edit.add_file(File(name, version, size_bytes, etag, now_s, metadata, version, ids))
        self._state.heat.forget(map(file_key, names))
        return edit.files[name].entry()

    def _refusal(self, file: Wanted) -> TigerError | None:
        try:
            check_name(file.name)
            if not 0 <= file.size_bytes <= file.model_bytes <= FILE_BYTES_MAX:
                raise InputError(
                    f"a file has 0 to {FILE_BYTES_MAX} bytes, and no fewer in the model"
                )
            if file.rate_per_s is not None and not 0 <= file.rate_per_s <= 1e9:
                raise InputError("a rate hint is from 0 to 1e9 requests a second")
            self._check_quota(file)
        except TigerError as error:
            return error
        return None

    def _check_quota(self, file: Wanted) -> None:
        """A quick refusal before any byte is sent. The commit checks again, exactly."""
        usage = self._state.catalogue.settings["usage"]
        with suppress(FullError):
            return check_quota(usage, file.name, file.size_bytes)
        with self._state.catalogue.reading() as view:
            freed_bytes = sum(old.size_bytes for old in view.files([file.name]).values())
        return check_quota(usage, file.name, file.size_bytes - freed_bytes)

    async def _commit_requests(
        self, requests: list[list[Written]]
    ) -> list[list[Entry | TigerError]]:
        """Requests that arrive during one sync share the next."""
        async with self._state.catalogue.editing() as edit:
            leases = self._placer.take(file.blob for files in requests for file in files)
            repeated = [f.blob for files in requests for f in files if f.blob not in leases]
            names = [blob.name for blob in edit.view.blobs(repeated).values()]
            edit.load_files(names + [lease.wanted.name for lease in leases.values()])
            existed, unused = set(edit.files), dict(leases)
            results = [[self._accept(edit, file, unused) for file in files] for files in requests]
        self._notice(edit, [lease for blob, lease in leases.items() if blob in edit.blobs], existed)
        return results

    def _accept(self, edit: Edit, written: Written, leases: dict[int, Lease]) -> Entry | TigerError:
        if (lease := leases.pop(written.blob, None)) is None:
            if blob := edit.blobs.get(written.blob):
                return edit.files[blob.name].entry()
            return UnavailableError("the upload's lease has ended, so it must be sent again")
        try:
            return self._add(edit, written, lease)
        except TigerError as error:
            _discard(edit, lease.parts)
            return error

    def _add(self, edit: Edit, written: Written, lease: Lease) -> Entry:
        name, size_bytes = lease.wanted[:2]
        old = edit.files.get(name)
        _check_attributes(written.etag, written.metadata)
        _check_version(name, old, written.if_version)
        blobs = self._synced_blobs(name, lease.parts, written.synced)
        # The copies were labelled with the first blob's id, which will do unless it is overtaken.
        begun = lease.wanted.begun
        version = begun if old is None or old.version < begun else edit.next_id()
        now_s, ids = self._state.clock.wall_s(), [blob.id for blob in blobs]
        file = File(name, version, size_bytes, written.etag, now_s, written.metadata, version, ids)
        edit.add_file(file)
        for blob, part in zip(blobs, lease.parts, strict=True):
            edit.blobs[blob.id] = blob
            if version != begun or size_bytes > BLOCK_BYTES:  # a stream's ETag comes last
                edit.relabel(blob)
            if len(blob.replicas) < len(part.places):
                _discard(edit, [part._replace(places=sorted({*part.places} - {*blob.places}))])
        return file.entry()

    def _synced_blobs(self, name: str, parts: list[Part], synced: list[list[int]]) -> list[Blob]:
        if len(synced) != len(parts):
            raise InputError(f"the commit of {name!r} does not list each of its parts")
        blobs, offset_bytes, min_copies = [], 0, self._state.site.spec.min_copies
        for (blob, size_bytes, model_bytes, places), held in zip(parts, synced, strict=True):
            replicas = [Replica(place, blob) for place in places if place in held]
            if len(replicas) < min_copies:
                raise InputError(f"{name!r} has fewer than {min_copies} synced copies")
            blobs.append(
                Blob(blob, name, offset_bytes, size_bytes, model_bytes, NEVER_MOVED_S, replicas)
            )
            offset_bytes += size_bytes
        return blobs

    def _notice(self, edit: Edit, leases: list[Lease], existed: set[str]) -> None:
        """Tell the monitor, the repair queue and the log about files that were just committed."""
        state, now_s = self._state, self._state.clock.model_s()
        new = [lease.wanted for lease in leases if lease.wanted.name not in existed]
        old = [lease.wanted for lease in leases if lease.wanted.name in existed]
        if new:
            hints = [nan if file.rate_per_s is None else file.rate_per_s for file in new]
            state.heat.created([file_key(file.name) for file in new], hints, now_s)
        if old:
            spec = state.site.volumes.spec(0)
            busy_s = [disk.service_s(spec, file.model_bytes, True) for file in old]
            state.heat.overwritten([file_key(file.name) for file in old], busy_s, now_s)
        self.writes += len(leases)
        copies, fleet = state.site.spec.copies, state.fleet
        troubled = fleet.lost or fleet.draining.any()
        for blob in (edit.blobs[part.blob] for lease in leases for part in lease.parts):
            if troubled or len(blob.replicas) < copies:
                self._endangered(blob)
        reason = "; ".join([state.controller.policy, *state.controller.reasons[:1]])
        for wanted, parts, _ in leases[-10:]:
            volumes = [fleet.volume_at[place] for place in parts[0].places]
            state.record("placed", wanted.name, volumes=volumes, reason=reason)

    async def _delete_requests(self, requests: list[list[tuple[str, int]]]) -> list[None]:
        files, gone = [file for files in requests for file in files], []
        async with self._state.catalogue.editing() as edit:
            edit.load_files(name for name, _ in files)
            for name, version in files:
                if (file := edit.files.get(name)) and (
                    file.first_version <= version <= file.version or file.first_version < -version
                ):
                    edit.remove_file(name)
                    gone.append(file_key(name))
        self._state.heat.forget(gone)
        return [None] * len(requests)


def _discard(edit: Edit, parts: Sequence[Part]) -> None:
    for part in parts:
        for place in part.places:
            edit.drop(place, part.blob, part.blob)


def _check_attributes(etag: str, metadata: dict[str, str]) -> None:
    if len(etag) > _ETAG_MAX or not etag.isprintable():
        raise InputError(f"an ETag has at most {_ETAG_MAX} printable characters")
    check_metadata(metadata)


def _check_version(name: str, file: File | None, expected: int | None) -> None:
    if expected is not None and expected != (file.version if file else 0):
        raise ConflictError(f"{name!r} has changed" if expected else f"{name!r} already exists")


def _take_blobs(edit: Edit, name: str, sources: list[tuple[str, int]]) -> list[Blob]:
    """Remove the source files, and hand their blobs to the file called `name`."""
    blobs: list[Blob] = []
    offset_bytes = 0
    for source, version in sources:
        if (file := edit.files.get(source)) is None:
            raise no_such_file(source)
        _check_version(source, file, version)
        edit.remove_file(source, keep_blobs=file.blobs)
        for old in map(edit.blobs.__getitem__, file.blobs):
            blobs.append(old._replace(name=name, offset_bytes=offset_bytes))
            edit.blobs[old.id] = blobs[-1]
            edit.relabel(old)
            offset_bytes += old.size_bytes
    check_batch(blobs, PARTS_MAX)
    return blobs
