"""Full and failing disks, rot, and volumes or state that go missing."""

import asyncio
import errno
import json

import pytest

from datanode.format import envelope
from tests.datanode.memory import Disk, fault
from tests.datanode.rig import IDENTITY, LARGE, ROOT, STATE, Rig, blob_of, volume_path
from tests.datanode.virtual import simulated
from tiger.errors import (
    ConflictError,
    CorruptError,
    FullError,
    InputError,
    NotFoundError,
    UnavailableError,
)
from tiger.wire.identity import Identity
from tiger.wire.messages import CopyId

SIZES = pytest.mark.parametrize("size", [1000, LARGE])


def fail(rig, failing, code=errno.EIO, folder=None):
    def hook(call, path):
        if call == failing and path.is_relative_to(folder or volume_path()):
            raise fault(code, path)

    rig.disk.hook = hook


@SIZES
@pytest.mark.parametrize("how", ["cut", "corrupt", "stalled"])
@simulated
async def test_a_broken_upload_leaves_nothing(size, how):
    async def body():
        yield blob.frames[:-1]
        if how == "corrupt":
            yield bytes([blob.frames[-1] ^ 1])
        elif how == "stalled":
            await asyncio.sleep(1000)

    rig, blob = await Rig().start(), blob_of(1, size)
    with pytest.raises(CorruptError if how == "corrupt" else UnavailableError):
        await rig.call("upload", body(), copy=blob.copy)
    assert (await rig.holds(), rig.files()) == ([], [])
    assert (await rig.report()).free_bytes == 2e9


@SIZES
@pytest.mark.parametrize("call", ["write", "sync", "sync_folder"])
@simulated
async def test_a_failed_write_or_sync_exposes_nothing(size, call):
    rig = await Rig().start()
    await rig.upload(old := blob_of(1, size))
    await rig.restart()
    fail(rig, call)
    with pytest.raises(UnavailableError, match=r"node 0 volume 0 is failed: .*Input/output error"):
        await rig.upload(new := blob_of(2, size))
    await asyncio.sleep(10)
    await rig.settle()
    assert (await rig.report()).health == "failed"
    assert await rig.download(old) == old.data
    await rig.upload(blob_of(3, size, place=1))
    fail(rig, None)
    await asyncio.sleep(10)
    await rig.settle()
    assert await rig.holds() == [(1, 1, False)]
    await rig.upload(new)
    assert await rig.download(new) == new.data


@simulated
async def test_a_segment_whose_sync_failed_takes_no_more_copies():
    rig = await Rig().start()
    await rig.write(blob_of(1, 10))
    fail(rig, "sync")
    await rig.write(blob_of(2, 10))
    fail(rig, None)
    await asyncio.sleep(10)
    await rig.settle()
    assert await rig.write(blob_of(2, 10)) == [None]
    assert rig.files() == ["1.segment", "2.segment"]


@pytest.mark.parametrize("size", [30_000, LARGE])
@simulated
async def test_a_full_disk_refuses_writes_and_drops_empty_it(size):
    rig = await Rig(Disk(capacity_bytes=5_000_000), backend="real").start()
    blobs = []
    with pytest.raises(FullError, match="node 0 volume 0 is full"):
        for at in range(1, 200):
            await rig.upload(blob := blob_of(at, size))
            blobs.append(blob)
    assert len(blobs) * size > 4_000_000
    await rig.drop(*(blob.copy for blob in blobs[::3]))
    assert (await rig.report()).free_bytes > size
    await rig.upload(last := blob_of(500, size))
    for blob in [*blobs[1::3], *blobs[2::3], last]:
        assert await rig.download(blob) == blob.data


@SIZES
@simulated
async def test_running_out_of_space_midway_is_no_failure_of_the_disk(size):
    rig = await Rig().start()
    fail(rig, "sync", errno.ENOSPC)
    with pytest.raises(FullError, match="No space left"):
        await rig.upload(blob_of(1, size))
    assert await rig.holds() == []
    assert rig.disk.used_bytes(volume_path()) < 300


@SIZES
@simulated
async def test_rot_that_a_reader_meets_is_quarantined_reported_and_replaced(size):
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, size))
    await rig.copy([blob], 1, 10)
    rig.disk.flip(volume_path() / rig.files()[0], -20)
    await rig.call("suspect", place=1, blob=1)
    with pytest.raises(CorruptError):
        await rig.download(blob)
    await rig.settle()
    for reported in ([CopyId(0, 1, 1)], []):
        await rig.call("beat")
        assert rig.master.beats[-1].damaged == reported
    await rig.restart()
    assert (await rig.holds(0), await rig.holds(1)) == ([(1, 1, True)], [(1, 10, False)])
    with pytest.raises(CorruptError):
        await rig.upload(blob)
    assert await rig.copy([blob], 0, 20, sources=[0, 1]) == [None]
    assert await rig.holds() == [(1, 20, False)]
    assert await rig.download(blob) == blob.data


