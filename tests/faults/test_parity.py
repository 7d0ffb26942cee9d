"""Stripes, through one staged fault at a time."""

import asyncio
import random
from itertools import combinations, pairwise
from unittest import mock

import pytest

from master.durability.mover import Mover
from tests.faults.staging import (
    alerts,
    contents,
    fsck,
    move,
    recovered,
    restart_master,
    url_of,
    when,
)
from tests.faults.world import in_world
from tiger import ConflictError, FullError, UnavailableError
from tiger.clock import Clock
from tiger.topology.places import node_of
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.codec import unpack
from tiger.wire.messages import CopyId
from tiger.wire.versions import asking

ARCHIVE = {f"d{n // 20}/f{n}": random.Random(n).randbytes(5000) for n in range(120)}


def with_parity(width="3+2", nodes=6, **settings):
    room = {"room__racks_per_row": nodes, "nodes__0__count": nodes, "service__copies": 3}
    return in_world(**room | {"service__parity": width, "store__code_after_s": 0} | settings)


async def migrated(world, client):
    result = await client.run("migrate", policy=None, dry_run=False)
    await world.settle()
    return result


async def filled(world, files=ARCHIVE):
    client = world.client()
    await client.put_many(files)
    await migrated(world, client)
    return client


def coded(world):
    return [blob for blob in world.blobs.values() if blob.name and blob.is_coded]


def in_largest_stripe(world):
    """A file whose death alone leaves its stripe far from stale."""
    return max(coded(world), key=lambda blob: len(world.stripes[blob.coding.stripes[0]].blobs()))


def places_of(world, node):
    return [place for place in world.master.members.places if node_of(place) == node]


async def raw_share(client):
    status = await client.status()
    return status["raw_bytes"] / status["stored_bytes"]


@pytest.mark.parametrize("policy", ["random", "tiger", "sortpart", "min-energy"])
def test_files_are_coded_under_any_policy_and_their_spare_copies_go(policy):
    @with_parity(placement__policy=policy)
    async def story(world):
        client = await filled(world)
        status = await client.status(fresh=True)
        assert status["coded_bytes"] + status["waiting_bytes"] == status["stored_bytes"]
        assert status["raw_bytes"] == sum(volume["used_bytes"] for volume in status["volumes"])
        assert await raw_share(client) < 1.1 * 5 / 3
        assert await contents(client) == ARCHIVE

    story()


@with_parity(store__code_after_s=100)
async def test_young_files_keep_their_copies_until_a_round_finds_them_old(world):
    client = await filled(world)
    assert not world.stripes
    await world.until(lambda: len(coded(world)) > 100)
    assert world.clock.wall_s() > 100 and await contents(client) == ARCHIVE


@with_parity(store__code_after_s=100)
async def test_a_file_of_a_cold_class_is_coded_at_the_next_round(world):
    client = world.client()
    for name, data in list(ARCHIVE.items())[:30]:
        await client.put(name, data, metadata=asking(cold="GLACIER"))
    await migrated(world, client)
    assert len(coded(world)) > 20


@with_parity(store__code_after_s=10_000, store__audit_period_s=10_000)
async def test_files_of_a_cold_class_bring_a_round_on_but_not_one_after_another(world):
    client, counts = world.client(), []
    for folder in "ab":
        for name, data in list(ARCHIVE.items())[:30]:
            await client.put(folder + name, data, metadata=asking(cold="GLACIER"))
        await asyncio.sleep(100)
        counts.append(len(coded(world)))
    assert counts[0] == counts[1] > 20


@with_parity(store__code_after_s=10, store__reclaim_s=30)
async def test_a_clock_that_was_far_ahead_delays_neither_coding_nor_reclaiming(world):
    right = world.clock
    world.clock = Clock(wall_s=lambda: right.wall_s() + 1e8)
    await restart_master(world)
    client = world.client()
    await client.put_many(ARCHIVE)
    await asyncio.sleep(25)
    await client.delete((gone := in_largest_stripe(world)).name)
    await client.put_many({f"more/{name}": data for name, data in ARCHIVE.items()})
    await migrated(world, client)
    assert gone.id in world.blobs and len(coded(world)) < 120
    world.clock = right
    await restart_master(world)
    await world.until(lambda: len(coded(world)) > 200 and gone.id not in world.blobs, 100)


