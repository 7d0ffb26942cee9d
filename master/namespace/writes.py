"""Delete, annotate and compose, which move no bytes. Each can be repeated, or be late."""

from collections.abc import Callable, Iterable

from master.catalogue.edit import Edit
from master.catalogue.records import Blob, Deleted, File
from master.catalogue.store import Catalogue
from master.durability.witnesses import Witnesses
from master.membership.authority import Authority
from master.namespace.order import Order, check_version, deletes
from master.namespace.reads import no_such_file
from tiger.clock import Clock
from tiger.errors import ConflictError, InputError, TigerError
from tiger.wire.batching import Batcher
from tiger.wire.limits import PARTS_MAX, check_attributes, check_batch, check_metadata, check_name
from tiger.wire.messages import Entry

_REQUESTS_PER_SYNC = 64

Deletion = tuple[int, list[tuple[str, int | None]]]


class Writes:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        witnesses: Witnesses,
        clock: Clock,
        gone: Callable[[Iterable[str]], None],
    ) -> None:
        self._catalogue, self._authority, self._witnesses = catalogue, authority, witnesses
        self._clock, self._gone = clock, gone
        self._delete: Batcher[Deletion, None] = Batcher(self._delete_requests, _REQUESTS_PER_SYNC)

    async def begin(self, names: list[str]) -> tuple[int, list[bool]]:
        """A stamp for a delete or a compose, and whether each of these names is in use."""
        await self._authority.ready()
        with self._catalogue.reading() as view:
            files = view.files_or_absent(names)
        return self._catalogue.next_id(), [name in files for name in names]

    async def delete(
        self, begun: int, files: list[tuple[str, int | None]], bypass: bool
    ) -> list[None]:
        """Delete what each name held at the stamp, or only the bytes of the given version."""
        await self._authority.ready()
        self._catalogue.check_stamp(begun)
        for name, _ in files:
            check_name(name)
        await self._delete((begun, files))
        await self._witnesses.tell()
        return [None] * len(files)

    async def annotate(self, name: str, version: int, metadata: dict[str, str]) -> Entry:
        check_metadata(metadata)
        await self._authority.ready()
        async with self._catalogue.editing() as edit:
            edit.load_files([name])
            if (file := edit.files.get(name)) is None:
                raise no_such_file(name)
            if not (file.first_version <= version < file.version and file.metadata == metadata):
                check_version(name, file, version)
                now_s = self._clock.wall_s()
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
        check_name(name)
        check_attributes(etag, metadata)
        names = [source for source, _ in sources]
        if not names or len(set(names)) < len(names):
            raise InputError("compose needs one or more different files")
        await self._authority.ready()
        self._catalogue.check_stamp(begun)
        async with self._catalogue.editing() as edit:
            order = Order(edit, [(name, begun)], self._catalogue.last_change)
            edit.load_files(names)
            if not order.is_done(name, begun):
                if order.is_overtaken(name, begun, if_version):
                    raise ConflictError(f"{name!r} was changed while it was being composed")
                blobs = _take_blobs(edit, begun, name, sources)
                size_bytes, version = sum(blob.size_bytes for blob in blobs), edit.next_id()
                entry = name, version, size_bytes, etag, self._clock.wall_s(), metadata
                ids = [blob.id for blob in blobs]
                edit.add_file(file := File(*entry, version, ids, begun, if_version is not None))
                edit.relabel_file(file)
        self._gone(source for source in names if source not in edit.files)
        await self._witnesses.tell()
        return edit.files[name].entry()

    async def _delete_requests(self, requests: list[Deletion]) -> list[TigerError | None]:
        gone = []
        async with self._catalogue.editing() as edit:
            faults = edit.load_sound_files(name for _, files in requests for name, _ in files)
            for begun, files in requests:
                for name, version in files:
                    if (file := edit.files.get(name)) and deletes(begun, version, file):
                        edit.remove_file(name)
                        edit.log(_deleted(file, begun, conditional=version is not None))
                        gone.append(name)
                    elif version is None and name not in faults:  # it overtakes uploads too
                        edit.log(Deleted(name, begun, begun, False))
        self._gone(gone)
        return [next((faults[n] for n, _ in files if n in faults), None) for _, files in requests]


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
