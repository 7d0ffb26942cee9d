"""The `[sensors]` and `[protection]` tables: what is measured, and what counts as too hot."""

from typing import Literal, Self

from pydantic import model_validator

from tiger.section import Count, NonNegative, Period, Section

SensorKind = Literal["hwmon", "ipmi", "redfish", "prometheus", "command", "file"]
METER_KINDS = "ipmi", "redfish", "prometheus"

_NEEDS = {
    "redfish": ("source",),
    "prometheus": ("source", "query"),
    "command": ("command",),
    "file": ("source",),
}


class Sensor(Section):
    """One source of readings. `{host}` in its text stands for each of `hosts`."""

    kind: SensorKind
    hosts: tuple[str, ...] = ()
    """The nodes that it measures; every node if empty."""
    source: str = ""
    """A folder, BMC, URL or file, as `kind` needs."""
    name: str = ""
    query: str = ""
    command: tuple[str, ...] = ()
    user: str = ""
    password_file: str = ""
    password_env: str = ""
    ca_file: str = ""
    fingerprint: str = ""
    """The SHA-256 of a self-signed certificate, as most BMCs have."""

    def on(self, host: str) -> Self:
        """This sensor for one node. Nodes that share a sensor get equal results."""
        keys = ("source", "name", "query", "password_file", "ca_file")
        texts = {key: getattr(self, key).replace("{host}", host) for key in keys}
        command = tuple(word.replace("{host}", host) for word in self.command)
        return self.model_copy(update={**texts, "command": command, "hosts": ()})

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in _NEEDS.get(self.kind, ()):
            if not getattr(self, key):
                raise ValueError(f"a {self.kind} sensor needs {key}")
        if self.kind in ("redfish", "prometheus"):
            if not self.source.startswith(("http://", "https://")):
                raise ValueError("source must start with https:// or http://")
            if "@" in self.source.split("/")[2]:
                raise ValueError("keep credentials out of source: use user and password_file")
        return self


class Sensors(Section):
    period_s: Period = 60.0
    timeout_s: Period = 30.0
    stale_s: Period = 300.0
    inlets: tuple[Sensor, ...] = ()
    meters: tuple[Sensor, ...] = ()
    """Of power. One that several nodes share gives their sum."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.stale_s < self.period_s:
            raise ValueError("stale_s is below period_s, so readings would expire between polls")
        if any(meter.kind not in METER_KINDS for meter in self.meters):
            raise ValueError(f"the kind of a meter is one of {', '.join(METER_KINDS)}")
        return self


class Protection(Section):
    inlet_max_c: float | None = None
    """Unset, it is 4 °C above the room's redline."""
    readings: Count = 30
    readings_min: Count = 20
    hysteresis_c: NonNegative = 1.0
    disk_hysteresis_c: NonNegative = 3.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.readings_min > self.readings:
            raise ValueError("readings_min is above readings")
        return self