@with_parity(nodes=7, placement__policy="min-energy", store__code_after_s=10)
async def test_files_are_coded_while_a_node_with_their_copies_is_held(world):
    client = world.client()
    await client.put_many(ARCHIVE)
    await client.call("hold", node=node_of(min(world.blobs.values()).places[-1]), for_s=1000)
    await world.until(lambda: len(coded(world)) > 100, 100)
    assert not world.master.coder.failures


@with_parity(nodes=7, store__code_after_s=20, store__audit_period_s=1000)
async def test_a_full_volume_and_steady_writes_do_not_bring_rounds_closer(world):
    client, master, coded_at_s = world.client(), world.master, {}
    world.judging = False  # for speed
    master.capacity.reserve(([master.members.places[0]], [2**60]))
    await client.put("waits for its like", bytes(2 * BLOCK_BYTES))
    for second in range(75):
        await client.put_many({f"{second}/{n}": bytes(3000 + 300 * n) for n in range(7)})
        await asyncio.sleep(1)
        coded_at_s.setdefault(master.coder.stripes_made, second)
    assert 2 < len(coded_at_s) <= 6


@with_parity(store__repair_after_s=1000)
async def test_any_two_nodes_may_be_away_and_fsck_says_what_is_short(world):
    client = await filled(world)
    for away in combinations(range(6), 2):
        world.kill(*(f"node{node}" for node in away))
        assert await client.get_many(ARCHIVE) == list(ARCHIVE.values())
        world.revive()
        await world.settle()
    world.kill("node0", "node1")
    await asyncio.sleep(10)
    found = await fsck(client)
    assert found["short_of_copies"] and not (found["ok"] or found["unreadable"])
    world.kill("node2")
    await asyncio.sleep(10)
    lost = (await fsck(client))["unreadable_files"]
    with pytest.raises(UnavailableError):
        await client.get(lost[0])
    rest = sorted(ARCHIVE.keys() - set(lost))
    assert await client.get_many(rest) == [ARCHIVE[name] for name in rest]


@with_parity(nodes=7)
async def test_lost_nodes_are_rebuilt_elsewhere_so_that_two_more_may_go(world):
    client = await filled(world)
    world.kill("node0", "node1")
    await world.until(lambda: not (world.copies_on(0) or world.copies_on(1)))
    assert (await fsck(client))["ok"]
    world.kill("node2", "node3")
    assert await contents(client) == ARCHIVE


@with_parity(nodes=5)
async def test_with_no_domain_to_spare_a_lost_node_waits_for_its_replacement(world):
    client = await filled(world)
    before = await raw_share(client)
    world.kill("node0")
    await world.until(lambda: world.master.repair.stuck)
    assert "cannot be repaired now" in await alerts(client)
    with pytest.raises(ConflictError, match=r"5 lanes need.*service\.parity"):
        await client.run("retire", node=0, force=True)
    world.replace_disk(*places_of(world, 0))
    await asyncio.sleep(10)
    await world.settle()
    assert await raw_share(client) == pytest.approx(before, rel=0.05)


@with_parity(store__repair_after_s=1000)
async def test_the_most_endangered_stripes_are_repaired_first(world):
    client = await filled(world)
    await client.put_many({f"more/{name}": data for name, data in ARCHIVE.items()})
    await migrated(world, client)
    first, *_, last = (stripe for _, stripe in sorted(world.stripes.items()))
    hurt = [first.parity[0], *last.parity]
    copies = [(b.places[0], b.id, b.replicas[0].generation) for b in map(world.blobs.get, hurt)]
    repair = world.master.repair
    await world.processes["master"].start(repair.condemn([CopyId(*copy) for copy in copies]))
    assert [blob.id for blob in repair._take()] == [*last.parity, first.parity[0]]


