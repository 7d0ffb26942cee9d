"""Gets files off volumes with no master and no state folder. It changes nothing on them."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from datanode.format.envelope import Read, cluster_tag
from datanode.format.filesystem import Filesystem, OpenFile
from datanode.format.marker import read_marker
from datanode.format.rows import IndexRow, segment_number
from datanode.store.folder import VolumeFolder, read_block
from tiger.client.paths import local_path
from tiger.durable import replacing
from tiger.errors import ConflictError, CorruptError, InputError, TigerError
from tiger.progress import Progress, unwatched
from tiger.wire import blocks
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import Label

_SECTOR_BYTES = 4096


class _Part(NamedTuple):
    folder: VolumeFolder
    row: IndexRow
    label: Label


@dataclass
class Extracted:
    files: int = 0
    size_bytes: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    """By name, why a file was not written."""
    damaged: list[str] = field(default_factory=list)
    """Stored files with bytes that no record accounts for, which may have been copies."""


def extract(
    filesystem: Filesystem,
    volumes: Sequence[Path],
    target: Path,
    prefix: str = "",
    progress: Progress = unwatched,
) -> Extracted:
    """Write the newest version of each file whole, or not at all. No file is overwritten."""
    result, files = Extracted(), defaultdict(list)
    for folder in _folders(filesystem, volumes):
        for part in _parts(folder, result.damaged):
            if part.label.name.startswith(prefix) and not part.label.name.startswith(HIDDEN):
                files[part.label.name].append(part)
    for done, (name, parts) in enumerate(files.items()):
        try:
            result.size_bytes += _write(local_path(target, name), _newest(parts))
            result.files += 1
        except TigerError as error:
            result.failed[name] = str(error)
        except OSError as error:
            result.failed[name] = f"{error.filename or target}: {error.strerror}"
        progress(done / len(files))
    return result


def _folders(filesystem: Filesystem, volumes: Sequence[Path]) -> list[VolumeFolder]:
    """A volume whose marker is lost is read all the same."""
    folders, clusters = [], set()
    for path in volumes:
        try:
            clusters.add(cluster := cluster_tag(read_marker(filesystem, path).cluster_id))
            folders.append(VolumeFolder(filesystem, path, cluster))
        except ConflictError:
            if all(segment_number(name) is None for name in filesystem.names(path)):
                raise InputError(f"{path} is not a volume; try DIR/nodes/N/volumes/I") from None
            folders.append(VolumeFolder(filesystem, path, None))
    if len(clusters) > 1:
        raise InputError("the volumes belong to different clusters")
    return folders


def _parts(folder: VolumeFolder, damaged: list[str]) -> Iterator[_Part]:
    for name in sorted(folder.names()):
        if segment_number(name) is not None:
            try:
                with closing(folder.open(name)) as file:
                    found, _, sound_bytes = folder.replay(name, _forgiving(file))
                    whole = sound_bytes == file.size_bytes()
            except OSError:
                found, whole = [], False
            if not whole:
                damaged.append(str(folder.path / name))
            yield from (_Part(folder, *one) for one in found)


def _forgiving(file: OpenFile) -> Read:
    """Sectors that cannot be read come back as zeros, which then fail their checksums."""

    def read(offset: int, size_bytes: int) -> bytes:
        with suppress(OSError):
            return file.read(offset, size_bytes)
        size_bytes = max(min(size_bytes, file.size_bytes() - offset), 0)
        if size_bytes <= _SECTOR_BYTES:
            return bytes(size_bytes)
        half = size_bytes // 2
        return read(offset, half) + read(offset + half, size_bytes - half)

    return read


def _newest(parts: list[_Part]) -> list[list[_Part]]:
    """The copies of each part, in order."""
    version = max(part.label.version for part in parts)
    by_offset = defaultdict(list)
    for part in parts:
        if part.label.version == version and (part.row.size_bytes or not part.label.file_bytes):
            by_offset[part.label.offset_bytes].append(part)
    ordered, size_bytes = [], 0
    while copies := by_offset.pop(size_bytes, None):
        ordered.append(copies)
        size_bytes += copies[0].row.size_bytes
    if not ordered or size_bytes != ordered[0][0].label.file_bytes:
        raise InputError(f"its bytes from {size_bytes} on are on another volume; name that one too")
    return ordered


def _write(path: Path, parts: list[list[_Part]]) -> int:
    if path.exists() or path.is_symlink():
        raise ConflictError(f"{path} already exists")
    label = parts[0][0].label
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        for copies in parts:
            for index in range(blocks.block_count(copies[0].row.size_bytes)):
                file.write(_block(copies, index))
    with suppress(OverflowError, OSError):
        os.utime(path, (label.modified_s, label.modified_s))
    return label.file_bytes


def _block(copies: list[_Part], index: int) -> memoryview:
    for folder, row, _ in copies:
        with suppress(CorruptError, OSError), closing(folder.open(row.file)) as file:
            return read_block(file.read, row, index)
    raise CorruptError(f"block {index} of blob {copies[0].row.blob} is damaged")
