"""The file that says which volume a folder is."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from datanode.format import version1
from datanode.format.envelope import FORMAT
from datanode.format.filesystem import Filesystem, read_file, replace_file
from tiger.errors import ConflictError, check_format

FILE = "volume.json"


class Marker(Struct, frozen=True):
    version: int = field(name="format")
    cluster_id: str = field(name="cluster")
    node: int = field(name="node")
    node_serial: str = field(name="node_serial")
    volume: int = field(name="volume")
    serial: str = field(name="serial")
    node_volumes: int = field(name="volumes")
    """How many indexes the node had used, so that an absent volume is never taken to be new."""


def read_marker(filesystem: Filesystem, folder: Path) -> Marker:
    path = folder / FILE
    try:
        keys = msgspec.json.decode(read_file(filesystem, path), type=dict)
        version = msgspec.convert(keys.get("format"), int)
        check_format(version, FORMAT, path)
        return msgspec.convert(version1.upgrade_marker(keys) if version == 1 else keys, Marker)
    except (FileNotFoundError, NotADirectoryError):
        raise ConflictError(f"{folder} has no {FILE}; is its disk mounted?") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ConflictError(f"{path} is damaged") from None


def write_marker(filesystem: Filesystem, folder: Path, marker: Marker) -> None:
    replace_file(filesystem, folder / FILE, [msgspec.json.format(msgspec.json.encode(marker))])


def check_marker(found: Marker, expected: Marker, folder: Path) -> None:
    """An empty `serial` accepts any."""
    if found.cluster_id != expected.cluster_id:
        raise ConflictError(f"{folder} belongs to another cluster, {found.cluster_id}")
    if (found.node, found.volume) != (expected.node, expected.volume):
        raise ConflictError(f"{folder} holds node {found.node} volume {found.volume}")
    if found.node_serial != expected.node_serial or expected.serial not in ("", found.serial):
        raise ConflictError(f"{folder} holds a disk that has since been replaced")
