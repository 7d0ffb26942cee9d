"""Faults during moves, repairs and drains."""

import asyncio
from itertools import count
from unittest.mock import Mock, patch

import pytest

from tests.faults.staging import (
    FILES,
    LARGE,
    SMALL,
    alerts,
    blob_of,
    contents,
    dawdle,
    free_place,
    fsck,
    move,
    restart_master,
    url_of,
    when,
)
from tests.faults.world import World, in_world
from tiger import NotFoundError, TigerError
from tiger.wire.codec import unpack
from tiger.wire.messages import CopyId, node_of, place_of


async def stored(world, data=SMALL):
    """A client, the blob of its one file, and the ends of a move."""
    client = world.client()
    await client.put("name", data)
    blob = blob_of(world, "name")
    return client, blob, blob.places[0], free_place(world, blob)


@pytest.mark.parametrize("data", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("victim", ["source", "target", "master"])
def test_fault_9_report_18_a_crash_at_any_step_of_a_move_loses_nothing(victim, data):
    async def story(world):
        client, blob, source, target = await stored(world, data)
        process = world.processes[
            {"source": url_of(source), "target": url_of(target)}.get(victim, victim)
        ]
        process.fuse = steps
        await asyncio.wait([move(world, blob, source, target)])
        await asyncio.sleep(0.05)
        process.fuse = None
        if process.dead:
            world.note("crashes")
            world.revive()
            await asyncio.sleep(3)
            await move(world, blob, source, target)
        await world.settle()
        assert blob_of(world, "name").places == [target, blob.places[1]]
        assert await client.get("name") == data

    for steps in count():
        if not World(steps).run(story).counts["crashes"]:
            break
    assert steps > 2


@in_world()
async def test_fault_10_a_copy_that_fails_its_checksum_keeps_the_source(world):
    client, blob, source, target = await stored(world)
    world.rot(source, blob.id)
    world.kill(url_of(blob.places[1]))
    assert await move(world, blob, source, target) == []
    assert source in blob_of(world, "name").places
    assert (target, blob.id) not in world.stored()
    world.revive()
    await world.settle()
    assert await client.get("name") == SMALL


@in_world()
async def test_fault_11_a_lost_reply_leaves_the_source_and_can_be_retried(world):
    client, blob, source, target = await stored(world)
    when(world, "answer", "copy", lambda url, _: world.network.cut.add((url, "master")))
    assert await move(world, blob, source, target) == []
    assert {(source, blob.id), (target, blob.id)} <= world.stored()
    world.network.cut.clear()
    assert await move(world, blob, source, target)
    await world.settle()
    assert blob_of(world, "name").places == [target, blob.places[1]]
    assert await client.get("name") == SMALL


@in_world()
async def test_fault_12_a_blob_has_one_change_at_a_time_and_never_onto_itself(world):
    _, blob, source, target = await stored(world)
    other = blob.places[1]
    for onto in (source, other, other ^ 1):
        assert await move(world, blob, source, onto) == []
    both = await asyncio.gather(move(world, blob, source, target), move(world, blob, other, target))
    assert list(map(len, both)) == [1, 0]
    await world.settle()


@in_world()
async def test_fault_13_a_late_drop_spares_a_copy_that_has_moved_back(world):
    _, blob, source, target = await stored(world)
    drops = []
    when(world, "arrival", "drop", lambda url, message: drops.append((url, unpack(message))))
    await move(world, blob, source, target)
    await world.settle()
    await move(world, blob, target, source)
    [(url, message)] = drops
    await world.master.authority.transport.call(url, "drop", message)
    assert (source, blob.id) in world.stored()


@pytest.mark.parametrize("newer", [b"newer", None])
@in_world()
async def test_fault_14_report_19_an_overwrite_or_delete_beats_a_move(world, newer):
    client, blob, source, target = await stored(world, LARGE)
    moving = move(world, blob, source, target)
    await (client.put("name", newer) if newer else client.delete("name"))
    assert not moving.done()
    assert await moving == []
    await world.settle()
    assert await contents(client) == ({"name": newer} if newer else {})


@in_world()
async def test_fault_15_what_was_deleted_while_a_node_was_away_stays_deleted(world):
    client, blob, source, _ = await stored(world)
    world.kill(url_of(source))
    await client.delete("name")
    await restart_master(world)
    await asyncio.sleep(30)
    assert world.stored() == {(source, blob.id)}
    world.revive()
    await asyncio.sleep(1)
    await world.settle()
    with pytest.raises(NotFoundError):
        await client.get("name")


@in_world()
async def test_fault_16_a_reader_with_old_places_looks_again(world):
    client, blob, *_ = await stored(world)
    located = await client.locate("name")
    spare = set(range(4)) - set(map(node_of, blob.places))
    for source, node in zip(blob.places, spare, strict=True):
        assert await move(world, blob, source, place_of(node, 0))
    await world.settle()
    assert await client.get(located) == SMALL


@in_world(store__repair_after_s=60)
async def test_fault_24_a_drain_waits_for_an_upload_that_is_bound_for_its_node(world):
    client = world.client()
    upload = asyncio.create_task(client.put("name", dawdle(LARGE, 5), size_bytes=len(LARGE)))
    await asyncio.sleep(1)
    (lease,) = world.master.leases.held.values()
    node = node_of(lease.parts[0].places[0])
    await client.run("drain", node=node, volume=None, undo=False)
    await upload
    assert node not in map(node_of, blob_of(world, "name").places)


@in_world(service__copies=3)
async def test_fault_25_a_drain_with_nowhere_to_go_says_so_and_keeps_the_data(world):
    client = world.client()
    await client.put_many(FILES)
    await client.run("drain", node=0, volume=None, undo=False)
    with pytest.raises(TigerError, match="13 copies have nowhere to go"):
        await client.run("drain", node=1, volume=None, undo=False)
    assert (await fsck(client))["ok"]
    await client.run("drain", node=0, volume=None, undo=True)
    await world.settle()
    assert await contents(client) == FILES


@in_world(store__repair_after_s=10)
async def test_fault_26_a_flapping_node_or_a_slow_wake_starts_no_copying(world):
    client = world.client()
    await client.put_many(FILES)
    for _ in range(3):
        world.kill("node0")
        await asyncio.sleep(9)
        world.revive()
        await asyncio.sleep(3)
    assert any(volume["state"] == "asleep" for volume in (await client.status())["volumes"])
    assert await contents(client) == FILES
    assert not world.counts["copies repaired"]


@in_world(service__copies=3, store__audit_period_s=3600)
async def test_fault_26_repair_that_cannot_succeed_backs_off(world):
    await world.client().put("name", SMALL)
    blob = blob_of(world, "name")
    world.network.cut |= {("master", url_of(free_place(world, blob)))}
    world.kill(url_of(blob.places[0]))
    await asyncio.sleep(120)
    assert 3 < world.master.mover.failures < 12


@in_world(service__copies=3)
async def test_fault_26_the_most_endangered_are_repaired_first_and_before_any_move(
    world, monkeypatch
):
    monkeypatch.setattr("master.durability.repair._BATCH_BLOBS", 1)
    monkeypatch.setattr("master.durability.repair._LANES", 1)
    client, order = world.client(), []
    await client.put_many(FILES)
    world.record = lambda verb, name, *_: order.append((verb, name))
    worst = max(world.blobs.values(), key=lambda blob: blob.id)
    damaged = [CopyId(blob.places[0], blob.id, blob.id) for blob in world.blobs.values()]
    await world.master.repair.condemn([*damaged, CopyId(worst.places[1], worst.id, worst.id)])
    assert (await client.migrate("tiger"))["moved_files"]
    assert order[0] == ("repaired", worst.name)
    assert [verb for verb, _ in order[: len(FILES) + 2]] == ["repaired"] * (len(FILES) + 1) + [
        "moved"
    ]


@in_world(service__copies=3)
async def test_two_copies_in_one_rack_count_as_one(world):
    client, blob, source, _ = await stored(world)
    mover = world.master.mover
    with patch.object(mover, "_is_safe", return_value=True):
        assert await move(world, blob, blob.places[1], source ^ 1)
    assert (await fsck(client))["short_of_copies"] == 1
    await world.settle()


@in_world()
async def test_a_policy_that_fails_does_not_make_repair_forget(world):
    client, blob, source, _ = await stored(world)
    controller = world.master.steering.controller
    working, controller.plan = controller.plan, Mock(side_effect=TigerError("no plan"))
    await world.master.repair.condemn([CopyId(source, blob.id, blob.id)])
    await asyncio.sleep(1.5)
    assert "cannot be repaired now" in await alerts(client)
    controller.plan = working
    await world.settle()


@in_world()
async def test_an_errand_for_a_volume_that_has_left_the_site_holds_up_no_other(world):
    client, blob, source, _ = await stored(world)
    async with world.master.catalogue.editing() as edit:
        edit.drop(place_of(node_of(source), 99), blob.id, blob.id)
    await client.delete("name")
    await world.settle()


@in_world()
async def test_a_master_that_is_stopped_in_a_repair_ends_every_task(world):
    _, blob, source, _ = await stored(world)
    background = world.master.background
    await world.master.repair.condemn([CopyId(source, blob.id, blob.id)])
    when(world, "arrival", "copy", lambda *_: world.kill("master"))
    await world.until(lambda: not background.tasks, limit_s=30)
