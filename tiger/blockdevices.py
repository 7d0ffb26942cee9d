"""Which disks lie under which folders, from what Linux already knows.

Only /sys, /proc and udev's records are read. No device is opened, so none wakes.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

SWAP = "swap"

_MOUNTS = "proc/self/mountinfo"
_SECTOR_BYTES = 512
_NOT_DISKS = ("loop", "ram", "zram", "zd", "sr", "fd", "md", "dm-")
_INDIRECT_BUS = re.compile(r"/(session\d|rport-|virtio\d)")  # iSCSI, Fibre Channel, a hypervisor
_LOGICAL = re.compile(r"PERC|RAID|^MR\d|LOGICAL|VIRTUAL|QEMU|VBOX", re.IGNORECASE)


class Mount(NamedTuple):
    id: str
    parent_id: str
    place: str
    kind: str
    filesystem: str
    """The same for each bind mount, subvolume or dataset of one filesystem or pool."""
    members: frozenset[str]
    """The block devices that it was made on."""


@dataclass(frozen=True)
class PhysicalDisk:
    name: str
    device: str
    """A path that survives a reboot, where udev made one."""
    model: str
    capacity_bytes: int
    type: str
    """smartctl's `sat`, `scsi` or `nvme`, or `other` for a virtual, remote or RAID unit."""
    usb: bool
    rotates: bool


@dataclass(frozen=True)
class Backing:
    """What lies under a folder."""

    mount: Mount
    on_root: bool
    disks: tuple[PhysicalDisk, ...]
    """Empty where the kernel does not say, as for NFS, FUSE, tmpfs or an overlay."""
    layers: frozenset[str]
    """Each filesystem, block device and loop file on the way down."""

    @property
    def spins(self) -> bool:
        return any(disk.rotates for disk in self.disks)

    def shares_disk(self, other: "Backing") -> bool:
        return bool(self.layers & other.layers)


def backing(folder: Path) -> Backing:
    """The disks under `folder`, which may be a link, or not exist yet."""
    with suppress(OSError):
        os.stat(f"{folder}/.")  # noqa: PTH116 - the dot sets off an automount
    return BlockDevices().backing(folder)


