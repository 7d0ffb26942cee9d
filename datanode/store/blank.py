"""Whether a folder may become a new volume. It all blocks."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from datanode.format import marker
from datanode.format.filesystem import PARTIAL, Filesystem
from tiger.errors import ConflictError

NOT_A_MOUNT = "not-a-mount"
"""The operator's word that a folder is meant to be on the system's filesystem."""

_BLANK = {"lost+found", marker.FILE + PARTIAL, NOT_A_MOUNT}


def check_blank(filesystem: Filesystem, folder: Path) -> None:
    try:
        names = filesystem.names(folder)
    except (FileNotFoundError, NotADirectoryError):
        raise ConflictError(f"{folder} leads to no folder; is its disk mounted?") from None
    if not _BLANK.issuperset(names):
        raise ConflictError(f"{folder} is not blank, so it is left as it is")


def is_mounted(filesystem: Filesystem, folder: Path, system_devices: Collection[int]) -> bool:
    """`system_devices` are those on which a mount point would lie without its disk."""
    with suppress(OSError):
        return filesystem.device(folder) not in system_devices
    return False


def check_mounted(filesystem: Filesystem, folder: Path, system_devices: Collection[int]) -> None:
    """For a folder that ought to be a disk of its own. One that is absent goes by its parent."""
    try:
        meant, nearest = NOT_A_MOUNT in filesystem.names(folder), folder
    except FileNotFoundError:
        meant, nearest = False, folder.parent
    if not meant and not is_mounted(filesystem, nearest, system_devices):
        raise ConflictError(
            f"{folder} is on the system's filesystem, unlike this node's disks; mount its disk"
            f" or, if this is meant, put an empty file named {NOT_A_MOUNT} in it"
        )