@with_parity(store__code_after_s=10)
async def test_a_lost_dead_member_that_cannot_be_rebuilt_has_its_stripe_rewritten_at_once(world):
    client = world.client()
    uneven = {name: data[: 5000 - 23 * n] for n, (name, data) in enumerate(ARCHIVE.items())}
    await client.put_many(uneven)  # so that some file is cut between two stripes
    await asyncio.sleep(15)
    world.edit_site(store__code_after_s=10_000)
    await restart_master(world)
    cut = next(blob for blob in coded(world) if len(blob.coding.stripes) == 2)
    gone = {blob.name for blob in coded(world) if cut.coding.stripes[0] in blob.coding.stripes}
    await client.delete_many(sorted(gone))
    await migrated(world, client)
    assert world.blobs[cut.id].coding.stripes == cut.coding.stripes[1:]
    world.replace_disk(cut.places[0])
    await world.until(lambda: cut.id not in world.blobs, 60)
    await world.settle()


@pytest.mark.parametrize("role", ["member", "parity"])
@with_parity()
async def test_a_scrub_finds_rot_and_the_blob_is_rebuilt(world, role):
    client = await filled(world)
    blob = next(b for b in world.blobs.values() if b.coding and b.coding.role == role)
    world.rot(blob.places[0], blob.id)
    assert await contents(client) == ARCHIVE
    await fsck(client, verify=True)
    await world.settle()
    assert world.blobs[blob.id].replicas[0].generation > blob.replicas[0].generation
    assert (await fsck(client, verify=True))["ok"]


@with_parity(store__code_after_s=20)
async def test_a_rotten_copy_is_never_the_one_that_is_kept(world):
    client = world.client()
    await client.put_many(ARCHIVE)
    for blob in list(world.blobs.values())[::10]:
        world.rot(blob.places[0], blob.id)
    await world.until(lambda: len(coded(world)) > 100, 1000)
    await world.settle()
    assert await contents(client) == ARCHIVE
    await fsck(client, verify=True)
    await world.settle()
    assert await contents(client) == ARCHIVE


@with_parity(store__reclaim_s=300)
async def test_deleted_bytes_go_when_a_quarter_is_dead_or_else_at_their_time(world):
    client, files = await filled(world), dict(ARCHIVE)
    gone = in_largest_stripe(world)
    await client.delete(gone.name)
    await migrated(world, client)
    assert (await client.status())["dead_bytes"] == gone.size_bytes
    await world.until(lambda: gone.id not in world.blobs)
    assert world.clock.wall_s() > 290
    files = {name: data for name, data in list(files.items())[::2] if name != gone.name}
    await client.delete_many(sorted(ARCHIVE.keys() - files.keys() - {gone.name}))
    await migrated(world, client)
    assert (await client.status())["dead_bytes"] < 0.1 * sum(map(len, files.values()))
    assert await contents(client) == files
    await client.delete_many(files)
    await migrated(world, client)
    assert not (world.blobs or world.stripes or world.stored())


@with_parity(store__reclaim_s=0)
async def test_lanes_that_deletes_have_emptied_do_not_stay_as_padding(world):
    client = await filled(world)
    gone = {blob.name for blob in coded(world) if node_of(blob.places[0]) > 0}
    await client.delete_many(sorted(gone))
    await migrated(world, client)
    assert await raw_share(client) < 1.2 * 5 / 3
    assert await contents(client) == {name: ARCHIVE[name] for name in ARCHIVE.keys() - gone}


@with_parity(store__reclaim_s=0)
async def test_rewrites_do_not_cut_blobs_into_ever_more_ranges(world):
    client = await filled(world)
    for turn in range(4):
        await client.delete_many([blob.name for blob in coded(world)[turn::10]])
        await migrated(world, client)
    for lane in (lane for stripe in world.stripes.values() for lane in stripe.lanes):
        for one, after in pairwise(lane):
            assert (one.blob, one.offset_bytes + one.size_bytes) != (after.blob, after.offset_bytes)
    assert sum(len(stripe.blobs()) for stripe in world.stripes.values()) < 3 * len(coded(world))


