"""Disks, the volumes made of them, and the chassis around them, with the site file's keys."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tiger.disk import VolumeSpec
from tiger.section import Bytes, NonNegative, Positive, Seconds, Section, Share

DiskLayout = Literal["jbod", "raid0", "raid1", "raid5", "raid6"]

_PARITY_DISKS = {"raid5": 1, "raid6": 2}
_NO_TRANSITIONS = {"spin_up_s": 0, "spin_up_j": 0, "spin_down_s": 0, "spin_down_j": 0}


class Disk(Section):
    capacity_bytes: Bytes
    access_s: Seconds
    transfer_bytes_s: Positive
    active_w: NonNegative
    idle_w: NonNegative
    sleep_w: NonNegative
    spin_up_s: Seconds
    spin_up_j: NonNegative
    spin_down_s: Seconds
    spin_down_j: NonNegative
    temperature_max_c: float = 55.0
    spins: Annotated[bool, Field(strict=True)] = True

    @model_validator(mode="before")
    @classmethod
    def _flash_never_sleeps(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("spins") is False:
            return table | _NO_TRANSITIONS | {"sleep_w": table.get("idle_w")}
        return table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.sleep_w <= self.idle_w <= self.active_w:
            raise ValueError("expected sleep_w <= idle_w <= active_w")
        if self.capacity_bytes == 0:
            raise ValueError("capacity_bytes must be above 0")
        return self


@dataclass(frozen=True, slots=True)
class VolumeHardware:
    """One disk, or the `members` like disks of an array, which sleep and wake as one."""

    disk: Disk
    layout: DiskLayout = "jbod"
    members: int = 1

    @property
    def data_disks(self) -> int:
        return 1 if self.layout == "raid1" else self.members - _PARITY_DISKS.get(self.layout, 0)

    @property
    def capacity_bytes(self) -> int:
        return self.disk.capacity_bytes * self.data_disks

    def spec(self, starts_per_day: float) -> VolumeSpec:
        """Members seek together and stream in parallel; a parity write first reads the stripe.

        A volume that does not spin has no starts to spend, which keeps it awake.
        """
        disk = self.disk
        return VolumeSpec(
            access_s=disk.access_s,
            write_access_s=disk.access_s * (2 if self.layout in _PARITY_DISKS else 1),
            transfer_bytes_s=disk.transfer_bytes_s * self.data_disks,
            active_w=disk.active_w * self.members,
            idle_w=disk.idle_w * self.members,
            sleep_w=disk.sleep_w * self.members,
            spin_up_s=disk.spin_up_s,
            spin_up_j=disk.spin_up_j * self.members,
            spin_down_s=disk.spin_down_s,
            spin_down_j=disk.spin_down_j * self.members,
            starts_per_day=float(starts_per_day if disk.spins else 0),
        )


class Chassis(Section):
    """A node without its disks."""

    base_w: NonNegative = 0.0
    airflow_m3_s: Positive = 0.2454
    enclosure_w: NonNegative = 0.0
    enclosure_off_w: NonNegative | None = None
    cores: Annotated[int, Field(ge=0, le=100_000)] = 0
    core_w: NonNegative = 0.0
    core_utilization: Share = 0.5
    machine: str | None = None
    idle_rise_c: NonNegative = 15.0
    load_rise_c: NonNegative = 30.0
    time_constant_s: Annotated[Seconds, Field(ge=1)] = 300.0

    @property
    def switched_off_w(self) -> float:
        """An enclosure's watts while it is off."""
        return self.enclosure_w if self.enclosure_off_w is None else self.enclosure_off_w
