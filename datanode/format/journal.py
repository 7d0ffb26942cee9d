"""A file of events in a state folder: a checkpoint, and then what has happened since."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from datanode.format import records
from datanode.format.filesystem import Filesystem, replace_file
from tiger.errors import CorruptError
from tiger.wire.codec import pack

Event = Sequence[Any]

_RECORD_EVENTS = 64


class StateJournal:
    """Each record is synced before the next is written, so only the last can be torn."""

    def __init__(self, filesystem: Filesystem, path: Path, cluster: bytes) -> None:
        self.path = path
        self._filesystem, self._cluster = filesystem, cluster
        self._end = 0

    def load(self) -> Iterator[Event]:
        """Cuts off a torn end. Damage before a sound record is a `CorruptError`."""
        with closing(self._filesystem.open(self.path, "write")) as file:
            # What a killed process wrote may be only in memory, and is about to be acted on.
            file.sync()
            self._filesystem.sync_folder(self.path.parent)
            self._end = 0
            while record := records.next_record(file.read, self._end, self.path):
                if record.offset > self._end:
                    raise CorruptError(f"{self.path} is damaged at byte {self._end}")
                yield from record.fields
                self._end = record.end
            if self._end < file.size_bytes():
                file.truncate(self._end)
                file.sync()

    def append(self, events: Sequence[Event]) -> None:
        """After a failure, only `rewrite` may follow."""
        with closing(self._filesystem.open(self.path, "write")) as file:
            for record in self._records(events, self._end):
                file.write(self._end, [record])
                file.sync()
                self._end += len(record)

    def rewrite(self, events: Sequence[Event]) -> None:
        self._end = replace_file(self._filesystem, self.path, self._records(events, 0))

    def _records(self, events: Sequence[Event], offset: int) -> Iterator[bytes]:
        for start in range(0, len(events), _RECORD_EVENTS):
            payload = pack(events[start : start + _RECORD_EVENTS])
            record = records.encode(self._cluster, offset, records.STATE, payload)
            offset += len(record)
            yield record
