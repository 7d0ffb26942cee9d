"""The `[power]` table: when disks may sleep, and how real ones are reached."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tiger.errors import InputError, unknown
from tiger.section import Count, Period, Seconds, Section
from tiger.topology.model import TopologyNode

Index = Annotated[int, Field(ge=0)]
Command = Annotated[tuple[str, ...], Field(min_length=1)]


class VolumeDevices(Section):
    """The disks behind one volume. `type` is smartctl's, so that it never has to probe for it."""

    host: str
    volume: Index
    devices: Annotated[tuple[Annotated[str, Field(pattern="^/")], ...], Field(min_length=1)]
    type: Annotated[str, Field(pattern="^(scsi|ata|sat|usb)[a-z0-9,]*$")]
    sleep: bool = True


class EnclosureCommands(Section):
    host: str
    enclosure: Index
    off: Command
    on: Command


class Power(Section):
    idle_timeout_s: Seconds = 600.0
    starts_per_day: Annotated[int, Field(ge=0)] = 27
    load_cycles_per_day: Count = 300
    enclosure_off: bool = False
    enclosure_on_s: Seconds = 30.0
    spin_ups_max: Count = 4
    control: Literal["off", "observe", "on"] = "off"
    poll_s: Period = 60.0
    wake_timeout_s: Period = 90.0
    volumes: tuple[VolumeDevices, ...] = ()
    enclosures: tuple[EnclosureCommands, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        for what, keys in (
            ("volume", [(entry.host, entry.volume) for entry in self.volumes]),
            ("enclosure", [(entry.host, entry.enclosure) for entry in self.enclosures]),
            ("device", [(entry.host, path) for entry in self.volumes for path in entry.devices]),
        ):
            if twice := [key for key, count in Counter(keys).items() if count > 1]:
                raise ValueError(f"{what} {twice[0][1]} of {twice[0][0]} is listed twice")
        return self

    def check_against(self, nodes: Mapping[str, TopologyNode]) -> None:
        """Refuse entries for hardware that the site lacks. `nodes` is by host."""
        for host in {entry.host for entry in self.volumes} | {e.host for e in self.enclosures}:
            if host not in nodes:
                raise InputError(f"power: {unknown('host', host, nodes)}")
        for entry in self.volumes:
            place = f"power.volumes: {entry.host}"
            members = {v.index: v.hardware.members for v in nodes[entry.host].volumes}
            if entry.volume not in members:
                raise InputError(f"{place} has no volume {entry.volume}; they count from 0")
            if len(entry.devices) != members[entry.volume]:
                raise InputError(f"{place} needs {members[entry.volume]} devices for each volume")
        for switch in self.enclosures:
            if all(volume.enclosure != switch.enclosure for volume in nodes[switch.host].volumes):
                place = f"power.enclosures: {switch.host}"
                raise InputError(f"{place} has no enclosure {switch.enclosure}; they count from 0")
