"""Downloads on their way to local files, which change only once they are whole and synced."""

import asyncio
import os
from collections.abc import AsyncIterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from tiger.durable import replacing, sync_folder

SMALL_AT_ONCE = 64
"""Each holds a descriptor until all are synced."""
_RUN_BYTES = 4 * 2**20


async def save_small(files: list[tuple[Path, bytes]]) -> Sequence[Exception | None]:
    return await asyncio.to_thread(_save_apart, files)


async def save_stream(path: Path, pieces: AsyncIterable[bytes]) -> None:
    """One run of pieces arrives while the last is written."""
    run, size_bytes, writing = list[bytes](), 0, None
    with replacing(path) as file:
        try:
            async for piece in pieces:
                run.append(piece)
                if (size_bytes := size_bytes + len(piece)) >= _RUN_BYTES:
                    if writing:
                        await asyncio.shield(writing)
                    writing = asyncio.get_running_loop().run_in_executor(None, _write, file, run)
                    run, size_bytes = [], 0
        finally:
            if writing:
                await writing
        file.writelines(run)


def _save_apart(files: list[tuple[Path, bytes]]) -> list[Exception | None]:
    """If they fail together each is tried alone, so that one fault fails one download."""
    try:
        _save_together(files)
    except (OSError, ValueError) as error:  # the second for a name that no file can have
        return [error] if len(files) == 1 else [_save_apart([one])[0] for one in files]
    return [None] * len(files)


def _save_together(files: list[tuple[Path, bytes]]) -> None:
    """All are on their way to the disk before the first sync, so later ones find little to do."""
    with ExitStack() as stack:
        opened = [stack.enter_context(replacing(path, sync=False)) for path, _ in files]
        for file, (_, data) in zip(opened, files, strict=True):
            _write(file, [data])
        for file in opened:
            os.fsync(file.fileno())
    for folder in {path.parent for path, _ in files}:
        sync_folder(folder)


def _write(file: BinaryIO, pieces: list[bytes]) -> None:
    file.writelines(pieces)
    file.flush()
    if hasattr(os, "posix_fadvise"):  # which starts the disk on it, and frees what has got there
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
