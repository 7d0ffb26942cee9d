"""Makes sure that a folder is the right volume, and as this process left it. It all blocks."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from datanode.format.filesystem import Space
from datanode.format.marker import Marker, check_marker, read_marker, write_marker
from datanode.store.folder import VolumeFolder
from datanode.store.space import FreeSpace, FreeSpaces

Result = TypeVar("Result")


class FolderGuard:
    """An old copy of a volume differs in its list of files, or else lacks the last append."""

    def __init__(self, expected: Marker, folder: VolumeFolder, spaces: FreeSpaces) -> None:
        self.expected, self._folder, self._spaces = expected, folder, spaces
        self._filesystem, self._path = folder.filesystem, folder.path
        self.free = FreeSpace(Space(0, 0))
        self.device: int | None = None
        self.disturbed = False
        """Whether something else has changed the folder since it was last listed."""
        self._stamp: object = None

    def identify(self) -> Marker:
        marker = read_marker(self._filesystem, self._path)
        check_marker(marker, self.expected, self._path)
        return marker

    def examine(self) -> Marker:
        marker = self.identify()
        self.device = self._filesystem.device(self._path)
        self.free = self._spaces[self.device]
        self.glance()
        self.disturbed |= self._folder.lost_last_append()
        return marker

    def glance(self) -> None:
        """It looks only at the folder itself, which the kernel answers from memory."""
        self._compare()
        self.measure()

    def measure(self) -> None:
        with suppress(OSError):
            self.free.space = self._filesystem.space(self._path)

    def names(self) -> list[str]:
        self._stamp, self.disturbed = self._filesystem.stamp(self._path), False
        return self._folder.names()

    def change(self, call: Callable[..., Result], *arguments: object) -> Result:
        self.identify()
        self._compare()
        try:
            return call(*arguments)
        finally:
            with suppress(OSError):  # which must not fail a write that has succeeded
                self._stamp = self._filesystem.stamp(self._path)
            self.measure()

    def renew_marker(self) -> None:
        with suppress(OSError):  # the old one is sound, and serves until the next start
            write_marker(self._filesystem, self._path, self.expected)

    def _compare(self) -> None:
        self.disturbed |= self._filesystem.stamp(self._path) != self._stamp
