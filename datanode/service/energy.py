"""A node's chassis, enclosures and spindles, by either backend, and the energy that they use."""

from pathlib import Path
from typing import Literal

from datanode.format.records import NodeState
from datanode.power.drives import NodeDrives
from datanode.power.model import ModelSpindle
from datanode.power.real import RealEnclosure, RealSpindle, Step
from datanode.power.spindle import EnclosurePower, Spindle
from tiger.clock import SteadyClock
from tiger.site.spec import SiteSpec
from tiger.topology.hardware import Chassis, VolumeHardware
from tiger.topology.model import TopologyVolume
from tiger.wire.messages import EnergyTally

Backend = Literal["real", "model"]


class NodePower:
    """Its joules only grow, whatever hardware comes and goes."""

    def __init__(
        self,
        spec: SiteSpec,
        chassis: Chassis,
        clock: SteadyClock,
        drives: NodeDrives | None,
        saved: NodeState,
        save: Step,
    ) -> None:
        """Without `drives`, the disks are modelled."""
        self._spec, self._chassis, self._clock = spec, chassis, clock
        self._drives, self._save = drives, save
        self._born_s = clock.model_s() if saved.born_s is None else saved.born_s
        self._past_joules, self._saved_enclosures = saved.past_joules, dict(saved.enclosures)
        self._enclosures: dict[int, EnclosurePower] = {}
        self._stopped_joules = {at: v.power.joules for at, v in saved.volumes.items() if v.power}
        """Of the volumes that are not running. One that runs again has its counters back."""
        self._began_s, self._began_joules, self._past_saved_joules = clock.model_s(), 0.0, 0.0

    def add(self, name: str, volume: TopologyVolume, folder: Path) -> Spindle:
        drive = self._drives and self._drives.add_volume(volume.index, volume.enclosure, folder)
        if enclosure := self._enclosures.get(volume.enclosure):
            if volume.enclosure not in self._saved_enclosures:
                enclosure.settle(self._clock.model_s())
        else:
            enclosure = self._enclosures[volume.enclosure] = self._enclosure(volume)
        spec = volume.hardware.spec(self._spec.power.starts_per_day)
        spindle: Spindle
        if drive and isinstance(enclosure, RealEnclosure):
            spindle = RealSpindle(name, spec, self._spec, enclosure, drive, self._save)
        else:
            spindle = ModelSpindle(name, spec, self._spec, enclosure)
        spindle.spins = volume.hardware.disk.spins
        self._stopped_joules.pop(volume.index, None)
        return spindle

    def started(self) -> None:
        """Every saved spindle is back, so the time since the last run can be counted."""
        self._past_joules += sum(
            joules
            for at, (joules, _) in self._saved_enclosures.items()
            if at not in self._enclosures
        )
        self._saved_enclosures.clear()
        # The machine may have been off meanwhile, so the tally leaves that time out.
        self._began_s = self._clock.model_s()
        before = self.tally(self._began_s)
        self._began_joules += before.used_joules
        self._past_saved_joules -= before.saved_joules

    def remove(self, index: int, spindle: Spindle) -> None:
        enclosure = spindle.enclosure
        enclosure.settle(self._clock.model_s())
        enclosure.spindles.remove(spindle)
        self._stopped_joules[index] = spindle.joules
        if not enclosure.spindles:
            self._past_joules += enclosure.joules
            self._past_saved_joules += enclosure.saved_joules
            self._enclosures = {at: e for at, e in self._enclosures.items() if e is not enclosure}
        if self._drives:
            self._drives.remove_volume(index)

    def refit(self, spindle: Spindle, hardware: VolumeHardware) -> None:
        spindle.enclosure.settle(self._clock.model_s())
        spindle.spec = hardware.spec(self._spec.power.starts_per_day)
        spindle.spins = hardware.disk.spins
        if not spindle.spins:
            spindle.wake("policy")

    def set_chassis(self, chassis: Chassis) -> None:
        if chassis != self._chassis:
            self.joules(now_s := self._clock.model_s())
            self._past_joules += self._chassis.base_w * (now_s - self._born_s)
            self._chassis, self._born_s = chassis, now_s
            for enclosure in self._enclosures.values():
                enclosure.on_w, enclosure.off_w = chassis.enclosure_w, self._off_w()

    def joules(self, now_s: float) -> float:
        """Also brings every volume's totals up to that time, which is the present."""
        joules = self._past_joules + sum(self._stopped_joules.values())
        joules += self._chassis.base_w * (now_s - self._born_s)
        for enclosure in self._enclosures.values():
            enclosure.settle(now_s)
            joules += enclosure.joules + sum(spindle.joules for spindle in enclosure.spindles)
        return float(joules)

    def tally(self, now_s: float) -> EnergyTally:
        used_joules = self.joules(now_s) - self._began_joules
        saved_joules = sum(enclosure.saved_joules for enclosure in self._enclosures.values())
        saved_joules += self._past_saved_joules
        return EnergyTally(self._began_s, used_joules, saved_joules, self._drives is None)

    def watts(self) -> float:
        return float(self._chassis.base_w + sum(one.watts() for one in self._enclosures.values()))

    def save(self, state: NodeState) -> None:
        state.born_s, state.past_joules = self._born_s, self._past_joules
        state.enclosures = {at: (e.joules, e.settled_s) for at, e in self._enclosures.items()}

    def _off_w(self) -> float | None:
        return self._chassis.enclosure_off_w if self._spec.power.enclosure_off else None

    def _enclosure(self, first: TopologyVolume) -> EnclosurePower:
        slots = max(self._spec.power.spin_ups_max // first.hardware.members, 1)
        terms = self._clock, self._chassis.enclosure_w, self._off_w(), slots
        switch = self._drives and self._drives.enclosure(first.enclosure)
        made = RealEnclosure(*terms, switch) if switch else EnclosurePower(*terms)
        if saved := self._saved_enclosures.get(first.enclosure):
            made.joules, made.settled_s = saved
        return made
