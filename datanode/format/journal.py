"""A file of records in a state folder, which is appended to or replaced whole."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from datanode.format import envelope
from datanode.format.filesystem import Filesystem, explain, replace_file
from tiger.errors import CorruptError


class StateJournal:
    """Each record is synced before the next is written, so only the last can be torn."""

    def __init__(self, filesystem: Filesystem, path: Path, cluster: bytes) -> None:
        self.path = path
        self.outdated = False
        """Whether it was loaded from an earlier format."""
        self.fault = ""
        """Why the last write failed. Only `rewrite` may follow one that did."""
        self._filesystem, self._cluster = filesystem, cluster
        self._end = 0

    def load(self) -> Iterator[Any]:
        """Cuts off a torn end. Other damage is a `CorruptError`, after the sound records."""
        with closing(self._filesystem.open(self.path, "write")) as file:
            # What a killed process wrote may be only in memory, and is about to be acted on.
            file.sync()
            self._filesystem.sync_folder(self.path.parent)
            self._end, damaged = 0, False
            while record := envelope.next_record(file.read, self._end, self.path):
                damaged |= record.offset > self._end
                self.outdated |= record.version < envelope.FORMAT
                yield record.payload
                self._end = record.end
            if damaged:
                raise CorruptError(f"{self.path} is damaged")
            if self._end < file.size_bytes():
                file.truncate(self._end)
                file.sync()

    def append(self, payloads: Iterable[Struct]) -> None:
        with self._writing(), closing(self._filesystem.open(self.path, "write")) as file:
            for record in self._records(payloads, self._end):
                file.write(self._end, [record])
                file.sync()
                self._end += len(record)

    def rewrite(self, payloads: Iterable[Struct]) -> None:
        with self._writing():
            self._end = replace_file(self._filesystem, self.path, self._records(payloads, 0))

    def free_bytes(self) -> int:
        return self._filesystem.space(self.path.parent).free_bytes

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.fault = str(fault := explain(error, self.path))
            raise fault from None
        self.fault = ""

    def _records(self, payloads: Iterable[Struct], offset: int) -> Iterator[bytes]:
        for payload in payloads:
            record = envelope.encode(self._cluster, offset, payload)
            offset += len(record)
            yield record
