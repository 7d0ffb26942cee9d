"""Machines to take an inventory of: made-up trees of /sys and /proc, and real loop devices."""

import subprocess
from contextlib import ExitStack
from itertools import count

import pytest

from tests.support import program

VOLUMES = "/var/lib/tiger/nodes/0/volumes"


class Tree:
    """The parts of /sys, /proc and /dev that describe disks. It has no device to open."""

    def __init__(self, root):
        self.root, self._homes, self._numbers = root, {}, {}
        self._minors, self._mounts = count(1), []
        self.write("proc/swaps", "Filename Type Size Used Priority")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / path).open("a") as file:
            file.write(f"{text}\n")

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(target)

    def disk(self, name, vendor="ATA", bus="pci0", rotates=1, sectors=35_156_656_128, **more):
        facts = {"size": sectors, "queue/rotational": rotates, "device/vendor": f"{vendor:8}"}
        facts |= {
            "device/model": more.get("model", 'Big "18"'),
            "device/state": more.get("state", "running"),
        }
        self._block(name, f"sys/devices/{bus}/{name}/block/{name}", facts)
        self.link(f"sys/block/{name}", self.root / self._homes[name])
        return name

    def partition(self, disk, number):
        name = f"{disk}{number}"
        self._block(name, f"{self._homes[disk]}/{name}", {"partition": number, "size": 1})
        return name

    def stack(self, name, members, uuid="LVM-x", mapper=None):
        """An md array, or a device-mapper target."""
        self._block(name, f"sys/devices/virtual/block/{name}", {"size": 1, "dm/uuid": uuid})
        self.link(f"sys/block/{name}", self.root / self._homes[name])
        for member in members:
            self.link(f"{self._homes[member]}/holders/{name}", self.root / self._homes[name])
        if mapper:
            self.link(f"dev/mapper/{mapper}", f"../{name}")
        return name

    def mount(self, place, block=None, kind="ext4", source=None, number=None):
        number = number or (self._numbers[block] if block else f"0:{next(self._minors)}")
        above = [at for at, one in enumerate(self._mounts, 2) if f"{place}/".startswith(one)]
        self._mounts.append(f"{place.rstrip('/')}/")
        escaped, parent = place.replace(" ", r"\040"), max(above, default=1)
        head = f"{len(self._mounts) + 1} {parent} {number} / {escaped} rw shared:1"
        self.write("proc/self/mountinfo", f"{head} - {kind} {source or f'/dev/{block}'} rw")
        (self.root / place.lstrip("/")).mkdir(parents=True, exist_ok=True)

    def btrfs(self, place, members, source=None):
        for member in members:
            self.link(
                f"sys/fs/btrfs/{members[0]}/devices/{member}", self.root / self._homes[member]
            )
        self.mount(place, kind="btrfs", source=source or f"/dev/{members[0]}")

    def zfs_pool(self, pool, members):
        for member in members:
            facts = f"E:ID_FS_LABEL={pool}\nE:ID_FS_TYPE=zfs_member"
            self.write(f"run/udev/data/b{self._numbers[member]}", facts)

    def _block(self, name, home, facts):
        self._homes[name], self._numbers[name] = home, f"8:{next(self._minors)}"
        for path, text in facts.items():
            self.write(f"{home}/{path}", text)
        self.link(f"sys/dev/block/{self._numbers[name]}", self.root / home)
        self.write(f"dev/{name}", "")


class Loops(ExitStack):
    """Loop devices over files in `folder`, and mounts of them. Skips where the kernel refuses."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.files = folder, {}

    def device(self, partitions=0):
        file = self.folder / f"loop{len(self.files)}.disk"
        with file.open("wb") as image:
            image.truncate(320 << 20)
        device = self._allowed(program("losetup"), "--find", "--show", "--partscan", file).strip()
        self.callback(subprocess.run, ["losetup", "--detach", device], check=True)
        self.files[device] = file
        for at in range(1, partitions + 1):
            self._allowed(program("addpart"), device, str(at), str(at << 16), str(1 << 16))
        return device

    def mount(self, place, kind, *devices):
        mirror = ["-draid1", "-mraid1"] * (len(devices) > 1)
        eager = ["-Elazy_itable_init=0,lazy_journal_init=0"] * (kind == "ext4")
        command = [program(f"mkfs.{kind}"), "-q", *mirror, *eager, *devices]
        subprocess.run(command, check=True, capture_output=True)
        members = [f"-odevice={device}" for device in devices[1:]]
        return self.attach(place, f"-t{kind}", "-onoatime", *members, devices[0])

    def attach(self, place, *arguments):
        place.mkdir(parents=True, exist_ok=True)
        self._allowed("mount", *arguments, place)
        self.callback(subprocess.run, ["umount", "--lazy", place], check=False)
        return place

    def _allowed(self, *command):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"not allowed here: {done.stderr.strip()}")
        return done.stdout
