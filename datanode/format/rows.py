"""A row of a volume's index, and the names of the files that it points into."""

from collections.abc import Iterator
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

from tiger.wire.blocks import framed_bytes
from tiger.wire.messages import Label, file_key

ROW = Struct("<7q3I?")
OWN_FILE = 0

_RECORD = attrgetter("blob", "generation", "segment", "head_offset")


class IndexRow(NamedTuple):
    """A copy, and where its bytes are. The fields are stored in this order."""

    blob: int
    generation: int
    size_bytes: int
    model_bytes: int
    key: int
    """The access monitor's, from the label's name."""
    version: int
    label_offset: int
    """Of the record with its newest label."""
    segment: int
    head_offset: int
    body_offset: int
    quarantined: bool = False

    @property
    def end(self) -> int:
        return self.body_offset + framed_bytes(self.size_bytes)

    @property
    def file(self) -> str:
        if self.segment == OWN_FILE:
            return blob_file(self.blob, self.generation)
        return segment_file(self.segment)

    def labelled(self, label: Label) -> "IndexRow":
        return self._replace(key=file_key(label.name), version=label.version)

    def is_at(self, other: "IndexRow | None") -> bool:
        """Whether both stand for one stored record, whatever has been noted of it since."""
        return other is not None and _RECORD(self) == _RECORD(other)


def blob_file(blob: int, generation: int) -> str:
    return f"{blob}-{generation}.blob"


def segment_file(segment: int) -> str:
    return f"{segment}.segment"


def unpack_rows(packed: bytes | bytearray) -> Iterator[IndexRow]:
    return map(IndexRow._make, ROW.iter_unpack(bytes(packed)))


def segment_number(name: str) -> int | None:
    """`OWN_FILE` for a large copy, and None for a file that holds no copies."""
    stem, _, suffix = name.partition(".")
    if suffix == "segment" and stem.isdecimal():
        return int(stem)
    return OWN_FILE if suffix == "blob" and stem.replace("-", "", 1).isdecimal() else None
