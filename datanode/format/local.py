"""The machine's own filesystem."""

import ctypes
import errno
import fcntl
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from datanode.format.filesystem import PAGE_BYTES, Mode, OpenFile, Space
from tiger.durable import LocalNames, sync_folder
from tiger.wire.blocks import Bytes
from tiger.wire.service import FileRange

_FLAGS = {"read": os.O_RDONLY, "write": os.O_RDWR, "create": os.O_RDWR | os.O_CREAT | os.O_TRUNC}
_PUNCH_HOLE = 0x03
"""FALLOC_FL_PUNCH_HOLE, with FALLOC_FL_KEEP_SIZE."""
_LIBC = ctypes.CDLL(None)


class LocalFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._file = os.fdopen(descriptor, "rb", buffering=0)

    def size_bytes(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, offset: int, size_bytes: int) -> bytes:
        data = os.pread(self._descriptor, size_bytes, offset)
        # A read stops short of a bad sector, and only the next one reports it.
        if 0 < len(data) < size_bytes:
            data += self.read(offset + len(data), size_bytes - len(data))
        return data

    if sys.platform == "linux":

        def read_cached(self, offset: int, size_bytes: int) -> bytearray | None:
            data = bytearray(size_bytes)
            try:
                read_bytes = os.preadv(self._descriptor, (data,), offset, os.RWF_NOWAIT)
            except OSError:
                return None
            return data if read_bytes == size_bytes else None

        def stage(self, offset: int, size_bytes: int) -> bytes | FileRange:
            # Sending to nowhere fills the page cache and copies nothing.
            with Path(os.devnull).open("wb", buffering=0) as nowhere:
                if os.sendfile(nowhere.fileno(), self._descriptor, offset, size_bytes) < size_bytes:
                    return self.read(offset, size_bytes)
            return FileRange(self._file, offset, size_bytes)

        def release(self, offset: int, size_bytes: int) -> None:
            span = ctypes.c_int64(offset), ctypes.c_int64(size_bytes)
            _LIBC.fallocate(self._descriptor, _PUNCH_HOLE, *span)

        def sync(self) -> None:
            os.fdatasync(self._descriptor)

    else:

        def read_cached(self, offset: int, size_bytes: int) -> bytearray | None:
            return None

        def stage(self, offset: int, size_bytes: int) -> bytes | FileRange:
            return self.read(offset, size_bytes)

        def release(self, offset: int, size_bytes: int) -> None:
            pass

        def sync(self) -> None:
            os.fsync(self._descriptor)

    def write(self, offset: int, pieces: Sequence[Bytes]) -> None:
        data = memoryview(b"".join(pieces))
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            offset, data = offset + written, data[written:]

    def truncate(self, size_bytes: int) -> None:
        os.ftruncate(self._descriptor, size_bytes)

    def close(self) -> None:
        self._descriptor = -1
        self._file.close()

    __del__ = close


class BulkFile(LocalFile):
    """Whole pages bypass the page cache, which is faster and leaves it to files that are read."""

    def write(self, offset: int, pieces: Sequence[Bytes]) -> None:
        data = _aligned(pieces, offset)
        start = -offset % PAGE_BYTES
        stop = start + len(data[start:]) // PAGE_BYTES * PAGE_BYTES
        super().write(offset, [data[:start]])
        start += self._write_direct(offset + start, data[start:stop])
        super().write(offset + start, [data[start:]])

    def _write_direct(self, offset: int, pages: memoryview) -> int:
        """Some filesystems refuse. A plain write of the rest then succeeds, or gives the reason."""
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))
            return os.pwrite(self._descriptor, pages, offset)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return 0
        finally:
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)


def _aligned(pieces: Sequence[Bytes], offset: int) -> memoryview:
    """The pieces joined, at an address that lies in its page as the offset does."""
    room = np.empty(sum(map(len, pieces)) + PAGE_BYTES, np.uint8)
    view = room.data
    start = end = (offset - room.ctypes.data) % PAGE_BYTES
    for piece in pieces:
        view[end : (end := end + len(piece))] = piece
    return view[start:end]


class LocalFilesystem(LocalNames):
    def open(self, path: Path, mode: Mode = "read", bulk: bool = False) -> OpenFile:
        descriptor = os.open(path, _FLAGS[mode], 0o600)
        return BulkFile(descriptor) if bulk else LocalFile(descriptor)

    def names(self, folder: Path) -> list[str]:
        return os.listdir(folder)  # noqa: PTH208 - a Path for each of a million files is slow

    def size_bytes(self, path: Path) -> int:
        return path.stat().st_size

    def device(self, path: Path) -> int:
        return path.stat().st_dev

    def stamp(self, folder: Path) -> object:
        found = folder.stat()
        return found.st_dev, found.st_ino, found.st_ctime_ns

    def make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self.make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            sync_folder(folder.parent)

    def link(self, path: Path, target: Path) -> None:
        if path.resolve() != target.resolve():
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            self.remove(path)
            path.symlink_to(target)
            sync_folder(path.parent)

    def sync_all(self, path: Path) -> None:
        with closing(LocalFile(descriptor := os.open(path, os.O_RDONLY))):
            _LIBC.syncfs(descriptor)

    def space(self, folder: Path) -> Space:
        found = os.statvfs(folder)
        return Space(found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize)
