"""Writes, reads and the master's orders, when nothing fails."""

import asyncio

import pytest

from tests.datanode.rig import LARGE, Rig, blob_of, volume_path
from tests.datanode.virtual import simulated
from tiger.errors import (
    ConflictError,
    CorruptError,
    FullError,
    InputError,
    NotFoundError,
    UnavailableError,
)
from tiger.wire import blocks
from tiger.wire.messages import CopyId, Position, file_key

SIZES = pytest.mark.parametrize("size", [100, LARGE])


def kinds(results):
    return [type(result) if isinstance(result, Exception) else result for result in results]


@simulated
async def test_a_batch_fails_item_by_item():
    rig = await Rig().start()
    good, empty, torn = blob_of(1, 100), blob_of(2, 0), blob_of(3, 100)
    copies = [
        good.copy,
        empty.copy,
        torn.copy,
        good.copy._replace(generation=9),
        good.copy._replace(place=77),
        blob_of(1, 100, etag="e" * 2000).copy,
        good.copy._replace(size_bytes=99),
        blob_of(1, 100, metadata={"k": "v" * 9000}).copy,
    ]
    frames = [good.frames, b"?" + torn.frames[1:], *[good.frames] * 5]
    assert kinds(await rig.call("write", copies=copies, frames=frames)) == [
        *(None, None, CorruptError, InputError, UnavailableError),
        *(InputError, InputError, InputError),
    ]
    assert kinds(await rig.read(good, empty, torn)) == [good.data, b"", NotFoundError]
    with pytest.raises(InputError, match="length <= 1000"):
        await rig.read(*[good] * 1001)


@simulated
async def test_a_reply_is_bounded():
    rig = await Rig().start()
    await rig.write(blob := blob_of(1, blocks.BLOCK_BYTES))
    await rig.upload(large := blob_of(2, LARGE))
    assert kinds(await rig.read(*[blob] * 130))[127:] == [blob.data, *[UnavailableError] * 2]
    assert kinds(await rig.read(large)) == [InputError]


@simulated
async def test_concurrent_writes_share_one_sync():
    rig = await Rig(backend="real").start()
    await rig.write(blob_of(1, 10))
    calls = rig.watch()
    await asyncio.gather(*(rig.write(blob_of(at, 10), blob_of(at + 50, 10)) for at in range(2, 40)))
    assert (calls.count("sync"), calls.count("sync_folder")) == (1, 0)
    assert len(await rig.holds()) == 77


@SIZES
@simulated
async def test_a_repeated_write_changes_nothing(size):
    rig = await Rig().start()
    blob = blob_of(1, size)
    await asyncio.gather(rig.upload(blob), rig.upload(blob))
    await rig.upload(blob._replace(data=bytes(size)))
    with pytest.raises(ConflictError):
        await rig.upload(blob_of(1, size + 1))
    assert await rig.download(blob) == blob.data
    assert rig.disk.used_bytes(volume_path()) < size + 500


@simulated
async def test_a_download_gives_the_blocks_asked_for():
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, LARGE))
    message = {"place": 0, "blob": 1, "first_block": 2, "block_count": 2}
    async with rig.transport.download(rig.url, "download", message) as stream:
        expected = blob.frames[2 * blocks.FRAME_BYTES :]
        assert await stream.readexactly(len(expected)) == expected
    for change, error in [({"block_count": 3}, InputError), ({"blob": 2}, NotFoundError)]:
        with pytest.raises(error):
            await rig.call("download", **message | change)


@SIZES
@simulated
async def test_capacity_counts_model_bytes_and_a_drop_frees_them(size):
    rig = await Rig().start()
    first, second = (blob_of(at, size, model_bytes=1_500_000_000) for at in (1, 2))
    results = await asyncio.gather(rig.upload(first), rig.upload(second), return_exceptions=True)
    assert kinds(results) == [None, FullError]
    assert (await rig.report()).free_bytes == 500_000_000
    await rig.drop(first.copy)
    await rig.upload(second)


@SIZES
@simulated
async def test_generations_order_copies_and_drops(size):
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, size))
    assert await rig.copy([blob], 1, generation=10) == [None]
    assert await rig.copy([blob], 1, generation=20) == [None]
    assert await rig.copy([blob], 1, generation=20) == [None]
    assert kinds(await rig.copy([blob], 1, generation=10)) == [ConflictError]
    await rig.drop(CopyId(1, 1, 10))
    await rig.settle()
    rig.lose_state()
    await rig.restart()
    assert await rig.holds(1) == [(1, 20, False)]
    assert await rig.download(blob, 1) == blob.data
    await rig.drop(CopyId(1, 1, 20), CopyId(1, 1, 20))
    assert await rig.holds(1) == []


