"""Extra copies of busy files on flash, in copies and under parity."""

import asyncio
import random
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from datanode.store.extract import extract
from master.durability.mover import Transfer
from tests.datanode.rig import volume_path
from tests.faults.staging import blob_of, contents, fsck, move, recovered, url_of, when
from tests.faults.world import FLASH, World
from tiger.topology.places import node_of

FILES = {f"f{number}": random.Random(number).randbytes(5000) for number in range(60)}
BUSY = "f7"
SITE = FLASH | {"nodes__0__disk": "nearline", "nodes__0__disks_per_enclosure": 2}
SITE |= {"room__racks_per_row": 5, "nodes__0__count": 5, "service__copies": 2}
SITE |= {"migration__half_life_s": 5, "placement__payback_s": 60, "store__code_after_s": 0}
SITE |= {"disks__ssd__capacity_bytes": 100_000}


def with_a_busy_file(story):
    """The cluster's one flash volume came after the files, and has an extra copy of `BUSY`."""

    async def begin(world):
        client = world.client()
        await client.put_many(FILES)
        await replan(world, client)
        await asyncio.sleep(30)  # until their rates are no longer guesses
        before = blob_of(world, BUSY)
        node = min({0, 1, 2} - set(map(node_of, before.places)))
        await client.call("add_volume", node=node, disk="ssd")
        await world.until(lambda: len(world.master.members.standing) == 11)
        await make_busy(world, client)
        blob = blob_of(world, BUSY)
        assert (blob.replicas, blob.coding) == (before.replicas, before.coding)
        assert blob.is_coded == bool(world.site.spec.lanes)
        assert extras(world) == [BUSY]
        await story(world, client, blob)

    @pytest.mark.parametrize("parity", [None, "3+1"])
    def test(parity):
        World(**SITE, service__parity=parity).run(begin)

    return test


async def replan(world, client, policy="min-energy"):
    await client.run("migrate", policy=policy, dry_run=False)
    await world.settle()


async def make_busy(world, client, names=(BUSY,)):
    for _ in range(10):
        await client.get_many(names)
    await asyncio.sleep(2)
    await replan(world, client)


def extras(world):
    return sorted(blob.name for blob in world.blobs.values() if blob.extra)


def disk_starts(status):
    return sum(volume["starts"] for volume in status["volumes"])


@with_a_busy_file
async def test_flash_serves_it_while_the_disks_sleep_until_it_turns_quiet(world, client, blob):
    await replan(world, client)
    for _ in range(30):
        assert await client.get(BUSY) == FILES[BUSY]
        await asyncio.sleep(1)
    status = await client.status(fresh=True)
    assert {one["state"] for one in status["volumes"] if one["index"] < 2} == {"asleep"}
    assert status["extra_bytes"] == 5000 and (await fsck(client))["ok"]
    await asyncio.sleep(60)
    await replan(world, client)
    after = await client.status(fresh=True)
    assert (after["extra_bytes"], after["raw_bytes"]) == (0, status["raw_bytes"] - 5000)
    assert disk_starts(after) == disk_starts(status)


@with_a_busy_file
async def test_it_goes_with_its_file_or_its_policy(world, client, blob):
    await make_busy(world, client, ["f8", "f9"])
    assert extras(world) == [BUSY, "f8", "f9"]
    await client.delete_many([BUSY])
    await client.put("f8", b"new")
    await world.settle()
    assert extras(world) == ["f9"]
    await replan(world, client, "sortpart")
    assert not extras(world)


@with_a_busy_file
async def test_they_take_half_of_the_flash_and_give_way_to_new_files(world, client, blob):
    busy, controller = sorted(FILES)[:20], world.master.steering.controller
    await make_busy(world, client, busy)
    assert len(extras(world)) == 10
    for number in range(8):
        await client.put(f"new{number}", FILES[BUSY])
        await asyncio.sleep(3)
    assert controller.triggers.wants_room
    await make_busy(world, client, busy)
    assert 5000 * sum(place == blob.extra.place for place, _ in world.stored()) <= 70_000


@with_a_busy_file
async def test_lost_flash_leaves_no_file_short_and_needs_no_repair(world, client, blob):
    world.pull_disk(blob.extra.place)
    assert await client.get(BUSY) == FILES[BUSY]
    await world.until(lambda: not extras(world))
    status = await client.status(fresh=True)
    assert status["repair"]["copies"] == status["risk"]["short_files"] == 0
    assert blob_of(world, BUSY).replicas == blob.replicas