@with_parity()
async def test_a_file_that_is_deleted_while_it_is_coded_stays_as_a_dead_member(world):
    client, gone = world.client(), []

    def delete(url, message):
        blob = world.blobs[unpack(message)["window"][2][0][0][1]]
        gone.append(blob)
        world.processes["client"].start(client.delete(blob.name))
        world.processes[url].freeze()
        asyncio.get_running_loop().call_later(3, world.processes[url].thaw)

    when(world, "arrival", "code", delete)
    await client.put_many(ARCHIVE)
    await migrated(world, client)
    assert not world.blobs[gone[0].id].name and not world.master.coder.failures
    world.kill("node0", "node1")
    assert await contents(client) == {n: data for n, data in ARCHIVE.items() if n != gone[0].name}


@with_parity(
    disks__nearline__capacity_bytes=400_000,
    store__drop_delay_s=0.5,
    store__code_after_s=1,
    service__min_copies=3,  # or the last write may stay short of a copy, and never settle
)
async def test_a_full_cluster_still_codes_and_reclaims(world):
    client, files, rng = world.client(), {}, random.Random(0)

    async def fill():
        # While coding still frees room, a write may run out of patience before it is refused.
        with pytest.raises((FullError, UnavailableError), match="the cluster is full"):
            while True:
                batch = {f"f{len(files) + n}-{rng.random()}": rng.randbytes(6000) for n in range(8)}
                try:
                    await client.put_many(batch)
                finally:
                    listed = {entry.name async for entry in client.ls()}
                    files.update({name: data for name, data in batch.items() if name in listed})
        await asyncio.sleep(2)
        await migrated(world, client)

    for _ in range(3):
        await fill()
    status = await client.status(fresh=True)
    assert status["stored_bytes"] > 0.42 * 12 * 400_000  # three copies could hold a third
    await client.delete_many(list(files)[::2])
    await migrated(world, client)
    status = await client.status(fresh=True)
    assert status["dead_bytes"] < 0.25 * status["stored_bytes"]
    assert await contents(client) == dict(list(files.items())[1::2])


@pytest.mark.parametrize("count", [150, 190, 230])
@with_parity(
    "4+2",
    nodes__0__disks_per_enclosure=1,
    disks__nearline__capacity_bytes=500_000,
    service__copies=1,
    placement__policy="min-energy",
    store__code_after_s=30,
    store__drop_delay_s=0.01,
)
async def test_one_migration_codes_all_though_the_first_volumes_are_nearly_full(world, count):
    client = world.client()
    await client.put_many({f"f{n}": random.Random(n).randbytes(4000) for n in range(count)})
    # No round comes by itself, and each ends only after its drops have made room.
    slow = {"_rest_until_s": float("inf"), "_convert": lambda *_: asyncio.sleep(5)}
    with mock.patch.multiple(world.master.rounds, **slow):
        await asyncio.sleep(40)
        assert not coded(world)
        assert (await migrated(world, client))["coded_bytes"] > 0.95 * 4000 * count


@with_parity(disks__nearline__capacity_bytes=16 * BLOCK_BYTES)
async def test_a_file_larger_than_a_volume_is_coded(world):
    files = {"huge": random.Random(0).randbytes(20 * BLOCK_BYTES + 1)}
    client = await filled(world, files)
    assert await raw_share(client) < 2
    world.kill("node0", "node1")
    assert await contents(client) == files


@pytest.mark.parametrize(("width", "share"), [(None, 3), ("4+1", 5 / 4), ("2+2", 2)])
@with_parity()
async def test_a_cluster_converts_in_the_background_and_back(world, width, share):
    client = await filled(world)
    for now, expected in (width, share), ("3+2", 5 / 3):
        world.edit_site(service__parity=now)
        await restart_master(world)
        await asyncio.sleep(30)
        await world.settle()
        assert await raw_share(client) == pytest.approx(expected, rel=0.15)
        assert await contents(client) == ARCHIVE


@with_parity(nodes=5, store__repair_after_s=1000)
async def test_a_conversion_waits_for_the_domains_that_it_needs(world):
    client = await filled(world)
    before = await raw_share(client)
    world.kill("node0")
    world.edit_site(service__parity="4+1")
    await restart_master(world)
    await asyncio.sleep(60)
    assert "4+1 needs 5 racks" in await alerts(client) and await raw_share(client) == before
    world.revive()
    await world.settle()
    assert await raw_share(client) == pytest.approx(5 / 4, rel=0.15)


