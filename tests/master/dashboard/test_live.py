import asyncio
import signal

import aiohttp
import pytest
import trustme
from playwright.async_api import expect

from tests.browser import HOSTILE, PHONE, assert_usable, chart, open_page
from tests.cluster import eventually, quick_cluster, sample_files
from tests.master.catalogue.conftest import database, postgres  # noqa: F401
from tests.master.catalogue.failover import two_masters
from tests.support import tiger
from tiger import AsyncClient, LocalCluster, TigerError
from tiger.wire.listener import Listener

expect.set_options(timeout=60_000)


@pytest.fixture
def cluster(tmp_path):
    """It serves over TLS."""
    authority, key = trustme.CA(), tmp_path / "key.pem"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
    tls = {"listener": Listener(tls_cert=key, tls_key=key), "ca_file": tmp_path / "ca.pem"}
    options = {"speed": 10, "processes": 1, "roles": ("master", "datanode")}
    with LocalCluster("small", tmp_path / "cluster", **options, **tls) as cluster:
        yield cluster


def dashboard(connection, url=None, **context):
    credentials = {"username": connection.access_key, "password": connection.secret_key}
    url = (url or connection.master_url) + "/"
    return open_page(url, http_credentials=credentials, ignore_https_errors=True, **context)


def today(page, label):
    return page.get_by_role("row", name=label).get_by_role("cell").nth(1)


def tile(page, label):
    return page.locator(".tile", has_text=label).locator("strong")


async def test_a_new_cluster_over_tls_before_and_after_a_restart(cluster):
    url = cluster.connection.master_url
    assert url.startswith("https://")
    async with aiohttp.ClientSession() as session, session.get(url, ssl=False) as reply:
        assert reply.status == 401
    async with AsyncClient(cluster.folder) as client:
        await client.put_many({f"f{n}": b"" for n in range(350)})
        await client.put(HOSTILE, b"contents")
    async with dashboard(cluster.connection) as page:
        logged = page.get_by_role("cell", name=HOSTILE, exact=True)
        await logged.wait_for()
        await expect(today(page, "Files placed")).to_have_text("351")
        master = next(server for server in cluster.servers if server.role == "master")
        await asyncio.to_thread(cluster.restart, master)
        await page.reload()
        await page.wait_for_selector("body[data-drawn]")
        assert await logged.count() == 1
        assert await page.locator("main img, main a").count() == 0
        assert (
            await chart(page, "Files placed").evaluate(
                "plot => plot.data[0].y.reduce((a, b) => a + b)"
            )
            == 351
        )
        await expect(today(page, "Availability")).to_have_text("100%")


def is_readable(client, name):
    try:
        return all(part.places for part in client.call("lookup", names=[name]).files[0].parts)
    except (TigerError, AttributeError):
        return False


async def test_files_at_risk_come_first_and_a_drain_is_named(tmp_path):
    settings = {"placement.policy": "random", "store.repair_after_s": 3600}
    with quick_cluster(tmp_path, settings, processes=3) as cluster, cluster.client() as client:
        client.put_many(files := sample_files(120))
        stopped = [server for server in cluster.servers if server.role == "datanode"][:2]
        async with dashboard(cluster.connection, **PHONE) as page:
            for server in stopped:
                server.process.kill()
            eventually(lambda: sum(not node["online"] for node in client.status()["nodes"]) == 4)
            lost = sorted(name for name in files if not is_readable(client, name))
            first = page.locator(".alerts p").first
            await expect(first).to_have_text(f"{len(lost)} of 120 files are unreadable")
            await expect(first).to_be_in_viewport()
            await expect(tile(page, "Files unreadable")).to_have_text(str(len(lost)))
            rows = page.get_by_role("group", name="Which files").get_by_role(
                "row", name="unreadable"
            )
            assert await rows.locator("td:first-child").all_text_contents() == lost
            assert f"{len(lost)} unreadable" in tiger("status", "--cluster", tmp_path).stdout
            await assert_usable(page)

            for server in stopped:
                await asyncio.to_thread(cluster.restart, server)
            await page.get_by_text("No file is at risk, since").wait_for()
            drained = client.run("drain", node="node1", volume=None, undo=False)["drained_copies"]
            await page.get_by_text("node1 is draining").wait_for()
            await expect(tile(page, "Nodes available")).to_have_text("5")
            await chart(page, "Disk states").locator(".legend", has_text="draining").wait_for()
            await expect(today(page, "Copies drained")).to_have_text(str(drained))
            await expect(today(page, "Copies repaired")).to_have_text("0")


async def test_a_standby_points_to_the_leader_and_takes_over_with_the_saving(tmp_path, database):  # noqa: F811
    with two_masters(tmp_path, database) as (cluster, masters, _), cluster.client() as client:
        leader, standby = masters
        before = client.call("savings")
        async with dashboard(cluster.connection, leader.url) as page:
            await expect(tile(page, "Files at risk")).to_have_text("0")
            reply = await page.request.get(standby.url)
            assert reply.status == 503 and f"Try {leader.url}" in await reply.text()
            leader.process.send_signal(signal.SIGKILL)
            await expect(page.get_by_text("out of date")).to_be_in_viewport()
            client.status()
            await asyncio.to_thread(cluster.restart, leader)
            await page.get_by_text("This master is a standby").wait_for()
        after = client.call("savings")
        assert after["from_s"] == before["from_s"] and after["used_kwh"] > before["used_kwh"]
        async with dashboard(cluster.connection, standby.url) as page:
            await page.get_by_text("100 files").wait_for()
