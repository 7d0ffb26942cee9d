"""Sleep, wakes and energy under the `model` backend, and the work that must not cause a wake."""

import asyncio

import pytest
from prometheus_client import generate_latest

from datanode.service import metrics
from tests.datanode.rig import LARGE, Rig, blob_of, volume_path
from tests.datanode.virtual import simulated
from tiger.errors import UnavailableError
from tiger.units import DAY_S


async def until(rig, model_s):
    await asyncio.sleep(max(model_s - rig.clock.model_s(), 0) / rig.clock.speed)


def shelf(**keys):
    """The preset's node, changed."""
    return {f"nodes__0__{key}": value for key, value in keys.items()}


@pytest.mark.parametrize("speed", [1, 10_000])
@pytest.mark.parametrize("size", [100, LARGE])
@simulated
async def test_a_cold_read_costs_what_was_worked_by_hand(speed, size):
    rig = await Rig(speed=speed).start()
    await rig.upload(blob := blob_of(1, size, model_bytes=1_997_000_000))
    await until(rig, 1000)
    assert (await rig.report()).state == "asleep"
    assert await rig.download(blob) == blob.data
    assert rig.clock.model_s() == pytest.approx(1000 + 15 + 8, abs=1)
    await until(rig, 2000)
    report = await rig.report()
    assert report.seconds == pytest.approx([16, 1200, 10, 759, 15])
    assert report.joules == pytest.approx(16 * 9.4 + 1200 * 5.3 + 2 * 15 + 759 * 1.2 + 300)
    assert (report.starts, report.starts_left, report.wake_cause) == (1, 26, "read")
    untouched_j = 600 * 5.3 + 15 + 1395 * 1.2
    node_j = report.joules + 3 * untouched_j + 2000 * (70 + 50)
    assert rig.master.beats[-1].nodes[0].joules == pytest.approx(node_j)


@simulated
async def test_an_enclosure_is_off_while_all_of_its_volumes_sleep():
    rig = await Rig(power__enclosure_off=True, **shelf(enclosure_off_w=2)).start()
    await until(rig, 1000)
    assert rig.server.nodes[0].power.watts() == 72
    await rig.call("prefetch", places=[0])
    await until(rig, 2000)
    await rig.call("beat")
    # It returns in 30 s, and then all four of its disks start.
    off_s, first_j = 395 + 350, 600 * 5.3 + 15
    disks_j = 8 * first_j + 4 * (300 + 30 * 1.2)
    assert [volume.starts for volume in rig.master.beats[-1].nodes[0].volumes] == [1] * 4
    expected_j = 2000 * 70 + off_s * 2 + (2000 - off_s) * 50 + disks_j
    assert rig.master.beats[-1].nodes[0].joules == pytest.approx(expected_j)


@simulated
async def test_an_idle_day_and_metadata_changes_touch_no_sleeping_volume():
    rig = await Rig(speed=100).start(run=True)
    blobs = [blob_of(at, 200_000) for at in range(1, 21)] + [blob_of(30, LARGE)]
    for blob in blobs:
        await rig.upload(blob)
    await until(rig, 1000)
    calls, registry = rig.watch(), metrics.registry(rig.server)
    await rig.drop(*(blob.copy for blob in blobs[2:]))
    await rig.order("relabel", labels=[(0, 1, blobs[0].copy.label._replace(name="new"))])
    for hour in range(1, 25):
        await until(rig, hour * 3600)
        assert b'state="asleep",volume="0"} 1.0' in generate_latest(registry)
        assert len(await rig.holds()) == 2
        await rig.read(blobs[5])
    assert calls == []
    assert await rig.read(blobs[0]) == [blobs[0].data]
    await until(rig, 2 * DAY_S)
    assert [(await rig.report(place)).starts for place in range(4)] == [1, 0, 0, 0]
    assert rig.disk.used_bytes(volume_path()) < 401_000
    rig.lose_state()
    await rig.restart()
    labels = await rig.call("labels", place=0, after_blob=0)
    assert [copy[5][0] for copy in labels] == ["new", "file-2"]


