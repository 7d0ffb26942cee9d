"""Nodes and disks that come and go, and commands that must end."""

import asyncio

import pytest

from tests.faults.staging import (
    FILES,
    LARGE,
    alerts,
    blob_of,
    contents,
    dawdle,
    fsck,
    lose_reply,
    restart_master,
    when,
)
from tests.faults.world import SETTINGS, in_world
from tiger import ConflictError, TigerError
from tiger.tables.site import load_site
from tiger.topology.places import node_of

HOSTS = [f"node{node}" for node in range(4)]


async def edit_site(world, **keys):
    settings = {key.replace("__", "."): value for key, value in keys.items()}
    world.site = load_site("small", SETTINGS | settings, whole=False)
    world.kill("master")
    starting = world.start_master()
    if (await asyncio.wait([starting], timeout=3))[0]:
        starting.result()


@in_world()
async def test_a_node_that_leaves_the_middle_of_the_site_file_shifts_no_identity(world):
    client = world.client()
    await client.put_many(FILES)
    without = {"nodes__0__count": 3, "nodes__0__hosts": [HOSTS[0], *HOSTS[2:]]}
    with pytest.raises(ConflictError, match="node1 has left the site file, but is not retired"):
        await edit_site(world, **without)
    await edit_site(world)
    watts = (await client.status())["it_w"]
    await client.run("retire", node="node1")
    await edit_site(world, **without)
    status = await client.status(fresh=True)
    assert [(node["node"], node["online"]) for node in status["nodes"]] == [
        (node, True) for node in (0, 2, 3)
    ]
    assert not any(volume["draining"] for volume in status["volumes"])
    assert status["alerts"] == [] and status["it_w"] < watts
    assert await contents(client) == FILES


@in_world(service__copies=3)
async def test_lowering_copies_frees_the_space(world):
    client = world.client()
    await client.put_many(FILES)
    world.judging = False
    await edit_site(world, service__copies=2)
    world.judging = True
    await asyncio.sleep(10)
    assert len(world.stored()) == 2 * len(FILES) and (await fsck(client))["ok"]


@in_world()
async def test_a_hold_outlasts_a_restart_of_the_master_and_ends_by_itself(world):
    client = world.client()
    await client.put_many(FILES)
    await client.call("hold", node=0, for_s=100)
    world.kill("node0")
    await restart_master(world)
    await asyncio.sleep(20)
    assert (await client.migrate("sortpart"))["moved_files"]
    assert "node0 is offline for maintenance" in await alerts(client)
    assert world.copies_on(0) and not world.counts["copies repaired"]
    await asyncio.sleep(100)
    assert not world.copies_on(0)


@in_world(service__copies=1)
async def test_a_dead_node_with_the_only_copies_is_retired_only_by_force(world):
    client = world.client()
    await client.put_many(FILES)
    node = node_of(blob_of(world, "f0").places[0])
    world.kill(f"node{node}")
    await asyncio.sleep(10)
    with pytest.raises(TigerError, match="have nowhere to go"):
        await client.run("retire", node=node)
    await client.run("retire", node=node, force=True)
    assert "f0" in (await fsck(client))["unreadable_files"]


@pytest.mark.parametrize("mishap", ["crashes", "freezes"])
@pytest.mark.parametrize(
    ("command", "message", "first_call"),
    [
        ("fsck", {"verify": True, "collect": False}, "scrub"),
        ("drain", {"node": 0, "volume": None, "undo": False}, "copy"),
        ("migrate", {"policy": "sortpart", "dry_run": False}, "copy"),
    ],
)
@in_world()
async def test_a_command_ends_though_its_node_fails(world, mishap, command, message, first_call):
    def strike(url, _):
        if mishap == "freezes":
            return world.processes[url].freeze()
        world.keep_share = 0
        world.kill(url)
        return world.revive()

    client = world.client()
    await client.put_many(FILES)
    when(world, "answer" if mishap == "crashes" else "arrival", first_call, strike)
    async with asyncio.timeout(120):
        result = await client.run(command, **message)
    assert command != "fsck" or result["ok"] == (mishap == "crashes")


@in_world()
async def test_a_drain_says_so_when_a_slow_upload_is_still_bound_there(world):
    client = world.client()
    upload = asyncio.create_task(client.put("name", dawdle(LARGE, 500), size_bytes=len(LARGE)))
    await asyncio.sleep(1)
    (lease,) = world.master.leases.held.values()
    with pytest.raises(TigerError, match="still bound there"):
        await client.run("drain", node=node_of(lease.parts[0].places[0]), volume=None, undo=False)
    upload.cancel()


@in_world()
async def test_a_clock_that_steps_back_breaks_no_step_of_the_master(world):
    client, loop, step_s = world.client(), asyncio.get_running_loop(), [0]
    world.clock = type(world.clock)(wall_s=lambda: loop.time() - step_s[0])
    await restart_master(world)
    await client.put_many(FILES)
    await client.migrate("min-energy")
    for restarts in (False, True):
        step_s[0] += 5 * 86400
        if restarts:
            await restart_master(world)
        for _ in range(5):
            assert await contents(client) == FILES
            await asyncio.sleep(2)
        await client.migrate()
    assert not world.alarms.bugs


@pytest.mark.parametrize("restarts", [False, True])
@in_world()
async def test_a_command_whose_reply_is_lost_adds_one_disk(world, restarts):
    await (client := world.client()).status()
    lose_reply(world, "add_volume", for_s=3)
    adding = asyncio.create_task(client.call("add_volume", node=0))
    await asyncio.sleep(1)
    if restarts:
        await restart_master(world)
    assert (await adding)["volume"] == 2
    assert len(world.master.roster.site.topology.node(0).volumes) == 3
