"""A file's metadata as S3 headers.

`x-amz-meta-NAME` is the metadata key `NAME`, as the native client sees it. All else that S3 keeps
with an object has a key that starts with a colon, which no header's name can.
"""

import re
from base64 import b64encode
from collections.abc import Mapping
from email.utils import formatdate
from functools import lru_cache

from master.s3 import checksums, traits
from master.s3.errors import S3Error
from tiger.wire.messages import Entry
from tiger.wire.versions import OWN as MASTERS

USER = "x-amz-meta-"
KEPT = {
    name.lower(): name
    for name in (
        "Cache-Control",
        "Content-Disposition",
        "Content-Encoding",
        "Content-Language",
        "Content-Type",
        "Expires",
    )
}

_OWN = ":"
_METADATA_BYTES_MAX = 6144
_TOKEN = re.compile(r"[!#$%&'*+.^`|~\w-]+", re.ASCII)


def from_headers(headers: Mapping[str, str]) -> dict[str, str]:
    metadata = {}
    for name, value in headers.items():
        if name == "content-encoding":
            value = ",".join(step for step in value.split(",") if step.strip() != "aws-chunked")
        if name.startswith(USER):
            metadata[name.removeprefix(USER)] = _text(value)
        elif name in KEPT and value:
            metadata[_OWN + name] = _text(value.strip())
    if metadata and len("".join([*metadata, *metadata.values()]).encode()) > _METADATA_BYTES_MAX:
        raise S3Error("MetadataTooLarge", f"metadata has at most {_METADATA_BYTES_MAX} bytes")
    return metadata


def to_headers(entry: Entry) -> dict[str, str]:
    headers = validators(entry)
    headers["Accept-Ranges"], headers["Content-Type"] = "bytes", "binary/octet-stream"
    has_traits = False
    for key, value in entry.metadata.items():
        if key.startswith(_OWN):
            if key[1:] in KEPT:
                headers[KEPT[key[1:]]] = header_value(value)
            elif key.startswith(MASTERS):
                has_traits = True
        elif _TOKEN.fullmatch(key):
            headers[USER + key] = header_value(value) if value.isascii() else _mime_word(value)
        else:
            headers["x-amz-missing-meta"] = str(int(headers.get("x-amz-missing-meta", 0)) + 1)
    return headers | traits.shown(entry) if has_traits else headers


def written(entry: Entry) -> dict[str, str]:
    """The headers that answer a write."""
    return {"ETag": etag(entry), **object_sum_headers(entry), **traits.made(entry)}


def validators(entry: Entry) -> dict[str, str]:
    return {"ETag": etag(entry), "Last-Modified": _http_date(int(entry.modified_s))}


def etag(entry: Entry) -> str:
    return f'"{entry.etag}"'


def header_value(text: str) -> str:
    return text if text.isprintable() else _mime_word(text)


def described(metadata: Mapping[str, str]) -> dict[str, str]:
    """The keys that a client set, without those that tell of the bytes or of their upload."""
    return {key: value for key, value in metadata.items() if key[:1] != _OWN or key[1:] in KEPT}


def of_bytes(entry: Entry) -> dict[str, str]:
    """Those other keys, which a change of metadata keeps."""
    return {
        key: value
        for key, value in entry.metadata.items()
        if key[:1] == _OWN and key[1:] not in KEPT and not key.startswith(MASTERS)
    }


def with_sums(sums: Mapping[str, str]) -> dict[str, str]:
    return {_OWN + algorithm: checksum for algorithm, checksum in sums.items()}


def sums_of(entry: Entry) -> dict[str, str]:
    return {
        key[1:]: header_value(value)
        for key, value in entry.metadata.items()
        if key[:1] == _OWN and key[1:] in checksums.ALGORITHMS
    }


def sum_headers(sums: Mapping[str, str]) -> dict[str, str]:
    return {checksums.HEADER + algorithm: checksum for algorithm, checksum in sums.items()}


def object_sum_headers(entry: Entry) -> dict[str, str]:
    headers = sum_headers(sums := sums_of(entry))
    for checksum in sums.values():
        headers["x-amz-checksum-type"] = checksums.kind_of(checksum)
    return headers


def sum_fields(sums: Mapping[str, str]) -> dict[str, str]:
    return {f"Checksum{algorithm.upper()}": checksum for algorithm, checksum in sums.items()}


def object_sum_fields(entry: Entry) -> dict[str, str]:
    fields = sum_fields(sums := sums_of(entry))
    for checksum in sums.values():
        fields["ChecksumType"] = checksums.kind_of(checksum)
    return fields


def _text(value: str) -> str:
    """A header is UTF-8 if it can be, and otherwise Latin-1."""
    sent = value.encode(errors="surrogateescape")
    return value if sent.decode(errors="replace") == value else sent.decode("latin-1")


def _mime_word(text: str) -> str:
    """RFC 2047, which is how S3 returns what a header cannot hold."""
    return f"=?UTF-8?B?{b64encode(text.encode()).decode()}?="


@lru_cache(1024)
def _http_date(wall_s: int) -> str:
    return formatdate(wall_s, usegmt=True)
