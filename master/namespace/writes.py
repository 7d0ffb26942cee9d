"""Delete, amend, annotate and compose, which move no bytes. Each can be repeated, or be late."""

from collections.abc import Callable, Iterable

from master.catalogue.buckets import UNSET, record_for
from master.catalogue.edit import Edit
from master.catalogue.records import Blob, Deleted, File
from master.catalogue.store import Catalogue
from master.catalogue.versions import files_at, granted, own_entry
from master.durability.witnesses import Witnesses
from master.membership.authority import Authority
from master.namespace.calendar import Calendar
from master.namespace.history import History
from master.namespace.locks import amended
from master.namespace.order import Order, check_version, deletes
from tiger.errors import ConflictError, InputError, TigerError
from tiger.wire.auth import CALLER, Role
from tiger.wire.batching import Batcher
from tiger.wire.limits import PARTS_MAX, check_attributes, check_batch, check_metadata, check_name
from tiger.wire.messages import Entry
from tiger.wire.versions import (
    COLD,
    OLD,
    TAGS,
    address,
    check_writable,
    no_such_file,
    rank_of,
    split,
)

_REQUESTS_PER_SYNC = 64

Deletion = tuple[int, list[tuple[str, int | None]], bool]
Outcome = Entry | TigerError | None


class Writes:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        witnesses: Witnesses,
        calendar: Calendar,
        gone: Callable[[Iterable[str]], None],
    ) -> None:
        self._catalogue, self._authority, self._witnesses = catalogue, authority, witnesses
        self._calendar, self._gone = calendar, gone
        self._delete = Batcher(self._delete_requests, _REQUESTS_PER_SYNC)

    async def begin(self, names: list[str]) -> tuple[int, list[bool]]:
        """A stamp for a delete or a compose, and whether each of these names is in use."""
        await self._authority.ready()
        with self._catalogue.reading() as view:
            files = files_at(view, names)
        return self._catalogue.next_id(), [name in files for name in names]

    async def delete(
        self, begun: int, files: list[tuple[str, int | None]], bypass: bool
    ) -> list[Outcome]:
        """Delete what each name held at the stamp, or only the bytes of the given version."""
        bypass = bypass and _is_admin()
        await self._authority.ready()
        self._catalogue.check_stamp(begun)
        for name, _ in files:
            check_name(name)
        outcomes = await self._delete((begun, files, bypass))
        await self._witnesses.tell()
        return outcomes

    async def amend(
        self, begun: int, name: str, asked: dict[str, str], bypass: bool
    ) -> Entry | None:
        """Change a version's tags or locks. None if another change has overtaken this."""
        check_name(name)
        check_metadata(asked)
        rights = {"bypass": bypass and _is_admin(), "is_admin": _is_admin()}
        await self._authority.ready()
        self._catalogue.check_stamp(begun)
        async with self._catalogue.editing() as edit:
            history = History(edit, self._catalogue, self._calendar)
            if (file := history.find(name)) is None or not file.blobs:
                raise no_such_file(name)
            self._calendar.look()
            bucket, version = history.bucket(split(name)[0]).settings, edit.next_id()
            metadata = amended(file, asked, bucket, self._calendar, version, **rights)
            if metadata != file.metadata:
                if file.version > begun:
                    return None
                edit.add_file(file := file._replace(version=version, metadata=metadata))
                edit.relabel_file(file)
                if bucket.locking:
                    self._calendar.keep(edit)
        await self._witnesses.tell()
        return Entry(name, *file[1:6])

    async def annotate(self, name: str, version: int, metadata: dict[str, str]) -> Entry:
        check_metadata(metadata)
        await self._authority.ready()
        async with self._catalogue.editing() as edit:
            self._check_unversioned(name)
            edit.load_files([name])
            if (file := edit.files.get(name)) is None:
                raise no_such_file(name)
            kept = {key: file.metadata[key] for key in (TAGS, COLD) if key in file.metadata}
            metadata = granted(file._replace(metadata=kept | metadata), UNSET)
            if not (file.first_version <= version < file.version and file.metadata == metadata):
                check_version(name, file, version)
                now_s = self._calendar.look()
                file = file._replace(version=edit.next_id(), modified_s=now_s, metadata=metadata)
                edit.add_file(file)
                edit.relabel_file(file)
        await self._witnesses.tell()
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
        check_writable(name)
        check_attributes(etag, metadata)
        names = [source for source, _ in sources]
        if not names or len(set(names)) < len(names):
            raise InputError("compose needs one or more different files")
        await self._authority.ready()
        self._catalogue.check_stamp(begun)
        async with self._catalogue.editing() as edit:
            order = Order(edit, [(name, begun)], self._catalogue.last_change)
            history = History(edit, self._catalogue, self._calendar)
            is_versioned, conditional = history.bucket(name).since, if_version is not None
            attributes = 0, etag, self._calendar.look(), metadata
            file = File(name, begun, *attributes, begun, [], begun, conditional)
            entry = history.earlier_try(file) if is_versioned else None
            if order.is_done(name, begun):
                entry = edit.files[name].entry()
            if entry is None:
                if not is_versioned and order.is_overtaken(name, begun, if_version):
                    raise ConflictError(f"{name!r} was changed while it was being composed")
                for source in names:
                    self._check_unversioned(source)
                edit.load_files(names)
                blobs, version = _take_blobs(edit, begun, name, sources), edit.next_id()
                size_bytes, ids = sum(b.size_bytes for b in blobs), [blob.id for blob in blobs]
                file = file._replace(
                    version=version, first_version=version, size_bytes=size_bytes, blobs=ids
                )
                if is_versioned:
                    entry = history.add(file, blobs, if_version)
                else:
                    edit.add_file(file := file._replace(metadata=granted(file, UNSET)))
                    edit.relabel_file(file)
                    entry = file.entry()
            if is_versioned and not history.find(address(name, rank_of(begun))):
                raise ConflictError(f"{name!r} was changed while it was being composed")
        self._gone(source for source in names if source not in edit.files)
        await self._witnesses.tell()
        return entry

    async def _delete_requests(self, requests: list[Deletion]) -> list[list[Outcome]]:
        async with self._catalogue.editing() as edit:
            edit.load_sound_files(name for _, files, _ in requests for name, _ in files)
            history, existed = History(edit, self._catalogue, self._calendar), set(edit.files)
            history.foresee((name, begun) for begun, files, _ in requests for name, _ in files)
            outcomes = [
                [_delete(edit, history, begun, *file, bypass) for file in files]
                for begun, files, bypass in requests
            ]
        self._gone(existed - edit.files.keys())
        return outcomes

    def _check_unversioned(self, name: str) -> None:
        check_writable(name)
        if record_for(self._catalogue.settings, name).since:
            raise ConflictError(f"{name!r} has versions, which never change; copy it instead")