@with_a_busy_file
async def test_a_drain_drops_it_and_moves_nothing(world, client, blob):
    await client.run("drain", node=node_of(blob.extra.place), volume=2, undo=False)
    await make_busy(world, client)
    assert not extras(world) and not world.master.mover.copies["repair"]


@with_a_busy_file
async def test_a_damaged_one_is_never_believed(world, client, blob):
    world.rot(blob.extra.place, blob.id)
    assert await client.get(BUSY) == FILES[BUSY]
    await world.until(lambda: not extras(world))
    await world.settle()
    assert (await fsck(client, verify=True))["ok"]


@with_a_busy_file
async def test_a_lost_copy_is_repaired_in_spite_of_it(world, client, blob):
    world.replace_disk(blob.places[0])
    await world.until(lambda: blob.replicas[0] not in blob_of(world, BUSY).replicas)
    await world.settle()
    assert len(blob_of(world, BUSY).replicas) == len(blob.replicas)


@with_a_busy_file
async def test_it_stays_while_it_has_the_last_of_the_bytes(world, client, blob):
    mover = world.master.mover
    world.master.repair.step = lambda: asyncio.sleep(0, False)
    world.kill(*{f"node{node}" for node in range(5)} - {url_of(blob.extra.place)})
    await world.until(lambda: len(world.master.members.lost) == 8)
    await world.processes["master"].start(mover.drop_extras([blob.id]))
    assert await client.get(BUSY) == FILES[BUSY]
    unreadable = (await fsck(client))["unreadable_files"]
    assert unreadable and BUSY not in unreadable


@with_a_busy_file
async def test_it_stays_while_the_other_copies_are_away_and_may_never_return(world, client, blob):
    members = world.master.members
    world.kill(*map(url_of, blob.places))
    await world.until(lambda: members.standing.keys().isdisjoint(blob.places))
    assert members.safety(blob).sound
    await world.processes["master"].start(world.master.mover.drop_extras([blob.id]))
    assert blob_of(world, BUSY).extra == blob.extra


@with_a_busy_file
async def test_its_label_follows_the_file_so_that_extract_can_use_it(world, client, blob):
    await client.compose("renamed", [await client.stat(BUSY)], etag="e")
    await world.settle()
    node = node_of(blob.extra.place)
    world.kill(f"node{node}")
    with TemporaryDirectory() as target:
        await extract(world.disks[node].mount(), [volume_path(2, node)], Path(target))
        assert {at.name: at.read_bytes() for at in Path(target).iterdir()} == {
            "renamed": FILES[BUSY]
        }


@with_a_busy_file
async def test_a_move_to_its_volume_takes_its_place_unless_that_fails(world, client, blob):
    source, flash = blob.places[0], blob.extra.place
    when(world, "arrival", "copy", lambda url, _: world.kill(url))
    assert not await move(world, blob, source, flash)
    world.revive()
    await asyncio.sleep(5)
    await world.settle()
    assert blob_of(world, BUSY).extra == blob.extra
    if not blob.is_coded:  # whose lane keeps it from that domain
        assert await move(world, blob, source, flash)
        await world.settle()
        assert not extras(world) and flash in blob_of(world, BUSY).places


@with_a_busy_file
async def test_a_delete_while_it_is_made_leaves_nothing_on_flash(world, client, blob):
    other, flash = blob_of(world, "f8"), blob.extra.place
    deleting = []

    def delete(url, _):
        deleting.append(world.processes["client"].start(world.freeze(url, 1)))
        deleting.append(world.processes["client"].start(client.delete_many(["f8"])))

    when(world, "answer", "copy", delete)
    carrying = world.master.mover.carry([Transfer(other.id, None, flash, True)], "move", "a test")
    await world.processes["master"].start(carrying)
    await asyncio.gather(*deleting)
    await world.settle()
    assert [one for place, one in world.stored() if place == flash] == [blob.id]


@with_a_busy_file
async def test_a_recovery_tells_it_from_the_other_copies(world, client, blob):
    for lose in (lambda: None, world.lose_catalogue):
        lose()
        await recovered(world)
        found = blob_of(world, BUSY)
        assert (found.extra, found.coding) == (blob.extra, blob.coding)
        assert sorted(found.replicas) == sorted(blob.replicas)
    assert await contents(client) == FILES
