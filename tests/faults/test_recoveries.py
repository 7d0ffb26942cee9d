"""A recovery believes the best evidence: it revives nothing, and loses nothing."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.faults.machines import Process
from tests.faults.staging import (
    FILES,
    LARGE,
    SMALL,
    alerts,
    blob_of,
    contents,
    dawdle,
    fsck,
    lose_states,
    recovered,
    restart_master,
    url_of,
    when,
)
from tests.faults.world import SETTINGS, in_world
from tiger import ConflictError, CorruptError, InputError, TigerError
from tiger.tables.site import load_site
from tiger.topology.places import node_of

LOSSES = pytest.mark.parametrize("lost", [False, True], ids=["catalogue kept", "catalogue lost"])


async def snapshot(world):
    await world.processes["master"].start(world.master.snapshots.spread())


async def recover(world, lost, **options):
    if lost:
        world.lose_catalogue()
    return await recovered(world, **options)


@LOSSES
@pytest.mark.parametrize("restarts", [False, True], ids=["one master", "two masters"])
@in_world(store__drop_delay_s=3600, store__leftover_grace_s=3600)
async def test_a_refused_write_stays_refused(world, lost, restarts):
    client = world.client()
    earlier = client.put("ledger", dawdle(SMALL * 300, 2), size_bytes=300_000)
    refused = client.put("ledger", dawdle(LARGE, 6), size_bytes=len(LARGE), if_version=0)
    earlier = asyncio.create_task(earlier)
    await asyncio.sleep(1)
    refused = asyncio.create_task(refused)
    await earlier
    if restarts:
        await restart_master(world)
    with pytest.raises(ConflictError):
        await refused
    assert len({blob for _, blob in world.stored()}) == 2
    await recover(world, lost)
    assert await contents(client) == {"ledger": SMALL * 300}


@LOSSES
@pytest.mark.parametrize("first_condition", [None, 0])
@in_world(store__drop_delay_s=3600, store__leftover_grace_s=3600)
async def test_a_conditional_write_that_was_never_judged_replaces_nothing(
    world, lost, first_condition
):
    client, late = world.client(), world.client()
    won = client.put("lock", dawdle(SMALL * 300, 2), size_bytes=300_000, if_version=first_condition)
    won = asyncio.create_task(won)
    await asyncio.sleep(1)
    losing = late.put("lock", dawdle(LARGE, 3), size_bytes=len(LARGE), if_version=0)
    losing = asyncio.create_task(losing)
    await won
    world.kill("master")
    with pytest.raises(TigerError):
        await losing
    assert len({blob for _, blob in world.stored()}) == 2
    await recover(world, lost)
    assert await contents(client) == {"lock": SMALL * 300}


@LOSSES
@in_world(store__leftover_grace_s=3600)
async def test_the_first_try_of_a_write_does_not_outlive_its_delete(world, lost):
    client = world.client()
    upload = asyncio.create_task(client.put("secret", dawdle(LARGE, 5), size_bytes=len(LARGE)))
    await asyncio.sleep(1)
    await restart_master(world)
    await upload
    await client.delete("secret")
    await asyncio.sleep(10)
    assert world.stored()
    await recover(world, lost)
    assert await contents(client) == {}


@pytest.mark.parametrize("known_to", ["the catalogue", "a snapshot"])
@in_world(store__leftover_grace_s=3600)
async def test_an_upload_that_was_never_committed_stays_out(world, known_to):
    client = world.client(patience_s=0)
    await client.put("name", b"old")
    when(world, "arrival", "commit", lambda *_: world.kill("master", "client"))
    await asyncio.wait([world.processes["client"].start(client.put("name", SMALL))])
    if known_to == "a snapshot":
        await restart_master(world)
        await snapshot(world)
    assert (await recover(world, lost=known_to == "a snapshot"))["leftover_blobs"] == 1
    assert await contents(world.client()) == {"name": b"old"}


@pytest.mark.parametrize("known_to", ["the catalogue", "a snapshot", "the witnesses"])
@in_world()
async def test_a_node_from_an_old_copy_brings_back_no_deleted_file(world, known_to, monkeypatch):
    monkeypatch.setattr("master.durability.snapshots._CHANGES_KEPT_S", 0)
    client = world.client()
    await client.put_many(FILES)
    node = node_of(blob_of(world, "f0").places[0])
    await asyncio.sleep(3)
    saved = world.disks[node].copy()
    await client.delete_many(["f0", "f1"])
    await world.settle()
    for _ in range(2 * (known_to != "the witnesses")):  # after which nobody keeps the changes
        await client.put("new", b"new")
        await snapshot(world)
        await asyncio.sleep(5)
    assert bool(world.query("SELECT * FROM changes")) == (known_to == "the witnesses")
    await client.put("new", b"new")
    world.kill("master")
    world.restore_node(node, saved)
    await recover(world, lost=known_to != "the catalogue")
    expected = {name: data for name, data in FILES.items() if name not in ("f0", "f1")}
    assert await contents(client) == expected | {"new": b"new"}


@in_world(store__drop_delay_s=3600)
async def test_every_change_outlives_a_catalogue_that_is_lost_just_after_it(world):
    client = world.client()
    await client.put_many({"deleted": SMALL, "overwritten": SMALL})
    parts = [await client.put(name, name.encode()) for name in ("a", "b")]
    await client.compose("joined", [*parts, await client.put("empty", b"")], etag="e")
    await client.annotate(await client.put("annotated", SMALL), {"k": "v"})
    await client.put("overwritten", b"new")
    await client.delete("deleted")
    await recover(world, lost=True)
    assert await contents(client) == {"joined": b"ab", "annotated": SMALL, "overwritten": b"new"}
    assert (await client.stat("annotated")).metadata == {"k": "v"}


@pytest.mark.parametrize("states", ["kept", "lost"])
@pytest.mark.parametrize("fewer", ["nodes.0.disks_per_enclosure", "nodes.0.count"])
@in_world()
async def test_every_volume_is_scanned_whatever_site_is_given(world, fewer, states):
    client = world.client()
    await client.put_many(files := {f"f{number}": SMALL for number in range(40)})
    world.lose_catalogue()
    wrong = load_site("small", SETTINGS | {fewer: SETTINGS[fewer] // 2})
    if states == "lost":
        await lose_states(world)
    assert (await recovered(world, site=wrong))["unscanned_volumes"] == 0
    assert await contents(client) == files
    assert (await fsck(client))["ok"]


@in_world()
async def test_a_recovery_that_fails_at_any_point_leaves_the_folder_as_it_was(world, monkeypatch):
    client = world.client()
    await client.put_many(FILES)
    await snapshot(world)
    world.kill("master")
    before = {path.name: path.read_bytes() for path in world.folder.iterdir()}

    def fail(*_):
        raise TigerError("no")

    for step in ("_read_best", "_scan", "_write_settings"):
        with monkeypatch.context() as patch, pytest.raises(TigerError, match="no"):
            patch.setattr(f"master.durability.recovery.rebuild.Recovery.{step}", fail)
            await world.start_recovery()
        assert {path.name: path.read_bytes() for path in world.folder.iterdir()} == before
    await restart_master(world)
    assert await contents(client) == FILES


@in_world()
async def test_the_topology_outlives_the_catalogue(world):
    client = world.client()
    await client.put_many(FILES)
    await client.call("add_node", host="added", slot=4)
    await client.call("add_volume", node=1)
    await asyncio.sleep(5)
    await client.run("retire", node=2)
    await asyncio.sleep(5)
    before = (await client.call("topology"))["nodes"]
    await recover(world, lost=True)
    assert (await client.call("topology"))["nodes"] == before
    assert await contents(client) == FILES
    assert (await client.call("add_node", host="next"))["node"] == 5


@in_world()
async def test_a_late_order_of_the_lost_master_drops_nothing_that_a_recovery_has_counted(world):
    await world.client().put("name", SMALL)
    blob, position = blob_of(world, "name"), world.master.catalogue.position
    world.lose_catalogue()
    await world.start_recovery()
    order = {"position": position, "copies": [(blob.places[0], blob.id, blob.id)]}
    with pytest.raises(ConflictError, match="follows no master"):
        await world.port(Process("late")).call(url_of(blob.places[0]), "drop", order)


@pytest.mark.parametrize("data", [SMALL, LARGE], ids=["small", "large"])
@in_world()
async def test_bytes_with_the_wrong_digest_are_never_whole_on_any_volume(world, data):
    client = world.client()
    when(world, "arrival", "abandon", lambda *_: world.lose_catalogue())
    with pytest.raises(InputError, match="has MD5"):
        await client.put("name", data, expect_md5="0" * 32)
    await recovered(world)
    assert await contents(client) == {} and not world.stored()


@in_world(store__leftover_grace_s=3600)
async def test_the_recovery_after_a_forced_one_knows_what_that_one_knew(world):
    client = world.client(patience_s=0)
    await client.put("name", b"old")
    when(world, "arrival", "commit", lambda *_: world.kill("master", "client"))
    await asyncio.wait([world.processes["client"].start(client.put("name", SMALL))])
    away = node_of(max(world.stored(), key=lambda copy: copy[1])[0])
    world.kill(f"node{away}")
    await recovered(world, force=True)
    with pytest.raises(ConflictError, match="could not read a volume there"):
        await world.client().run("retire", node=away)
    world.start_node(away)
    await recovered(world)
    assert await contents(world.client()) == {"name": b"old"}


@in_world()
async def test_once_the_volumes_that_it_missed_are_retired_a_recovery_is_whole(world, monkeypatch):
    monkeypatch.setattr("master.durability.snapshots._CHANGES_KEPT_S", 0)
    client = world.client()
    await client.put_many(FILES)
    node = node_of(blob_of(world, "f0").places[0])
    saved, dead = world.disks[node].copy(), (node + 1) % 4
    world.kill(f"node{dead}")
    await recovered(world, force=True)
    await client.run("retire", node=dead, force=True)
    await client.delete("f0")
    for _ in range(3):
        await asyncio.sleep(5)
        await client.put("new", b"new")
        await snapshot(world)
    assert not world.query("SELECT * FROM changes")
    world.kill("master")
    world.restore_node(node, saved)
    await recovered(world)
    assert "f0" not in await contents(client)


@in_world(store__drop_delay_s=5)
async def test_a_recovery_owes_the_labels_that_the_lost_master_owed(world):
    client = world.client()
    await client.compose("joined", [await client.put(name, SMALL) for name in "ab"], etag="e")
    await recover(world, lost=True)
    await asyncio.sleep(20)
    await client.call("wake", hold_s=10)  # a volume is given its labels only while it spins
    await asyncio.sleep(10)
    world.lose_catalogue()
    await lose_states(world)
    await recovered(world)
    assert await contents(client) == {"joined": 2 * SMALL}


@in_world()
async def test_a_write_to_a_damaged_name_fails_alone_and_keeps_no_room(world):
    client = world.client()
    await client.put_many(FILES)
    world.judging = False
    with closing(sqlite3.connect(world.catalogue)) as database, database:
        database.execute("UPDATE files SET size_bytes = 1 WHERE name = x'6630'")
    puts = [client.put(name, b"new") for name in ("f0", "f7")]
    damaged, sound = await asyncio.gather(*puts, return_exceptions=True)
    assert isinstance(damaged, CorruptError) and sound.name == "f7"
    await client.call("allocate", files=[("f0", 1, 1)], avoid_places=[], avoid_nodes=[])
    await asyncio.sleep(15)
    assert not world.master.leases.held


DAMAGE = {
    "a neighbour's blob": "UPDATE files SET blobs = (SELECT blobs FROM files WHERE name = x'6631')",
    "a smaller size": "UPDATE files SET size_bytes = size_bytes - 16",
    "other metadata": "UPDATE files SET metadata = x'81a161a162'",
    "another name": "UPDATE files SET name = x'662f'",
    "text that is no UTF-8": "UPDATE files SET etag = CAST(x'ff' AS TEXT)",
}


@pytest.mark.parametrize("damage", DAMAGE)
@in_world()
async def test_a_damaged_row_gives_an_error_and_harms_no_other_file(world, damage):
    client = world.client()
    await client.put_many(FILES)
    copies, world.judging = world.stored(), False
    with closing(sqlite3.connect(world.catalogue)) as database, database:
        database.execute(f"{DAMAGE[damage]} WHERE name = x'6630'")
    for request in (client.get, client.stat, client.delete, lambda _: client.page()):
        with pytest.raises(CorruptError, match="run `tiger recover`"):
            await request("f0")
    assert not (await fsck(client, collect=True))["ok"]
    assert "the catalogue is damaged" in await alerts(client)
    await asyncio.sleep(10)
    assert world.stored() == copies
    reads = await asyncio.gather(client.get("f0"), client.get("f7"), return_exceptions=True)
    assert reads[1] == FILES["f7"]
    with pytest.raises(ConflictError, match="damaged"):
        await client.run("retire", node=0)
    await recovered(world)
    assert await contents(client) == FILES


@pytest.mark.parametrize("table", ["files", "blobs"])
@in_world()
async def test_a_catalogue_that_has_lost_a_row_halts_and_deletes_nothing(world, table):
    client = world.client()
    await client.put_many(FILES)
    copies, world.judging = world.stored(), False
    with closing(sqlite3.connect(world.catalogue)) as database, database:
        database.execute(f"DELETE FROM {table} WHERE name = x'6630'")
    await asyncio.sleep(20)
    with pytest.raises(ConflictError, match="lost or gained rows"):
        await client.get("f0")
    assert world.stored() == copies
    await recovered(world)
    assert await contents(client) == FILES


@in_world(store__drop_delay_s=5)
async def test_a_damaged_errand_drops_no_other_file(world):
    client = world.client()
    await client.put_many(FILES)
    await client.delete("f0")
    world.judging, neighbour = False, blob_of(world, "f1")
    with closing(sqlite3.connect(world.catalogue)) as database, database:
        database.execute(f"UPDATE errands SET blob = {neighbour.id}, generation = {2**62}")
    await asyncio.sleep(20)
    assert not world.lacking() and "the catalogue is damaged" in await alerts(client)


@in_world(store__audit_period_s=3600, store__repair_after_s=3600)
async def test_fsck_notices_a_volume_that_is_older_than_its_index(world):
    client = world.client()
    await client.put_many(FILES)
    saved = world.disks[0].copy(volumes_only=True)
    await client.put_many({f"new{number}": SMALL for number in range(40)})
    await asyncio.sleep(3)
    world.restore_node(0, saved)
    await asyncio.sleep(1)
    await fsck(client)
    await world.settle()
    assert world.counts["copies repaired"]
    assert (await fsck(client, verify=True))["ok"]