@with_parity(disks__nearline__capacity_bytes=300_000)
async def test_parity_is_kept_where_copies_would_not_fit(world):
    client = await filled(world)
    for folder in "ab":
        await client.put_many({folder + name: data for name, data in list(ARCHIVE.items())[:70]})
        await migrated(world, client)
    stripes = set(world.stripes)
    world.edit_site(service__parity=None)
    await restart_master(world)
    await asyncio.sleep(10)
    assert "files keep their parity" in await alerts(client) and set(world.stripes) == stripes


@with_parity()
async def test_a_node_is_drained_and_retired(world):
    client = await filled(world)
    await client.run("retire", node=2)
    await migrated(world, client)
    assert not world.copies_on(2) and await raw_share(client) < 1.15 * 5 / 3
    world.kill("node0", "node1")
    assert await contents(client) == ARCHIVE


@with_parity(store__snapshot_period_s=10_000)
async def test_a_recovery_with_no_catalogue_finds_what_only_parity_holds(world):
    client = await filled(world)
    gone = coded(world)[0].name
    await client.delete(gone)
    await world.settle()
    world.lose_catalogue()
    for node in (0, 1):
        world.replace_disk(*places_of(world, node))
    result = await recovered(world)
    assert result["based_on"] is None and result["files"] == len(ARCHIVE) - 1
    await world.settle(leftovers=True)
    assert await contents(client) == {name: ARCHIVE[name] for name in ARCHIVE.keys() - {gone}}
    assert await raw_share(client) < 1.2 * 5 / 3


@with_parity(store__repair_after_s=1000, nodes=5)
async def test_a_plan_leaves_out_blobs_that_wait_to_be_rebuilt(world):
    client = await filled(world)
    world.lose_catalogue()
    world.kill("node0")
    await recovered(world, force=True)
    assert not all(blob.replicas for blob in coded(world))
    await client.run("migrate", policy="tiger", dry_run=False)
    assert await contents(client) == ARCHIVE


@with_parity(store__reclaim_s=0, store__snapshot_period_s=10_000, store__repair_after_s=1000)
async def test_parts_of_a_file_that_a_forced_recovery_misses_are_not_reclaimed(world):
    client = await filled(world)
    parts = [await client.stat(blob.name) for blob in coded(world)]
    whole = b"".join(ARCHIVE[part.name] for part in parts)
    extra = await client.put("extra", b"only in copies")
    await client.compose("whole", [*parts, extra], etag="e")
    await world.settle()
    away = [url_of(at) for b in world.blobs.values() if b.size_bytes == 14 for at in b.places]
    world.lose_catalogue()
    world.kill(*away)
    await recovered(world, force=True)
    await asyncio.sleep(30)
    world.revive()
    await asyncio.sleep(30)
    await recovered(world)
    assert await client.get("whole") == whole + b"only in copies"


@with_parity(service__failure_domain="volume", nodes=5, store__code_after_s=10)
async def test_lanes_that_come_to_share_a_domain_are_reported_and_parted(world):
    client = world.client()
    await client.put_many(ARCHIVE)
    await asyncio.sleep(25)
    world.judging = False  # the judge takes each node for a domain
    lanes = max((stripe.lanes for stripe in world.stripes.values()), key=lambda one: len(one[0]))
    blob, other = (world.blobs[lane[len(lane) // 2].blob] for lane in lanes[:2])
    (beside,) = set(places_of(world, node_of(other.places[0]))) - set(other.places)
    assert await move(world, blob, blob.places[0], beside)
    world.edit_site(service__failure_domain="rack")
    with mock.patch.object(Mover, "_prepare", return_value=[]):  # as in a full cluster
        await restart_master(world)
        await asyncio.sleep(10)
        assert (await fsck(client))["short_of_copies"]
    await restart_master(world)
    await asyncio.sleep(60)
    world.judging = True
    await restart_master(world)
    await world.settle()
    assert (await fsck(client))["ok"]
    world.kill("node0", "node1")
    assert len(coded(world)) > 80 and await contents(client) == ARCHIVE
