"""Puts recovered versions in order, and recovers the settings of their buckets.

The change log does nearly all of this. What is left is the write that was under way, whose labels
name it as current: it must take its place in the history, and replace nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from master.catalogue import versions
from master.catalogue.buckets import BUCKETS, BucketRecord, bucket_record
from master.catalogue.edit import Edit
from master.catalogue.records import Blob, Change, Configured, Deleted, File, encode
from master.catalogue.versions import is_null, old_name, rank
from tiger.errors import InputError
from tiger.wire.buckets import Bucket, bucket_of
from tiger.wire.versions import (
    ASKED,
    HELD,
    IS_NULL,
    MARKER,
    RANK,
    RETAINED,
    split,
    stamp_of,
)

Whole = tuple[File, list[Blob]]


def recovered_buckets(
    old: Mapping[str, Any], changes: Iterable[Change], files: Iterable[File]
) -> dict[str, BucketRecord]:
    """A bucket that has versions and no known settings gets those that lose nothing."""
    buckets = {name: bucket_record(old, name) for name in old.get(BUCKETS, ())}
    for change in changes:
        if isinstance(change, Configured):
            known = buckets.get(change.name, BucketRecord(stamp=old.get("changes_from", 0) - 1))
            if change.stamp > known.stamp:
                record = change.packed, change.stamp, change.since, change.pending
                buckets[change.name] = BucketRecord(*record)
    unknown = defaultdict(list)
    for file in (file for file in files if RANK in file.metadata):
        if not buckets.get(bucket := bucket_of(split(file.name)[0]), BucketRecord()).since:
            unknown[bucket].append(file)
    for bucket, found in unknown.items():
        locking = any(RETAINED in file.metadata or HELD in file.metadata for file in found)
        since = min(file.version if is_null(file) else stamp_of(rank(file)) for file in found)
        packed = encode(Bucket(versioning="enabled", locking=locking))
        buckets[bucket] = BucketRecord(packed, since, since)
    return buckets


def add_files(edit: Edit, found: list[Whole], buckets: Mapping[str, BucketRecord]) -> None:
    """`found` is newest first. Without versioning, only a name's newest is kept."""
    histories: dict[str, list[Whole]] = defaultdict(list)
    for file, blobs in found:
        name = split(file.name)[0]
        if (record := buckets.get(bucket_of(name))) and record.since:
            histories[name].append((file, blobs))
        elif name not in edit.files:
            _add(edit, file, blobs)
    for name, history in histories.items():
        kept = list(_in_order(name, history, buckets[bucket_of(name)]))
        if sorted(file for file, _ in kept) == sorted(file for file, _ in history):
            for file, blobs in kept:
                _add(edit, file, blobs)
            continue
        before = {file.name: file for file, _ in reversed(history)}
        for file, blobs in kept:
            if is_new := file.name == name or before.get(file.name) != file:
                file = file._replace(version=edit.next_id(), metadata=versions.ranked(file))
            _add(edit, file, blobs)
            if is_new:
                edit.relabel_file(file)
        for file in before.values():
            if edit.files.get(file.name) != file:
                edit.log(Deleted(file.name, file.begun, file.version, False))


def _in_order(name: str, history: list[Whole], record: BucketRecord) -> Iterator[Whole]:
    """One for each rank, and one null version, each under the name that it should have."""
    by_rank: dict[str, Whole] = {}
    for file, blobs in history:
        was_pending = file.version in record.pending or min(file.blobs, default=0) > record.since
        if RANK not in file.metadata and was_pending:
            file = file._replace(metadata=_granted(file, record.settings))
        by_rank.setdefault(rank(file), (file, blobs))
    has_null = False
    for at, (_, (file, blobs)) in enumerate(sorted(by_rank.items())):
        if has_null and is_null(file):
            if RETAINED not in file.metadata and HELD not in file.metadata:
                continue
            file = file._replace(metadata=versions.without(file.metadata, [IS_NULL]))
        has_null |= is_null(file)
        is_current = at == 0 and MARKER not in file.metadata
        yield file._replace(name=name if is_current else old_name(file)), blobs


def _granted(file: File, bucket: Bucket) -> dict[str, str]:
    with suppress(InputError):
        return versions.granted(file, bucket)
    return versions.granted(file._replace(metadata=versions.without(file.metadata, ASKED)), bucket)


def _add(edit: Edit, file: File, blobs: list[Blob]) -> None:
    edit.put_file(file)
    edit.blobs |= {blob.id: blob._replace(name=file.name) for blob in blobs}
