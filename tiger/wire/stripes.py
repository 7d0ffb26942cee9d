"""A stripe as it is stored, and the part of one that a datanode needs to code or rebuild.

A parity blob holds the stripe's `header`, and then its lane of parity. Sizes are real bytes.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.msgpack import Decoder, encode

from tiger.wire.messages import Label, Source

CODE = "isa_l_rs_cauchy"
LENGTH_BYTES = 8
MEMBERS_MAX = 4096

PARITY = Label("", 0, 0, 0, "parity", 0.0, {})
DEAD = Label("", 2**62, 0, 0, "dead", 0.0, {})
"""Of a member whose file is gone. Its version outranks every other label."""
UNDECIDED = Label("", 0, 0, 0, "undecided", 0.0, {})
"""Of a member whose file a recovery could not find whole."""


class Member(Struct, array_like=True, frozen=True):
    """A range of a blob."""

    blob: int
    offset_bytes: int
    size_bytes: int
    blob_bytes: int
    blob_model_bytes: int

    @property
    def model_bytes(self) -> int:
        if self.size_bytes == self.blob_bytes:
            return self.blob_model_bytes
        return self.size_bytes * self.blob_model_bytes // self.blob_bytes


class Stripe(Struct, frozen=True):
    """It never changes. A data lane that is shorter than the longest is padded with zeros."""

    id: int
    code: str
    lanes: list[list[Member]]
    """The data lanes. The members of each lie end to end."""
    parity: list[int]
    """The blob of each parity lane."""
    labels: bytes
    """The members' labels when they were coded, as `pack_labels` gives them."""

    @property
    def lane_bytes(self) -> int:
        return max(sum(member.size_bytes for member in lane) for lane in self.lanes)

    @property
    def lane_model_bytes(self) -> int:
        return max(sum(member.model_bytes for member in lane) for lane in self.lanes)

    def members(self) -> Iterator[tuple[int, int, Member]]:
        """Each with its lane, and where it begins there."""
        for lane, members in enumerate(self.lanes):
            at_bytes = 0
            for member in members:
                yield lane, at_bytes, member
                at_bytes += member.size_bytes

    def blobs(self) -> list[int]:
        """A blob may be cut into ranges that lie in one lane, but never in two."""
        return [*dict.fromkeys(one.blob for lane in self.lanes for one in lane), *self.parity]

    def header(self) -> bytes:
        packed = encode(self)
        return len(packed).to_bytes(LENGTH_BYTES, "little") + packed


def header_bytes(start: bytes | memoryview) -> int:
    """The length of a header that starts so."""
    return LENGTH_BYTES + int.from_bytes(start[:LENGTH_BYTES], "little")


def read_header(start: bytes | memoryview) -> Stripe:
    return _decode(memoryview(start)[LENGTH_BYTES : header_bytes(start)])


def pack_labels(labels: Mapping[int, Label]) -> bytes:
    return zlib.compress(encode(labels), 1)


def unpack_labels(stripe: Stripe) -> dict[int, Label]:
    """By blob."""
    return _decode_labels(zlib.decompress(stripe.labels))


def labels_bytes(stripe: Stripe) -> int:
    return len(zlib.decompress(stripe.labels))


_decode = Decoder(Stripe).decode
_decode_labels = Decoder(dict[int, Label]).decode


class Extent(NamedTuple):
    """A range of a blob, as it lies in a lane."""

    at_bytes: int
    blob: int
    offset_bytes: int
    size_bytes: int
    blob_bytes: int
    sources: list[Source]
    """In read order, and empty while no copy is online."""


class Window(NamedTuple):
    """The extents that meet some span of a stripe's lanes, in order. What none covers is zeros."""

    code: str
    data_lanes: int
    lanes: list[list[Extent]]
    """The data lanes, and then the parity lanes."""
    header: bytes = b""
    """Given where a parity blob is to be written."""


def extents(stripe: Stripe, header: bytes) -> Iterator[tuple[int, Extent]]:
    """Every extent of a stripe with its lane, and with no sources."""
    for lane, at_bytes, one in stripe.members():
        yield lane, Extent(at_bytes, one.blob, one.offset_bytes, one.size_bytes, one.blob_bytes, [])
    lane_bytes = stripe.lane_bytes
    for lane, blob in enumerate(stripe.parity, len(stripe.lanes)):
        yield lane, Extent(0, blob, len(header), lane_bytes, len(header) + lane_bytes, [])
