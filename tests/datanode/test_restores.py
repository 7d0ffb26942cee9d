"""Volumes that are older than their indexes."""

import asyncio
import random

import pytest

from tests.datanode.memory import Disk
from tests.datanode.rig import LARGE, Rig, blob_of, volume_path
from tests.datanode.virtual import simulated
from tiger.errors import TigerError

WHEN = pytest.mark.parametrize("when", ["down", "asleep", "idle"])


async def restore(rig, files, when):
    await rig.settle()
    await asyncio.sleep(1000)
    rig.restore(volume_path(), files)
    if when == "down":
        await rig.restart()
    elif when == "asleep":
        await rig.call("prefetch", places=[0])
    await rig.settle()
    await rig.call("beat")


def started(when, disk=None):
    return Rig(disk, backend="real" if when == "idle" else "model").start()


def reported(rig):
    return [one for beat in rig.master.beats for one in beat.damaged]


async def sound(rig):
    return {blob for blob, _, quarantined in await rig.holds() if not quarantined}


@WHEN
@pytest.mark.parametrize("size", [100, LARGE])
@simulated
async def test_what_an_old_copy_lacks_is_reported_and_can_be_replaced(when, size):
    rig = await started(when)
    await rig.upload(blob_of(1, size))
    old = rig.copy_of(volume_path())
    await rig.upload(new := blob_of(2, size))
    await rig.copy([new], 1, 10)
    await restore(rig, old, when)
    assert reported(rig) == [(0, 2, 2)]
    assert await rig.holds() == [(1, 1, False), (2, 2, True)]
    assert await rig.copy([new], 0, 20, sources=[1]) == [None]
    await rig.settle()
    rig.lose_state()
    await rig.restart()
    assert await rig.holds() == [(1, 1, False), (2, 20, False)]


@pytest.mark.parametrize("size", [100, LARGE])
@simulated
async def test_a_file_cut_short_in_place_is_noticed_at_the_wake(size):
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, size))
    inode = rig.disk.folders[volume_path()][rig.files()[0]]
    size_bytes = len(inode.data)
    await rig.order("relabel", labels=[(0, 1, blob.copy.label._replace(name="new", version=5))])
    await rig.settle()
    await asyncio.sleep(1000)
    del inode.data[size_bytes:]
    await rig.call("prefetch", places=[0])
    await rig.settle()
    assert await rig.holds() == [(1, 1, True)], "its label is out of date"


@pytest.mark.parametrize("size", [100, LARGE])
@simulated
async def test_a_restore_that_is_half_done_destroys_nothing(size):
    rig = await started("idle")
    await rig.upload(blob := blob_of(1, size))
    whole = rig.copy_of(volume_path())
    await restore(rig, {"volume.json": whole["volume.json"]}, "idle")
    await restore(rig, whole, "idle")
    assert await rig.download(blob) == blob.data


@WHEN
@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_the_inventory_is_true_after_any_restore(when, seed):
    async def churn():
        for _ in range(chance.randint(1, 30)):
            if live and chance.random() < 0.45:
                await rig.drop(blobs[live.pop(chance.randrange(len(live)))].copy)
            else:
                blobs.append(blob_of(len(blobs), chance.choice([10, 40_000, 40_000, 300_000])))
                await rig.upload(blobs[-1])
                live.append(len(blobs) - 1)
            await rig.settle()

    rig, chance = await started(when, Disk(capacity_bytes=8_000_000)), random.Random(seed)
    blobs, live = [], []
    await churn()
    old, old_live = rig.copy_of(volume_path()), set(live)
    await churn()
    await restore(rig, old, when)
    assert await sound(rig) == old_live
    assert {one.blob for one in reported(rig)} == set(live) - old_live
    for blob in old_live:
        assert await rig.download(blobs[blob]) == blobs[blob].data
    for blob in set(live) - old_live:
        with pytest.raises(TigerError):
            await rig.download(blobs[blob])
    await rig.drop(*(blobs[blob].copy for blob in old_live ^ set(live)))
    await rig.settle()
    rig.lose_state()
    await rig.restart()
    assert await sound(rig) == old_live & set(live)
