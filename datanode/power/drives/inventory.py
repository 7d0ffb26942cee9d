"""The machine's disks, from what the kernel already knows. No device is opened, so none wakes."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from monitor.sensors.local import attribute

_SECTOR_BYTES = 512
_SYSTEM_MOUNTS = {"/", "/boot", "/boot/efi", "/usr", "/var", "/home", "swap"}


@dataclass(frozen=True)
class Found:
    name: str
    device: str
    """A path that survives a reboot, where udev made one."""
    model: str
    capacity_bytes: int
    type: str
    """As smartctl names it."""
    usb: bool
    rotates: bool
    array: str
    mounts: tuple[str, ...]

    @property
    def may_sleep(self) -> bool:
        """Whether it is a hard disk that the system itself does not keep busy."""
        return self.rotates and self.type != "nvme" and not _SYSTEM_MOUNTS & set(self.mounts)


def find_disks(root: Path) -> list[Found]:
    blocks = [*root.glob("sys/block/sd*"), *root.glob("sys/block/nvme*")]
    links = sorted(root.glob("dev/disk/by-id/*"), key=lambda link: link.name.startswith("wwn-"))
    stable = {link.readlink().name: f"/dev/disk/by-id/{link.name}" for link in links}
    mounts = _mounts(root)
    blocks.sort(key=lambda block: (len(block.name), block.name))
    disks = [_found(block, stable, mounts) for block in blocks]
    return [disk for disk in disks if disk.capacity_bytes]


def draft(disks: list[Found], host: str) -> str:
    """Site entries: one for each disk that may sleep, or for the members of one md array."""
    volumes = defaultdict(list)
    for disk in disks:
        if disk.may_sleep:
            volumes[disk.array or disk.name].append(disk)
    entries = [
        "[[power.volumes]]\n"
        f"# {len(members)} x {json.dumps(members[0].model)}, mounted on"
        f" {json.dumps(members[0].mounts)}\n"
        f"host = {json.dumps(host)}\nvolume = {volume}\n"
        f"devices = {json.dumps([disk.device for disk in members])}\n"
        f'type = "{members[0].type}"\n'
        for volume, members in enumerate(sorted(volumes.values(), key=_mount_order))
    ]
    return "\n".join(
        ["# Check that each number is the volume that the datanode has there.", *entries]
    )


def _mount_order(members: list[Found]) -> str:
    """/srv/2 comes before /srv/10, and disks that are not mounted come last."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), min(members[0].mounts, default="~"))


def _found(block: Path, stable: dict[str, str], mounts: dict[str, list[str]]) -> Found:
    usb = any(re.fullmatch(r"usb\d+", part) for part in block.resolve().parts)
    # The kernel reports a SATA disk's vendor as ATA, behind a SAS adapter too.
    sata = usb or attribute(block / "device/vendor") == "ATA"
    layers = _layers(block)
    return Found(
        name=block.name,
        device=stable.get(block.name, f"/dev/{block.name}"),
        model=attribute(block / "device/model"),
        capacity_bytes=int(attribute(block / "size") or 0) * _SECTOR_BYTES,
        type="nvme" if block.name.startswith("nvme") else "sat" if sata else "scsi",
        usb=usb,
        rotates=attribute(block / "queue/rotational") == "1",
        array=next((layer.name for layer in layers if layer.name.startswith("md")), ""),
        mounts=tuple(sorted({at for layer in layers for at in mounts.get(layer.name, [])})),
    )


def _layers(block: Path) -> list[Path]:
    """A block device, its partitions, and the arrays and mappings built on them."""
    above = [*(marker.parent for marker in block.glob("*/partition")), *block.glob("holders/*")]
    return [block, *(layer for part in above for layer in _layers(part))]


def _mounts(root: Path) -> dict[str, list[str]]:
    """Where each block device is in use, by the kernel's name for it."""
    mounts = defaultdict(list)
    for line in attribute(root / "proc/self/mountinfo").splitlines():
        fields, _, filesystem = line.partition(" - ")
        _, _, number, _, place, *_ = fields.split(" ")
        # Btrfs gives a number that is no device's, and the root may be called /dev/root.
        known = root / "sys/dev/block" / number
        device = known if known.exists() else root / filesystem.split(" ")[1].lstrip("/")
        mounts[device.resolve().name].append(place.replace(r"\040", " "))
    for line in attribute(root / "proc/swaps").splitlines()[1:]:
        mounts[Path(line.split()[0]).name].append("swap")
    return mounts
