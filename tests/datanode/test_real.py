"""The `real` backend's timer, budget and cap, over drives that exist only in memory."""

import asyncio
import threading

import pytest

from datanode.power.drives import Observation
from datanode.service import node
from tests.datanode.rig import LARGE, Rig, blob_of, volume_path
from tests.datanode.test_format import check_copies, unpacked
from tests.datanode.virtual import simulated
from tiger.errors import UnavailableError


class Drive:
    devices, why_awake, probe_wakes, last = ("/dev/fake",), "", False, Observation("awake")

    def __init__(self, shelf):
        self.shelf, self.spin_up_s, self.stuck, self.quiet_s = shelf, 10, False, 0
        self.spinning, self.left_asleep, self.starting = True, False, False

    def temperature_c(self):
        return None

    async def observe(self):
        return Observation("awake" if self.spinning else "asleep")

    async def owns_disks(self):
        return True

    def quiet_in_s(self):
        return max(self.quiet_s - asyncio.get_running_loop().time(), 0)

    async def sleep(self, slot):
        self.left_asleep = True
        await asyncio.sleep(1)
        self.spinning = False
        return True

    async def wake(self):
        if not self.spinning:
            assert not self.shelf.is_off
            self.starting = True
            self.shelf.most = max(self.shelf.most, sum(d.starting for d in self.shelf.volumes))
            await asyncio.sleep(self.spin_up_s)
            self.starting = False
            if self.stuck:
                raise UnavailableError("/dev/fake did not wake")
        self.spinning, self.left_asleep = True, False


class Shelf:
    def __init__(self):
        self.volumes = [Drive(self) for _ in range(4)]
        self.is_off, self.most = False, 0

    def enclosure(self, index):
        return self

    def add_volume(self, index, enclosure, folder):
        return self.volumes[index]

    async def off(self):
        self.is_off = all(drive.left_asleep for drive in self.volumes)

    async def on(self):
        self.is_off = False


@pytest.fixture
def shelf(monkeypatch):
    made = Shelf()
    monkeypatch.setattr(node, "NodeDrives", lambda *_: made)
    return made


async def started(shelf, **settings):
    """With a blob on each volume, and all of them asleep. Touching one that sleeps is a fault."""

    def hook(call, path):
        for at, drive in enumerate(shelf.volumes):
            if path.is_relative_to(volume_path(at)) and not drive.spinning:
                rig.touched.append((call, path))

    rig = Rig(backend="real", power__control="on", power__idle_timeout_s=100, **settings)
    rig.disk.hook, rig.touched = hook, []
    rig.blobs = [blob_of(at + 1, 10, place=at) for at in range(4)]
    await rig.start(run=True)
    await rig.write(*rig.blobs)
    await asyncio.sleep(99)
    assert all(drive.spinning for drive in shelf.volumes)
    await asyncio.sleep(3)
    assert not any(drive.spinning for drive in shelf.volumes)
    return rig


@simulated
async def test_a_power_cut_loses_nothing_and_the_restart_wakes_nothing(shelf):
    rig = await started(shelf)
    await rig.drop(rig.blobs[1].copy)
    await rig.restart(run=True)
    await asyncio.sleep(1000)
    assert (await rig.holds(0), await rig.holds(1)) == ([(1, 1, False)], [])
    assert (await rig.report()).free_bytes > 1e9
    assert await rig.read(rig.blobs[0]) == [rig.blobs[0].data]
    assert [drive.spinning for drive in shelf.volumes] == [True, False, False, False]
    await rig.call("prefetch", places=[1])
    await asyncio.sleep(15)
    assert (rig.files(1), rig.touched) == ([], [])


