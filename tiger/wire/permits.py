"""The master's signed word that a scoped key may name a blob, which has no name on a datanode.

A key gets permits with its own lookups and uploads. A blob never changes, so they never expire.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.msgpack import Decoder

from tiger.wire.auth import Gate
from tiger.wire.codec import ID_BYTES, PermittedBlob, pack, unpack
from tiger.wire.messages import Grant, Located

_PURPOSE = "permits"


def attach(files: Iterable[object], permits: Mapping[int, bytes]) -> None:
    """From here on, a client sends each permit wherever it sends the blob's id."""
    for file in files:
        if isinstance(file, Grant | Located):
            file.parts[:] = [
                part._replace(blob=PermittedBlob.of(part.blob, permits[part.blob]))
                for part in file.parts
            ]


class Permits:
    """Those of one key, in one request."""

    def __init__(self, gate: Gate, access_key: str) -> None:
        self._gate, self._key = gate, access_key.encode()
        self.shown: set[int] = set()
        """The blobs that came with a true permit."""

    def issue(self, blobs: Iterable[int]) -> dict[int, bytes]:
        return {
            blob: self._gate.sign(_PURPOSE, blob.to_bytes(ID_BYTES) + self._key) for blob in blobs
        }

    def take_from(self, packed: bytes) -> bytes:
        """The message with bare ids."""
        return pack(unpack(packed, Decoder(ext_hook=self._take)))

    def _take(self, _code: int, data: Any) -> int:
        blob, permit = bytes(data[:ID_BYTES]), bytes(data[ID_BYTES:])
        if self._gate.has_signed(_PURPOSE, blob + self._key, permit):
            self.shown.add(int.from_bytes(blob))
        return int.from_bytes(blob)
