"""Reads and changes buckets' settings."""

from typing import Any

from msgspec import ValidationError, convert, to_builtins

from master.catalogue.buckets import BUCKETS, UNSET, BucketRecord, bucket_record
from master.catalogue.records import Configured, encode
from master.catalogue.store import Catalogue
from master.catalogue.versions import every_version
from master.durability.witnesses import Witnesses
from master.membership.authority import Authority
from master.namespace.calendar import Calendar
from master.namespace.leases import Leases
from tiger.errors import ConflictError, InputError
from tiger.wire.buckets import BUCKET_TAGS_MAX, Bucket, Rule, bucket_of
from tiger.wire.limits import check_name
from tiger.wire.versions import check_tags

_SETTINGS_BYTES_MAX = 2**18
_ALL_SETTINGS_BYTES_MAX = 2**22


class Buckets:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        witnesses: Witnesses,
        leases: Leases,
        calendar: Calendar,
    ) -> None:
        self._catalogue, self._authority, self._witnesses = catalogue, authority, witnesses
        self._leases, self._calendar = leases, calendar

    async def settings(self, bucket: str) -> Bucket:
        await self._authority.ready()
        return bucket_record(self._catalogue.settings, bucket).settings

    async def configure(
        self, begun: int, bucket: str, changes: dict[str, Any] | None
    ) -> Bucket | None:
        """With no changes, forget the bucket. None if a later change has overtaken this."""
        check_name(bucket)
        if bucket_of(f"{bucket}/") != bucket:
            raise InputError(f"{bucket!r} is not a bucket, which is a folder at the top")
        await self._authority.ready()
        self._catalogue.check_stamp(begun)
        async with self._catalogue.editing() as edit:
            old = bucket_record(self._catalogue.settings, bucket)
            if changes is None and any(every_version(edit.view, f"{bucket}/", b"")):
                raise ConflictError(f"the bucket {bucket!r} still has files or versions")
            new = UNSET if changes is None else _changed(bucket, old.settings, changes)
            if new != old.settings:
                if old.stamp > begun:
                    return None
                record = self._record(bucket, old, new, edit.next_id())
                edit.settings[BUCKETS] = self._with(bucket, record)
                edit.log(Configured(bucket, *record))
                self._calendar.keep(edit)
        await self._witnesses.tell()
        return new

    def _record(self, bucket: str, old: BucketRecord, new: Bucket, stamp: int) -> BucketRecord:
        if len(packed := encode(new)) > _SETTINGS_BYTES_MAX:
            raise InputError(f"a bucket's settings have at most {_SETTINGS_BYTES_MAX} bytes")
        if new.versioning == "off":
            return BucketRecord(packed, stamp)
        if old.since:
            return old._replace(packed=packed, stamp=stamp)
        pending = (begun for name, begun in self._leases.by_write if bucket_of(name) == bucket)
        return BucketRecord(packed, stamp, stamp, tuple(pending))

    def _with(self, bucket: str, record: BucketRecord) -> dict[str, Any]:
        """A forgotten bucket keeps its stamp for as long as a late change could arrive."""
        settings = self._catalogue.settings
        records = {name: bucket_record(settings, name) for name in settings.get(BUCKETS, {})}
        kept = {
            name: one
            for name, one in (records | {bucket: record}).items()
            if one.since or one.stamp >= settings.get("changes_from", 0) or one.settings != UNSET
        }
        grows = len(record.packed) > len(bucket_record(settings, bucket).packed)
        if grows and len(encode(kept)) > _ALL_SETTINGS_BYTES_MAX:
            raise InputError(f"all buckets' settings have at most {_ALL_SETTINGS_BYTES_MAX} bytes")
        return kept


def _changed(name: str, old: Bucket, changes: dict[str, Any]) -> Bucket:
    try:
        new = convert(to_builtins(old) | changes, Bucket)
    except ValidationError as error:
        raise InputError(f"the settings of {name!r} are wrong: {error}") from None
    check_tags(new.tags, BUCKET_TAGS_MAX)
    for rule in new.rules:
        _check_rule(rule)
    if len(ids := [rule.id for rule in new.rules if rule.id]) > len(set(ids)):
        raise InputError("two rules have the same id")
    if old.versioning != "off" and new.versioning == "off":
        raise ConflictError(f"{name!r} has had versioning, which can only be suspended")
    if old.locking and not new.locking:
        raise ConflictError(f"{name!r} has locking, which cannot be turned off")
    if new.locking and new.versioning != "enabled":
        raise ConflictError(f"locking needs the versioning of {name!r} to be enabled")
    if new.retention and not new.locking:
        raise ConflictError(f"a default retention needs {name!r} to have locking")
    return new


def _check_rule(rule: Rule) -> None:
    check_tags(rule.tags)
    expiries = rule.expire_days, rule.expire_at_s, rule.expire_markers or None
    sizes = rule.larger_than_bytes, rule.smaller_than_bytes
    if "\0" in rule.prefix:
        raise InputError("a rule's prefix holds a NUL character")
    if expiries.count(None) == len(expiries) and not (rule.old_days or rule.upload_days):
        raise InputError("a rule must expire something: files, old versions, markers or uploads")
    if rule.expire_days and rule.expire_at_s is not None:
        raise InputError("a rule expires files after some days or on a date, not both")
    if rule.old_kept and not rule.old_days:
        raise InputError("a rule that spares some old versions needs the days for the others")
    if rule.tags and (rule.expire_markers or rule.upload_days):
        raise InputError("markers and uploads cannot be chosen by tag")
    if rule.upload_days and sizes != (None, None):
        raise InputError("uploads cannot be chosen by size")
    if sizes[0] is not None and sizes[1] is not None and sizes[0] >= sizes[1]:
        raise InputError("a rule's lower size must be below its upper size")