@simulated
async def test_drops_do_not_keep_a_volume_awake():
    rig = await Rig().start()
    await rig.write(*(blobs := [blob_of(at, 10) for at in range(1, 30)]))
    for at, blob in enumerate(blobs[:7], 1):
        await until(rig, 90 * at)
        await rig.drop(blob.copy)
    assert (await rig.report()).state == "asleep"


@simulated
async def test_the_start_budget_holds_across_restarts_and_refuses_no_read():
    rig = await Rig(power__starts_per_day=3).start()
    await rig.write(blob := blob_of(1, 10))
    for _ in range(10):
        await asyncio.sleep(610)
        assert await rig.read(blob) == [blob.data]
        await rig.settle()
        await rig.restart()
    report = await rig.report()
    assert (report.starts, report.why_awake) == (3, "its start budget is spent")
    await until(rig, DAY_S + 10)
    assert (await rig.report()).state == "asleep"


@simulated
async def test_wakes_run_together_up_to_the_cap_and_late_ones_are_retryable():
    rig = await Rig(store__wake_deadline_s=100, **shelf(disks_per_enclosure=60)).start()
    await rig.write(*(blobs := [blob_of(at, 10, place=at) for at in range(60)]))
    await until(rig, 1000)
    reading = asyncio.gather(*(rig.read(blob) for blob in blobs))
    starting = []
    for at_s in range(1001, 1226, 5):
        await until(rig, at_s)
        await rig.call("beat")
        states = [one.state for one in rig.master.beats[-1].nodes[0].volumes]
        starting.append(states.count("spinning_up"))
    assert set(starting) == {4}
    results = [result for [result] in await reading]
    assert results[:24] == [blob.data for blob in blobs[:24]]
    assert all(isinstance(result, UnavailableError) for result in results[24:])
    assert await rig.read(*blobs) == [blob.data for blob in blobs]
    assert (await rig.report(59)).seconds[2:] == pytest.approx([5, 1210 - 605.012, 15])


@simulated
async def test_the_master_and_the_operator_can_hold_volumes_awake():
    async def states():
        return [(await rig.report(place)).state for place in (0, 1)]

    rig = await Rig().start()
    await until(rig, 1000)
    rig.master.keep_awake = [0]
    await rig.call("beat")
    await rig.settle()
    await until(rig, 5000)
    await rig.restart()
    assert await states() == ["idle", "asleep"]
    assert (await rig.report()).starts == 1
    rig.master.keep_awake = []
    await rig.call("wake_all", hold_s=2000)
    await until(rig, 6900)
    assert await states() == ["idle", "idle"]
    await until(rig, 7100)
    assert await states() == ["asleep", "asleep"]


@pytest.mark.parametrize("step_s", [-50 * DAY_S, 50 * DAY_S])
@simulated
async def test_a_wall_clock_that_steps_changes_nothing(step_s):
    async def story(step_s):
        rig = await Rig(store__scrub_period_s=10 * DAY_S).start(run=True)
        began_s = rig.server.clock.model_s()
        await rig.upload(blob := blob_of(1, LARGE, model_bytes=10**9))
        await rig.download(blob)
        moving = asyncio.create_task(rig.copy([blob], 1, 10, bytes_per_s=1e7))
        await asyncio.sleep(30)
        object.__setattr__(rig.clock, "epoch_model_s", step_s)
        await rig.download(blob)
        assert await moving == [None]
        moved_s = rig.server.clock.model_s() - began_s
        await asyncio.sleep(1000)
        report, reads = await rig.report(), sum(sum(b.activity.reads) for b in rig.master.beats)
        rig.crash()
        return moved_s, report.joules, report.starts, report.scrubbed_s - began_s, reads

    assert await story(step_s) == pytest.approx(await story(0), rel=1e-3, abs=1e-3)


