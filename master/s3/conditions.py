"""Conditional headers and ranges."""

import calendar
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

from master.s3.errors import S3Error
from tiger.client.asynchronous import AsyncClient
from tiger.errors import ConflictError, NotFoundError
from tiger.wire.messages import Entry

_RANGE = re.compile(r"bytes=(\d{0,30})-(\d{0,30})", re.ASCII)


def failed(condition: str) -> S3Error:
    return S3Error("PreconditionFailed", f"the condition {condition} does not hold")


def matches(tags: str, entry: Entry) -> bool:
    bare = [tag.strip().removeprefix("W/").strip('"') for tag in tags.split(",")]
    return "*" in bare or entry.etag in bare


def is_unchanged(headers: Mapping[str, str], entry: Entry, prefix: str = "") -> bool:
    """Whether a read gets 304. It raises for 412. An ETag's condition overrules a date's."""
    if (tags := headers.get(f"{prefix}if-match")) is None:
        since_s = seconds(headers.get(f"{prefix}if-unmodified-since"))
        if since_s is not None and int(entry.modified_s) > since_s:
            raise failed("If-Unmodified-Since")
    elif not matches(tags, entry):
        raise failed("If-Match")
    if (tags := headers.get(f"{prefix}if-none-match")) is not None:
        return matches(tags, entry)
    since_s = seconds(headers.get(f"{prefix}if-modified-since"))
    return since_s is not None and int(entry.modified_s) <= since_s


async def version_to_replace(
    client: AsyncClient, name: str, headers: Mapping[str, str]
) -> int | None:
    """Check a write's conditions now, and give the version that they must still find at commit."""
    if "if-match" not in headers and "if-none-match" not in headers:
        return None
    try:
        entry = await client.stat(name)
    except NotFoundError:
        if "if-match" in headers:
            raise
        return 0
    if not matches(headers.get("if-match", "*"), entry):
        raise failed("If-Match")
    if matches(headers.get("if-none-match", ""), entry):
        raise failed("If-None-Match")
    return entry.version


@contextmanager
def racing(if_version: int | None) -> Iterator[None]:
    """Around a conditional write, which another may overtake."""
    try:
        yield
    except ConflictError as error:
        if if_version is None:
            raise
        raise S3Error("PreconditionFailed", str(error)) from None


def require_deletable(entry: Entry, tags: str | None, size: str | None, date: str | None) -> None:
    if tags is not None and not matches(tags, entry):
        raise failed("on the ETag")
    if size not in (None, str(entry.size_bytes)):
        raise failed("on the size")
    if date is not None and seconds(date) != int(entry.modified_s):
        raise failed("on the time of last change")


def wanted_range(headers: Mapping[str, str], entry: Entry) -> range | None:
    """As HTTP says, a Range that is malformed, or whose If-Range fails, asks for everything."""
    match, size_bytes = _RANGE.fullmatch(headers.get("range", "")), entry.size_bytes
    if not match or not any(match.groups()) or not _still(headers.get("if-range"), entry):
        return None
    first, last = match.groups()
    if not first:
        wanted = range(max(size_bytes - int(last), 0), size_bytes)
    elif last and int(last) < int(first):
        return None
    else:
        wanted = range(int(first), min(int(last) + 1, size_bytes) if last else size_bytes)
    if not wanted:
        raise _outside(entry)
    return wanted


def copied_range(header: str | None, entry: Entry) -> range:
    if header is None:
        return range(entry.size_bytes)
    match = _RANGE.fullmatch(header)
    if not match or not all(match.groups()) or int(match[1]) > int(match[2]):
        raise S3Error("InvalidArgument", "x-amz-copy-source-range has the form bytes=first-last")
    if int(match[2]) >= entry.size_bytes:
        raise _outside(entry)
    return range(int(match[1]), int(match[2]) + 1)


def _still(validator: str | None, entry: Entry) -> bool:
    return validator in (None, f'"{entry.etag}"') or seconds(validator) == int(entry.modified_s)


def _outside(entry: Entry) -> S3Error:
    message = f"the range is outside the object's {entry.size_bytes} bytes"
    return S3Error("InvalidRange", message, {"Content-Range": f"bytes */{entry.size_bytes}"})


def seconds(date: str | None) -> int | None:
    if date:
        with suppress(ValueError, OverflowError):
            return calendar.timegm(parsedate_to_datetime(date).utctimetuple())
    return None
