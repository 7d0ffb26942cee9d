import asyncio
import base64
import re

import pytest
from playwright.async_api import expect

from master.service.dashboard import Dashboard, EventLog
from master.service.ledger import Ledger
from tests.browser import (
    HOSTILE,
    PAINTED,
    PHONE,
    assert_prints_whole,
    assert_usable,
    chart,
    open_page,
)
from tests.master.dashboard.rig import KEY, MIDNIGHT_S, SECRET, serving, status_of
from tiger.client.multipart import UploadKey
from tiger.errors import UnavailableError
from tiger.tables.site import load_site
from tiger.units import DAY_S, HOUR_S, KWH_J

SITE = load_site("small")


def basic(text):
    return {"Authorization": "Basic " + base64.b64encode(text.encode()).decode()}


CREDENTIALS = {"username": KEY, "password": SECRET}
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
    day_s = MIDNIGHT_S, MIDNIGHT_S + DAY_S
    ledger = Ledger().booked(*day_s, it_j=20 * KWH_J, cooling_j=4 * KWH_J, it_saved_j=12 * KWH_J)
    ledger = ledger.booked(day_s[1] + 4 * HOUR_S, day_s[1] + 6 * HOUR_S, it_j=KWH_J)
    async with serving(SITE, tmp_path, status, ledger) as (board, client):
        for hour in (4, 6):
            status["time_s"] = MIDNIGHT_S + DAY_S + hour * HOUR_S
            await board.sample()
        html = await body(client)
        for span in ("hour", "day", "month", "year"):
            assert f"Last {span}</h2>" in await body(client, span=span)
    assert row(html, "Energy, IT and cooling") == ["1 kWh", "6 kWh", "24 kWh"]
    assert row(html, "Money saved")[1:] == ["0.36 USD", "1.44 USD"]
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
    assert "<p>Reads are slow.</p>" in html
    assert "Hottest inlet</span><strong>n/a" in html
    assert row(html, "Lowest inlet")[0] == "n/a"


async def test_sampling_goes_on_after_a_failure(tmp_path):
    asked, again = [], asyncio.Event()

    def watch():
        asked.append(True)
        if len(asked) == 1:
            raise UnavailableError("the catalogue is away")
        again.set()
        return SITE, status_of(SITE, MIDNIGHT_S), Ledger()

    task = asyncio.create_task(Dashboard(tmp_path, watch, EventLog(), min).run(speed=100))
    await asyncio.wait_for(again.wait(), 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_in_chromium_with_1200_disks_and_hostile_names(tmp_path):
    site = load_site("archive", {"nodes.0.hosts": [f"{HOSTILE}{n}" for n in range(50)]})
    status = status_of(site, MIDNIGHT_S)
    async with serving(site, tmp_path, status) as (board, client):
        board.log("placed", HOSTILE, [0], HOSTILE)
        async with open_page(str(client.make_url("/")), http_credentials=CREDENTIALS) as page:
            assert await page.get_by_role("cell", name=HOSTILE, exact=True).count() == 2
            assert await page.locator(".plot:not(:has(svg))").count() == 0
            await page.get_by_text("600 of 1,200", exact=True).wait_for()

            disks = page.locator(".card", has_text="Disk states").locator(".plot")
            await disks.locator(".nsewdrag").hover(position={"x": 100, "y": 20})
            await disks.locator(".hovertext", has_text=HOSTILE).wait_for()
            assert await page.locator("main img, main a").count() == 0
            await disks.locator(".nsewdrag").hover(position={"x": 100, "y": 180})
            hover = await disks.locator(".hovertext", has_text="idle").text_content()
            assert hover.endswith("Awake because its idle timer is runningWoken by scrub")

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
            await page.get_by_text("900 of 1,200", exact=True).wait_for()
            await disks.locator(".legend", has_text="failed").wait_for()
            assert await disks.evaluate("plot => plot.layout.xaxis.range") == zoom


async def test_an_upload_in_parts_is_one_placed_file(tmp_path):
    upload = UploadKey("bucket/film", "id")
    async with serving(SITE, tmp_path, status_of(SITE, MIDNIGHT_S)) as (board, client):
        for name in (upload.record_name, *map(upload.part_name, range(1, 12))):
            board.log("placed", name, [0], "open volume")
        html = await body(client)
    assert row(html, "Files placed")[0] == "1" and html.count(">bucket/film<") == 1


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
async def test_alerts_open_and_outlast_a_warning_that_is_in_view(tmp_path, device):
    status = status_of(SITE, MIDNIGHT_S) | {"alerts": [f"trouble {n}" for n in range(8)]}
    async with (
        serving(SITE, tmp_path, status) as (board, client),
        open_page(str(client.make_url("/")), http_credentials=CREDENTIALS, **device) as page,
    ):
        await assert_usable(page)
        assert await page.locator("[aria-current]").all_text_contents() == ["Last hour"]
        assert not await page.get_by_text("trouble 7").is_visible()
        await page.get_by_text("3 more").press("Enter")
        status["alerts"] = [*status["alerts"], "trouble 8"]
        await board.sample()
        await page.get_by_text("trouble 8").wait_for()

        await page.get_by_role("heading", name="Wear").scroll_into_view_if_needed()
        await client.server.close()
        await expect(page.get_by_text("out of date")).to_be_in_viewport(ratio=1, timeout=60_000)
        assert await page.locator(".alerts p").all_text_contents() == status["alerts"]


async def test_downtime_is_a_gap_and_the_first_day_is_drawn(tmp_path):
    status = status_of(SITE, MIDNIGHT_S)
    ledger = Ledger().booked(MIDNIGHT_S, MIDNIGHT_S + 900, it_j=KWH_J, it_saved_j=KWH_J)
    async with serving(SITE, tmp_path, status, ledger) as (board, client):
        for after_s in (*range(0, 300, 10), *range(600, 900, 10)):
            status["time_s"] = MIDNIGHT_S + after_s
            await board.sample()
        async with open_page(str(client.make_url("/")), http_credentials=CREDENTIALS) as page:
            for title in ("Power and cooling", "Disks in each state", "Nodes online"):
                spans = await chart(page, title).evaluate(PAINTED)
                assert spans and all(end < 0.35 or start > 0.65 for start, end in spans)
            await page.get_by_role("link", name="Last year").press("Enter")
            await page.get_by_role("heading", name="Last year").wait_for()
            await page.wait_for_selector("body[data-drawn]")
            for title in ("Power and cooling", "Energy used and saved", "Air", "Nodes online"):
                assert await chart(page, title).evaluate(PAINTED)
                assert await chart(page, title).locator(".xtick").all_text_contents() == ["Jan 16"]
            await assert_prints_whole(page)