@simulated
async def test_a_restart_with_the_clock_set_back_goes_on_from_the_saved_time():
    rig = await Rig().start()
    await rig.write(blob := blob_of(1, 10))
    await until(rig, 100)
    await rig.settle()
    await until(rig, 105)
    before, asked_s = await rig.report(), rig.master.beats[-1].model_s
    object.__setattr__(rig.clock, "epoch_model_s", -DAY_S)
    await rig.restart()
    async with asyncio.timeout(1):
        assert await rig.read(blob) == [blob.data]
    assert (await rig.report()).joules == pytest.approx(before.joules, rel=0.1)
    await rig.call("scrub", places=[0], asked_s=asked_s)
    await rig.settle()
    assert await rig.call("scrub", places=[0], asked_s=asked_s) == {}


@simulated
async def test_an_ordered_scrub_runs_once_however_often_it_is_asked_for():
    async def ask():
        return await rig.call("scrub", places=[0], asked_s=50)

    rig = await Rig(store__scrub_bytes_s=1e6).start(run=True)
    await rig.write(*(blob_of(at, 100, model_bytes=10**7) for at in range(1, 11)))
    await rig.call("scrub", places=[0], asked_s=0)
    await until(rig, 50)
    seen = []
    while steps := await ask():
        seen.append(steps[0])
        await asyncio.sleep(25)
        if len(seen) == 2:
            await rig.restart(run=True)
    assert seen == sorted(set(seen)) and len(seen) > 2
    assert (await rig.report()).scrubbed_s == pytest.approx(50, abs=10)
    rig.lose_state()
    await rig.restart()
    assert await ask(), "a node that has forgotten its passes makes another"


@simulated
async def test_rot_on_a_sleeping_volume_is_found_by_the_deadline_with_one_wake():
    """The first enclosure's first turn comes after half a period."""
    rig = await Rig(speed=1000, store__scrub_period_s=4 * DAY_S, store__scrub_bytes_s=1e5).start(
        run=True
    )
    await rig.write(*(blob_of(at, 100, model_bytes=10**8) for at in range(1, 11)))
    rig.disk.flip(volume_path() / "1.segment", -20)
    await until(rig, 1.9 * DAY_S)
    assert (await rig.report()).starts == 0
    await until(rig, 2.1 * DAY_S)
    report = await rig.report()
    assert (report.starts, report.wake_cause, report.state) == (1, "scrub", "asleep")
    assert report.seconds[1] == pytest.approx(2 * 600, abs=2), "alone, it is not paced"
    assert [one for beat in rig.master.beats for one in beat.damaged] == [(0, 10, 10)]
    assert (await rig.report(1)).starts == 0


@simulated
async def test_a_scrub_uses_another_wake_pauses_when_hot_and_resumes_after_a_crash():
    rig = await Rig(store__scrub_period_s=13_000, store__scrub_bytes_s=1e6).start()
    await rig.write(*(blobs := [blob_of(at, 100, model_bytes=10**7) for at in range(1, 11)]))
    await until(rig, 6000)
    await rig.read(blobs[0])
    await until(rig, 6050)
    rig.master.hot = [0]
    await rig.call("beat")
    await rig.settle()
    assert (await rig.report()).scrubbed_s == 0
    rig.master.hot = []
    await rig.restart()
    await rig.read(blobs[0])
    await rig.settle()
    report = await rig.report()
    assert rig.clock.model_s() == pytest.approx(6115, abs=1)
    assert (report.starts, round(report.scrubbed_s)) == (1, 6015)


@simulated
async def test_a_hot_volume_is_not_compacted_until_it_cools():
    rig = await Rig().start()
    await rig.write(*(blobs := [blob_of(at, 200_000) for at in range(1, 11)]))
    for hot, files in (([0], ["1.segment"]), ([], ["2.segment"])):
        rig.master.hot = hot
        await rig.call("beat")
        await rig.drop(*(blob.copy for blob in blobs[1:]))
        await rig.settle()
        assert rig.files() == files
