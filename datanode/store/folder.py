"""The files on one volume. Everything here blocks.

Each file is a log that stands alone: copies, and after them any notes that drop or relabel them.
Small copies share a segment, and a large one has a file of its own.
"""

import errno
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from datanode.format import envelope
from datanode.format.envelope import Read
from datanode.format.filesystem import PARTIAL, Filesystem, Mode, OpenFile, read_file, replace_file
from datanode.format.records import CopyRecord, DropNote, LabelNote, stored_label, wire_label
from datanode.format.rows import OWN_FILE, IndexRow, segment_number
from tiger.durable import publish
from tiger.errors import CorruptError
from tiger.tuples import new
from tiger.wire import blocks
from tiger.wire.blocks import Bytes
from tiger.wire.messages import Copy, Label, file_key

Note = LabelNote | DropNote
Entry = tuple[CopyRecord | Note, Bytes]
"""A record to write, and the frames that follow it."""

_PROBE = "probe" + PARTIAL
_BULK_BYTES_MIN = 2**20


class LabelledRow(NamedTuple):
    row: IndexRow
    label: Label


class Replayed(NamedTuple):
    live: list[LabelledRow]
    notes: list[tuple[int, Note]]
    """Those about copies that lie before the start, with their offsets."""
    sound_bytes: int
    """How many were understood."""


def copy_entry(copy: Copy, body: Bytes = b"") -> Entry:
    _, blob, generation, size_bytes, model_bytes, label = copy
    return CopyRecord(blob, generation, size_bytes, model_bytes, stored_label(label)), body


def label_entry(row: IndexRow, label: Label) -> Entry:
    return LabelNote(row.head_offset, row.blob, stored_label(label)), b""


def drop_entry(row: IndexRow) -> Entry:
    return DropNote(row.head_offset, row.blob), b""


def index_row(copy: Copy, segment: int, head_offset: int, body_offset: int) -> IndexRow:
    _, blob, generation, size_bytes, model_bytes, label = copy
    fields = blob, generation, size_bytes, model_bytes, file_key(label.name), label.version
    return new(IndexRow, (*fields, head_offset, segment, head_offset, body_offset, False))


