"""Nodes that each format's release wrote. Every later release must read them."""

import asyncio
import errno
import itertools
import json
import re
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec import Struct

from datanode.format import envelope, records
from tests.datanode.fixture import BLOBS, SNAPSHOT
from tests.datanode.memory import Disk, Inode, fault
from tests.datanode.rig import LARGE, ROOT, STATE, Rig, blob_of, volume_path
from tests.datanode.test_crashes import stop_after
from tests.datanode.virtual import simulated
from tiger.errors import TigerError

BUSY = pytest.mark.parametrize("archive", ["format-1-busy", "format-2"])
VERSION_AT = 12


def unpacked(archive, disk=None, **settings):
    rig = Rig(disk, **settings)
    with tarfile.open(Path(__file__).with_name(f"{archive}.tar.gz")) as tar:
        for member in tar:
            path, data = ROOT / member.name, tar.extractfile(member).read()
            rig.disk.folders.setdefault(path.parent, {})[path.name] = Inode(data)
            rig.disk.sync_folder(path.parent)
    return rig


async def names(rig, place):
    return {c.blob: c.label.name for c in await rig.call("labels", place=place, after_blob=0)}


async def check_whole(rig):
    for place in (0, 1):
        report = await rig.report(place)
        assert (report.starts, report.wake_cause, report.state) == (1, "write", "asleep")
        assert (report.stored_bytes, round(report.seconds[4])) == (LARGE + 20, 15)
    beat = rig.master.beats[-1]
    assert (beat.nodes[0].seen, beat.revoked, beat.damaged) == ((1, 7), ["TG1GONE"], [])
    assert beat.nodes[0].joules > 2000 * (70 + 50)
    async with rig.transport.download(rig.url, "load_snapshot", {}) as stream:
        assert await stream.readexactly(len(SNAPSHOT)) == SNAPSHOT
    await check_copies(rig)


async def check_copies(rig):
    for place in (0, 1):
        assert await names(rig, place) == {1: "file-1"} | dict.fromkeys((2, 5, 6), "renamed")
    assert (await rig.call("labels", place=0, after_blob=0))[0] == BLOBS[0].copy
    for blob in BLOBS:
        assert blob.copy.blob not in (1, 2, 5, 6) or await rig.download(blob) == blob.data


@pytest.mark.parametrize("with_state", [True, False])
@simulated
async def test_the_first_format_is_read(with_state):
    rig = unpacked("format-1")
    if not with_state:
        rig.lose_state()
    await rig.start(create=False)
    # The third was dropped while the volume slept.
    expected = ["file-1", "renamed"] if with_state else ["file-1", "file-3", "renamed"]
    assert list((await names(rig, 0)).values()) == expected
    assert await rig.download(blob_of(1, 10)) == b"\1" * 10
    assert await rig.download(blob_of(4, LARGE)) == b"\4" * LARGE


@BUSY
@simulated
async def test_counters_and_waiting_orders_survive_and_reach_the_volumes(archive):
    rig = unpacked(archive)
    before = rig.copy_of(volume_path())
    await asyncio.sleep(3100)
    await rig.start(create=False)
    await rig.settle()
    after = rig.copy_of(volume_path())
    assert json.loads(after.pop("volume.json"))["format"] == 2
    assert after.items() <= before.items()
    state = rig.copy_of(STATE)
    assert {state[name][VERSION_AT] for name in state if name != "catalogue"} == {2}
    changes = await rig.call("load_changes", after_id=0)
    assert changes == [(3, b"a change")] * (archive == "format-2")
    await check_whole(rig)
    await rig.settle()
    rig.lose_state()
    await rig.restart()
    await check_copies(rig)


@pytest.mark.parametrize("keep_share", [0.5, None])
@simulated
async def test_the_upgrade_can_be_cut_off_at_every_step(keep_share):
    await asyncio.sleep(3100)
    for calls in itertools.count(1):
        rig = unpacked("format-1-busy", disk := Disk(calls))
        stop_after(
            disk, calls, disk.kill if keep_share is None else lambda d=disk: d.crash(keep_share)
        )
        with suppress(TigerError, OSError):
            await rig.start(create=False)
            await rig.settle()
        if not disk.epoch:
            break
        rig.server.abandon()
        await rig.start(create=False)
        await check_whole(rig)
        rig.crash()
    assert calls > 100


@simulated
async def test_the_upgrade_waits_for_room():
    def refuse(call, path):
        if call == "write":
            raise fault(errno.ENOSPC, path)

    rig = unpacked("format-1-busy")
    rig.disk.hook = refuse
    await asyncio.sleep(3100)
    await rig.start(create=False)
    await check_whole(rig)


@simulated
async def test_no_python_name_is_stored():
    rig = unpacked("format-2")
    stored = b"".join(b"".join(rig.copy_of(folder).values()) for folder in rig.disk.folders)
    words = set(re.findall(rb"\w+", stored))
    classes = [kind for kind in vars(records).values() if isinstance(kind, type(Struct))]
    attributes = {name for kind in classes for name in (kind.__name__, *kind.__struct_fields__)}
    # The master's record of the node, in the site file's keys, is stored too.
    private = {name for name in attributes if re.search("_|[A-Z]", name)} - {"record_of"}
    assert not [name for name in private if name.encode() in words]


@simulated
async def test_a_record_that_is_not_understood_is_never_passed_over(monkeypatch):
    rig = await Rig().start()
    with monkeypatch.context() as patch:
        patch.setitem(envelope._KIND_OF, records.CopyRecord, 99)
        await rig.write(blob_of(1, 10))
    await rig.restart()
    await rig.settle()
    assert "1.segment holds a record that only a later TIGER" in (await rig.report()).fault
    assert rig.files() == ["1.segment"]
