"""Files that appear whole or not at all, and folders that one process holds."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from tiger.errors import ConflictError, InputError


class Names(Protocol):
    """The part of a filesystem that a replacement needs. A simulation can stand in for it."""

    def rename(self, old: Path, new: Path) -> None: ...

    def remove(self, path: Path) -> None:
        """A file that is absent is no error."""

    def sync_folder(self, folder: Path) -> None: ...


class LocalNames:
    def rename(self, old: Path, new: Path) -> None:
        old.replace(new)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def sync_folder(self, folder: Path) -> None:
        sync_folder(folder)


def publish(names: Names, partial: Path, path: Path, *, sync: bool = True) -> None:
    """Put a file that is already written and synced in the place of `path`."""
    names.rename(partial, path)
    if sync:
        names.sync_folder(path.parent)


@contextmanager
def publishing(names: Names, partial: Path, path: Path, *, sync: bool = True) -> Iterator[None]:
    """The block writes and syncs `partial`, which is then published, or removed on failure."""
    try:
        yield
        publish(names, partial, path, sync=sync)
    except BaseException:
        with suppress(OSError):
            names.remove(partial)
        raise


@contextmanager
def replacing(path: Path, mode: int = 0o666, *, sync: bool = True) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once the bytes are written and synced."""
    partial = path.with_name(f".tiger-{secrets.token_hex(8)}")
    try:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    with publishing(LocalNames(), partial, path, sync=sync), os.fdopen(descriptor, "wb") as file:
        yield file
        if sync:
            file.flush()
            os.fsync(descriptor)


def output_file(path: Path) -> AbstractContextManager[BinaryIO]:
    """A result that a user asked for. It can be made again, so it is not worth a sync."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: no such folder as {path.parent}")
    if not path.exists():
        return replacing(path.resolve(), sync=False)
    if path.is_file():
        return replacing(path.resolve(), path.stat().st_mode & 0o777, sync=False)
    return path.open("wb")  # a device or a pipe must be written to, not replaced


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(folder: Path, name: str = "lock") -> Iterator[int]:
    """Hold a folder until the descriptor that this gives is closed, as it is at death."""
    with (folder / name).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"{folder} is in use by another process") from None
        yield lock.fileno()
