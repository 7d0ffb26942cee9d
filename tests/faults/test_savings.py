"""The saving, worked by hand, and through the loss of masters, catalogues and nodes."""

import asyncio

import pytest

from tests.faults.staging import recovered, restart_master
from tests.faults.world import NODES, in_world
from tiger import InputError

QUIET = {
    "placement__policy": "random",
    "power__idle_timeout_s": 10,
    "cooling__supply_c": 15.0,
    "tariff__price_per_kwh": 0.25,
    "tariff__co2_kg_per_kwh": 0.5,
    "tariff__currency": "EUR",
}
WITH_COOLING = 1 + 1 / (0.0068 * 15**2 + 0.0008 * 15 + 0.458)


def kwh(watts, span_s):
    return watts * span_s * WITH_COOLING / 3.6e6


def by_hand_kwh(world, span_s):
    """Each disk idles for 10 s, and stops in 5 s on 15 J. Then it draws 1.2 W, not 5.3."""
    disks = len(world.site.volumes)
    return kwh(disks * (5.3 - 1.2), span_s - 15) + kwh(disks * (5.3 - 15 / 5), 5)


@in_world(**QUIET)
async def test_a_cluster_at_rest_saves_what_it_does_by_hand(world):
    client, disks = world.client(), len(world.site.volumes)
    await asyncio.sleep(300)
    whole = await client.call("savings")
    span_s = whole["to_s"] - whole["from_s"]
    assert span_s == pytest.approx(300, abs=5)
    expected_kwh = by_hand_kwh(world, span_s)
    figures = [whole[key] for key in ("saved_kwh", "saved_cost", "saved_co2_kg")]
    assert figures == pytest.approx([expected_kwh, expected_kwh / 4, expected_kwh / 2], rel=0.01)
    assert whole["baseline_kwh"] == pytest.approx(kwh(NODES * 120 + disks * 5.3, span_s), rel=0.01)
    assert (whole["currency"], whole["simulated_nodes"]) == ("EUR", NODES)
    part = await client.call("savings", since_s=-200, until_s=whole["to_s"] - 80)
    assert part["saved_kwh"] == pytest.approx(kwh(disks * 4.1, 120), rel=0.02)
    assert (await client.call("savings", until_s=1.0))["saved_kwh"] == 0
    with pytest.raises(InputError, match="begin before it ends"):
        await client.call("savings", since_s=-10, until_s=-20)


@in_world(**QUIET | {"power__enclosure_off": True, "nodes__0__enclosure_off_w": 4})
async def test_a_shelf_that_is_off_saves_its_own_watts_and_all_of_its_disks(world):
    await asyncio.sleep(200)
    site = world.site
    saved_w = NODES * (50 - 4) + len(site.volumes) * 5.3
    last = await world.client().call("savings", since_s=-100)
    assert last["saved_kwh"] == pytest.approx(kwh(saved_w, 100), rel=0.03)


@in_world(**QUIET | {"power__idle_timeout_s": 1e9})
async def test_disks_that_never_sleep_save_nothing(world):
    client = world.client()
    await client.put("file", bytes(10**6))
    await asyncio.sleep(30)
    result = await client.call("savings")
    assert result["used_kwh"] > 0 and result["saved_kwh"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("loss", ["master", "catalogue", "every record"])
@in_world(**QUIET)
async def test_nothing_is_lost_or_counted_twice_with_the_master(world, loss):
    client = world.client()
    await asyncio.sleep(50)
    if loss != "every record":
        await client.call("savings")
        await asyncio.sleep(50)
    world.kill("master") if loss == "master" else world.lose_catalogue()
    await asyncio.sleep(100)
    await (restart_master(world) if loss == "master" else recovered(world))
    after = await client.call("savings")
    span_s = after["to_s"] - after["from_s"]
    assert span_s > 150
    assert after["saved_kwh"] == pytest.approx(by_hand_kwh(world, span_s), rel=0.01)


@in_world(**QUIET)
async def test_a_power_cut_takes_nothing_back_and_saves_nothing(world):
    client = world.client()
    await asyncio.sleep(100)
    before = await client.call("savings")
    world.kill("master", *(f"node{node}" for node in range(NODES)))
    await asyncio.sleep(1000)
    world.revive()
    await asyncio.sleep(5)
    assert (await client.call("savings", since_s=-900, until_s=-100))["used_kwh"] == 0
    await recovered(world)
    after = await client.call("savings")
    assert before["saved_kwh"] <= after["saved_kwh"] < 1.3 * before["saved_kwh"]
