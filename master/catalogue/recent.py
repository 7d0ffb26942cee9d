"""The rows of files that were lately looked up, since a few files draw most reads."""

from collections import OrderedDict
from collections.abc import Iterable

from master.catalogue.records import Blob, File
from master.catalogue.versions import files_at
from master.catalogue.view import View
from tiger.errors import TigerError
from tiger.wire.messages import Position
from tiger.wire.versions import OLD

WithParts = tuple[File, list[Blob]]

_KEPT_BYTES_MAX = 64 * 2**20
_ROW_BYTES, _METADATA_ITEM_BYTES = 800, 120
"""What Python takes for each, apart from its text."""


class Recent:
    def __init__(self) -> None:
        self._kept = OrderedDict[str, WithParts]()
        self._kept_bytes = 0

    def find(self, view: View, known: Position, names: list[str]) -> dict[str, WithParts]:
        """`known` is the last commit whose changes have been forgotten here."""
        kept = self._kept
        found = {name: kept[name] for name in names if name in kept}
        fresh = read_with_parts(view, [name for name in names if name not in kept])
        # A commit lands before this thread hears of it, and a deposed master never hears.
        if found and view.last_commit() != known:
            return read_with_parts(view, names)
        self._keep(fresh)
        return found | fresh

    def forget(self, names: Iterable[str]) -> None:
        for name in self._kept.keys() & names if self._kept else ():
            self._kept_bytes -= _size_bytes(*self._kept.pop(name))

    def _keep(self, found: dict[str, WithParts]) -> None:
        for name, rows in found.items():
            if not name.startswith(OLD):  # an address moves from row to row
                self._kept[name] = rows
                self._kept_bytes += _size_bytes(*rows)
        while self._kept_bytes > _KEPT_BYTES_MAX:
            self._kept_bytes -= _size_bytes(*self._kept.popitem(last=False)[1])


def _size_bytes(file: File, parts: list[Blob]) -> int:
    size_bytes = (_ROW_BYTES + len(file.name)) * (1 + len(parts))
    for key, value in file.metadata.items():
        size_bytes += _METADATA_ITEM_BYTES + len(key) + len(value)
    return size_bytes


def read_with_parts(view: View, names: list[str]) -> dict[str, WithParts]:
    """A commit may land between the two queries; then the files are simply read again."""
    while True:
        files = files_at(view, names)
        blobs = view.blobs({blob for file in files.values() for blob in file.blobs})
        try:
            return {name: (file, file.parts(blobs)) for name, file in files.items()}
        except TigerError:
            if files_at(view, names) == files:
                raise
