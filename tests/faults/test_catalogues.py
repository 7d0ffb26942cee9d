"""Catalogues that are empty, old, damaged or gone."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import pytest

from master.catalogue import engine
from master.catalogue.copying import copy_catalogue
from tests.datanode.rig import IDENTITY
from tests.datanode.virtual import simulated
from tests.faults.machines import Port, Process
from tests.faults.staging import (
    FILES,
    SMALL,
    alerts,
    blob_of,
    contents,
    fsck,
    lose_states,
    recovered,
    restart_master,
    url_of,
    when,
)
from tests.faults.world import NODES, World, in_world
from tiger import (
    ConflictError,
    CorruptError,
    DeniedError,
    InputError,
    NotFoundError,
    TigerError,
    UnavailableError,
)
from tiger.client.link import Link

NODE_URLS = [f"node{node}" for node in range(NODES)]


async def assert_halted(world, client, copies):
    world.may_halt = True
    await asyncio.sleep(30)
    with pytest.raises(ConflictError, match="deletes nothing: run `tiger recover`"):
        await client.page()
    assert world.stored() == copies


@pytest.mark.parametrize("damage", ["torn tail", "lost history"])
@in_world()
async def test_fault_5_only_an_unfinished_tail_of_the_log_is_cut_in_silence(world, damage):
    client, log = world.client(), Path(f"{world.catalogue}-wal")
    await client.put_many(FILES)
    await asyncio.sleep(3)
    files, copies = {path: path.read_bytes() for path in (world.catalogue, log)}, world.stored()
    world.lose_catalogue()
    middle = len(files[log]) // 2
    torn = files[log] + files[log][-5000:-2000]
    files[log] = torn if damage == "torn tail" else files[log][:middle] + bytes(middle)
    for path, data in files.items():
        path.write_bytes(data)
    world.start_master()
    if damage == "lost history":
        await assert_halted(world, client, copies)
        await recovered(world)
    assert await contents(client) == FILES


def test_fault_7_a_crash_in_a_snapshot_leaves_the_old_one_or_the_new():
    async def story(world):
        client, master = world.client(), world.processes["master"]
        await client.call("set_quota", prefix="old", limit_bytes=1)
        await master.start(world.master.snapshots.spread())
        await client.call("set_quota", prefix="new", limit_bytes=1)
        world.processes["node0"].fuse = steps
        await master.start(world.master.snapshots.spread())
        world.processes["node0"].fuse = None
        if world.processes["node0"].dead:
            world.note("crashes")
            world.start_node(0)
        world.kill(*NODE_URLS[1:])
        world.lose_catalogue()
        await recovered(world, force=True)
        outcomes.add(tuple(quota["prefix"] for quota in await client.call("quotas")))

    outcomes = set()
    for steps in count(0, 2):
        if not World(steps).run(story).counts["crashes"]:
            break
    assert outcomes == {("old",), ("old", "new")}


@in_world(store__repair_after_s=0)
async def test_fault_17_a_restarted_master_does_nothing_until_nodes_report(world):
    client = world.client(patience_s=1)
    await client.put_many(FILES)
    world.network.cut |= {(url, "master") for url in NODE_URLS}
    await restart_master(world)
    await asyncio.sleep(10)
    with pytest.raises(UnavailableError, match="no datanode has reported yet"):
        await client.page()
    assert world.master.catalogue.position.commits == 1  # the site file, applied
    world.network.cut.clear()
    await world.settle()
    assert await contents(client) == FILES


@pytest.mark.parametrize("states", ["kept", "lost"])
@in_world()
async def test_fault_18_report_17_an_empty_master_lists_and_deletes_nothing(world, states):
    client = world.client()
    await client.put_many(FILES)
    await restart_master(world)
    await client.put("later", SMALL)
    copies = world.stored()
    world.lose_catalogue()
    if states == "lost":
        await lose_states(world)
    world.start_master(create=True)
    await assert_halted(world, client, copies)
    await recovered(world)
    assert await contents(client) == FILES | {"later": SMALL}


@in_world()
async def test_fault_18_a_server_of_another_cluster_is_refused(world):
    stranger = replace(IDENTITY, secret="another").server_credential()
    port = Port(world.network, Process("stranger"), stranger)
    for url, method in ("master", "heartbeat"), ("node0", "drop"):
        with pytest.raises(DeniedError, match="belongs to another cluster"):
            await port.call(url, method, {})


@in_world()
async def test_fault_19_an_old_catalogue_halts_and_no_id_is_used_twice(world, tmp_path):
    client = world.client()
    await client.put_many(FILES)
    copy_catalogue(str(world.catalogue), str(tmp_path / "old.db"))
    await client.delete("f0")
    newest = await client.put("f1", b"newer")
    await world.settle()
    copies = world.stored()
    world.lose_catalogue()
    shutil.copy(tmp_path / "old.db", world.catalogue)
    world.start_master()
    await assert_halted(world, client, copies)
    assert (await recovered(world))["deleted_files"] == 1
    assert await contents(client) == {n: d for n, d in FILES.items() if n != "f0"} | {
        "f1": b"newer"
    }
    assert (await client.put("after", b"")).version > newest.version


@in_world(service__copies=1)
async def test_fault_20_files_on_a_volume_that_recovery_missed_return_with_the_next(world):
    client = world.client()
    await client.put_many(FILES)
    absent = url_of(blob_of(world, "f0").places[0])
    world.kill(absent)
    world.lose_catalogue()
    with pytest.raises(TigerError, match=r"2 volumes have not reported, .* --force"):
        await world.start_recovery()
    assert (await recovered(world, force=True))["unscanned_volumes"] == 2
    assert "f0" not in await contents(client)
    await client.put("f1", b"newer")
    world.revive()
    await asyncio.sleep(20)
    assert "run `tiger recover` again" in await alerts(client)
    assert not (await fsck(client, collect=True))["ok"]
    await asyncio.sleep(10)
    await recovered(world)
    assert await contents(client) == FILES | {"f1": b"newer"}
    assert (await fsck(client))["ok"]


@in_world()
async def test_fault_21_an_orphan_is_kept_while_any_node_is_unheard(world):
    client = world.client(patience_s=0)
    when(world, "answer", "write", lambda *_: world.kill("master"))
    with pytest.raises(UnavailableError):
        await client.put("name", SMALL)
    holders = {url_of(place) for place, _ in world.stored()}
    world.kill(min(set(NODE_URLS) - holders))
    await restart_master(world)
    await asyncio.sleep(20)
    assert (await fsck(client))["leftover_copies"] == len(world.stored()) == 2
    world.revive()
    await world.settle()


@in_world()
async def test_fault_23_a_clock_that_jumps_back_does_not_reorder_versions(world):
    client = world.client()
    await client.put("name", b"older")
    world.kill(url_of(blob_of(world, "name").places[0]))  # so that it keeps the older
    true, world.clock = world.clock, replace(world.clock, wall_s=lambda: true.wall_s() - 1e6)
    await restart_master(world)
    assert (await client.put("name", b"newer")).modified_s < 0
    world.clock = true
    world.lose_catalogue()
    for url in NODE_URLS:
        world.kill(url)
        world.start_node(int(url[4:]))
    await recovered(world)
    assert await contents(client) == {"name": b"newer"}


@pytest.mark.parametrize("change", ["id = id + 1024", "replicas = x'c1'"])
@in_world()
async def test_a_flipped_bit_in_the_catalogue_is_named_and_deletes_nothing(world, change):
    client = world.client()
    await client.put_many(FILES)
    copies, blob = world.stored(), blob_of(world, "f0")
    world.judging = False
    with closing(sqlite3.connect(world.catalogue)) as database, database:
        database.execute(f"UPDATE blobs SET {change} WHERE id = ?", [blob.id])
    await asyncio.sleep(20)
    assert "the catalogue is damaged" in await alerts(client)
    assert world.stored() == copies
    await recovered(world)
    assert await contents(client) == FILES


@in_world()
async def test_a_catalogue_that_is_no_database_is_named_and_replaced(world):
    client = world.client()
    await client.put_many(FILES)
    world.lose_catalogue()
    world.catalogue.write_bytes(SMALL)
    with pytest.raises(CorruptError, match="not a database: run `tiger recover`"):
        await world.start_master()
    assert Path((await recovered(world))["old_catalogue"]).read_bytes() == SMALL
    assert await contents(client) == FILES


@in_world(store__drop_delay_s=3600)
async def test_recovery_keeps_a_file_whose_new_label_reached_only_some_parts(world):
    client = world.client()
    parts = [await client.put(name, name.encode()) for name in ("a", "b")]
    joined = await client.compose("joined", parts, etag="e")
    first = min(world.blobs.values())
    label = "joined", joined.version, 0, 2, "e", 0.0, {}
    labels = [(first.places[0], first.id, label)]
    await world.master.authority.order(url_of(first.places[0]), "relabel", labels=labels)
    await asyncio.sleep(5)
    world.lose_catalogue()
    await lose_states(world)
    await recovered(world)
    assert await contents(client) == {"a": b"a", "b": b"b"}


@in_world()
async def test_recovery_prefers_the_catalogue_to_an_older_snapshot_of_it(world):
    client = world.client()
    await client.put("kept", SMALL)
    await client.put("deleted", SMALL)
    await world.processes["master"].start(world.master.snapshots.spread())
    await client.delete("deleted")
    await recovered(world)
    assert await contents(client) == {"kept": SMALL}


@in_world()
async def test_a_recovery_that_fails_leaves_the_catalogue_in_place(world, tmp_path):
    client = world.client()
    await client.put_many(FILES)
    world.kill("master")
    with pytest.raises(InputError, match="no such backup"):
        await world.start_recovery(backup=tmp_path / "absent.db")
    await restart_master(world)
    assert await contents(client) == FILES


@in_world()
async def test_a_number_too_large_for_the_database_fails_only_its_own_commit(world):
    client = world.client()
    with pytest.raises(InputError):
        await client.call("commit", files=[(2**64 - 1, [[0]], "", {}, None)])


@in_world()
async def test_a_deposed_master_sends_callers_on_and_does_not_call_itself_out_of_date(world):
    master = world.master
    with closing(sqlite3.connect(world.catalogue)) as database, database:
        database.execute("UPDATE terms SET open = false")
    with pytest.raises(UnavailableError, match="another master has taken over"):
        await master.authority.halt("a node has seen a later term")
    assert not master.authority.halted
    world.kill("master")


@in_world()
async def test_a_backup_that_nobody_fetches_is_let_go(world, tmp_path):
    client = world.client()
    await client.run("backup")
    await client.put("name", SMALL)
    await client.backup(tmp_path / "backup.db")
    with closing(sqlite3.connect(tmp_path / "backup.db")) as database:
        assert database.execute("SELECT name FROM files").fetchall() == [(b"name",)]
    await asyncio.sleep(61)
    with pytest.raises(NotFoundError):
        await client.call("saved_backup")


@simulated
async def test_callers_stop_waiting_on_a_frozen_master_once_its_standby_leads():
    now_s = asyncio.get_running_loop().time

    async def call(url, method, message, timeout_s):
        await asyncio.sleep(timeout_s if url == "frozen" else 0)
        if url == "frozen" or now_s() < engine.SILENCE_S + 0.5:
            raise UnavailableError("no")

    await Link(Mock(call=call), ["frozen", "standby"], patience_s=15).call("stat")
    assert now_s() < engine.SILENCE_S + 1


@in_world(service__copies=4, service__min_copies=4)
async def test_a_snapshot_has_as_many_holders_as_a_write_has_copies(world):
    await world.client().put("f", b"")
    await world.processes["master"].start(world.master.snapshots.spread())
    transport = world.master.authority.transport
    for url in world.master.members.online_urls():
        assert await world.processes["master"].start(transport.call(url, "snapshot_info", {}))
