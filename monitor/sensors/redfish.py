"""Redfish resources: Thermal, Power, ThermalMetrics, EnvironmentMetrics, and one or all Sensors."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from yarl import URL

from monitor.sensors.readout import Channel, Place, Readout, SensorError, number, place_named

Resource = dict[str, Any]
Get = Callable[[URL], Awaitable[str]]

LINKS_MAX = 1000
_AT_ONCE_MAX = 4  # a BMC is slow, and has few sessions

_READABLE = {None, "Enabled"}
_PARTS = (
    *("Accelerator", "ACInput", "ACOutput", "ASIC", "Battery", "CPU", "DCBus", "Exhaust", "FPGA"),
    *("GPU", "Liquid", "Memory", "Motor", "NetworkingDevice", "Power", "Pump", "Rectifier"),
    *("StorageDevice", "Transceiver", "Transformer", "TrustedModule", "VoltageRegulator"),
)
"""The beginnings of those values of PhysicalContext that are not the room's air."""


class NotServedError(SensorError):
    """The server has nothing at that URL."""


def parse(text: str) -> Readout:
    with _as_redfish():
        return _readout(json.loads(text))


async def read(url: URL, get: Get) -> Readout:
    """Follows a collection's pages and members, and a lone reading's link to its sensor."""
    turn, followed = asyncio.Semaphore(_AT_ONCE_MAX), 0

    async def follow(link: str) -> Resource:
        nonlocal followed
        target, followed = url.join(URL(link)), followed + 1
        if target.origin() != url.origin():  # which would be sent the password
            raise SensorError(f"it links to another server, {target.origin()}")
        if followed > LINKS_MAX:
            raise SensorError(f"it has over {LINKS_MAX} links; give the URL of one sensor")
        async with turn:
            return dict(json.loads(await get(target)))

    async def if_present(link: str) -> Resource:
        try:
            return await follow(link)
        except NotServedError:  # as for a part that has been pulled out
            return {}

    with _as_redfish():
        resource = page = json.loads(await get(url))
        members = list(page.get("Members", []))
        while link := page.get("Members@odata.nextLink") or page.get("@odata.nextLink"):
            page = await follow(link)
            members += page["Members"]
        links = [member["@odata.id"] for member in members if _is_link(member)]
        linked = await asyncio.gather(*map(if_present, links), return_exceptions=True)
        if faults := [one for one in linked if isinstance(one, BaseException)]:
            raise faults[0]
        resource["Members"] = [member for member in members if not _is_link(member)] + linked
        if link := (resource.get("TemperatureCelsius") or {}).get("DataSourceUri"):
            return _readout(resource, await if_present(link))
        return _readout(resource)


@contextmanager
def _as_redfish() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise SensorError("this is not a Redfish resource in JSON") from None


def _readout(resource: Resource, source: Resource | None = None) -> Readout:
    """`source` is the sensor that a lone reading is taken from."""
    if error := resource.get("error"):
        raise SensorError(f"the BMC answered: {error.get('message')}")
    if "Reading" in resource or "ReadingCelsius" in resource:
        watts = number(resource.get("Reading")) if resource.get("ReadingUnits") == "W" else None
        return Readout([_channel(resource)] * _is_thermal(resource), watts, addressed=True)
    if resource.get("TemperatureCelsius"):
        lone = _channel(resource["TemperatureCelsius"])
        place = (_channel(source).place if source else "") or lone.place
        return Readout([Channel(lone.name, lone.temperature_c, place)], _power_w(resource), True)
    if any(map(_is_link, resource.get("Members", []))):
        raise SensorError("it holds only links to its sensors; give its URL, or save one of them")
    sensors = [
        *(resource.get("Temperatures") or []),
        *(resource.get("TemperatureReadingsCelsius") or []),
        *(member for member in resource.get("Members", []) if _is_thermal(member)),
    ]
    channels = [_channel(sensor) for sensor in sensors]
    if intake := (resource.get("TemperatureSummaryCelsius") or {}).get("Intake"):
        # The summary repeats one of the list under another name, and is the BMC's own choice.
        channels = [Channel(c.name, c.temperature_c) for c in channels if c.name != "Intake"]
        channels.append(Channel("Intake", number(intake.get("Reading")), "intake"))
    return Readout(channels, _power_w(resource))


def _is_link(member: Resource) -> bool:
    return member.keys() == {"@odata.id"}


def _is_thermal(sensor: Resource) -> bool:
    kinds = sensor.get("ReadingType"), sensor.get("ReadingUnits")
    return "Temperature" in kinds or "Cel" in kinds or "ReadingCelsius" in sensor


def _channel(sensor: Resource) -> Channel:
    link = sensor.get("DataSourceUri") or sensor.get("@odata.id") or "Temperature"
    name = sensor.get("Name") or sensor.get("DeviceName") or link.rstrip("/").rpartition("/")[2]
    # An absent sensor often reads 0, and a disabled one its last value.
    readable = (sensor.get("Status") or {}).get("State") in _READABLE
    reading = number(sensor.get("ReadingCelsius", sensor.get("Reading"))) if readable else None
    return Channel(name.strip(), reading, _place(sensor.get("PhysicalContext") or "", name))


def _place(context: str, name: str) -> Place:
    if context == "Intake":
        return "intake"
    return "part" if context.startswith(_PARTS) else place_named(name)


def _power_w(resource: Resource) -> float | None:
    """The first power control is the chassis; later ones are its processors and memory."""
    controls = resource.get("PowerControl") or [{}]
    metric = (resource.get("PowerWatts") or {}).get("Reading")
    return number(controls[0].get("PowerConsumedWatts", metric))
