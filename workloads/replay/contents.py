"""What a replay writes, and which of its writes a read may rightly return."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

# A prime, so that two blocks in each other's place never hold the same bytes.
_PERIOD_BYTES = 1_048_573


@cache
def _noise() -> bytes:
    return np.random.default_rng(0).bytes(_PERIOD_BYTES) * 2


@dataclass(eq=False)
class Version:
    """One write of a file. Its bytes follow from `seed`, so they need not be kept."""

    seed: str
    size_bytes: int | None
    """None stands for a delete, or for the time before the first write."""
    replaces: "list[Version]" = field(default_factory=list)
    finished: bool = False
    following: "Version | None" = None

    def chunks(self, length: int | None = None) -> Iterator[bytes]:
        size_bytes = self.size_bytes or 0
        size_bytes = size_bytes if length is None else min(length, size_bytes)
        start = xxh3_64_intdigest(self.seed.encode()) % _PERIOD_BYTES
        for done in range(0, size_bytes, _PERIOD_BYTES):
            yield _noise()[start : start + min(_PERIOD_BYTES, size_bytes - done)]

    def digest(self, length: int | None) -> int | None:
        if self.size_bytes is None:
            return None
        digest = xxh3_64()
        for chunk in self.chunks(length):
            digest.update(chunk)
        return digest.intdigest()


class PossibleVersions:
    """The versions of one file that the cluster may hold now.

    Writes that overlap may commit in either order. So a version is ruled out only once a write
    that began after it had finished has itself succeeded.
    """

    def __init__(self, name: str, size_bytes: int | None) -> None:
        self.name, self._count = name, 0
        self.possible = [Version(name, size_bytes, finished=True)]

    @property
    def newest(self) -> Version:
        return self.possible[-1]

    def begin(self, size_bytes: int | None) -> Version:
        self._count += 1
        finished = [version for version in self.possible if version.finished]
        version = Version(f"{self.name}\n{self._count}", size_bytes, finished)
        self.newest.following = version
        self.possible.append(version)
        return version

    def finish(self, version: Version, *, succeeded: bool) -> None:
        """A write that failed may have committed all the same."""
        if succeeded:
            replaced = set(version.replaces)
            self.possible = [other for other in self.possible if other not in replaced]
        version.finished, version.replaces = True, []


def and_since(possible: list[Version]) -> Iterator[Version]:
    """What was possible when a read began, likeliest first, and what has been written since."""
    yield from reversed(possible)
    version = possible[-1]
    while version.following:
        version = version.following
        yield version
