"""The folders given with `--disk`: what each holds, and which may become a new volume."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, permutations
from pathlib import Path

from datanode.format import envelope, marker
from datanode.format.local import LocalFilesystem
from datanode.format.records import StoredVolume
from datanode.store.blank import NOT_A_MOUNT, check_blank, check_mounted, is_mounted
from tiger.blockdevices import backing
from tiger.errors import ConflictError, InputError
from tiger.topology.model import TopologyNode

NODE = 0
"""The id of the machine's own node."""

FSTAB = Path("/etc/fstab")
_PARENTS_OF_MOUNTS = Path("/mnt"), Path("/media")


def volumes_folder(folder: Path) -> Path:
    return folder / "nodes" / str(NODE) / "volumes"


def linked_paths(folder: Path) -> dict[int, Path]:
    """By index, retired volumes too."""
    links = [link for link in volumes_folder(folder).glob("*") if link.name.isdecimal()]
    return {int(link.name): link.readlink() if link.is_symlink() else link for link in links}


def link(folder: Path, index: int, path: Path) -> None:
    filesystem = LocalFilesystem()
    filesystem.make_folder(volumes_folder(folder))
    filesystem.link(volumes_folder(folder) / str(index), path)


def marker_in(path: Path) -> marker.Marker | None:
    if not os.path.isfile(path / marker.FILE):  # noqa: PTH113 - a failed disk holds none either
        return None
    return marker.read_marker(LocalFilesystem(), path)


def serial_of(folder: Path, index: int) -> str:
    """Of the disk that is now this volume, even if that is away. Empty if the state is lost."""
    path = volumes_folder(folder).parent / "state" / "node"
    with suppress(FileNotFoundError):
        if record := envelope.record_at(envelope.reader(path.read_bytes()), 0, path):
            volume: StoredVolume = record.payload.volumes.get(index, StoredVolume())
            return volume.serial
    return ""


def check_apart(folder: Path, paths: Sequence[Path]) -> None:
    for path in paths:
        if folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"--dir {folder} is inside --disk {path}; keep it on another disk")
    for one, other in permutations(paths, 2):
        if one.resolve() == other.resolve():
            raise InputError(f"--disk {one} is given twice")
        if one.resolve().is_relative_to(other.resolve()):
            raise InputError(f"--disk {one} is inside --disk {other}")


def check_new(folder: Path, path: Path, siblings: Collection[Path]) -> None:
    """Refuse a folder that is not blank, or that looks like a mount point without its disk."""
    filesystem = LocalFilesystem()
    check_blank(filesystem, path)
    if not os.access(path, os.W_OK | os.X_OK):
        raise InputError(f"{path} cannot be written by this user")
    if (path / NOT_A_MOUNT).exists():
        return
    if place := _unmounted_place(path):
        raise ConflictError(
            f"nothing is mounted on {place}; mount its disk or, if this is meant, "
            f"put an empty file named {NOT_A_MOUNT} in {path}"
        )
    nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
    system_devices = {filesystem.device(Path("/")), filesystem.device(nearest)}
    if any(is_mounted(filesystem, sibling, system_devices) for sibling in siblings):
        check_mounted(filesystem, path, system_devices)


def shared_disks(node: TopologyNode, paths: Mapping[int, Path]) -> list[list[int]]:
    """Groups of volumes on one physical disk. One that is away keeps the company that it had."""
    volumes = {volume.index: volume for volume in node.live_volumes}
    found = {
        index: backing(path)
        for index, path in paths.items()
        if index in volumes and os.path.isfile(path / marker.FILE)  # noqa: PTH113
    }
    groups = {index: {index} for index in volumes}
    for one, other in combinations(volumes, 2):
        if (
            found[one].shares_disk(found[other])
            if one in found and other in found
            else volumes[one].disk_number == volumes[other].disk_number
        ):
            joined = groups[one] | groups[other]
            groups |= dict.fromkeys(joined, joined)
    return [sorted(group) for index, group in groups.items() if index == min(group) < max(group)]


def _unmounted_place(path: Path) -> Path | None:
    """Where, by /etc/fstab or by custom, a disk belongs between `path` and its filesystem."""
    real, mount = path.resolve(), Path(backing(path).mount.place)
    text = FSTAB.read_text(errors="replace") if FSTAB.exists() else ""
    fields = re.findall(r"^[ \t]*[^#\s]\S*[ \t]+(/\S*)", text, re.MULTILINE)
    listed = {Path(field.replace("\\040", " ")).resolve() for field in fields}
    for place in (real, *real.parents):
        if place == mount:
            break
        if place in listed or (place.parent in _PARENTS_OF_MOUNTS and mount == Path("/")):
            return place
    return None