@SIZES
@simulated
async def test_a_corrupt_source_is_never_copied(size):
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, size))
    rig.disk.flip(volume_path() / rig.files()[0], -20)
    [error] = await rig.copy([blob], 1, 10)
    assert isinstance(error, CorruptError)
    assert rig.files(1) == []


@simulated
async def test_two_damaged_copies_make_a_good_one():
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, LARGE))
    await rig.copy([blob], 1, 10)
    for volume, offset in enumerate([1000, 600_000]):
        rig.disk.flip(volume_path(volume) / rig.files(volume)[0], offset)
    await rig.call("scrub", places=[0, 1])
    await rig.settle()
    assert await rig.holds(1) == [(1, 10, True)]
    assert await rig.copy([blob], 2, 20, sources=[0, 1]) == [None]
    assert await rig.download(blob, 2) == blob.data


@SIZES
@pytest.mark.parametrize("how", ["removed", "truncated", "unreadable"])
@simulated
async def test_a_lost_file_is_damage_and_never_absence(size, how):
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, size))
    names, [name] = rig.disk.folders[volume_path()], rig.files()
    if how == "removed":
        del names[name]
    elif how == "truncated":
        del names[name].data[-5:]
    else:
        fail(rig, "read", folder=volume_path() / name)
    if size < LARGE:
        assert isinstance((await rig.read(blob))[0], CorruptError)
    else:
        with pytest.raises(CorruptError):
            await rig.download(blob)
    assert await rig.holds() == [(1, 1, True)]


@simulated
async def test_files_lost_while_it_was_down_are_reported():
    rig = await Rig().start()
    await rig.write(blob_of(1, 10))
    await rig.upload(blob_of(2, LARGE))
    await rig.server.close()
    for name in rig.files():
        del rig.disk.folders[volume_path()][name]
    await rig.start()
    assert rig.master.beats[-1].damaged == [(0, 1, 1), (0, 2, 2)]
    assert await rig.holds() == [(1, 1, True), (2, 2, True)]


@SIZES
@pytest.mark.parametrize("swapped", [False, True])
@simulated
async def test_no_byte_lands_on_an_unmounted_or_swapped_disk(size, swapped):
    rig = await Rig().start()
    await rig.upload(blob := blob_of(1, size))
    await rig.upload(other := blob_of(2, size))
    rig.disk.move_folder(volume_path(0), ROOT / "shelf")
    if swapped:
        rig.disk.move_folder(volume_path(1), volume_path(0))
    for _ in range(2):
        with pytest.raises(
            UnavailableError, match="holds node 0 volume 1" if swapped else "mounted"
        ):
            await rig.upload(blob_of(3, size))
        assert isinstance((await rig.read(blob))[0], UnavailableError)
        assert ((await rig.report()).health, await rig.holds()) == ("missing", None)
        await rig.drop(other.copy)
        await rig.restart(create=True)
    assert len(rig.disk.folders[volume_path()]) == swapped
    await rig.upload(blob_of(4, size, place=2))
    rig.disk.move_folder(ROOT / "shelf", volume_path(0))
    await asyncio.sleep(10)
    await rig.settle()
    assert await rig.holds() == [(1, 1, False)]
    assert await rig.download(blob) == blob.data


@simulated
async def test_a_disk_pulled_in_its_sleep_is_noticed_at_its_wake():
    rig = await Rig().start()
    await rig.write(blob := blob_of(1, 10))
    await rig.read(blob)
    await asyncio.sleep(1000)
    rig.disk.move_folder(volume_path(), ROOT / "shelf")
    assert isinstance((await rig.read(blob))[0], UnavailableError)
    await rig.call("beat")
    assert rig.master.beats[-1].damaged == []


@simulated
async def test_a_replaced_disk_is_accepted_only_by_name_and_the_old_one_never_again():
    rig = await Rig().start()
    await rig.write(blob_of(1, 10), kept := blob_of(2, 10, place=1))
    await rig.settle()
    rig.disk.move_folder(volume_path(), ROOT / "shelf")
    await rig.restart(replaced=[0, 1])
    assert await rig.holds() == []
    assert await rig.read(kept) == [kept.data]
    rig.disk.move_folder(ROOT / "shelf", volume_path())
    await rig.restart()
    assert "replaced" in (await rig.report()).fault


