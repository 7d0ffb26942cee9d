"""Which disks a volume's power commands go to, and whether they are its own to stop."""

import time
from pathlib import Path
from typing import NamedTuple

from tiger.blockdevices import SWAP, Backing, BlockDevices, Mount, PhysicalDisk
from tiger.site.power import VolumeDevices

_SYSTEM_PLACES = {"/", "/boot", "/boot/efi", "/usr", "/var", "/var/log", "/home", "/tmp", SWAP}
_LOOK_LASTS_S = 5.0


class VolumeDisks(NamedTuple):
    types: dict[str, str]
    """smartctl's type for each device."""
    why_awake: str = ""
    misnamed: bool = False
    """The site's table gives a device that cannot be the volume's."""
    filesystem_kind: str = ""
    counters: tuple[Path, ...] = ()
    """The files in /sys that count what is written to it."""


def is_controllable(disk: PhysicalDisk) -> bool:
    return disk.rotates and disk.type in ("sat", "scsi")


def system_place(mounts: list[Mount]) -> str:
    return next((mount.place for mount in mounts if mount.place in _SYSTEM_PLACES), "")


class DiskLocator:
    """For the volumes of one node. It blocks, and looks at no folder but the one asked about."""

    def __init__(self, state_dir: Path, root: Path = Path("/")) -> None:
        self._state_dir, self._root = state_dir, root
        self._filesystems: dict[int, str] = {}
        self._last: tuple[BlockDevices, float] | None = None

    def locate(self, volume: int, folder: Path, entry: VolumeDevices | None) -> VolumeDisks:
        machine = self._look()
        found = machine.backing(folder)
        state = machine.backing(self._state_dir).mount.filesystem
        mounted = not found.on_root and found.mount.filesystem != state
        self._filesystems[volume] = found.mount.filesystem
        if entry:
            disks = _check(machine, found, mounted, entry, folder)
        elif mounted:
            disks = self._find(machine, found, volume)
        else:
            place = "the root filesystem" if found.on_root else "the state folder's filesystem"
            disks = VolumeDisks({}, f"it is on {place}")
        if not mounted:
            return disks
        names = found.mount.members | {machine.name_of(device) for device in disks.types}
        counters = [at / "stat" for name in sorted(names) if (at := machine.folder_of(name))]
        return disks._replace(filesystem_kind=found.mount.kind, counters=tuple(counters))

    def forget(self, volume: int) -> None:
        self._filesystems.pop(volume, None)

    def _find(self, machine: BlockDevices, found: Backing, volume: int) -> VolumeDisks:
        disks, own = [disk for disk in found.disks if is_controllable(disk)], found.mount.filesystem
        types = {disk.device: disk.type for disk in disks}
        if not disks:
            return VolumeDisks({}, "no SATA, SAS or USB hard disk is found under it")
        for disk in disks:
            mounts = machine.mounts_on(disk.name)
            others = (mount.place for mount in mounts if mount.filesystem != own)
            if place := system_place(mounts) or next(others, ""):
                return VolumeDisks(types, f"{disk.device} also holds {place}")
        for other, filesystem in self._filesystems.copy().items():
            if other != volume and filesystem == own:
                return VolumeDisks(types, f"it shares its disks with volume {other}")
        return VolumeDisks(types)

    def _look(self) -> BlockDevices:
        """Volumes that start or fall idle together share one look at the machine."""
        if self._last:
            machine, taken_s = self._last
            if time.monotonic() - taken_s < _LOOK_LASTS_S and machine.has_same_mounts():
                return machine
        machine = BlockDevices(self._root)
        self._last = machine, time.monotonic()
        return machine


def _check(
    machine: BlockDevices, found: Backing, mounted: bool, entry: VolumeDevices, folder: Path
) -> VolumeDisks:
    """A dead disk leaves a volume unmounted or an array short, which is no fault of the table."""
    types = dict.fromkeys(entry.devices, entry.type)
    names = {device: machine.name_of(device) for device in types}
    unrelated = [device for device, name in names.items() if name not in found.layers]
    if not mounted:
        # No command can reach a disk through a plain file, so one may stand in for a rehearsal.
        unrelated = [d for d in unrelated if machine.folder_of(names[d]) or not Path(d).is_file()]
        disk_lost = not any(folder.glob("*"))
    elif not found.mount.members and found.mount.kind.startswith(("zfs", "fuse")):
        unrelated, disk_lost = [], False  # the kernel cannot say, so the table is believed
    else:
        disk_lost = max(len(found.disks), len(found.mount.members)) < len(types)
    if unrelated:
        in_use = [device for device in unrelated if machine.mounts_on(names[device])]
        under = ", ".join(f"/dev/{name}" for name in sorted(found.mount.members))
        fault = f"{(in_use or unrelated)[0]} does not back {folder}, which is on"
        fault += f" {under or found.mount.kind} at {found.mount.place}"
        return VolumeDisks(types, fault, misnamed=bool(in_use) or not disk_lost)
    for device, name in names.items():
        if place := system_place(machine.mounts_on(name)):
            return VolumeDisks(types, f"{device} also holds {place}")
    return VolumeDisks(types, "" if entry.sleep else "its entry has sleep = false")
