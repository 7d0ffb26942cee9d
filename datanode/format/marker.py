"""The file that says which volume a folder is."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from datanode.format.filesystem import PARTIAL, Filesystem, read_file, replace_file
from datanode.format.records import FORMAT
from tiger.errors import ConflictError, check_format

FILE = "volume.json"

_BLANK = {"lost+found", FILE + PARTIAL}


class Marker(NamedTuple):
    cluster_id: str
    node: int
    node_id: str
    volume: int
    volume_id: str
    node_volumes: int
    """How many the node had, so that one which is absent is never taken to be new."""


def read_marker(filesystem: Filesystem, folder: Path) -> Marker:
    path = folder / FILE
    try:
        keys = json.loads(read_file(filesystem, path))
        version = int(keys.pop("format"))
        marker = Marker(**keys) if version <= FORMAT else None
    except (FileNotFoundError, NotADirectoryError):
        raise ConflictError(f"{folder} has no {FILE}; is its disk mounted?") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ConflictError(f"{path} is damaged") from None
    check_format(version, FORMAT, path)
    assert marker
    return marker


def write_marker(filesystem: Filesystem, folder: Path, marker: Marker) -> None:
    text = json.dumps({"format": FORMAT} | marker._asdict(), indent=2) + "\n"
    replace_file(filesystem, folder / FILE, [text.encode()])


def is_blank(filesystem: Filesystem, folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return _BLANK.issuperset(filesystem.names(folder))
    return True


def check_marker(found: Marker, expected: Marker, folder: Path) -> None:
    """An empty `volume_id` accepts any."""
    if found.cluster_id != expected.cluster_id:
        raise ConflictError(f"{folder} belongs to another cluster, {found.cluster_id}")
    if (found.node, found.volume) != (expected.node, expected.volume):
        raise ConflictError(f"{folder} holds node {found.node} volume {found.volume}")
    if found.node_id != expected.node_id or expected.volume_id not in ("", found.volume_id):
        raise ConflictError(f"{folder} holds a disk that has since been replaced")
