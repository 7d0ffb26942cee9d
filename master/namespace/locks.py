"""What a version's retention and legal hold forbid, and who may change them."""

from collections.abc import Mapping
from datetime import UTC, datetime

from master.catalogue import versions
from master.catalogue.records import File
from master.namespace.calendar import Calendar
from tiger.errors import InputError, LockedError
from tiger.wire.buckets import Bucket
from tiger.wire.versions import (
    HELD,
    HOLD,
    RETAIN,
    RETAINED,
    TAGS,
    Retention,
    read_retention,
    read_tags,
    split,
)


def lock_on(file: File, calendar: Calendar, bypass: bool = False) -> LockedError | None:
    if file.metadata.get(HELD) == "on":
        return LockedError(f"this version of {split(file.name)[0]!r} is under a legal hold")
    return _retention_on(file, calendar, bypass)


def amended(
    file: File,
    asked: Mapping[str, str],
    bucket: Bucket,
    calendar: Calendar,
    stamp: int,
    *,
    bypass: bool,
    is_admin: bool,
) -> dict[str, str]:
    """Its metadata with new tags, hold or retention."""
    if not {TAGS, RETAIN, HOLD}.issuperset(asked):
        raise InputError("only a version's tags, retention and hold can be amended")
    metadata = versions.ranked(file) if bucket.versioning != "off" else dict(file.metadata)
    if TAGS in asked:
        read_tags(asked[TAGS])
        metadata[TAGS] = asked[TAGS]
    if RETAIN in asked or HOLD in asked:
        versions.check_locking(file.name, bucket)
    if HOLD in asked:
        if asked[HOLD] == "off" and metadata.get(HELD) == "on" and not is_admin:
            raise LockedError("only an admin's key can lift a legal hold")
        metadata[HELD] = versions.read_hold(asked[HOLD])
    if RETAIN in asked:
        old, new = _in_force(file, calendar), None
        # A new stamp would forgive a jump ahead; the old one would let a jump back hide the next.
        if old and calendar.ahead_s(_stamp(file)):
            stamp = _stamp(file)
        if asked[RETAIN]:
            new = versions.future_retention(asked[RETAIN], calendar.now_s(stamp))
        weaker = old and not (new and new.mode == old.mode and new.until_s >= old.until_s)
        if weaker and (lock := _retention_on(file, calendar, bypass)):
            raise lock
        metadata.pop(RETAINED, None)
        metadata |= {RETAINED: versions.retained(new, stamp)} if new else {}
    return metadata


def _retention_on(file: File, calendar: Calendar, bypass: bool) -> LockedError | None:
    retention = _in_force(file, calendar)
    if retention is None or (bypass and retention.mode == "governance"):
        return None
    until = f"{datetime.fromtimestamp(int(retention.until_s), UTC):%Y-%m-%d %H:%M:%S} UTC"
    if (behind_s := calendar.ahead_s(_stamp(file))) >= 1:
        until += f", and {behind_s:.0f} s more for the master's stops and its clock's jumps"
    name = split(file.name)[0]
    return LockedError(f"this version of {name!r} is locked for {retention.mode} until {until}")


def _in_force(file: File, calendar: Calendar) -> Retention | None:
    if RETAINED not in file.metadata:
        return None
    retention = read_retention(file.metadata[RETAINED])
    return retention if calendar.now_s(_stamp(file)) < retention.until_s else None


def _stamp(file: File) -> int:
    return int(file.metadata[RETAINED].rpartition(" ")[2])
