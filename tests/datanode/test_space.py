"""State folders, volumes and shared filesystems that run out of room."""

import asyncio
import errno
from contextlib import closing, suppress

import pytest

from datanode.format.local import LocalFilesystem
from datanode.store.extract import extract
from tests.datanode.memory import Disk, Inode
from tests.datanode.rig import LARGE, STATE, Rig, blob_of, volume_path
from tests.datanode.test_faults import fail
from tests.datanode.virtual import simulated
from tiger.errors import FullError, TigerError
from tiger.wire.messages import Position

CAPACITY = 16_000_000
SIZES = pytest.mark.parametrize("size", [20_000, LARGE])


def fill(rig, folder):
    rig.disk.folders[folder]["filler"] = Inode(bytes(CAPACITY - rig.disk.used_bytes(folder)))
    rig.disk.sync_folder(folder)


@SIZES
@simulated
async def test_a_full_state_folder_is_named_and_stops_nothing(size):
    rig = await Rig(Disk(capacity_bytes=CAPACITY)).start()
    blobs = [blob_of(at, size) for at in range(1, 7)]
    for blob in blobs[:3]:
        await rig.upload(blob)
    assert await rig.faults() == ()
    fill(rig, STATE)
    for blob in blobs[3:]:
        await rig.upload(blob)
    rig.master.position = Position(2, 0)
    await asyncio.sleep(1000)
    await rig.restart()
    [alert] = await rig.faults()
    assert f"{STATE} is full" in alert
    await rig.order("relabel", labels=[(0, 2, blobs[1].copy.label._replace(name="new", version=9))])
    await rig.drop(blobs[0].copy, blobs[5].copy)
    await rig.restart()
    labels = await rig.call("labels", place=0, after_blob=0)
    assert [copy.label.name for copy in labels] == ["new", "file-3", "file-4", "file-5"]
    assert await rig.download(blobs[4]) == blobs[4].data
    await rig.drop(*(blob.copy for blob in blobs))
    await rig.settle()
    assert rig.files() == []
    del rig.disk.folders[STATE]["filler"]
    assert await rig.faults() == ()
    await rig.restart()
    assert await rig.holds() == []


@simulated
async def test_a_drop_that_nothing_can_record_is_not_acknowledged():
    rig = await Rig().start()
    await rig.write(blob := blob_of(1, 10), other := blob_of(2, 10))
    await rig.settle()
    fail(rig, "write", errno.EDQUOT, STATE.parent)
    for _ in range(2):
        with pytest.raises(FullError):
            await rig.drop(blob.copy)
    assert f"{STATE}/" in (await rig.faults())[0]
    assert await rig.read(other) == [other.data]
    fail(rig, None)
    await rig.drop(blob.copy)
    await rig.restart()
    assert await rig.holds() == [(2, 2, False)]


@SIZES
@simulated
async def test_drops_free_a_volume_that_something_else_has_filled(size, tmp_path):
    rig = await Rig(Disk(capacity_bytes=CAPACITY), backend="real").start()
    blobs = [blob_of(at, size) for at in range(1, 2_000_000 // size * 2 + 1)]
    for blob in blobs:
        await rig.upload(blob)
    fill(rig, volume_path())
    await rig.restart()
    rig.master.hot = [0]
    await rig.call("beat")
    await rig.drop(*(blob.copy for blob in blobs[::2]))
    await rig.settle()
    assert CAPACITY - rig.disk.used_bytes(volume_path()) > 0.95 * size * len(blobs[::2])
    rescued = await extract(rig.disk.mount(), [volume_path()], tmp_path)
    assert (rescued.files, rescued.damaged) == (len(blobs[1::2]), [])
    for blob in blobs[1::2]:
        assert await rig.download(blob) == blob.data


def test_a_real_file_gives_back_a_range_and_keeps_the_rest(tmp_path):
    with closing(LocalFilesystem().open(path := tmp_path / "file", "create")) as file:
        file.write(0, [b"x" * 2**20])
        file.sync()
        file.release(10, 2**20 - 20)
    assert path.read_bytes() == b"x" * 10 + bytes(2**20 - 20) + b"x" * 10
    assert path.stat().st_blocks * 512 < 2**19


@pytest.mark.parametrize("size", [250_000, 3_000_000])
@simulated
async def test_volumes_leave_room_for_the_state_on_a_filesystem_that_they_share(size):
    async def write_until_full(place):
        with suppress(FullError):
            for at in range(1, 200):
                await rig.upload(blob := blob_of(at, size, place))
                stored.append(blob.copy)

    def watch(call, path):
        used.append(disk.used_bytes(STATE))

    disk, stored, used = Disk(capacity_bytes=CAPACITY), [], []
    disk.on_root = {STATE, STATE.parent / "volumes", *map(volume_path, range(4))}
    rig = await Rig(disk, backend="real").start()
    disk.hook = watch
    await asyncio.gather(*map(write_until_full, range(4)))
    await write_until_full(0)
    assert CAPACITY / 2 < max(used) < CAPACITY * 3 / 4
    assert await rig.faults() == ()
    assert (await rig.report(3)).free_bytes < size
    await rig.drop(*stored)
    await rig.settle()
    assert (await rig.report(3)).free_bytes > CAPACITY / 2


@SIZES
@simulated
async def test_a_write_is_undone_if_another_process_took_the_room_meanwhile(size):
    def hook(call, path):
        if call == "write" and path.parent == volume_path():
            room_bytes = CAPACITY - size - 10_000
            rig.disk.folders[volume_path()]["filler"] = Inode(bytes(room_bytes))

    rig = await Rig(Disk(capacity_bytes=CAPACITY)).start()
    rig.disk.hook = hook
    with pytest.raises(TigerError, match="to spare"):
        await rig.upload(blob_of(1, size))
    assert CAPACITY - rig.disk.used_bytes(volume_path()) > size
