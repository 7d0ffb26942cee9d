"""A version's id, tags, storage class and locks, as S3 writes them. The master acts on them."""

import time
from collections.abc import Iterable, Mapping
from email.utils import formatdate
from urllib.parse import parse_qsl

from master.s3.documents import exact_timestamp, moment_s
from master.s3.errors import S3Error
from tiger.errors import InputError
from tiger.wire import versions
from tiger.wire.messages import Entry
from tiger.wire.versions import NULL, TAGS_MAX, Mode, Retention

VERSION_ID = "x-amz-version-id"
TAGGING, CLASS = "x-amz-tagging", "x-amz-storage-class"
MODE, UNTIL, HOLD = LOCK_HEADERS = tuple(
    f"x-amz-object-lock-{name}" for name in ("mode", "retain-until-date", "legal-hold")
)
HEADERS = frozenset([TAGGING, CLASS, *LOCK_HEADERS])

MODES: dict[str, Mode] = {"GOVERNANCE": "governance", "COMPLIANCE": "compliance"}
HOLDS = {"ON": True, "OFF": False}

_STANDARD = "STANDARD"
_ARCHIVES = ("GLACIER", "DEEP_ARCHIVE")
_COLD = ("STANDARD_IA", "ONEZONE_IA", "GLACIER_IR", *_ARCHIVES)
_RESTORED_FOR_S = 86400


def asked(headers: Mapping[str, str]) -> dict[str, str]:
    """Metadata for a new version."""
    mode, until, hold = map(headers.get, LOCK_HEADERS)
    if (mode is None) != (until is None) or mode not in (None, *MODES):
        raise S3Error("InvalidArgument", f"{MODE} is GOVERNANCE or COMPLIANCE, and needs {UNTIL}")
    if hold not in (None, *HOLDS):
        raise S3Error("InvalidArgument", f"{HOLD} is ON or OFF")
    if (kind := headers.get(CLASS, "").upper() or _STANDARD) not in (_STANDARD, *_COLD):
        raise S3Error("InvalidStorageClass", f"the classes are {', '.join((_STANDARD, *_COLD))}")
    try:
        pairs = parse_qsl(headers.get(TAGGING, ""), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise S3Error("InvalidTag", f"{TAGGING} is not UTF-8") from None
    return versions.asking(
        tags=checked_tags(pairs) or None,
        cold=None if kind == _STANDARD else kind,
        retention=retention(MODES[mode], until or "") if mode else None,
        hold=HOLDS.get(hold or ""),
    )


def shown(entry: Entry) -> dict[str, str]:
    """Headers for a read."""
    headers = {VERSION_ID: versions.version_id(entry)} if versions.RANK in entry.metadata else {}
    if tags := versions.tags_of(entry):
        headers["x-amz-tagging-count"] = str(len(tags))
    if versions.cold_class(entry):
        headers[CLASS] = storage_class(entry)
    if until_s := restored_until_s(entry):
        expiry = formatdate(until_s, usegmt=True)
        headers["x-amz-restore"] = f'ongoing-request="false", expiry-date="{expiry}"'
    if kept := versions.retention_of(entry):
        headers[MODE], headers[UNTIL] = kept.mode.upper(), exact_timestamp(kept.until_s)
    if (hold := versions.hold_of(entry)) is not None:
        headers[HOLD] = "ON" if hold else "OFF"
    return headers


def made(entry: Entry) -> dict[str, str]:
    """Headers for a write."""
    return {} if (version := versions.version_id(entry)) == NULL else {VERSION_ID: version}


def storage_class(entry: Entry) -> str:
    """The native client may call a cold class anything."""
    if not (kind := entry.metadata.get(versions.COLD)):
        return _STANDARD
    return kind if kind in _COLD else "GLACIER_IR"


def restored_until_s(entry: Entry) -> float | None:
    """Clients will not read an archive unless it is restored, and here it always is."""
    return time.time() + _RESTORED_FOR_S if storage_class(entry) in _ARCHIVES else None


def retention(mode: Mode, date: str) -> Retention:
    """In whole milliseconds, so that a date that was read can be set again."""
    if (until_s := moment_s(date)) <= time.time():
        raise S3Error("InvalidArgument", "a retention must end in the future")
    return Retention(mode, moment_s(exact_timestamp(min(until_s, versions.TIME_MAX_S))))


def checked_tags(pairs: Iterable[tuple[str, str]], most: int = TAGS_MAX) -> dict[str, str]:
    tags: dict[str, str] = {}
    for key, value in pairs:
        if key in tags or key.lower().startswith("aws:"):
            raise S3Error("InvalidTag", f"the tag {key[:40]!r} is repeated or reserved")
        tags[key] = value
    try:
        return dict(versions.check_tags(tags, most))
    except InputError as error:
        raise S3Error("InvalidTag", str(error)) from None
