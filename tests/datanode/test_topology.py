"""Nodes and disks that come and go while a datanode runs."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from datanode.format.local import LocalFilesystem
from datanode.service.server import Datanode
from tests.datanode.memory import Disk, Inode
from tests.datanode.rig import IDENTITY, ROOT, STATE, Rig, blob_of, volume_path
from tests.datanode.virtual import simulated
from tiger.errors import ConflictError, InputError, UnavailableError
from tiger.topology import changes
from tiger.topology.hardware import Disk as DiskModel
from tiger.topology.hardware import VolumeHardware
from tiger.topology.records import node_record

FLASH = VolumeHardware(
    DiskModel(
        capacity_bytes=10**6, access_s=0, transfer_bytes_s=1e9, active_w=3, idle_w=1, spins=False
    )
)
BACKENDS = pytest.mark.parametrize("backend", ["model", "real"])


async def tell(rig, topology):
    rig.master.topology = topology
    await rig.call("beat")
    await rig.settle()


async def prepare(rig, topology, index, path=None, replacing=False):
    record, path = node_record(topology.node(0)), path and str(path)
    await rig.order("prepare_volume", record=record, index=index, path=path, replace=replacing)


async def healths(rig):
    await rig.call("beat")
    return {one.place: one.health for one in rig.master.beats[-1].nodes[0].volumes}


@BACKENDS
@simulated
async def test_a_flash_volume_joins_never_sleeps_and_retires(backend):
    rig = await Rig(backend=backend).start(create=True)
    await rig.restart()
    await asyncio.sleep(1000)
    larger = changes.add_volume(rig.master.topology, 0, FLASH, enclosure=1)
    for _ in range(2):
        await prepare(rig, larger, 4)
        assert await rig.write(blob := blob_of(1, 10, place=4)) == [None]
    await tell(rig, larger)
    await asyncio.sleep(5000)
    rig.master.up = False
    await rig.restart()
    rig.master.up = True
    report = await rig.report(4)
    assert (report.state, report.starts) == ("idle", 0)
    assert (report.free_bytes, round(report.joules)) == (10**6 - 10, 5000)
    assert await rig.read(blob) == [blob.data]
    await asyncio.sleep(1)
    watts = next(iter(rig.server.nodes)).power.watts()
    await tell(rig, changes.retire_volume(larger, 4))
    assert next(iter(rig.server.nodes)).power.watts() == pytest.approx(watts - 50 - 1)
    assert {"index-3", "index-4"} & rig.disk.folders[STATE].keys() == {"index-3"}
    calls = rig.watch(volume_path(4))
    await rig.restart()
    assert (list(await healths(rig)), calls) == ([0, 1, 2, 3], [])
    joules = [round(beat.nodes[0].joules) for beat in rig.master.beats]
    assert joules == sorted(joules) and joules[-1] - joules[-4] < 100


@simulated
async def test_new_hardware_and_a_new_chassis_apply_from_now_on():
    rig = await Rig().start()
    await asyncio.sleep(1000)
    await rig.call("beat")
    before_j = rig.master.beats[-1].nodes[0].joules
    topology = changes.replace_volume(rig.master.topology, 0, FLASH)
    node = topology.node(0)
    chassis = node.chassis.model_copy(update={"base_w": 10})
    await tell(rig, topology.with_nodes([replace(node, chassis=chassis)]))
    await asyncio.sleep(1000)
    assert (await rig.report()).free_bytes == 10**6
    spent_j = rig.master.beats[-1].nodes[0].joules - before_j
    assert spent_j == pytest.approx(1000 * (10 + 50 + 1 + 3 * 1.2))


@BACKENDS
@simulated
async def test_a_disk_is_replaced_with_no_restart(backend):
    rig = await Rig(backend=backend).start()
    await rig.write(blob_of(1, 10))
    topology = rig.master.topology
    with pytest.raises(ConflictError, match="not blank"):
        await prepare(rig, topology, 0, replacing=True)
    rig.disk.move_folder(volume_path(), ROOT / "shelf")
    with pytest.raises(ConflictError, match="exists; replace it"):
        await prepare(rig, topology, 0)
    for _ in range(2):
        await prepare(rig, topology, 0, replacing=True)
        assert await rig.holds() == []
    await rig.write(blob_of(2, 10))
    await rig.restart()
    assert await rig.holds() == [(2, 2, False)]
    rig.disk.move_folder(ROOT / "shelf", volume_path())
    await rig.restart()
    assert "replaced" in (await rig.report()).fault


@simulated
async def test_volumes_that_the_record_lacks_are_served_all_the_same():
    rig = await Rig().start()
    await prepare(rig, changes.add_volume(rig.master.topology, 0), 4)
    await rig.write(blob := blob_of(1, 10, place=4))
    await tell(rig, rig.master.topology)
    assert await rig.read(blob) == [blob.data]
    rig.lose_state()
    await rig.restart()
    assert await rig.read(blob) == [blob.data]
    assert await rig.call("node_records") == [node_record(rig.master.topology.node(0))]


@simulated
async def test_a_node_takes_its_id_from_the_master_and_then_from_its_own_record():
    rig = Rig()
    topology = rig.master.topology
    rig.master.topology = changes.rename_node(changes.retire_node(topology, 0), 3, "node0")
    rig.master.up = False
    await rig.start(nodes=["node0"], run=True)
    await asyncio.sleep(100)
    assert not rig.disk.folders
    rig.master.up = True
    await asyncio.sleep(1)
    assert [node.node for node in rig.master.beats[-1].nodes] == [3]
    await rig.write(blob := blob_of(1, 10, place=3 << 20))
    rig.master.up = False
    await rig.restart(nodes=["node0"])
    assert await rig.read(blob) == [blob.data]


@simulated
async def test_a_retired_node_stops_reporting_and_says_so(caplog):
    rig = await Rig().start(nodes=[0, 1], run=True)
    await tell(rig, changes.retire_node(rig.master.topology, 0))
    for _ in range(2):
        await asyncio.sleep(5)
        assert [node.node for node in rig.master.beats[-1].nodes] == [1]
        assert isinstance((await rig.write(blob_of(1, 10)))[0], UnavailableError)
        assert "node 0, node0, is retired" in caplog.text
        caplog.clear()
        await rig.restart(nodes=[0, 1], run=True)


@simulated
async def test_changes_are_still_kept_once_the_nodes_that_kept_them_have_retired():
    rig = await Rig().start(nodes=range(4))
    await rig.order("save_changes", changes=[(1, b"before")])
    for node in range(3):
        await tell(rig, changes.retire_node(rig.master.topology, node))
    await rig.restart(nodes=[3])
    assert await rig.call("load_changes", after_id=0) == [(1, b"before")]


@pytest.mark.parametrize("evidence", ["its past", "its siblings"])
@simulated
async def test_a_missing_mount_never_becomes_a_volume(evidence):
    disk = Disk()
    for volume in range(4):
        disk.mount().make_folder(volume_path(volume))
    disk.on_root = {STATE, *map(volume_path, [1, 2, 3] if evidence == "its past" else [0])}
    for folder in disk.on_root - {STATE} if evidence == "its past" else ():
        disk.folders[folder]["not-a-mount"] = Inode()
    rig = await Rig(disk).start()
    await rig.settle()
    disk.move_folder(volume_path(), ROOT / "shelf")
    disk.on_root.add(volume_path())
    await rig.restart(create=True, replaced=[0])
    with pytest.raises(ConflictError, match="mount its disk"):
        await prepare(rig, rig.master.topology, 0, replacing=True)
    assert await healths(rig) == {0: "missing", 1: "ok", 2: "ok", 3: "ok"}
    assert disk.folders[volume_path()] == {}
    disk.on_root.remove(volume_path())
    await prepare(rig, rig.master.topology, 0, replacing=True)
    assert (await healths(rig))[0] == "ok"


@pytest.fixture
async def real(tmp_path):
    """A node on real folders."""
    rig = Rig(backend="real", store__heartbeat_s=0.05)
    parts = rig.site, IDENTITY, [0], rig.clock, rig.transport, LocalFilesystem()
    rig.server = Datanode(*parts, tmp_path, ["master"])
    await rig.server.open(create=True)
    rig.transport.services[rig.url] = rig.server.service
    await rig.call("beat")
    yield rig
    await rig.server.close()


async def test_a_linked_folder_is_added_lost_while_idle_and_replaced(real, tmp_path, monkeypatch):
    larger, disk = changes.add_volume(real.master.topology, 0), tmp_path / "disk"
    with pytest.raises(InputError, match="must start with /"):
        await prepare(real, larger, 4, "disk")
    with pytest.raises(ConflictError, match="is its disk mounted"):
        await prepare(real, larger, 4, disk)
    disk.mkdir()
    found = await real.call("examine", path=str(disk))
    assert found["capacity_bytes"] == shutil.disk_usage(disk).total
    await prepare(real, larger, 4, disk)
    await real.write(blob_of(1, 10, place=4), kept := blob_of(2, 10))
    await tell(real, larger)
    shutil.rmtree(disk)
    with monkeypatch.context() as patch:
        patch.setattr("datanode.service.upkeep._CHECK_HEARTBEATS", 0)  # the next look is due
        await real.settle()
    assert await healths(real) == dict.fromkeys(range(4), "ok") | {4: "missing"}
    assert await real.read(kept) == [kept.data]
    with pytest.raises(ConflictError, match="leads to no folder"):
        await prepare(real, larger, 4, replacing=True)
    assert not disk.exists()
    (other := tmp_path / "other").mkdir()
    await prepare(real, larger, 4, other, replacing=True)
    assert await real.write(blob_of(3, 10, place=4)) == [None]
    assert sorted(path.name for path in other.iterdir()) == ["1.segment", "volume.json"]


async def test_a_link_to_a_real_mount_point_that_is_now_empty_is_refused(real, tmp_path):
    larger, link = changes.add_volume(real.master.topology, 0), tmp_path / "nodes/0/volumes/4"
    (mounted := Path("/dev/shm") / f"tiger-{id(real)}-{tmp_path.parent.name}").mkdir()
    try:
        await prepare(real, larger, 4, mounted)
        await real.write(blob_of(1, 10, place=4))
    finally:
        shutil.rmtree(mounted)
    link.unlink()
    link.symlink_to(empty := tmp_path / "mount point")
    empty.mkdir()
    with pytest.raises(ConflictError, match="mount its disk"):
        await prepare(real, larger, 4, replacing=True)
    assert not any(empty.iterdir())
