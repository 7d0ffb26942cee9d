"""Gets files off volumes with no master and no state folder. It changes nothing on them."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from datanode.format.filesystem import Filesystem
from datanode.store.salvage import Salvage, find_copies, open_folders
from tiger.client.paths import local_path
from tiger.durable import replacing
from tiger.errors import ConflictError, InputError, TigerError
from tiger.progress import Progress, unwatched
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import Label
from tiger.wire.stripes import DEAD, unpack_labels
from tiger.wire.versions import shown, split


class _Part(NamedTuple):
    blob: int
    size_bytes: int
    label: Label


@dataclass
class Extracted:
    files: int = 0
    size_bytes: int = 0
    old_versions_left: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    """By name, why a file was not written."""
    damaged: list[str] = field(default_factory=list)
    """Stored files with bytes that no record accounts for, which may have been copies."""


async def extract(
    filesystem: Filesystem,
    volumes: Sequence[Path],
    target: Path,
    prefix: str = "",
    progress: Progress = unwatched,
    versions: bool = False,
) -> Extracted:
    """Write the newest version of each file whole, or not at all. No file is overwritten.

    With `versions`, each old version is written too, as `NAME.~ID~`.
    """
    result, folders = Extracted(), open_folders(filesystem, volumes)
    found = []
    for copy in (copy for folder in folders for copy in find_copies(folder, result.damaged)):
        found.append(copy)
        await asyncio.sleep(0)  # where an interrupt takes effect
    salvage = Salvage(found)
    every = _files(salvage, prefix)
    files = {shown(name): one for name, one in every.items() if versions or not split(name)[1]}
    result.old_versions_left = len(every) - len(files)
    for done, (name, parts) in enumerate(files.items()):
        try:
            result.size_bytes += await _write(local_path(target, name), _in_order(parts), salvage)
            result.files += 1
        except TigerError as error:
            result.failed[name] = str(error)
        except OSError as error:
            result.failed[name] = f"{error.filename or target}: {error.strerror}"
        progress(done / len(files))
    return result


def _files(salvage: Salvage, prefix: str) -> dict[str, list[_Part]]:
    """The parts of the newest version of each file, unless that is known to be deleted."""
    named, dead = dict[int, _Part](), set()
    for part in _labelled(salvage):
        if part.label == DEAD:
            dead.add(part.blob)
        elif part.label.name and part.label.version >= named.get(part.blob, part).label.version:
            named[part.blob] = part
    files: dict[str, list[_Part]] = defaultdict(list)
    for part in sorted(named.values(), key=lambda part: -part.label.version):
        name, version, *_ = part.label
        wanted = (own := split(name)[0]).startswith(prefix) and not own.startswith(HIDDEN)
        if wanted and (name not in files or files[name][0].label.version == version):
            files[name].append(part)
    return {
        name: parts
        for name, parts in reversed(files.items())
        if dead.isdisjoint(part.blob for part in parts)
    }


def _labelled(salvage: Salvage) -> Iterator[_Part]:
    """Those in stripes' headers come first, since a copy's own label may be newer."""
    for stripe in salvage.stripes:
        labels = unpack_labels(stripe)
        members = (member for _, _, member in stripe.members() if member.blob in labels)
        yield from (_Part(one.blob, one.blob_bytes, labels[one.blob]) for one in members)
    for copies in salvage.copies.values():
        yield from (_Part(row.blob, row.size_bytes, label) for _, row, label in copies)


def _in_order(parts: list[_Part]) -> list[_Part]:
    by_offset = {
        part.label.offset_bytes: part
        for part in parts
        if part.size_bytes or not part.label.file_bytes
    }
    ordered, size_bytes = [], 0
    while part := by_offset.pop(size_bytes, None):
        ordered.append(part)
        size_bytes += part.size_bytes
    if not ordered or size_bytes != ordered[0].label.file_bytes:
        raise InputError(f"its bytes from {size_bytes} on are on another volume; name that one too")
    return ordered


async def _write(path: Path, parts: list[_Part], salvage: Salvage) -> int:
    if path.exists() or path.is_symlink():
        raise ConflictError(f"{path} already exists")
    label = parts[0].label
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        for blob, size_bytes, _ in parts:
            async with aclosing(salvage.blob(blob, size_bytes)) as pieces:
                async for piece in pieces:
                    file.write(piece)
                    await asyncio.sleep(0)
    with suppress(OverflowError, OSError):
        os.utime(path, (label.modified_s, label.modified_s))
    return label.file_bytes
