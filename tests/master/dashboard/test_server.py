import asyncio
import base64
import re

import pytest

from master.service.dashboard import Dashboard, EventLog
from tests.browser import HOSTILE, open_page
from tests.master.dashboard.rig import KEY, MIDNIGHT_S, SECRET, serving, status_of
from tiger.errors import UnavailableError
from tiger.tables.site import load_site
from tiger.units import DAY_S, HOUR_S

SITE = load_site("small")


def basic(text):
    return {"Authorization": "Basic " + base64.b64encode(text.encode()).decode()}


SIGNED_IN = basic(f"{KEY}:{SECRET}")


async def body(client, **query):
    reply = await client.get("/dashboard/body", headers=SIGNED_IN, params=query)
    assert reply.status == 200
    return await reply.text()


def row(html, label):
    return re.findall(r"<td>(.*?)</td>", re.search(f">{label}</td>(.*?)</tr>", html)[1])


@pytest.mark.parametrize("path", ["/", "/dashboard/body"])
async def test_every_route_needs_a_credential(tmp_path, path):
    wrong = [{}, basic(f"{KEY}:wrong"), basic(KEY), {"Authorization": "Basic é="}]
    async with serving(SITE, tmp_path, status_of(SITE, MIDNIGHT_S)) as (_, client):
        for headers in wrong:
            reply = await client.get(path, headers=headers)
            assert reply.status == 401
            assert reply.headers["WWW-Authenticate"].startswith("Basic")
        assert (await client.get(path, headers=SIGNED_IN)).status == 200
        assert (await client.get(path + "?span=eon", headers=SIGNED_IN)).status == 400


async def test_yesterday_and_the_log_survive_a_restart(tmp_path):
    status = status_of(SITE, 0) | {"it_w": 800.0, "cooling_w": 200.0}
    async with serving(SITE, tmp_path, status) as (board, _):
        for hour in range(24):
            status["time_s"] = MIDNIGHT_S + hour * HOUR_S
            board.log("moved", "report.pdf", [1 << 20 | 1], "too hot there", source=0)
            await board.sample()
    status |= {"it_w": 400.0, "cooling_w": 100.0}
    async with serving(SITE, tmp_path, status) as (board, client):
        for hour in (4, 6):
            status["time_s"] = MIDNIGHT_S + DAY_S + hour * HOUR_S
            await board.sample()
        html = await body(client)
        for span in ("hour", "day", "month", "year"):
            assert f"Last {span}</h2>" in await body(client, span=span)
    assert row(html, "Energy, IT and cooling") == ["1 kWh", "6 kWh", "23 kWh"]
    assert row(html, "Copies moved") == ["0", "7", "24"]
    assert re.search("report.pdf.*?node0/0.*?node1/1.*?too hot there", html)


async def test_a_flood_of_placements_is_counted_and_hides_no_move(tmp_path):
    async with serving(SITE, tmp_path, status_of(SITE, MIDNIGHT_S)) as (board, client):
        board.log("moved", "the one move", [1], "why", source=0)
        for index in range(10_000):
            board.log("placed", f"f{index}", [0, 2 << 20 | 1], "open volume")
        html = await body(client)
    assert row(html, "Files placed")[0] == "10,000"
    assert "the one move" in html and ">f9999<" in html and ">f0<" not in html


async def test_unknown_readings_are_never_shown_as_cool(tmp_path):
    status = status_of(SITE, MIDNIGHT_S)
    for node in status["nodes"]:
        node.update(inlet_c=None, available=False)
    for volume in status["volumes"]:
        volume.update(state="unheard of", starts_today=None, used_bytes=None)
    async with serving(SITE, tmp_path, status) as (_, client):
        html = await body(client)
    assert "Hottest inlet</span><strong>n/a" in html
    assert row(html, "Lowest inlet")[0] == "n/a"
    assert "node3 is too hot to take work</p><p>There are 2 more" in html


async def test_sampling_goes_on_after_a_failure(tmp_path):
    asked, again = [], asyncio.Event()

    def watch():
        asked.append(True)
        if len(asked) == 1:
            raise UnavailableError("the catalogue is away")
        again.set()
        return SITE, status_of(SITE, MIDNIGHT_S)

    task = asyncio.create_task(Dashboard(tmp_path, watch, EventLog(), min).run(speed=100))
    await asyncio.wait_for(again.wait(), 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_in_chromium_with_1200_disks_and_hostile_names(tmp_path):
    site = load_site("archive", {"nodes.0.hosts": [f"{HOSTILE}{n}" for n in range(50)]})
    status = status_of(site, MIDNIGHT_S)
    credentials = {"username": KEY, "password": SECRET}
    async with serving(site, tmp_path, status) as (board, client):
        board.log("placed", HOSTILE, [0], HOSTILE)
        async with open_page(str(client.make_url("/")), http_credentials=credentials) as page:
            assert await page.get_by_role("cell", name=HOSTILE, exact=True).count() == 2
            assert await page.locator(".plot:not(:has(svg))").count() == 0
            await page.get_by_text("600 of 1,200").wait_for()

            disks = page.locator(".card", has_text="Disk states").locator(".plot")
            await disks.locator(".nsewdrag").hover(position={"x": 100, "y": 20})
            await disks.locator(".hovertext", has_text=HOSTILE).wait_for()
            assert await page.locator("main img, main a").count() == 0

            box = await disks.locator(".nsewdrag").bounding_box()
            await page.mouse.move(box["x"] + 30, box["y"] + 30)
            await page.mouse.down()
            await page.mouse.move(box["x"] + 200, box["y"] + 120, steps=3)
            await page.mouse.up()
            zoom = await disks.evaluate("plot => plot.layout.xaxis.range")
            assert zoom[1] < 25
            status.update(status_of(site, MIDNIGHT_S + 60, awake_share=0.25))
            status["volumes"][0]["state"] = "failed"
            await board.sample()
            await page.get_by_text("900 of 1,200").wait_for()
            await disks.locator(".legend", has_text="failed").wait_for()
            assert await disks.evaluate("plot => plot.layout.xaxis.range") == zoom

            await client.server.close()
            await page.get_by_text("These figures are out of date").wait_for()
