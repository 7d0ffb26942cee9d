"""Redfish over HTTP, from a mock BMC, and lone readings that are not the inlet."""

import json
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from monitor.sensors import local, redfish, sources
from monitor.sensors.readout import SensorError
from tests.support import tiger_error, tiger_json
from tiger.site.sensors import Sensor


def sensor(name, reading, context=None, units="Cel"):
    return {"Name": name, "Reading": reading, "ReadingUnits": units, "PhysicalContext": context}


def links(*numbers, next_page=None):
    page = {"Members": [{"@odata.id": f"/Sensors/{number}"} for number in numbers]}
    return page | ({"Members@odata.nextLink": next_page} if next_page else {})


def metrics(number):
    return {"TemperatureCelsius": {"Reading": 39, "DataSourceUri": f"/Sensors/{number}"}}


SENSORS = {
    "/Sensors/1": sensor("Zone 1", 39, "CPU"),
    "/Sensors/2": sensor("Inlet Fan", 50, units="RPM"),
    "/Sensors/3": sensor("Ambient", 22.5, "Room"),
    "/Sensors/4": sensor("Zone 4", 24.8, "Intake"),
    "/Sensors/5": sensor("DIMM 5", 44),
}


async def inlet_c(pages):
    """From the first of `pages`. A number in place of a page is a status."""

    async def serve(request):
        page = (SENSORS | pages).get(request.path_qs, 404)
        return web.Response(status=page) if isinstance(page, int) else web.json_response(page)

    app = web.Application()
    app.router.add_get("/{path:.*}", serve)
    async with TestServer(app) as server:
        declared = Sensor(kind="redfish", source=str(server.make_url(next(iter(pages)))))
        return (await sources.fetch(declared, Path(), 60)).choose().temperature_c


async def test_members_are_followed_over_every_page():
    pages = {"/Sensors": links(1, 2, next_page="/Sensors?$skip=2")}
    pages["/Sensors?$skip=2"] = links(3, "pulled", next_page="/Sensors?$skip=4")
    pages["/Sensors?$skip=4"] = links(4)
    assert await inlet_c(pages) == 24.8


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        ({"/Sensors": links(3, 4), "/Sensors/4": 503}, "503"),
        ({"/Sensors": links(3, next_page="/gone")}, "404"),
        ({"/Sensors": links(next_page="/Sensors")}, "over 20 links"),
        ({"/Sensors": links(next_page="http://127.0.0.1:1/")}, "another server"),
        ({"/Metrics": metrics(1)}, "name one of '1'"),
        ({"/Metrics": metrics(5)}, "name one of '5'"),
        ({"/Sensors/1": SENSORS["/Sensors/1"]}, "name one of 'Zone 1'"),
    ],
)
async def test_nothing_else_is_taken_for_the_inlet(pages, message, monkeypatch):
    monkeypatch.setattr(redfish, "LINKS_MAX", 20)
    with pytest.raises(SensorError, match=message):
        await inlet_c(pages)


async def test_a_lone_reading_whose_sensor_is_the_intake_serves():
    assert await inlet_c({"/Metrics": metrics(4)}) == 39


def test_a_saved_reading_that_is_named_as_a_cpu_must_be_asked_for(tmp_path):
    saved = tmp_path / "metrics.json"
    saved.write_text(json.dumps(metrics("CPU0Temp") | {"PowerWatts": {"Reading": 310}}))
    command = "sensor", "redfish", "--file", saved
    assert "as the inlet; name one of 'CPU0Temp'" in tiger_error(*command)
    assert tiger_json(*command, "--name", "CPU0Temp")["temperature_c"] == 39
    saved.write_text(json.dumps(links(1, 2)))
    assert "only links" in tiger_error(*command)


@pytest.mark.parametrize("label", ["Tctl", "Package id 0", "Core 3", "Composite", "PCH_CHIP_TEMP"])
def test_a_chip_whose_only_reading_is_a_part_has_no_inlet(tmp_path, label):
    (tmp_path / "temp1_input").write_text("41000")
    (tmp_path / "temp1_label").write_text(label)
    with pytest.raises(SensorError, match=label):
        local.read_hwmon(tmp_path).choose()
