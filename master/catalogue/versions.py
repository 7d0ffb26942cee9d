"""How versions lie among the files: the current under its name, the rest under their addresses.

A name's versions are in the order of their writes' stamps. The newest is current, unless it is a
marker. So a listing of names never meets an old version, and repair and parity need not know.
"""

from collections.abc import Iterable, Iterator, Mapping
from heapq import merge

from master.catalogue.records import File
from master.catalogue.view import PAST_EVERY_NAME, View
from tiger.errors import InputError
from tiger.units import DAY_S
from tiger.wire.buckets import Bucket
from tiger.wire.limits import BATCH_MAX, HIDDEN
from tiger.wire.messages import Entry
from tiger.wire.versions import (
    ASKED,
    HELD,
    HOLD,
    IS_NULL,
    MARKER,
    NULL,
    OLD,
    RANK,
    RETAIN,
    RETAINED,
    TAGS,
    Retention,
    rank_of,
    read_retention,
    read_tags,
    split,
)

GRANTED = frozenset({RANK, IS_NULL, MARKER, RETAINED, HELD})
"""The keys of metadata that only the master writes."""
_SPECIAL = GRANTED.union(ASKED)


def rank(file: File) -> str:
    return file.metadata.get(RANK) or rank_of(file.begun)


def is_null(file: File) -> bool:
    return IS_NULL in file.metadata or RANK not in file.metadata


def answers_to(file: File, version: str) -> bool:
    return is_null(file) if version == NULL else rank(file) == version


def ranked(file: File) -> dict[str, str]:
    """Its metadata, with the place that a file from before versioning takes in its history."""
    return file.metadata | ({} if RANK in file.metadata else {RANK: rank(file), IS_NULL: ""})


def old_name(file: File) -> str:
    return f"{OLD}{split(file.name)[0]}{HIDDEN}{rank(file)}"


def own_entry(file: File) -> Entry:
    return Entry(split(file.name)[0], *file[1:6])


def retained(retention: Retention, stamp: int) -> str:
    """The stamp tells which jumps of the clock came after."""
    return f"{retention.mode} {retention.until_s!r} {stamp}"


def without(metadata: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    return {key: metadata[key] for key in metadata if key not in keys}


def granted(file: File, bucket: Bucket) -> dict[str, str]:
    """The metadata of a new file, given what its writer asked. It is the same dict if it can be."""
    asked = file.metadata
    if bucket.versioning == "off" and _SPECIAL.isdisjoint(asked):
        return asked
    read_tags(asked.get(TAGS, ""))
    if file.name.startswith(HIDDEN):  # an upload's record carries its wishes to the end
        return without(asked, GRANTED)
    metadata = without(asked, {*GRANTED, RETAIN, HOLD})
    if RETAIN in asked or HOLD in asked:
        check_locking(file.name, bucket)
    if bucket.versioning != "off":
        metadata[RANK] = rank_of(file.begun)
    if bucket.versioning == "suspended":
        metadata[IS_NULL] = ""
    if HOLD in asked:
        metadata[HELD] = read_hold(asked[HOLD])
    if RETAIN in asked:
        retention = future_retention(asked[RETAIN], file.modified_s)
        metadata[RETAINED] = retained(retention, file.version)
    elif default := bucket.retention:
        retention = Retention(default.mode, file.modified_s + default.days * DAY_S)
        metadata[RETAINED] = retained(retention, file.version)
    return metadata


def check_locking(name: str, bucket: Bucket) -> None:
    if not bucket.locking:
        raise InputError(f"{split(name)[0]!r} cannot be locked, as its bucket's locking is off")


def read_hold(text: str) -> str:
    if text not in ("on", "off"):
        raise InputError(f"a legal hold is on or off, not {text!r}")
    return text


def future_retention(text: str, now_s: float) -> Retention:
    if (retention := read_retention(text)).until_s <= now_s:
        raise InputError("a retention must end in the future")
    return retention


def scan(view: View, start: bytes, end: bytes, fetch: int = 2) -> Iterator[File]:
    """In pages that grow, so that a caller who wants one row pays for few."""
    while files := view.files_between(start, end, fetch):
        yield from files
        if len(files) < fetch:
            return
        start, fetch = files[-1].name.encode() + b"\0", min(4 * fetch, BATCH_MAX)


def old_versions(view: View, name: str, after: str = "") -> Iterator[File]:
    """Newest first, past the address `after`."""
    start = f"{OLD}{name}{HIDDEN}".encode()
    return scan(view, max(start, after.encode() + b"\0"), start + PAST_EVERY_NAME)


def every_version(view: View, prefix: str, start: bytes, after_rank: str = "") -> Iterator[File]:
    """By name from `start` on, and newest first. `after_rank` skips some of that first name."""
    if HIDDEN in prefix:
        raise InputError("hidden files have no versions")
    if start < (first := prefix.encode() or b"\1"):
        start, after_rank = first, ""
    end, old = prefix.encode() + PAST_EVERY_NAME, OLD.encode()
    current = (
        file
        for file in scan(view, start, end)
        if not after_rank or file.name.encode() != start or rank(file) > after_rank
    )
    past = f"{HIDDEN}{after_rank}{HIDDEN}".encode() if after_rank else b""
    older = scan(view, old + start + past, old + end)
    return merge(current, older, key=lambda file: split(file.name)[0])


def find(view: View, address: str) -> File | None:
    name, version = split(address)
    for file in view.files_or_absent([name, address]).values():
        if version and answers_to(file, version):
            return file
    return next(filter(is_null, old_versions(view, name)), None) if version == NULL else None


def files_at(view: View, names: list[str]) -> dict[str, File]:
    """By the name or address that was asked for."""
    if not (addresses := [name for name in names if name.startswith(OLD)]):
        return view.files_or_absent(names)
    found = view.at_one_moment(lambda: {one: find(view, one) for one in addresses})
    files = view.files_or_absent([name for name in names if name not in found])
    return files | {address: file for address, file in found.items() if file}
