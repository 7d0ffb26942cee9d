"""Adds and destroys versions within one edit. Each step can be repeated, or be late.

A late write or delete takes its place behind the versions that began after it. Every method checks
all that can fail before it changes anything, since other requests share the edit.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain

from master.catalogue import versions
from master.catalogue.buckets import BUCKETS, BucketRecord, record_for
from master.catalogue.edit import Edit
from master.catalogue.records import Blob, Deleted, File, Refused
from master.catalogue.store import Catalogue
from master.catalogue.versions import is_null, old_name, own_entry, rank
from master.namespace.calendar import Calendar
from master.namespace.locks import lock_on
from master.namespace.order import check_version, overtaken
from tiger.wire.messages import Entry
from tiger.wire.versions import (
    IS_NULL,
    MARKER,
    NULL,
    RANK,
    RETAINED,
    address,
    rank_of,
    split,
)


class History:
    def __init__(self, edit: Edit, catalogue: Catalogue, calendar: Calendar) -> None:
        self._edit, self._catalogue, self._calendar = edit, catalogue, calendar
        self._touched: dict[str, set[str]] = defaultdict(set)
        """By name, the addresses for which the database is behind this edit."""
        self._passed: dict[str, str] = {}
        """By name, an address up to which that is so of every row. They are not read again."""
        self._deletions: dict[str, list[Deleted]] = {}
        """By a write's address: those of it and of its name, from its stamp on or from before."""

    def foresee(self, writes: Iterable[tuple[str, int]]) -> None:
        """Read the change log once for these names and stamps, and not once for each."""
        if BUCKETS not in self._catalogue.settings:
            return
        writes = [(name, begun) for name, begun in writes if self.bucket(name).since]
        names = {address(name, rank_of(begun)): name for name, begun in writes}
        found, oldest = defaultdict(list), min((begun for _, begun in writes), default=0)
        for deletion in self._edit.view.deletions({*names, *names.values()}, oldest):
            found[deletion.name].append(deletion)
        self._deletions |= {own: found[own] + found[name] for own, name in names.items()}

    def bucket(self, name: str) -> BucketRecord:
        return record_for(self._catalogue.settings, name)

    def of(self, name: str) -> Iterator[File]:
        """Newest first."""
        edit, touched = self._edit, self._touched.get(name, set())
        current = self._loaded(name)
        changed = [edit.files[one] for one in sorted(touched) if one in edit.files]
        return chain(filter(None, [current]), merge(self._untouched(name, touched), changed))

    def find(self, asked: str) -> File | None:
        """What a name or an address holds, loaded."""
        name, version = split(asked)
        if version == NULL:
            null = next(filter(is_null, self.of(name)), None)
            return null and self._loaded(null.name)
        current = self._loaded(name)
        if version is None or (current and rank(current) == version):
            return current
        return self._loaded(asked)

    def earlier_try(self, write: File) -> Entry | None:
        """What it made, even if that has been destroyed since."""
        own = address(write.name, rank_of(write.begun))
        if file := self.find(own):
            return own_entry(file)
        since = self.bucket(write.name).since
        if own not in self._deletions:
            self.foresee([(write.name, write.begun)])
        deletions = self._deletions[own]
        earlier: list[File | Deleted] = [*filter(None, [self._loaded(write.name)]), *deletions]
        if (
            own in self._touched.get(write.name, ())
            or any(deletion.name == own for deletion in deletions)
            or any(write.begun <= change.begun < since for change in earlier)  # as `Order` has it
        ):
            return write.entry()
        if any(deletion.conditional and deletion.begun > write.begun for deletion in deletions):
            raise overtaken(write.name)
        return None

    def add(self, write: File, blobs: list[Blob], if_version: int | None) -> Entry:
        """Store a new version or marker, unless a later null version has already replaced it."""
        edit, name = self._edit, write.name
        current, latest = self._loaded(name), next(self.of(name), None)
        check_version(name, current, if_version)
        is_late = latest is not None and rank(latest) < rank_of(write.begun)
        if latest and is_late and (latest.conditional or write.conditional):
            raise overtaken(name)
        write = self._granted(write)
        null = self.find(address(name, NULL)) if is_null(write) else None
        if null and rank(null) < rank(write):
            return write.entry()
        edit.usage.check(name, write.size_bytes - (null.size_bytes if null else 0))
        if null:
            self._remove(null)
        if current and current is not null and not is_late:
            self._move(current, old_name(current))
        if is_late or MARKER in write.metadata:
            if blobs:  # whose first labels name it as current
                edit.log(Refused(name, write.begun))
            write = write._replace(name=old_name(write))
        if RETAINED in write.metadata:
            self._calendar.keep(edit)
        return own_entry(self._put(write, blobs))

    def mark(self, name: str, begun: int, conditional: bool) -> Entry:
        marker = File(name, begun, 0, "", self._calendar.look(), {}, begun, [], begun, conditional)
        return self.earlier_try(marker) or self.add(marker, [], None)

    def destroy(self, file: File, bypass: bool = False) -> None:
        """The version behind it becomes current, unless that is a marker."""
        name = split(file.name)[0]
        self._edit.load_files([file.name])
        heir = next((one for one in self.of(name) if one.name != file.name), None)
        if heir and (heir.name == name or MARKER in heir.metadata):
            heir = None
        heir = heir and self._loaded(heir.name)
        self._remove(file, bypass)
        if heir:
            self._move(heir, name)

    def _untouched(self, name: str, touched: set[str]) -> Iterator[File]:
        is_leading = True
        for file in versions.old_versions(self._edit.view, name, self._passed.get(name, "")):
            if file.name not in touched:
                is_leading = False
                yield file
            elif is_leading:
                self._passed[name] = file.name

    def _granted(self, write: File) -> File:
        self._calendar.look()
        bucket, version = self.bucket(write.name).settings, self._edit.next_id()
        write = write._replace(version=version, first_version=version)
        if write.blobs:
            return write._replace(metadata=versions.granted(write, bucket))
        null = {IS_NULL: ""} if bucket.versioning == "suspended" else {}
        return write._replace(metadata={RANK: rank_of(write.begun), MARKER: ""} | null)

    def _loaded(self, name: str) -> File | None:
        if name not in self._edit.files:
            self._edit.load_files([name])
        return self._edit.files.get(name)

    def _put(self, file: File, blobs: list[Blob]) -> File:
        self._edit.put_file(file)
        self._edit.blobs |= {blob.id: blob._replace(name=file.name) for blob in blobs}
        self._edit.relabel_file(file)
        self._touch(file)
        return file

    def _move(self, file: File, name: str) -> None:
        """The new label is logged first, so that witnesses never know only of the delete."""
        edit, blobs = self._edit, file.parts(self._edit.blobs)
        edit.remove_file(file.name, keep_blobs=file.blobs)
        metadata = versions.ranked(file)
        self._put(file._replace(name=name, version=edit.next_id(), metadata=metadata), blobs)
        edit.log(Deleted(file.name, file.begun, file.version, file.conditional))

    def _remove(self, file: File, bypass: bool = False) -> None:
        """The one way by which a version of a versioned bucket ceases to be."""
        if lock := lock_on(file, self._calendar, bypass):
            raise lock
        self._edit.remove_file(file.name)
        self._touch(file)
        for name in sorted({file.name, old_name(file)}):
            self._edit.log(Deleted(name, file.begun, file.version, file.conditional))
        if MARKER in file.metadata:  # a write that it overtook must not land, or be recovered, now
            self._edit.log(Deleted(split(file.name)[0], file.begun, file.begun, True))

    def _touch(self, file: File) -> None:
        self._touched[split(file.name)[0]].add(old_name(file))
