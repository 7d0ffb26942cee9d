"""Fetches a readout from each kind of source that a site can declare."""

import asyncio
import os
import ssl
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from math import inf, nan
from pathlib import Path

import aiohttp
from yarl import URL

from monitor.sensors import ipmi, local, prometheus, redfish
from monitor.sensors.readout import Readout, SensorError
from tiger import programs
from tiger.errors import UnavailableError
from tiger.site.sensors import Sensor

_Reader = Callable[[Sensor, Path, float], Awaitable[Readout]]

_DCMI_POWER = "dcmi power reading"
PARSERS: dict[str, Callable[[str], Readout]] = {
    "ipmi": ipmi.parse,
    "redfish": redfish.parse,
    "prometheus": prometheus.parse,
    "command": local.parse_number,
}
# Their own, so that a file on a hung mount cannot use up the master's.
_THREADS = ThreadPoolExecutor(16, "sensor")


async def fetch(
    sensor: Sensor, folder: Path, timeout_s: float, read: _Reader | None = None
) -> Readout:
    """Paths in `sensor` count from `folder`. Every failure is a `SensorError`."""
    try:
        async with asyncio.timeout(timeout_s):
            return await (read or _READERS[sensor.kind])(sensor, folder, timeout_s)
    except TimeoutError:
        raise SensorError(f"no answer in {timeout_s:g} s") from None
    except (OSError, ValueError, UnavailableError) as error:
        raise SensorError(str(error)) from None


async def fetch_watts(sensor: Sensor, folder: Path, timeout_s: float) -> tuple[float, float]:
    """A meter's reading, and its age in seconds."""
    read = partial(_ipmi, request=_DCMI_POWER) if sensor.kind == "ipmi" else None
    readout = await fetch(sensor, folder, timeout_s, read)
    return watts_of(sensor.kind, readout), max((c.age_s for c in readout.channels), default=0.0)


def watts_of(kind: str, readout: Readout) -> float:
    """The series of a query, such as a PDU's outlets, are added up."""
    watts = readout.power_w
    if kind == "prometheus" and readout.channels:
        watts = sum(nan if c.temperature_c is None else c.temperature_c for c in readout.channels)
    if watts is None or not 0 < watts < inf:
        raise SensorError("it reports no power" if watts is None else f"it reads {watts:g} W")
    return watts


async def _hwmon(sensor: Sensor, folder: Path, timeout_s: float) -> Readout:
    return await _in_thread(local.read_hwmon, folder / (sensor.source or "/sys/class/hwmon"))


async def _file(sensor: Sensor, folder: Path, timeout_s: float) -> Readout:
    def read(path: Path) -> Readout:
        age_s = max(time.time() - path.stat().st_mtime, 0.0)
        return local.parse_number(local.read_file(path), age_s)

    return await _in_thread(read, folder / sensor.source)


async def _in_thread(read: Callable[[Path], Readout], path: Path) -> Readout:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, read, path)


async def _command(sensor: Sensor, folder: Path, timeout_s: float) -> Readout:
    finished = await programs.run(sensor.command, timeout_s, folder=folder)
    return local.parse_number(finished.check())


async def _ipmi(
    sensor: Sensor, folder: Path, timeout_s: float, request: str = "sdr type Temperature"
) -> Readout:
    remote, secret = [], {}
    if sensor.source:
        # -E takes the password from the environment, which other users cannot list.
        remote = ["-I", "lanplus", "-H", sensor.source, "-U", sensor.user, "-L", "USER", "-E"]
        secret = {"IPMITOOL_PASSWORD": _password(sensor, folder)}
    command = ["ipmitool", *remote, *request.split()]
    finished = await programs.run(command, timeout_s, secret)
    return ipmi.parse(finished.output or finished.check())


async def _redfish(sensor: Sensor, folder: Path, timeout_s: float) -> Readout:
    async with _session(sensor, folder) as session:
        return await redfish.read(URL(sensor.source), partial(_get, session))


async def _prometheus(sensor: Sensor, folder: Path, timeout_s: float) -> Readout:
    url = URL(sensor.source.rstrip("/").removesuffix("/api/v1/query") + "/api/v1/query")
    async with _session(sensor, folder) as session:
        readout = prometheus.parse(await _get(session, url, query=sensor.query), time.time())
        # An answer is stamped with the time of the query, though its sample may be minutes old.
        ages = await _get(session, url, query=f"time() - timestamp({sensor.query})")
    ages_s = {c.name: c.temperature_c or 0.0 for c in prometheus.parse(ages).channels}
    aged = [replace(c, age_s=max(c.age_s, ages_s.get(c.name, 0.0))) for c in readout.channels]
    return replace(readout, channels=aged)


def _session(sensor: Sensor, folder: Path) -> aiohttp.ClientSession:
    headers, password = {"Accept": "application/json"}, _password(sensor, folder)
    if sensor.user:
        pair = f"{sensor.user}:{password}".encode()
        headers["Authorization"] = f"Basic {b64encode(pair).decode()}"
    elif password:
        headers["Authorization"] = f"Bearer {password}"
    connector = aiohttp.TCPConnector(ssl=_trust(sensor, folder))
    return aiohttp.ClientSession(headers=headers, connector=connector)


async def _get(session: aiohttp.ClientSession, url: URL, **query: str) -> str:
    try:
        async with session.get(url, params=query) as response:
            # Prometheus explains a bad query in the body.
            if not response.ok and not (query and response.status in (400, 422)):
                kind = redfish.NotServedError if response.status == 404 else SensorError
                raise kind(f"the server answered {response.status} {response.reason}")
            return await programs.read_text(response.content)
    except aiohttp.ServerFingerprintMismatch as error:
        raise SensorError(f"its certificate has the fingerprint {error.got.hex(':')}") from None
    except aiohttp.ClientError as error:
        raise SensorError(str(error)) from None


def _trust(sensor: Sensor, folder: Path) -> ssl.SSLContext | aiohttp.Fingerprint | bool:
    if sensor.fingerprint:
        return aiohttp.Fingerprint(bytes.fromhex(sensor.fingerprint.replace(":", "")))
    if sensor.ca_file:
        return ssl.create_default_context(cadata=(folder / sensor.ca_file).read_text())
    return True


def _password(sensor: Sensor, folder: Path) -> str:
    """Read at each poll, so that it can change while the master runs."""
    if sensor.password_file:
        return (folder / sensor.password_file).read_text(encoding="utf-8-sig").strip("\r\n")
    if sensor.password_env and sensor.password_env not in os.environ:
        raise SensorError(f"the environment has no {sensor.password_env}")
    return os.environ.get(sensor.password_env, "")


_READERS: dict[str, _Reader] = {
    "hwmon": _hwmon,
    "file": _file,
    "command": _command,
    "ipmi": _ipmi,
    "redfish": _redfish,
    "prometheus": _prometheus,
}
