"""`machine.toml`: the site file that a machine writes for itself, and its operator may edit."""

import shutil
import socket
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tiger.blockdevices import backing
from tiger.durable import replacing
from tiger.site.spec import Lanes
from tiger.tables.site import set_key
from tiger.tables.toml import editable_toml, toml_text
from tiger.units import format_bytes

COPIES = 2

_HEAD = """\
# This machine's settings, with the keys of a site file. They apply when it next starts.
# Change its disks with --disk and `tiger volume`, not here.
# Sizes were found. Speeds and watts are typical figures: put in those of your datasheets.

"""
_SPINNING = {
    "access_s": 0.012,
    "transfer_bytes_s": 200e6,
    "active_w": 9.4,
    "idle_w": 5.3,
    "sleep_w": 1.2,
    "spin_up_s": 15,
    "spin_up_j": 300,
    "spin_down_s": 5,
    "spin_down_j": 15,
}
_FLASH = {
    "spins": False,
    "access_s": 0.0002,
    "transfer_bytes_s": 500e6,
    "active_w": 4.0,
    "idle_w": 1.0,
}


def describe_disk(path: Path, siblings: Collection[Path]) -> tuple[str, dict[str, Any]]:
    """A name and a table for `[disks]`. Folders on one filesystem each get a share of it."""
    found = backing(path)
    sharing = {path} | {
        other for other in siblings if backing(other).mount.filesystem == found.mount.filesystem
    }
    capacity_bytes = shutil.disk_usage(path).total // len(sharing)
    kind, figures = ("flash", _FLASH) if found.disks and not found.spins else ("hdd", _SPINNING)
    size = format_bytes(capacity_bytes).replace(" ", "").replace(".", "_")
    return f"{kind}-{size}", {"capacity_bytes": capacity_bytes} | figures


def write_settings(file: Path, paths: Sequence[Path], lanes: Lanes | None) -> None:
    """For volumes 0, 1 and so on. With one, `copies` is left to be set when a second comes."""
    disks = [describe_disk(path, paths) for path in paths]
    smallest_last = sorted(disks, key=lambda disk: -disk[1]["capacity_bytes"])
    node = {"count": 1, "hosts": [socket.gethostname()], "base_w": 40}
    service = {"copies": COPIES if paths[1:] else None, "parity": lanes and str(lanes)}
    tables = {
        "power": {"control": "off"},
        "service": {"failure_domain": "volume"} | {key: one for key, one in service.items() if one},
        "room": {"rows": 1, "racks_per_row": 1, "nodes_per_rack": 1},
        "nodes": [node | {"disk": [name for name, _ in disks]}],
        "disks": dict(smallest_last),
    }
    with replacing(file) as target:
        target.write((_HEAD + toml_text(tables)).encode())


def change_settings(file: Path, changes: Mapping[str, Any]) -> None:
    """Set dotted keys. The operator's comments stay."""
    tables = editable_toml(file)
    for key, value in changes.items():
        set_key(tables, key, value)
    with replacing(file, file.stat().st_mode & 0o777) as target:
        target.write(toml_text(tables).encode())