class BlockDevices:
    """One look at a machine. Block devices go by the kernel's names, such as `sda1` or `dm-0`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root.resolve()
        self._folders: dict[str, Path] = {}
        self._below = defaultdict[str, set[str]](set)
        for whole in root.glob("sys/block/*"):
            self._folders[whole.name] = whole
            for marker in whole.glob("*/partition"):
                self._folders[marker.parent.name] = marker.parent
                self._below[marker.parent.name].add(whole.name)
        for name, folder in self._folders.items():
            for holder in folder.glob("holders/*"):
                self._below[holder.name].add(name)
        self._mount_lines = self._lines(_MOUNTS)
        self.mounts = [self._mount(line) for line in self._mount_lines]

    def has_same_mounts(self) -> bool:
        return self._lines(_MOUNTS) == self._mount_lines

    def disks(self) -> list[PhysicalDisk]:
        return self._disks_among(self._folders)

    def backing(self, folder: Path) -> Backing:
        mount = self._mount_over(self._inside(folder))
        layers = self._layers_of(mount)
        on_root = mount.filesystem == self._mount_over(Path("/")).filesystem
        return Backing(mount, on_root, tuple(self._disks_among(layers)), layers)

    def mounts_on(self, name: str) -> list[Mount]:
        """All that is mounted, or swaps, on any part of a block device."""
        return self._users[name]

    def name_of(self, device: str) -> str:
        """The block device behind a path, or the path's last target if there is none."""
        path = self._inside(Path(device))
        with suppress(OSError):
            node = self._root / path.relative_to("/")
            if node.is_block_device():  # without udev, /dev/mapper holds nodes and not links
                number = node.stat().st_rdev
                return self._numbered(f"{os.major(number)}:{os.minor(number)}") or str(path)
        known = path.is_relative_to("/dev") and path.name in self._folders
        return path.name if known else str(path)

    def folder_of(self, name: str) -> Path | None:
        """Its place in /sys."""
        return self._folders.get(name)

    def _inside(self, path: Path) -> Path:
        """With its links followed, and as the machine under `root` would name it."""
        path = path.absolute()
        if not path.is_relative_to(self._root):
            path = self._root / path.relative_to("/")
        real = Path(os.path.realpath(path))
        return "/" / real.relative_to(self._root) if real.is_relative_to(self._root) else real

    def _mount_over(self, path: Path) -> Mount:
        """Follows the tree of mounts, since one that is listed may be hidden by another."""
        places, ids = {str(place) for place in (path, *path.parents)}, {m.id for m in self.mounts}
        on_way = [mount for mount in self.mounts if mount.place in places]
        found = Mount("", "", "/", "", "unknown", frozenset())
        step = [m for m in on_way if m.parent_id not in ids or m.parent_id == m.id]
        while step:
            found = min(step, key=lambda mount: len(mount.place))
            step = [m for m in on_way if m.parent_id == found.id != m.id]
        return found

    def _mount(self, line: str) -> Mount:
        head, _, tail = line.partition(" - ")
        mount_id, parent_id, number, _, place, *_ = map(_unescaped, head.split(" "))
        kind, source, options, *_ = map(_unescaped, tail.split(" "))
        if kind == "zfs":
            pool = re.split("[/@]", source)[0]
            filesystem, members = f"zfs:{pool}", self._zfs_members[pool]
        else:
            # Btrfs gives a number that is no device's, and the root may be called /dev/root.
            known = self._numbered(number)
            paths = re.findall(r"(?:log|rt)dev=([^,]+)", options)
            paths += [] if known else re.split(":(?=/)", source)
            names = {known, *(self.name_of(path) for path in paths if path.startswith("/dev/"))}
            filesystem, members = number, names & self._folders.keys()
            if kind == "btrfs":
                members = members.union(*(group for group in self._btrfs if group & members))
        return Mount(mount_id, parent_id, place, kind, filesystem, frozenset(members))

    def _numbered(self, number: str) -> str:
        link = self._root / "sys/dev/block" / number
        return link.readlink().name if link.is_symlink() else ""

    @cached_property
    def _btrfs(self) -> list[set[str]]:
        groups = self._root.glob("sys/fs/btrfs/*/devices")
        return [{member.name for member in group.iterdir()} for group in groups]

    @cached_property
    def _zfs_members(self) -> dict[str, set[str]]:
        """ZFS tells sysfs nothing, but udev has read each member's label."""
        members = defaultdict(set)
        for record in self._root.glob("run/udev/data/b*"):
            facts = dict(re.findall(r"^E:(\w+)=(.*)", _attribute(record), re.MULTILINE))
            if facts.get("ID_FS_TYPE") == "zfs_member":
                members[facts.get("ID_FS_LABEL", "")].add(self._numbered(record.name[1:]))
        return members

    def _layers_of(self, mount: Mount) -> frozenset[str]:
        layers, waiting = {mount.filesystem}, list(mount.members)
        while waiting:
            if (name := waiting.pop()) not in layers:
                layers.add(name)
                waiting += self._below[name]
                if name.startswith("loop") and (file := self._fact(name, "loop/backing_file")):
                    holder = self._mount_over(Path(file))
                    waiting += [self.name_of(file), holder.filesystem, *holder.members]
                if namespace := re.fullmatch(r"(nvme\d+)n\d+", name):
                    layers.add(namespace[1])
        return frozenset(layers)

    @cached_property
    def _users(self) -> dict[str, list[Mount]]:
        swaps = []
        for line in self._lines("proc/swaps")[1:]:
            path = _unescaped(line.split()[0])
            name = self.name_of(path)
            members = {name} if name in self._folders else self._mount_over(Path(path)).members
            swaps.append(Mount("", "", SWAP, SWAP, SWAP, frozenset(members)))
        users = defaultdict(list)
        for mount in self.mounts + swaps:
            for name in self._layers_of(mount):
                users[name].append(mount)
        return users

    def _disks_among(self, names: Iterable[str]) -> list[PhysicalDisk]:
        bottom = [
            name
            for name in names
            if name in self._folders and not self._below[name] and not name.startswith(_NOT_DISKS)
        ]
        bottom.sort(key=lambda name: (len(name), name))
        disks = [self._disk(name) for name in bottom if name not in self._spare_paths]
        return [d for d in disks if d.capacity_bytes and self._fact(d.name, "hidden") != "1"]

    @cached_property
    def _spare_paths(self) -> set[str]:
        """A disk under multipath goes by the first of its paths that works."""
        spare: set[str] = set()
        for name in self._folders:
            if name.startswith("dm-") and self._fact(name, "dm/uuid").startswith("mpath-"):
                down = {p: self._fact(p, "device/state") != "running" for p in self._below[name]}
                spare.update(sorted(down, key=lambda path: (down[path], len(path), path))[1:])
        return spare

    def _disk(self, name: str) -> PhysicalDisk:
        bus = str(self._folders[name].resolve())
        usb = bool(re.search(r"/usb\d+/", bus))
        model = self._fact(name, "device/model")
        if name.startswith("sd") and not (_INDIRECT_BUS.search(bus) or _LOGICAL.search(model)):
            # The kernel reports a SATA disk's vendor as ATA, behind a SAS adapter too.
            kind = "sat" if usb or self._fact(name, "device/vendor") == "ATA" else "scsi"
        else:
            kind = "nvme" if name.startswith("nvme") else "other"
        return PhysicalDisk(
            name=name,
            device=self._lasting_paths.get(name, f"/dev/{name}"),
            model=model,
            capacity_bytes=int(self._fact(name, "size") or 0) * _SECTOR_BYTES,
            type=kind,
            usb=usb,
            rotates=self._fact(name, "queue/rotational") == "1",
        )

    @cached_property
    def _lasting_paths(self) -> dict[str, str]:
        links = sorted(self._root.glob("dev/disk/by-id/*"), key=lambda link: link.name)
        links.sort(key=lambda link: link.name.startswith("wwn-"))
        return {link.resolve().name: f"/dev/disk/by-id/{link.name}" for link in links}

    def _fact(self, name: str, attribute: str) -> str:
        return _attribute(self._folders[name] / attribute) if name in self._folders else ""

    def _lines(self, path: str) -> list[str]:
        return [line for line in _attribute(self._root / path).split("\n") if line]


def _attribute(file: Path) -> str:
    """Most are optional, and a device may go while it is being read."""
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)