class VolumeFolder:
    def __init__(self, filesystem: Filesystem, path: Path, cluster: bytes | None) -> None:
        """With no `cluster` it reads the records of any."""
        self.filesystem, self.path, self._cluster = filesystem, path, cluster
        self._last_append: tuple[str, int] | None = None

    def open(self, name: str, mode: Mode = "read", bulk: bool = False) -> OpenFile:
        return self.filesystem.open(self.path / name, mode, bulk)

    def names(self) -> list[str]:
        return self.filesystem.names(self.path)

    def sizes(self, names: Sequence[str]) -> dict[str, int]:
        found = {}
        for name in names:
            with suppress(FileNotFoundError):
                found[name] = self.filesystem.size_bytes(self.path / name)
        return found

    def lost_last_append(self) -> bool:
        """Whether the file that grew last is shorter again. It says so once."""
        if self._last_append:
            name, end = self._last_append
            if self.sizes([name]).get(name, end) < end:
                self._last_append = None
                return True
        return False

    def release(self, name: str, copies: Sequence[IndexRow]) -> None:
        """Free the frames of dead copies where they lie."""
        with suppress(FileNotFoundError), closing(self.open(name, "write")) as file:
            for row in copies:
                file.release(row.body_offset, row.end - row.body_offset)

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            self.filesystem.remove(self.path / name)
        self.filesystem.sync_folder(self.path)

    def publish(self, partial: str, name: str) -> None:
        try:
            publish(self.filesystem, self.path / partial, self.path / name)
        except OSError:
            with suppress(OSError):
                self.remove([name])
            raise

    def probe(self) -> None:
        """See whether the volume can sync again."""
        try:
            replace_file(self.filesystem, self.path / _PROBE, [b"\n"])
            self.remove([_PROBE])
        except OSError as error:
            if error.errno != errno.ENOSPC:  # a full volume must open, so that drops can empty it
                raise

    def head(self, copy: Copy) -> bytes:
        """What a large copy's file starts with."""
        return b"".join(self._encode([copy_entry(copy)], 0)[0])

    def append(
        self,
        name: str,
        entries: Sequence[Entry],
        end: int,
        check_room: Callable[[], None] = lambda: None,
    ) -> list[tuple[int, int]]:
        """Durably add all of the records or none. Returns the offsets of each head and body.

        `end` is the least size that the file should have, and 0 makes a new one.
        """
        check_room()
        bulk = sum(len(body) for _, body in entries) >= _BULK_BYTES_MIN
        with closing(self.open(name, "write" if end else "create", bulk)) as file:
            start = file.size_bytes()
            if start < end:  # new records would lie where a reader expects frames
                raise OSError(errno.EIO, f"{name} has been cut short")
            pieces, offsets = self._encode(entries, start)
            try:
                file.write(start, pieces)
                check_room()
                file.sync()
                if not end:
                    self.filesystem.sync_folder(self.path)
            except OSError:
                with suppress(OSError):
                    file.truncate(start)
                    file.sync()
                raise
        self._last_append = name, start + sum(map(len, pieces))
        return offsets

    def note(self, name: str, entries: Sequence[Entry], end: int) -> list[tuple[int, int]]:
        """Append, unless the file has gone or is shorter than `end`."""
        return self.append(name, entries, end) if self.sizes([name]).get(name, 0) >= end else []

    def scan(self, name: str, start: int = 0) -> Replayed:
        with closing(self.open(name)) as file:
            # What a killed process wrote may be only in memory, and is about to be relied on.
            file.sync()
            shared = segment_number(name) != OWN_FILE and start == 0
            read = envelope.reader(file.read(0, file.size_bytes())) if shared else file.read
            return self.replay(name, read, start)

    def load(self, name: str) -> list[tuple[LabelledRow, bytes]]:
        """The live copies of a segment, with their frames."""
        data = read_file(self.filesystem, self.path / name)
        live = self.replay(name, envelope.reader(data)).live
        return [(one, data[one.row.body_offset : one.row.end]) for one in live]

    def replay(self, name: str, read: Read, start: int = 0) -> Replayed:
        """It passes over damage, and leaves out a small copy that is torn or damaged."""
        segment, where, offset = segment_number(name) or OWN_FILE, self.path / name, start
        live, unsound_bytes = dict[int, LabelledRow](), dict[int, int]()
        notes, sound_bytes = list[tuple[int, Note]](), 0
        while record := envelope.next_record(read, offset, where):
            offset, found = record.end, record.payload
            if self._cluster not in (None, record.cluster):
                continue
            sound_bytes += record.end - record.offset
            if isinstance(found, CopyRecord):
                sizes, label = (found.size_bytes, found.model_bytes), wire_label(found.label)
                copy = Copy(0, found.blob, found.generation, *sizes, label)
                row = index_row(copy, segment, record.offset, record.end)
                wanted = range(blocks.block_count(row.size_bytes))
                if segment == OWN_FILE or _sound(read, row, wanted):
                    live[record.offset], offset = LabelledRow(row, label), row.end
                    sound_bytes += row.end - record.end
                else:
                    unsound_bytes[record.offset] = row.end - record.end
            elif found.head_offset < start:
                notes.append((record.offset, found))
            elif isinstance(found, DropNote):
                live.pop(found.head_offset, None)
                sound_bytes += unsound_bytes.pop(found.head_offset, 0)
            elif old := live.get(found.head_offset):
                label = wire_label(found.label)
                row = old.row.labelled(label)._replace(label_offset=record.offset)
                live[found.head_offset] = LabelledRow(row, label)
        return Replayed(list(live.values()), notes, sound_bytes)

    def label(self, row: IndexRow) -> Label | None:
        """None if it is damaged."""
        with suppress(FileNotFoundError), closing(self.open(row.file)) as file:
            if record := envelope.record_at(file.read, row.label_offset, self.path / row.file):
                # A full state folder may have kept a later label out of the index.
                own = self.replay(row.file, file.read).live if row.segment == OWN_FILE else []
                return own[0].label if own else wire_label(record.payload.label)
        return None

    def verify(self, row: IndexRow, wanted: range) -> bool:
        """Check some blocks, and with the first the records that describe them."""
        heads = {row.head_offset, row.label_offset} if wanted.start == 0 else set()
        try:
            with closing(self.open(row.file)) as file:
                described = all(envelope.record_at(file.read, at, row.file) for at in heads)
                return described and _sound(file.read, row, wanted)
        except OSError as error:
            if is_damage(error):
                return False
            raise

    def _encode(
        self, entries: Sequence[Entry], offset: int
    ) -> tuple[list[Bytes], list[tuple[int, int]]]:
        assert self._cluster
        pieces, offsets = list[Bytes](), []
        for payload, body in entries:
            head = envelope.encode(self._cluster, offset, payload)
            pieces += head, body
            offsets.append((offset, body_offset := offset + len(head)))
            offset = body_offset + len(body)
        return pieces, offsets


def is_damage(error: OSError) -> bool:
    """Whether a failed read speaks of the copy, and not of this process."""
    return error.errno in (errno.ENOENT, errno.EIO, errno.EBADMSG)


def read_block(read: Read, row: IndexRow, index: int) -> memoryview:
    size_bytes = blocks.frame_bytes(row.size_bytes, index)
    return blocks.unseal(
        row.blob, index, read(row.body_offset + index * blocks.FRAME_BYTES, size_bytes)
    )


def _sound(read: Read, row: IndexRow, wanted: range) -> bool:
    try:
        for index in wanted:
            read_block(read, row, index)
    except CorruptError:
        return False
    return True
