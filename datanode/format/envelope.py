"""The envelope around everything that a datanode stores. docs/formats.md has the layout.

The checksum is seeded with the record's offset, so a stored file that itself holds records is
never mistaken for them when a reader searches past damage.
"""

from collections.abc import Callable
from struct import Struct
from typing import Any, NamedTuple

from msgspec import Struct as Payload
from msgspec import ValidationError
from msgspec.msgpack import Decoder, Encoder
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from datanode.format import version1
from datanode.format.records import KINDS
from tiger.errors import InputError, check_format

FORMAT = 2

Read = Callable[[int, int], bytes]
"""Takes an offset and a size."""

_MAGIC = b"TIGR"
_FRONT = Struct("<4sQ")
_COVERED = Struct("<BB8sI")
_ENVELOPE_BYTES = _FRONT.size + _COVERED.size
_PAYLOAD_BYTES_MAX = 2**26
_SEARCH_BYTES = 2**16
_KIND_OF = {payload: kind for kind, payload in KINDS.items()}
_DECODERS = {kind: Decoder(payload) for kind, payload in KINDS.items()}
_pack = Encoder(enc_hook=float).encode  # which takes NumPy's floats


class StoredRecord(NamedTuple):
    offset: int
    end: int
    version: int
    cluster: bytes
    payload: Any


def cluster_tag(cluster_id: str) -> bytes:
    return xxh3_64_digest(cluster_id.encode())


def encode(cluster: bytes, offset: int, payload: Payload) -> bytes:
    packed = _pack(payload)
    covered = _COVERED.pack(FORMAT, _KIND_OF[type(payload)], cluster, len(packed)) + packed
    return _FRONT.pack(_MAGIC, xxh3_64_intdigest(covered, offset)) + covered


def record_at(read: Read, offset: int, where: object) -> StoredRecord | None:
    envelope = read(offset, _ENVELOPE_BYTES)
    if len(envelope) < _ENVELOPE_BYTES:
        return None
    magic, checksum = _FRONT.unpack_from(envelope)
    version, kind, cluster, payload_bytes = _COVERED.unpack_from(envelope, _FRONT.size)
    if magic != _MAGIC or payload_bytes > _PAYLOAD_BYTES_MAX:
        return None
    payload = read(offset + _ENVELOPE_BYTES, payload_bytes)
    if xxh3_64_intdigest(envelope[_FRONT.size :] + payload, offset) != checksum:
        return None
    check_format(version, FORMAT, where)
    if version == 1:
        kind, payload = version1.upgrade_record(kind, payload)
    try:
        decoded = _DECODERS[kind].decode(payload)
    except (KeyError, ValidationError):
        # Passing over it would let compaction destroy it.
        raise InputError(f"{where} holds a record that only a later TIGER reads") from None
    return StoredRecord(offset, offset + _ENVELOPE_BYTES + payload_bytes, version, cluster, decoded)


def next_record(read: Read, offset: int, where: object) -> StoredRecord | None:
    """The first sound record at or after an offset."""
    while not (record := record_at(read, offset, where)):
        ahead = read(offset + 1, _SEARCH_BYTES + len(_MAGIC))
        if not ahead:
            return None
        found = ahead.find(_MAGIC)
        offset += _SEARCH_BYTES if found < 0 else found + 1
    return record


def reader(data: bytes) -> Read:
    return lambda offset, size_bytes: data[offset : offset + size_bytes]
