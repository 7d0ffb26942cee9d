"""An upload, from its request for room to its commit. Each step can be repeated, or be late."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from master.catalogue.buckets import UNSET, record_for
from master.catalogue.edit import Edit
from master.catalogue.records import NEVER_MOVED_S, Blob, File, Refused, Replica
from master.catalogue.store import Catalogue
from master.catalogue.usage import Usage
from master.catalogue.versions import granted, own_entry
from master.durability.witnesses import Witnesses
from master.membership.authority import Authority
from master.membership.members import Members
from master.namespace.allocation import Allocator
from master.namespace.calendar import Calendar
from master.namespace.history import History
from master.namespace.leases import Lease, Leases
from master.namespace.order import Order, check_version
from tiger.errors import FullError, InputError, TigerError, UnavailableError
from tiger.tuples import new
from tiger.wire.batching import Batcher
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.limits import FILE_BYTES_MAX, RATE_MAX_PER_S, check_attributes
from tiger.wire.messages import Entry, Grant, Grants, Part, Ticket, Wanted, Written
from tiger.wire.tickets import Tickets
from tiger.wire.versions import check_writable

_REQUESTS_PER_SYNC = 64

Committed = Callable[[list[Wanted], list[Blob], set[str]], None]
"""Is told of new files, of all their blobs, and of which names were in use before."""


class _Commit(Struct):
    """What the uploads of one transaction share."""

    edit: Edit
    order: Order
    history: History
    unused_leases: dict[int, Lease]
    now_s: float
    min_copies: int


class Uploads:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        allocator: Allocator,
        leases: Leases,
        witnesses: Witnesses,
        tickets: Tickets,
        calendar: Calendar,
        committed: Committed,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._allocator, self._leases, self._witnesses = allocator, leases, witnesses
        self._tickets, self._calendar, self._committed = tickets, calendar, committed
        self._commit = Batcher(self._commit_requests, _REQUESTS_PER_SYNC)

    async def allocate(
        self, files: list[Wanted], avoid_places: list[int], avoid_nodes: list[int]
    ) -> Grants:
        await self._authority.ready(in_doubt=any(file.begun for file in files))
        if retries := [file for file in files if file.begun and not self._refusal(file, True)]:
            await self._end_earlier_tries(retries)
        self._leases.expiries.check_room(len(files))
        stamps, faults = self._catalogue.next_ids(len(files)), list(map(self._refusal, files))
        for file, stamp in zip(files, stamps, strict=True):
            file.begun = file.begun or stamp
        accepted = [file for file, fault in zip(files, faults, strict=True) if not fault]
        now_s, spec = self._calendar.look(), self._members.site.spec
        leases = self._allocator.allocate(accepted, avoid_places, avoid_nodes, now_s)
        issued = self._catalogue.next_id()
        grants = (
            Grant(got.parts, self._ticket(got, 0, issued)) if isinstance(got, Lease) else got
            for got in leases
        )
        places = {at for got in leases if isinstance(got, Lease) for p in got.parts for at in p[3]}
        reply = Grants(
            [fault or next(grants) for fault in faults],  # type: ignore[misc]
            stamps[0] if stamps else 0,
            self._members.urls(places),
            spec.min_copies,
            now_s,
            spec.store.upload_lease_s,
        )
        if conditional := [file for file in accepted if file.if_version is not None]:
            # A recovery cannot judge a condition, so these count only by their commits' labels.
            await self._void_labels(conditional)
            await self._witnesses.tell()
        return reply

    async def ticket(self, blob: int, part: int) -> Ticket | None:
        """None if the lease has ended."""
        if (lease := self._leases.held.get(blob)) is None or part >= len(lease.parts):
            return None
        return self._ticket(lease, part, self._catalogue.next_id())

    async def abandon(self, blobs: list[int]) -> None:
        if self._leases.find(blobs):
            await self._authority.ready()
            async with self._catalogue.editing() as edit:
                leases = self._leases.find(blobs)
                order = self._order(edit, [lease.write for lease in leases.values()])
                for lease in leases.values():
                    self._refuse(edit, order, lease)
            self._leases.end(leases)
            await self._witnesses.tell()

    async def commit(self, files: list[Written]) -> list[Entry | TigerError]:
        await self._authority.ready(in_doubt=True)
        results, logged = await self._commit(files)
        # A repeated commit logs nothing, but its first try may not have reached the witnesses.
        if logged:
            await self._witnesses.tell()
        return results

    def _ticket(self, lease: Lease, part: int, issued: int) -> Ticket:
        wanted, parts = lease.wanted, lease.parts
        offset_bytes = sum(before.size_bytes for before in parts[:part]) if part else 0
        claim = wanted.name, wanted.begun, offset_bytes, wanted.size_bytes, lease.granted_s
        return self._tickets.issue(issued, parts[part], claim)

    def _refusal(self, file: Wanted, form_only: bool = False) -> TigerError | None:
        try:
            check_writable(file.name)
            if not 0 <= file.size_bytes <= file.model_bytes <= FILE_BYTES_MAX:
                raise InputError(
                    f"a file has 0 to {FILE_BYTES_MAX} bytes, and no fewer in the model"
                )
            if file.rate_per_s is not None and not 0 <= file.rate_per_s <= RATE_MAX_PER_S:
                raise InputError("a rate hint is from 0 to 1e9 requests a second")
            if file.begun:
                self._catalogue.check_stamp(file.begun)
            if not form_only:
                self._check_chances(file)
        except TigerError as error:
            return error
        return None

    def _check_chances(self, file: Wanted) -> None:
        """A quick refusal before any byte is sent. The commit checks again, exactly."""
        if self._catalogue.lacks_room:
            raise FullError(f"{self._catalogue.lacks_room}; delete files, or make room there")
        if file.begun and (file.name, file.begun) in self._leases.by_write:
            raise UnavailableError("another try of this write is under way")
        usage: Usage = self._catalogue.settings["usage"]
        if file.if_version is None:
            try:
                return usage.check(file.name, file.size_bytes)
            except FullError:
                pass  # it may fit in place of the file that it replaces
        with self._catalogue.reading() as view:
            old = view.files([file.name]).get(file.name)
        if record_for(self._catalogue.settings, file.name).since and file.begun:
            return None  # its first try may have become an old version
        if not (old and old.begun == file.begun):
            check_version(file.name, old, file.if_version)
        return usage.check(file.name, file.size_bytes - (old.size_bytes if old else 0))

    async def _end_earlier_tries(self, files: list[Wanted]) -> None:
        """Their copies may be whole, and no recovery may take them for a write that was made."""
        await self._void_labels(files)
        for file in files:
            self._leases.void(file)
        await self._witnesses.tell()

    async def _void_labels(self, files: list[Wanted]) -> None:
        """The first labels of every try of these writes that has been given room so far."""
        async with self._catalogue.editing() as edit:
            order = self._order(edit, [(file.name, file.begun) for file in files])
            for file in files:
                order.check_stamp(file.name, file.begun)
                _log_refusal(edit, order, file)

    def _refuse(self, edit: Edit, order: Order, lease: Lease) -> None:
        _discard(edit, lease.parts)
        if self._leases.may_commit(lease):
            _log_refusal(edit, order, lease.wanted)

    def _order(self, edit: Edit, writes: list[tuple[str, int]]) -> Order:
        return Order(edit, writes, self._catalogue.last_change)

    async def _commit_requests(
        self, requests: list[list[Written]]
    ) -> list[tuple[list[Entry | TigerError], bool]]:
        """Requests that arrive during one sync share the next."""
        async with self._catalogue.editing() as edit:
            blobs = [file.blob for files in requests for file in files]
            leases = self._leases.find(blobs)
            if repeated := [blob for blob in blobs if blob not in leases]:
                edit.load_sound_files(edit.view.sound_blobs(repeated)[1])
            order = self._order(edit, writes := [lease.write for lease in leases.values()])
            existed, unused, outcomes = set(edit.files), dict(leases), []
            history = History(edit, self._catalogue, self._calendar)
            history.foresee(writes)
            min_copies = self._members.site.spec.min_copies
            commit = _Commit(edit, order, history, unused, self._calendar.look(), min_copies)
            for files in requests:
                logged, repeats = len(edit.changes), not unused.keys() >= {f.blob for f in files}
                results = [self._accept(commit, file) for file in files]
                outcomes.append((results, repeats or len(edit.changes) > logged))
        self._leases.end(leases)
        made = [lease for blob, lease in leases.items() if blob in edit.blobs]
        parts = [edit.blobs[part.blob] for lease in made for part in lease.parts]
        self._committed([lease.wanted for lease in made], parts, existed)
        return outcomes

    def _accept(self, commit: _Commit, written: Written) -> Entry | TigerError:
        edit = commit.edit
        if (lease := commit.unused_leases.pop(written.blob, None)) is None:
            if (blob := edit.blobs.get(written.blob)) and blob.name in edit.files:
                return own_entry(edit.files[blob.name])
            return UnavailableError("the upload's lease has ended, so it must be sent again")
        try:
            check_attributes(written.etag, written.metadata)
            if not self._leases.may_commit(lease):
                raise UnavailableError("a later try of this write has taken its place")
            if record_for(self._catalogue.settings, lease.wanted.name).since:
                return self._add_version(commit, written, lease)
            return self._add(commit, written, lease)
        except TigerError as error:
            self._refuse(edit, commit.order, lease)
            return error

    def _add(self, commit: _Commit, written: Written, lease: Lease) -> Entry:
        edit, order, wanted = commit.edit, commit.order, lease.wanted
        name, begun, conditional = wanted.name, wanted.begun, wanted.if_version is not None
        entry = name, begun, wanted.size_bytes, written.etag, commit.now_s, written.metadata
        version = begun
        if conditional or order.has_past(name):
            if order.is_done(name, begun):
                _discard(edit, lease.parts)
                return edit.files[name].entry()
            if order.is_overtaken(name, begun, wanted.if_version):
                self._refuse(edit, order, lease)
                return new(Entry, entry)
            version = order.version(name, begun)
        blobs = self._synced_blobs(lease, written.synced, commit.min_copies)
        file = new(File, (*entry, begun, list(blobs), begun, conditional))
        metadata = written.metadata and granted(file, UNSET)
        if conditional or metadata != written.metadata:
            version = edit.next_id()
        if version != begun:
            file = file._replace(version=version, first_version=version, metadata=metadata)
        edit.add_file(file)
        edit.blobs |= blobs
        _discard_unsynced(edit, lease.parts)
        if version != begun:
            edit.relabel_file(file)
            return file.entry()
        if wanted.size_bytes > BLOCK_BYTES:  # a stream's ETag comes last
            for blob in blobs.values():
                edit.relabel(blob)
        return new(Entry, entry)

    def _add_version(self, commit: _Commit, written: Written, lease: Lease) -> Entry:
        edit, history, wanted = commit.edit, commit.history, lease.wanted
        name, begun, if_version = wanted.name, wanted.begun, wanted.if_version
        attributes = wanted.size_bytes, written.etag, commit.now_s, written.metadata
        ids = [part.blob for part in lease.parts]
        write = File(name, begun, *attributes, begun, ids, begun, if_version is not None)
        if not (entry := history.earlier_try(write)):
            blobs = self._synced_blobs(lease, written.synced, commit.min_copies)
            entry = history.add(write, list(blobs.values()), if_version)
        if lease.blob in edit.blobs:
            _discard_unsynced(edit, lease.parts)
        else:
            self._refuse(edit, commit.order, lease)
        return entry

    def _synced_blobs(
        self, lease: Lease, synced: list[list[int]], min_copies: int
    ) -> dict[int, Blob]:
        name, parts = lease.wanted.name, lease.parts
        if len(synced) != len(parts):
            raise InputError(f"the commit of {name!r} does not list each of its parts")
        blobs: dict[int, Blob] = {}
        at_bytes, live = 0, self._members.volume_at
        for blob, size_bytes, model_bytes, places in parts:
            held, replicas = synced[len(blobs)], []
            for place in places:
                if place in held and place in live:
                    replicas.append(new(Replica, (place, blob, False)))
            if len(replicas) < min_copies:
                raise UnavailableError(f"{name!r} has fewer than {min_copies} synced copies")
            fields = blob, name, at_bytes, size_bytes, model_bytes, NEVER_MOVED_S, replicas
            blobs[blob] = new(Blob, (*fields, None, None))
            at_bytes += size_bytes
        return blobs


def _log_refusal(edit: Edit, order: Order, write: Wanted) -> None:
    if not (order.is_done(write.name, write.begun) or write.name in order.damaged):
        edit.log(Refused(write.name, write.begun))


def _discard_unsynced(edit: Edit, parts: Sequence[Part]) -> None:
    for part in parts:
        if len((blob := edit.blobs[part.blob]).replicas) < len(part.places):
            _discard(edit, [part._replace(places=sorted({*part.places} - {*blob.places}))])


def _discard(edit: Edit, parts: Sequence[Part]) -> None:
    for part in parts:
        for place in part.places:
            edit.drop(place, part.blob, part.blob)