@pytest.mark.parametrize("how", ["lost", "node", "index-0"])
@simulated
async def test_state_is_rebuilt_from_the_volumes(how):
    rig = await Rig().start()
    blobs = [blob_of(at, size) for at, size in enumerate([0, 10, 10, 10, LARGE, LARGE], 1)]
    for blob in blobs:
        await rig.upload(blob)
        await rig.settle()
    await rig.drop(blobs[2].copy, blobs[5].copy)
    labels = [(0, at, blob_of(at, 1, name=f"new-{at}", version=9).copy.label) for at in (4, 5)]
    await rig.order("relabel", labels=[*labels, (0, 4, blobs[3].copy.label)])
    await rig.settle()
    before = await rig.call("labels", place=0, after_blob=0)
    assert [copy[5][0] for copy in before] == ["file-1", "file-2", "new-4", "new-5"]
    rig.lose_state() if how == "lost" else rig.disk.flip(STATE / how, 40)
    rig.disk.move_folder(volume_path(3), ROOT / "shelf")
    await rig.restart(create=True)
    assert await rig.call("labels", place=0, after_blob=0) == before
    assert await rig.download(blobs[4]) == blobs[4].data
    assert len({beat.nodes[0].node_id for beat in rig.master.beats}) == 1
    assert (await rig.report(3)).health == "missing"


@simulated
async def test_a_rebuild_passes_over_damage_and_is_not_fooled_by_stored_records():
    rig = await Rig().start()
    await rig.write(blob_of(9, 10, place=1))
    inner = bytes(rig.disk.folders[volume_path(1)]["1.segment"].data)
    await rig.write(blob_of(1, len(inner))._replace(data=inner), blob_of(2, 10))
    rig.disk.flip(volume_path() / "1.segment", 14)
    rig.lose_state()
    await rig.restart()
    assert await rig.holds() == [(2, 2, False)]


@simulated
async def test_another_clusters_folder_is_refused():
    ours = await Rig().start()
    theirs = Rig(ours.disk, identity=Identity("another", IDENTITY.secret))
    with pytest.raises(ConflictError, match="belongs to node 0 of cluster"):
        await theirs.start()
    ours.lose_state()
    await theirs.start()
    assert "another cluster" in (await theirs.report()).fault


@simulated
async def test_a_newer_format_is_refused_by_name(monkeypatch):
    rig = await Rig().start()
    marker = rig.disk.folders[volume_path(1)]["volume.json"]
    marker.data[:] = marker.synced = json.dumps({"format": 3, "new": 0}).encode()
    with monkeypatch.context() as patch:
        patch.setattr(envelope, "FORMAT", 3)
        await rig.write(blob_of(1, 10))
    await rig.restart()
    assert "1.segment has format version 3" in (await rig.report(0)).fault
    assert "volume.json has format version 3" in (await rig.report(1)).fault
    await rig.settle()
    assert rig.files() == ["1.segment"]
    with monkeypatch.context() as patch:
        patch.setattr(envelope, "FORMAT", 3)
        rig.server.nodes[0].folder.save(rig.server.nodes[0].folder.state)
    with pytest.raises(InputError, match="state/node has format version 3"):
        await rig.restart()


@simulated
async def test_compaction_moves_the_good_and_keeps_the_damaged_until_it_is_dropped():
    rig = await Rig().start()
    await rig.write(*(blobs := [blob_of(at, 200_000) for at in range(1, 11)]))
    rig.disk.flip(volume_path() / "1.segment", -20)
    await rig.drop(*(blob.copy for blob in blobs[:8]))
    await rig.settle()
    assert await rig.holds() == [(9, 9, False), (10, 10, True)]
    assert rig.files() == ["1.segment", "2.segment"]
    await rig.drop(blobs[9].copy)
    await rig.settle()
    assert rig.files() == ["2.segment"]
    assert await rig.read(blobs[8]) == [blobs[8].data]


@simulated
async def test_a_read_follows_a_copy_that_compaction_moves():
    rig = await Rig().start()
    await rig.write(*(blobs := [blob_of(at, 200_000) for at in range(1, 11)]))
    reads = asyncio.gather(rig.read(blobs[0], blobs[1]), rig.download(blobs[0]))
    await asyncio.sleep(0.001)
    await rig.drop(*(blob.copy for blob in blobs[1:]))
    [kept, dropped], streamed = await reads
    assert (kept, type(dropped), streamed) == (blobs[0].data, NotFoundError, blobs[0].data)
    assert (rig.files(), await rig.holds()) == (["2.segment"], [(1, 1, False)])


@simulated
async def test_space_that_a_drop_frees_is_offered_with_no_further_request():
    rig = await Rig(Disk(capacity_bytes=1_000_000), backend="real").start()
    empty_bytes = (await rig.report()).free_bytes
    await rig.upload(blob := blob_of(1, LARGE))
    assert (await rig.report()).free_bytes < empty_bytes - LARGE
    await asyncio.sleep(1000)
    await rig.drop(blob.copy)
    await rig.settle()
    assert (await rig.report()).free_bytes == empty_bytes
