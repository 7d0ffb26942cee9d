"""What an object remembers of the parts that it was uploaded in."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import NamedTuple

from master.s3 import attributes
from master.s3.errors import not_implemented
from tiger.wire.messages import Entry, Located

_SUMS = ":part-sums"
_SUMS_BYTES_MAX = 1024
"""They are in every label and listing of the object, so a longer list is not kept."""


class ObjectPart(NamedTuple):
    span: range
    sums: dict[str, str]


def remembered(algorithm: str, parts: Sequence[Entry]) -> dict[str, str]:
    """Metadata that holds each part's checksum."""
    digests = b"".join(b64decode(attributes.sums_of(part)[algorithm]) for part in parts)
    return {_SUMS: b64encode(digests).decode()} if len(digests) <= _SUMS_BYTES_MAX else {}


def count_of(entry: Entry) -> int:
    """The ETag of a multipart object counts its parts. Any other has none."""
    count = entry.etag.partition("-")[2]
    return int(count) if count.isdecimal() else 0


def parts_of(located: Located) -> list[ObjectPart]:
    """Those of a multipart object, whose blobs give their sizes."""
    if len(located.parts) != count_of(located.entry):
        raise not_implemented("reaching a part where one spans volumes; use a Range")
    digests = b64decode(located.entry.metadata.get(_SUMS, ""))
    algorithms = [*attributes.sums_of(located.entry)] if digests else []
    found, start, width = [], 0, len(digests) // len(located.parts)
    for at, part in enumerate(located.parts):
        checksum = b64encode(digests[at * width : (at + 1) * width]).decode()
        span = range(start, start := start + part.size_bytes)
        found.append(ObjectPart(span, dict.fromkeys(algorithms, checksum)))
    return found