@simulated
async def test_the_upgrade_leaves_sleeping_disks_alone(shelf):
    rig = unpacked("format-1-busy", backend="real", power__control="on")
    for drive in shelf.volumes:
        drive.spinning, drive.left_asleep = False, True
    calls = rig.watch()
    await rig.start(create=False, run=True)
    await asyncio.sleep(100)
    assert calls == ["names"], "of the folder that holds the mount points"
    assert [blob for blob, *_ in await rig.holds()] == [1, 2, 5, 6]
    assert not any(drive.spinning for drive in shelf.volumes)
    await check_copies(rig)


@simulated
async def test_a_lost_index_wakes_its_volume_and_shutdown_wakes_them_all(shelf):
    rig = await started(shelf)
    del rig.disk.folders[rig.server.nodes[0].folder.state_path]["index-2"]
    await rig.restart(keep_share=1)
    assert isinstance((await rig.read(rig.blobs[2]))[0], UnavailableError)
    await rig.settle()
    assert await rig.read(rig.blobs[2]) == [rig.blobs[2].data]
    assert [drive.spinning for drive in shelf.volumes] == [False, False, True, False]
    await rig.server.close()
    assert all(drive.spinning for drive in shelf.volumes)
    assert rig.touched == []


@simulated
async def test_wakes_are_capped_and_switch_the_enclosure_on(shelf):
    off = {"power__enclosure_off": True, "nodes__0__enclosure_off_w": 2}
    rig = await started(shelf, power__spin_ups_max=2, **off)
    assert (shelf.is_off, rig.server.nodes[0].power.watts()) == (True, 72)
    began_s = rig.clock.model_s()
    assert await rig.read(*rig.blobs) == [blob.data for blob in rig.blobs]
    assert (shelf.most, round(rig.clock.model_s() - began_s), rig.touched) == (2, 20, [])
    assert (await rig.report(3)).seconds[4] == pytest.approx(10)


@simulated
async def test_the_cap_counts_the_disks_that_an_array_really_has(shelf):
    rig = await started(shelf, power__spin_ups_max=4)
    for drive, members in zip(shelf.volumes, (6, 3, 2, 2), strict=True):
        drive.devices *= members
    began_s = rig.clock.model_s()
    assert await rig.read(*rig.blobs) == [blob.data for blob in rig.blobs]
    assert (shelf.most, round(rig.clock.model_s() - began_s)) == (2, 30)


@simulated
async def test_standby_waits_for_the_filesystem_and_no_longer(shelf):
    rig = await started(shelf)
    await rig.read(rig.blobs[0])
    shelf.volumes[0].quiet_s = asyncio.get_running_loop().time() + 130
    await asyncio.sleep(129)
    assert shelf.volumes[0].spinning
    await asyncio.sleep(3)
    assert not shelf.volumes[0].spinning


@simulated
async def test_a_slow_wake_is_no_failure_and_one_that_never_ends_is(shelf):
    rig = await started(shelf)
    shelf.volumes[0].spin_up_s, shelf.volumes[1].stuck = 60, True
    slow, stuck = await rig.read(*rig.blobs[:2])
    assert ("still waking" in str(slow), "did not wake" in str(stuck)) == (True, True)
    first, second = await rig.report(0), await rig.report(1)
    assert (first.health, first.state, second.health) == ("ok", "spinning_up", "failed")
    assert await rig.read(rig.blobs[0]) == [rig.blobs[0].data]
    await asyncio.sleep(3600)
    assert (await rig.report(1)).starts <= 27
    shelf.volumes[1].stuck = False
    await rig.call("wake_all", hold_s=0)
    await asyncio.sleep(15)
    assert await rig.read(rig.blobs[1]) == [rig.blobs[1].data]
    assert rig.touched == []


@simulated
async def test_the_budget_survives_a_crash_in_the_middle_of_a_wake(shelf):
    rig = await started(shelf, power__starts_per_day=2)
    await rig.read(rig.blobs[0])
    await asyncio.sleep(200)
    await rig.call("prefetch", places=[0])
    await asyncio.sleep(0.001)
    shelf.volumes[0].spinning = True
    await rig.restart(run=True)
    await asyncio.sleep(2000)
    report = await rig.report()
    assert (shelf.volumes[0].spinning, report.starts_left) == (True, 0)
    assert sum(report.seconds) == pytest.approx(rig.clock.model_s())


