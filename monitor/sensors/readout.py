"""What a source reports, and how the one temperature that matters is chosen from it."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from tiger.errors import TigerError

Place = Literal["intake", "part", ""]

AIR_MAX_C = 70.0
PART_MAX_C = 120.0

_INLET = re.compile(r"inlet|intake|fr?o?nt.?pa?ne?l|^fp.temp", re.IGNORECASE)
_AMBIENT = re.compile(r"ambient|(?<![a-z])amb(?![a-z])", re.IGNORECASE)
# Power supplies, cards and processors have inlets of their own, in air that is already warm.
_PART = re.compile(
    r"psu|p/s|pwr|power|supply|[cgd]pu|proc|pci|dimm|riser|fpga|ocp|pdb|exhaust|outlet|rear"
    r"|package|tctl|tdie|chipset|batt|composite|liquid|coolant"
    r"|(?<![a-z])(ps|nic|vrm?|mem|memory|hba|raid|core|pch|soc)(?![a-z])",
    re.IGNORECASE,
)


class SensorError(TigerError):
    """A sensor gave no reading that can be trusted."""


@dataclass(frozen=True)
class Channel:
    name: str
    temperature_c: float | None
    place: Place = ""
    """Where the source itself says that it is: at the air inlet, or on a part inside."""
    age_s: float = 0.0


@dataclass(frozen=True)
class Readout:
    channels: list[Channel]
    power_w: float | None = None
    addressed: bool = False
    """The operator pointed at this very sensor, so a lone channel needs no name, unless it is
    on a part."""

    def __post_init__(self) -> None:
        """Number the channels that share a name, so that each can be chosen."""
        totals, seen = Counter(channel.name for channel in self.channels), Counter[str]()
        for at, channel in enumerate(self.channels):
            seen[channel.name] += 1
            if totals[channel.name] > 1:
                self.channels[at] = replace(channel, name=f"{channel.name} #{seen[channel.name]}")

    def choose(self, name: str = "", max_c: float = AIR_MAX_C) -> Channel:
        """The named channel, or else the air inlet. Its temperature is present and plausible."""
        candidates = self._named(name) if name else self._inlets()
        usable = [c for c in candidates if plausible(c.temperature_c, max_c)]
        if not usable:
            raise SensorError("; ".join(_fault(channel, max_c) for channel in candidates))
        if len(usable) > 1:
            raise SensorError(f"several sensors may be the inlet; name one of {_listed(usable)}")
        return usable[0]

    def _named(self, name: str) -> list[Channel]:
        found = [c for c in self.channels if c.name.casefold() == name.strip().casefold()]
        return found or self._refuse(f"no sensor is named {name!r}")

    def _inlets(self) -> list[Channel]:
        if self.addressed and len(self.channels) == 1 and self.channels[0].place != "part":
            return self.channels
        air = [c for c in self.channels if c.place != "part" and not _PART.search(c.name)]
        return (
            [c for c in air if c.place == "intake"]
            or [c for c in air if _INLET.search(c.name) and _AMBIENT.search(c.name)]
            or [c for c in air if _INLET.search(c.name) or _AMBIENT.search(c.name)]
            or self._refuse("no sensor is marked or named as the inlet")
        )

    def _refuse(self, reason: str) -> list[Channel]:
        if not self.channels:
            raise SensorError("it reports no temperature")
        raise SensorError(f"{reason}; name one of {_listed(self.channels)}")


def check_age(age_s: float, stale_s: float) -> None:
    if age_s > stale_s:
        raise SensorError(f"the reading is stale: more than {stale_s:g} s old")


def place_named(name: str) -> Place:
    return "part" if _PART.search(name) else ""


def plausible(temperature_c: float | None, max_c: float) -> bool:
    """Dead sensors read 0, -128, 127 or 255, and a room that freezes has other alarms."""
    return temperature_c is not None and 0 < temperature_c <= max_c


def number(value: object) -> float | None:
    """A JSON or text value as a number; None for null, `na` and the like."""
    try:
        return float(str(value))
    except ValueError:
        return None


def _fault(channel: Channel, max_c: float) -> str:
    if channel.temperature_c is None:
        return f"{channel.name!r} has no reading"
    expected = f"above 0 and at most {max_c:g} °C"
    return f"{channel.name!r} reads {channel.temperature_c:g}, but a true reading is {expected}"


def _listed(channels: list[Channel]) -> str:
    return ", ".join(
        f"{c.name!r} ({'no reading' if c.temperature_c is None else f'{c.temperature_c:g} °C'})"
        for c in channels
    )
