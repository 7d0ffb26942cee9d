"""Rows that a coding round will want again. A commit that changes one has it forgotten.

Outside an edit they may be one commit behind the database, so lookups have `recent` instead.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from master.catalogue.records import Blob, File
from master.catalogue.view import View

Key = TypeVar("Key")
Found = TypeVar("Found")

_ROWS_MAX = 100_000


class Memo:
    def __init__(self) -> None:
        self._blobs: dict[int, Blob] = {}
        self._files: dict[str, File] = {}

    def remember(self, blob: Blob, file: File) -> None:
        """They must have been read since the last await."""
        if len(self._blobs) < _ROWS_MAX:
            self._blobs[blob.id], self._files[file.name] = blob, file

    def forget(self, blobs: Iterable[int], names: Iterable[str]) -> None:
        for blob in blobs if self._blobs else ():
            self._blobs.pop(blob, None)
        for name in names if self._files else ():
            self._files.pop(name, None)

    def clear(self) -> None:
        self._blobs, self._files = {}, {}

    def known_blobs(self, ids: Iterable[int]) -> dict[int, Blob]:
        return {blob: self._blobs[blob] for blob in ids if blob in self._blobs}

    def blobs(self, view: View, ids: Iterable[int]) -> dict[int, Blob]:
        """In order of id, and without the damaged."""
        return _found(self._blobs, view, view.blobs, sorted(ids))

    def files(self, view: View, names: Iterable[str]) -> dict[str, File]:
        return _found(self._files, view, view.files, list(names))


def _found(
    known: dict[Key, Found],
    view: View,
    read: Callable[[list[Key]], dict[Key, Found]],
    keys: list[Key],
) -> dict[Key, Found]:
    fresh, _ = view.apart(read, [key for key in keys if key not in known])
    return {key: row for key in keys if (row := known.get(key) or fresh.get(key))}