@simulated
async def test_an_outside_wake_is_counted_and_the_volume_sleeps_again(shelf):
    rig = await started(shelf)
    shelf.volumes[0].spinning = True
    await asyncio.sleep(61)
    report = await rig.report()
    assert (report.state, report.starts, report.wake_cause) == ("idle", 1, "external")
    await asyncio.sleep(100)
    assert not shelf.volumes[0].spinning


@simulated
async def test_a_volume_stays_awake_under_a_slow_stream(shelf):
    async def body():
        await asyncio.sleep(50)
        for start in range(0, len(blob.frames), 300_000):
            yield blob.frames[start : start + 300_000]
            await asyncio.sleep(50)

    rig, blob = await started(shelf), blob_of(9, LARGE)
    await rig.call("upload", body(), copy=blob.copy)
    assert ((await rig.report()).starts, rig.touched) == (1, [])


@simulated
async def test_clients_that_trickle_or_stall_let_the_volume_sleep_and_still_finish(shelf):
    async def body():
        for at in range(20):
            yield other.frames[at : at + 1]
            await asyncio.sleep(50)
        yield other.frames[20:]

    rig, blob, other = await started(shelf), blob_of(9, 20 * 2**18), blob_of(10, LARGE)
    await rig.upload(blob)
    writing = asyncio.create_task(rig.call("upload", body(), copy=other.copy))
    message = {"place": 0, "blob": 9, "first_block": 0, "block_count": 20}
    async with rig.transport.download(rig.url, "download", message) as stream:
        first = await stream.readexactly(1)
        await asyncio.sleep(500)
        assert not shelf.volumes[0].spinning
        assert first + await stream.readexactly(len(blob.frames) - 1) == blob.frames
    await writing
    assert (await rig.download(other), rig.touched) == (other.data, [])


async def test_a_disk_that_hangs_blocks_no_heartbeat_and_no_other_volume():
    rig = await Rig(backend="real", power__wake_timeout_s=0.05).start()
    release = threading.Event()
    rig.disk.hook = lambda call, path: path.is_relative_to(volume_path()) and release.wait()
    try:
        stuck = asyncio.create_task(rig.write(blob_of(1, 10)))
        assert await rig.write(blob_of(2, 10, place=1)) == [None]
        await asyncio.sleep(0.1)
        assert "has not answered" in (await rig.report()).fault
    finally:
        release.set()
    assert await stuck == [None]
    assert (await rig.report()).health == "ok"


@simulated
async def test_writes_leave_a_hung_disk_within_seconds_and_what_lands_late_is_dropped():
    rig, loop = await Rig(backend="real").start(run=True), asyncio.get_running_loop()
    guard, answers, inline = (
        rig.server.places[0].volume.guard,
        asyncio.Event(),
        loop.run_in_executor,
    )

    async def hanging(executor, call, *arguments):
        if call == guard.change:
            await answers.wait()
        return await inline(executor, call, *arguments)

    loop.run_in_executor, late = hanging, blob_of(1, 10)
    loop.call_later(30, answers.set)
    assert await rig.write(blob_of(5, 10)) == [None]  # an idle drive may be waking by itself
    answers.clear()
    async with asyncio.timeout(10):
        hung, sound = await rig.write(late, blob_of(2, 10, place=1))
        assert isinstance(hung, UnavailableError) and sound is None
        with pytest.raises(UnavailableError, match="stopped answering"):
            await rig.upload(blob_of(3, LARGE))
    await rig.drop(late.copy)
    answers.set()
    await asyncio.sleep(1)
    assert await rig.write(blob_of(4, 10)) == [None]
    assert await rig.holds() == [(4, 4, False), (5, 5, False)]
