"""The `[[nodes]]` tables: groups of like nodes."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from tiger.section import Count
from tiger.topology.hardware import Chassis, Disk, DiskLayout, VolumeHardware
from tiger.topology.model import TopologyVolume

_MEMBERS_MIN = {"jbod": 1, "raid0": 2, "raid1": 2, "raid5": 3, "raid6": 4}


class NodeGroup(Chassis):
    count: Count
    hosts: tuple[str, ...] = ()
    enclosures: Count = 1
    disk: str | tuple[str, ...] | None = None
    """An entry of `[disks]`, or one for each disk of a node or of an enclosure."""
    disks_per_enclosure: Count = 1
    layout: DiskLayout = "jbod"
    disks_per_volume: Count | None = None

    @property
    def disk_names(self) -> tuple[str, ...]:
        """A pattern that repeats over the node's disks."""
        return (self.disk,) if isinstance(self.disk, str) and self.disk else tuple(self.disk or ())

    @property
    def members(self) -> int:
        return 1 if self.layout == "jbod" else self.disks_per_volume or self.disks_per_enclosure

    @property
    def volumes_per_enclosure(self) -> int:
        return self.disks_per_enclosure // self.members if self.disk else 0

    def chassis(self) -> Chassis:
        return Chassis.model_construct(**{key: getattr(self, key) for key in Chassis.model_fields})

    def volumes(self, disks: Mapping[str, Disk]) -> tuple[TopologyVolume, ...]:
        """Those of one node."""
        names, each = self.disk_names[:: self.members], self.volumes_per_enclosure
        kinds = {name: VolumeHardware(disks[name], self.layout, self.members) for name in {*names}}
        return tuple(
            TopologyVolume(index, index // each, kinds[names[index % len(names)]])
            for index in range(self.enclosures * each)
        )

    @model_validator(mode="before")
    @classmethod
    def _count_listed_disks(cls, table: Any) -> Any:
        if isinstance(table, dict) and isinstance(table.get("disk"), list | tuple):
            listed, enclosures = len(table["disk"]), table.get("enclosures", 1)
            if not listed or not all(isinstance(name, str) for name in table["disk"]):
                raise ValueError('disk should list entries of [disks], as in ["big", "ssd"]')
            if isinstance(enclosures, int) and enclosures > 0:
                return {"disks_per_enclosure": max(listed // enclosures, 1)} | table
        return table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hosts and len(self.hosts) != self.count:
            raise ValueError(f"hosts names {len(self.hosts)} nodes, but count is {self.count}")
        if self.disk is None and "disks_per_enclosure" in self.model_fields_set:
            raise ValueError("disks_per_enclosure is set, but disk names no entry of [disks]")
        if self.layout == "jbod" and self.disks_per_volume not in (None, 1):
            raise ValueError("disks_per_volume needs a RAID layout")
        if self.members < _MEMBERS_MIN[self.layout]:
            raise ValueError(f"{self.layout} needs {_MEMBERS_MIN[self.layout]} disks or more")
        if self.disks_per_enclosure % self.members:
            raise ValueError("disks_per_volume must divide disks_per_enclosure")
        if isinstance(self.disk, tuple):
            self._check_list(self.disk)
        return self

    def _check_list(self, names: tuple[str, ...]) -> None:
        each = self.disks_per_enclosure
        if len(names) not in (each, each * self.enclosures):
            raise ValueError(
                f"disk lists {len(names)} disks, but enclosures is {self.enclosures} and "
                f"disks_per_enclosure is {each}; list those of a node or of one enclosure"
            )
        for at, name in enumerate(names):
            if name != (first := names[at - at % self.members]):
                raise ValueError(f"the disks of an array must be alike, not {first} and {name}")