def _is_admin() -> bool:
    return CALLER.get().role >= Role.ADMIN


def _delete(
    edit: Edit, history: History, begun: int, name: str, version: int | None, bypass: bool
) -> Outcome:
    try:
        file = history.find(name)
        meant = file if file and deletes(begun, version, file) else None
        if name.startswith(OLD):
            if meant:
                history.destroy(meant, bypass)
            return meant and own_entry(meant)
        if history.bucket(name).since:
            conditional = version is not None
            return history.mark(name, begun, conditional) if meant or not conditional else None
    except TigerError as error:
        return error
    if meant:
        edit.remove_file(name)
        edit.log(_deleted(meant, begun, conditional=version is not None))
    elif version is None:  # it overtakes uploads too
        edit.log(Deleted(name, begun, begun, False))
    return None


def _deleted(file: File, begun: int, conditional: bool) -> Deleted:
    return Deleted(file.name, max(begun, file.begun), max(begun, file.version), conditional)


def _take_blobs(edit: Edit, begun: int, name: str, sources: list[tuple[str, int]]) -> list[Blob]:
    """Remove the source files, and hand their blobs to the file called `name`."""
    blobs: list[Blob] = []
    offset_bytes = 0
    for source, version in sources:
        if (file := edit.files.get(source)) is None:
            raise no_such_file(source)
        check_version(source, file, version)
        edit.remove_file(source, keep_blobs=file.blobs)
        edit.log(_deleted(file, begun, conditional=True))
        for old in map(edit.blobs.__getitem__, file.blobs):
            blobs.append(old._replace(name=name, offset_bytes=offset_bytes))
            edit.blobs[old.id] = blobs[-1]
            offset_bytes += old.size_bytes
    check_batch(blobs, PARTS_MAX)
    return blobs
