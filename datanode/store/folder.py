"""The files on one volume. Everything here blocks.

Each file is a log that stands alone: copies, and after them any notes that drop or relabel them.
Small copies share a segment, and a large one has a file of its own.
"""

import errno
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from datanode.format import records
from datanode.format.filesystem import PARTIAL, Filesystem, Mode, OpenFile, read_file, replace_file
from datanode.format.records import COPY, DROP, LABEL, Read, StoredRecord
from datanode.store.table import OWN_FILE, IndexRow
from tiger.durable import publish
from tiger.errors import CorruptError
from tiger.wire import blocks
from tiger.wire.messages import Copy, Label, file_key

Entry = tuple[int, Sequence[Any], bytes]
"""The kind, fields and body of a record to write."""

_PROBE = "probe" + PARTIAL


class LabelledRow(NamedTuple):
    row: IndexRow
    label: Label


def copy_entry(copy: Copy, body: bytes = b"") -> Entry:
    return COPY, copy[1:], body


def label_entry(row: IndexRow, label: Label) -> Entry:
    return LABEL, (row.head_offset, label), b""


def drop_entry(row: IndexRow) -> Entry:
    return DROP, (row.head_offset,), b""


def index_row(copy: Copy, segment: int, head_offset: int, body_offset: int) -> IndexRow:
    _, blob, generation, size_bytes, model_bytes, label = copy
    described = blob, generation, size_bytes, model_bytes, file_key(label.name), label.version
    return IndexRow._make((*described, head_offset, segment, head_offset, body_offset, False))


def segment_number(name: str) -> int | None:
    """`OWN_FILE` for a large copy, and None for a file that holds no copies."""
    stem, _, suffix = name.partition(".")
    if suffix == "segment" and stem.isdecimal():
        return int(stem)
    return OWN_FILE if suffix == "blob" and stem.replace("-", "", 1).isdecimal() else None


class VolumeFolder:
    def __init__(self, filesystem: Filesystem, path: Path, cluster: bytes | None) -> None:
        """With no `cluster` it reads the records of any."""
        self.filesystem, self.path, self._cluster = filesystem, path, cluster

    def open(self, name: str, mode: Mode = "read") -> OpenFile:
        return self.filesystem.open(self.path / name, mode)

    def names(self) -> list[str]:
        return self.filesystem.names(self.path)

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
        return self._encode([copy_entry(copy)], 0)[0]

    def append(
        self, name: str, entries: Sequence[Entry], mode: Mode = "write"
    ) -> list[tuple[int, int]]:
        """Durably add all of the records or none. Returns the offsets of each head and body."""
        with closing(self.open(name, mode)) as file:
            start = file.size_bytes()
            data, offsets = self._encode(entries, start)
            try:
                file.write(start, [data])
                file.sync()
                if mode == "create":
                    self.filesystem.sync_folder(self.path)
            except OSError:
                with suppress(OSError):
                    file.truncate(start)
                    file.sync()
                raise
        return offsets

    def note(self, name: str, entries: Sequence[Entry], end: int) -> list[tuple[int, int]]:
        """Append, unless the file has gone or is shorter than `end`."""
        with suppress(FileNotFoundError):
            with closing(self.open(name)) as file:
                whole = file.size_bytes() >= end
            if whole:
                return self.append(name, entries)
        return []

    def scan(self, name: str, start: int = 0) -> tuple[list[LabelledRow], int]:
        """The live copies from an offset on, and the file's size."""
        with closing(self.open(name)) as file:
            # What a killed process wrote may be only in memory, and is about to be relied on.
            file.sync()
            size_bytes = file.size_bytes()
            shared = segment_number(name) != OWN_FILE and start == 0
            read = records.reader(file.read(0, size_bytes)) if shared else file.read
            return self.replay(name, read, start)[0], size_bytes

    def load(self, name: str) -> list[tuple[LabelledRow, bytes]]:
        """The live copies of a segment, with their frames."""
        data = read_file(self.filesystem, self.path / name)
        found, _ = self.replay(name, records.reader(data))
        return [(one, data[one.row.body_offset : one.row.end]) for one in found]

    def replay(self, name: str, read: Read, offset: int = 0) -> tuple[list[LabelledRow], int]:
        """The live copies, and how many bytes were understood.

        It passes over damage, and leaves out a small copy that is torn or damaged.
        """
        segment, where = segment_number(name) or OWN_FILE, self.path / name
        live, sound_bytes = dict[int, LabelledRow](), 0
        while record := records.next_record(read, offset, where):
            offset = record.end
            if self._cluster not in (None, record.cluster):
                continue
            sound_bytes += record.end - record.offset
            if record.kind != COPY:
                _apply_note(record, live)
                continue
            blob, generation, size_bytes, model_bytes, label = record.fields
            copy = Copy(0, blob, generation, size_bytes, model_bytes, Label(*label))
            row = index_row(copy, segment, record.offset, record.end)
            if segment == OWN_FILE or _sound(read, row, range(blocks.block_count(size_bytes))):
                live[record.offset], offset = LabelledRow(row, copy.label), row.end
                sound_bytes += row.end - record.end
        return list(live.values()), sound_bytes

    def label(self, row: IndexRow) -> Label | None:
        """None if it is damaged."""
        with suppress(FileNotFoundError), closing(self.open(row.file)) as file:
            if record := records.record_at(file.read, row.label_offset, self.path / row.file):
                return Label(*record.fields[-1])
        return None

    def verify(self, row: IndexRow, wanted: range) -> bool:
        """Check some blocks, and with the first the records that describe them."""
        heads = {row.head_offset, row.label_offset} if wanted.start == 0 else set()
        try:
            with closing(self.open(row.file)) as file:
                described = all(records.record_at(file.read, at, row.file) for at in heads)
                return described and _sound(file.read, row, wanted)
        except OSError as error:
            if is_damage(error):
                return False
            raise

    def _encode(self, entries: Sequence[Entry], offset: int) -> tuple[bytes, list[tuple[int, int]]]:
        assert self._cluster
        pack, pieces, offsets = msgpack.Packer().pack, [], []
        for kind, fields, body in entries:
            head = records.encode(self._cluster, offset, kind, pack(fields))
            pieces += [head, body]
            offsets.append((offset, offset + len(head)))
            offset += len(head) + len(body)
        return b"".join(pieces), offsets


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


def _apply_note(note: StoredRecord, live: dict[int, LabelledRow]) -> None:
    target = note.fields[0]
    if note.kind == DROP:
        live.pop(target, None)
    elif note.kind == LABEL and target in live:
        label = Label(*note.fields[1])
        row = live[target].row.labelled(label)
        live[target] = LabelledRow(row._replace(label_offset=note.offset), label)
