"""All of a datanode's file access, so that a simulation can put a forgetful disk in its place.

Every call may block, apart from `File.read_cached`, and so belongs in a thread.
"""

import errno
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from tiger.durable import Names, publishing
from tiger.errors import FullError, TigerError, UnavailableError
from tiger.wire.blocks import Bytes
from tiger.wire.service import FileRange

Mode = Literal["read", "write", "create"]
PAGE_BYTES = 4096
PARTIAL = ".partial"


class Space(NamedTuple):
    total_bytes: int
    free_bytes: int


class OpenFile(Protocol):
    def size_bytes(self) -> int: ...

    def read(self, offset: int, size_bytes: int) -> bytes:
        """Short only at the end of the file."""

    def read_cached(self, offset: int, size_bytes: int) -> bytes | bytearray | None:
        """All of the bytes if they are in memory, or else None."""

    def stage(self, offset: int, size_bytes: int) -> bytes | FileRange:
        """Make a range ready to send without waiting for the disk."""

    def write(self, offset: int, pieces: Sequence[Bytes]) -> None: ...

    def truncate(self, size_bytes: int) -> None: ...

    def release(self, offset: int, size_bytes: int) -> None:
        """Give back the space of a range, if the filesystem can. That needs no free space."""

    def sync(self) -> None: ...

    def close(self) -> None:
        """A file also closes when its last reference goes."""


class Filesystem(Names, Protocol):
    def open(self, path: Path, mode: Mode = "read", bulk: bool = False) -> OpenFile:
        """`create` makes a file, or empties one. `bulk` writes are long, and are not cached."""

    def names(self, folder: Path) -> list[str]: ...

    def size_bytes(self, path: Path) -> int: ...

    def device(self, path: Path) -> int:
        """The same for all paths on one filesystem."""

    def stamp(self, folder: Path) -> object:
        """Changes when the folder is replaced, or gains or loses a file. It reads no listing."""

    def make_folder(self, folder: Path) -> None:
        """Durably, with its parents."""

    def link(self, path: Path, target: Path) -> None:
        """Durably. It takes the place of another link, or of an empty folder."""

    def sync_all(self, path: Path) -> None:
        """Leave a file's filesystem with nothing to write later, which would wake its disk."""

    def space(self, folder: Path) -> Space: ...


def read_file(filesystem: Filesystem, path: Path) -> bytes:
    with closing(filesystem.open(path)) as file:
        return file.read(0, file.size_bytes())


def replace_file(filesystem: Filesystem, path: Path, pieces: Iterable[bytes]) -> int:
    """After a crash the file is wholly old or wholly new. Returns its size."""
    partial, size_bytes = path.with_name(path.name + PARTIAL), 0
    with publishing(filesystem, partial, path), closing(filesystem.open(partial, "create")) as file:
        for piece in pieces:
            file.write(size_bytes, [piece])
            size_bytes += len(piece)
        file.sync()
    return size_bytes


def explain(error: OSError, where: object) -> TigerError:
    kind = FullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else UnavailableError
    return kind(f"{where}: {error.strerror or error}")
