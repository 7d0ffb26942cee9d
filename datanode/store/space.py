"""The free space of a filesystem, which volumes may share, and what writes must leave of it."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from datanode.format.filesystem import Space
from tiger.units import format_bytes

_SEGMENT_BYTES_MAX = 32 * 2**20
_OTHERS_BYTES_MAX = 2**30


class FreeSpace:
    def __init__(self, space: Space, has_others: bool = False) -> None:
        """`has_others` says that a state folder or the cluster's own is on it too."""
        self.space, self.has_others = space, has_others
        self._claimed_bytes = 0

    @property
    def segment_bytes(self) -> int:
        return min(_SEGMENT_BYTES_MAX, self.space.total_bytes // 32)

    @property
    def spare_bytes(self) -> int:
        """What is left once a segment can be compacted, and the others can grow."""
        others_bytes = min(_OTHERS_BYTES_MAX, self.space.total_bytes // 4) * self.has_others
        return self.space.free_bytes - self.segment_bytes - others_bytes

    @contextmanager
    def claiming(
        self, size_bytes: int, measure: Callable[[], None]
    ) -> Iterator[Callable[[], None]]:
        """Gives a check that blocks, to make before a write and again after it.

        The first allows for the writes ahead of this one, and the second catches other processes'.
        """
        self._claimed_bytes += size_bytes
        needed_bytes = self._claimed_bytes

        def check() -> None:
            nonlocal needed_bytes
            measure()
            if self.spare_bytes < needed_bytes:
                left = format_bytes(max(self.spare_bytes, 0))
                raise OSError(errno.ENOSPC, f"its filesystem has only {left} to spare")
            needed_bytes = 0

        try:
            yield check
        finally:
            self._claimed_bytes -= size_bytes


class FreeSpaces(dict[int, FreeSpace]):
    """By device."""

    def __missing__(self, device: int) -> FreeSpace:
        return self.setdefault(device, FreeSpace(Space(0, 0)))
