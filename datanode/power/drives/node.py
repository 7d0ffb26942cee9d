"""One node's disks and enclosures."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from datanode.power.drives.enclosure import EnclosureSwitch
from datanode.power.drives.locate import DiskLocator, VolumeDisks
from datanode.power.drives.records import DriveRecords
from datanode.power.drives.volume import VolumeDrives
from tiger.errors import InputError
from tiger.site.spec import SiteSpec


class NodeDrives:
    """Volumes and enclosures count within the node. `root` holds /sys, /proc and /dev."""

    def __init__(
        self,
        spec: SiteSpec,
        host: str,
        state_dir: Path,
        clock: Callable[[], float] = time.time,
        root: Path = Path("/"),
    ) -> None:
        self._spec, self._clock = spec, clock
        self._records, self._locator = DriveRecords(state_dir), DiskLocator(state_dir, root)
        self._entries = {one.volume: one for one in spec.power.volumes if one.host == host}
        self._commands = {one.enclosure: one for one in spec.power.enclosures if one.host == host}
        self._switches: dict[int, EnclosureSwitch] = {}

    def enclosure(self, index: int) -> EnclosureSwitch:
        if index not in self._switches:
            commands = self._commands.get(index)
            self._switches[index] = EnclosureSwitch(commands, self._spec.power, self._records)
        return self._switches[index]

    def add_volume(self, index: int, enclosure: int, folder: Path) -> VolumeDrives:
        """Refuses a volume whose entry in the site names a device that does not back it."""
        locate = partial(self._locate, index, folder)
        if (disks := locate()).misnamed:
            raise InputError(
                f"power.volumes: volume {index}: {disks.why_awake}; correct the entry, or delete"
                " the whole table and the disks will be found from their mounts"
            )
        switch = self.enclosure(enclosure)
        volume = VolumeDrives(index, disks, locate, self._spec, self._records, self._clock)
        switch.volumes[index], volume.unpowered = volume, switch.is_off
        return volume

    def remove_volume(self, index: int) -> None:
        self._locator.forget(index)
        for switch in self._switches.values():
            switch.volumes.pop(index, None)

    def _locate(self, index: int, folder: Path) -> VolumeDisks:
        entry, power = self._entries.get(index), self._spec.power
        if entry is None and (power.volumes or power.control == "off"):
            return VolumeDisks({}, "it has no entry in [[power.volumes]]")
        return self._locator.locate(index, folder, entry)