@SIZES
@simulated
async def test_a_copy_is_paced_in_model_bytes_and_model_time(size):
    rig = await Rig(speed=10).start()
    await rig.upload(blob := blob_of(1, size, model_bytes=10**9))
    began_s = rig.clock.model_s()
    assert await rig.copy([blob], 1, 10, bytes_per_s=1e7) == [None]
    assert rig.clock.model_s() - began_s == pytest.approx(100, abs=2)


@simulated
async def test_only_the_adopted_term_is_obeyed_and_it_is_never_forgotten():
    rig = await Rig().start()
    await rig.write(blob := blob_of(1, 10))
    rig.master.position = Position(5, 7)
    with pytest.raises(ConflictError, match="term 5"):
        await rig.drop(blob.copy)
    await rig.call("beat")
    await rig.drop()
    rig.master.position = Position(1, 900)
    await rig.restart()
    with pytest.raises(ConflictError):
        await rig.drop(blob.copy)
    assert rig.master.beats[-1].nodes[0].seen == (5, 7)
    assert await rig.read(blob) == [blob.data]


@simulated
async def test_revoked_keys_outlive_a_restart_and_a_forgetful_master():
    rig = await Rig().start()
    rig.master.revoked = ["TG1GONE"]
    await rig.call("beat")
    await rig.settle()
    rig.master.revoked = []
    await rig.restart()
    assert rig.master.beats[-1].revoked == ["TG1GONE"]


@simulated
async def test_inventory_and_labels_go_by_range():
    rig = await Rig(backend="real").start()
    for first in (1000, 0):
        await rig.write(*(blob_of(at, 1) for at in range(first, first + 1000)))
    listed = await rig.call("inventory", after_blob=997, until_blob=1001)
    assert listed == {0: [[at, at, False] for at in range(998, 1002)], 1: [], 2: [], 3: []}
    copies = await rig.call("labels", place=0, after_blob=499)
    assert [copy[1] for copy in copies] == list(range(500, 1500))
    assert copies[0][5] == blob_of(500, 1).copy.label


@simulated
async def test_reads_are_reported_decayed_and_survive_an_absent_master():
    rig = await Rig(backend="real", migration__half_life_s=100).start()
    await rig.write(small := blob_of(1, 10, model_bytes=250_000_000))
    await rig.upload(large := blob_of(2, LARGE))
    await rig.read(small, small)
    await rig.download(large)
    await rig.copy([small, large], 1, 10)
    rig.master.up = False
    with pytest.raises(UnavailableError):
        await rig.call("beat")
    await asyncio.sleep(100)
    rig.master.up = True
    for _ in range(3):
        await rig.call("beat")
    found = [one for beat in rig.master.beats for one in zip(*beat.activity, strict=True)]
    assert sorted(found) == sorted(
        (file_key(name), pytest.approx(reads, rel=1e-2), pytest.approx(service_s, rel=1e-2))
        for name, reads, service_s in [("file-1", 1, 1.012), ("file-2", 0.5, 0.00757)]
    )


@simulated
async def test_heartbeats_hurry_while_the_master_is_away():
    rig = await Rig().start(run=True)
    await asyncio.sleep(9)
    assert len(rig.master.beats) == 6
    rig.master.up = False
    await asyncio.sleep(5.1)
    rig.master.up = True
    await asyncio.sleep(0.25)
    assert len(rig.master.beats) == 7


@simulated
async def test_the_newest_snapshot_is_kept_whole():
    async def save(data, taken, size_bytes=LARGE):
        async def body():
            yield data

        await rig.call("save_snapshot", body(), size_bytes=size_bytes, taken=taken)

    rig, data = await Rig().start(), blob_of(1, LARGE).data
    assert await rig.call("snapshot_info") is None
    await save(data, (2, 5))
    await save(bytes(LARGE), (2, 4))
    with pytest.raises(UnavailableError, match="cut short"):
        await save(b"short", (3, 0))
    await rig.restart()
    assert await rig.call("snapshot_info") == ((2, 5), LARGE)
    async with rig.transport.download(rig.url, "load_snapshot", {}) as stream:
        assert await stream.readexactly(LARGE) == data
