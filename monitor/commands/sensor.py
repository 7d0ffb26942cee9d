"""`tiger sensor`."""

import asyncio
import shlex
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from monitor.sensors import local, smartctl, sources
from monitor.sensors.readout import AIR_MAX_C, PART_MAX_C, Readout, SensorError, check_age
from tiger.cli.options import JsonFlag, duration_option
from tiger.cli.output import print_result
from tiger.errors import InputError, unknown
from tiger.site.sensors import METER_KINDS, Sensor, SensorKind
from tiger.tables.toml import checked

KINDS = ("smartctl", *get_args(SensorKind))
_ALIASES = {"ipmitool": "ipmi"}

Result = dict[str, Any]


def _text(help: str) -> Any:
    return typer.Option(help=help, show_default=False)


def sensor(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=", ".join(KINDS))],
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A device, hwmon folder, BMC, URL, command line or file."
        ),
    ] = "",
    file: Annotated[Path | None, typer.Option(help="Read saved output instead.")] = None,
    name: Annotated[str, _text("The sensor to read; by default, the air inlet.")] = "",
    query: Annotated[str, _text("The Prometheus query.")] = "",
    device_type: Annotated[str, typer.Option("--type", help="For smartctl: sat, scsi...")] = "",
    user: Annotated[str, _text("The user, on a BMC or Prometheus.")] = "",
    password_file: Annotated[str, _text("A file that holds the password.")] = "",
    password_env: Annotated[str, _text("A variable that holds the password.")] = "",
    ca_file: Annotated[str, _text("Trust this certificate authority.")] = "",
    fingerprint: Annotated[str, _text("Trust the certificate with this SHA-256.")] = "",
    timeout: Annotated[float, duration_option(help="Wait this long.")] = 30,
    stale: Annotated[float, duration_option(help="Refuse a reading older than this.")] = 300,
    meter: Annotated[
        bool, typer.Option("--meter", help="Read watts, as [[sensors.meters]] does.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Read one sensor, or its saved output. The options are the keys of [[sensors.inlets]].

    Example: tiger sensor ipmi --name "Inlet Temp"
    """
    kind = _ALIASES.get(kind.lower(), kind.lower())
    if kind not in KINDS:
        raise InputError(unknown("kind", kind, KINDS))
    keys = {"query": query, "user": user, "ca_file": ca_file, "fingerprint": fingerprint}
    keys |= {"password_file": password_file, "password_env": password_env}
    try:
        if meter and kind not in METER_KINDS:
            raise InputError(unknown("kind of meter", kind, METER_KINDS))
        if meter and not file:
            declared = _declared(kind, source, keys)
            watts, age_s = asyncio.run(sources.fetch_watts(declared, Path(), timeout))
            check_age(age_s, stale)
            result: Result = {"power_w": watts, "age_s": round(age_s, 1)}
        elif meter and file:
            result = {
                "power_w": sources.watts_of(kind, sources.PARSERS[kind](local.read_file(file)))
            }
        elif kind == "smartctl":
            result = _disk(source, device_type, file, timeout)
        elif file and kind in sources.PARSERS:
            result = _air(sources.PARSERS[kind](local.read_file(file)), name, stale)
        else:
            declared = _declared(kind, str(file or source), keys)
            result = _air(asyncio.run(sources.fetch(declared, Path(), timeout)), name, stale)
    except SensorError as error:
        raise SensorError(f"{file or source or kind}: {error}") from None
    lines = (f"{key}: {'unknown' if value is None else value}" for key, value in result.items())
    print_result(result, json, *lines)


def _declared(kind: str, source: str, keys: dict[str, str]) -> Sensor:
    try:
        command = shlex.split(source) if kind == "command" else []
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    return checked(Sensor, {"kind": kind, "source": source, "command": command, **keys})


def _air(readout: Readout, name: str, stale_s: float) -> Result:
    power = {} if readout.power_w is None else {"power_w": readout.power_w}
    if power and not readout.channels:
        return {"temperature_c": None, **power}
    channel = readout.choose(name, PART_MAX_C if name else AIR_MAX_C)
    check_age(channel.age_s, stale_s)
    age_s = round(channel.age_s, 1)
    return {"temperature_c": channel.temperature_c, "name": channel.name, "age_s": age_s, **power}


def _disk(device: str, device_type: str, saved: Path | None, timeout_s: float) -> Result:
    if saved:
        seen = smartctl.parse(local.read_file(saved))
    elif device.startswith("/") and device_type:
        seen = asyncio.run(smartctl.probe(device, device_type, timeout_s))
    else:
        raise InputError(
            "give a device and its --type, since detecting the type can wake it;"
            " `tiger disks` lists both"
        )
    if seen.state in ("missing", "unknown"):
        raise SensorError(f"the disk's state is {seen.state}: {seen.detail}")
    wear = {"starts": seen.starts, "load_cycles": seen.load_cycles}
    return {"temperature_c": seen.temperature_c, "state": seen.state, **wear}
