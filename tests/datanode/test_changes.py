"""The master's change log."""

import errno
from contextlib import suppress

import pytest

from tests.datanode.memory import Disk
from tests.datanode.rig import STATE, Rig
from tests.datanode.test_crashes import stop_after
from tests.datanode.test_faults import fail
from tests.datanode.virtual import simulated
from tiger.errors import ConflictError, FullError, TigerError
from tiger.wire.messages import Position


def change(number):
    return number, b"%d" % number * 20


async def save(rig, *ids):
    await rig.order("save_changes", changes=list(map(change, ids)))


async def kept(rig):
    found = []
    while page := await rig.call("load_changes", after_id=found[-1][0] if found else -1):
        found += page
    assert found == [change(number) for number, _ in found]
    return [number for number, _ in found]


@simulated
async def test_changes_come_back_in_order_until_they_may_be_forgotten():
    rig = await Rig().start()
    calls = rig.watch()
    await save(rig, *range(2500, 0, -1))
    await rig.order("save_changes", changes=[(7, b"another"), change(3000)])
    assert calls == []
    await rig.restart()
    assert await kept(rig) == [*range(1, 2501), 3000]
    rig.master.changes_from = 2500
    await rig.faults(), await rig.settle()
    await rig.restart()
    assert await kept(rig) == [2500, 3000]
    assert len(rig.copy_of(STATE)["changes"]) < 300
    with pytest.raises(ConflictError):
        await rig.call("save_changes", position=Position(0, 0), changes=[change(1)])


@pytest.mark.parametrize("calls", range(1, 50, 2))
@simulated
async def test_an_acknowledged_change_survives_a_crash(calls):
    rig, saved = await Rig(Disk(calls)).start(), set()
    await rig.settle()
    stop_after(rig.disk, calls, rig.disk.crash)
    with suppress(TigerError):
        for number in range(1, 100):
            await save(rig, number)
            saved.add(number)
            rig.master.changes_from = number - 2
            await rig.faults()
    await rig.restart()
    assert set(await kept(rig)) >= {one for one in saved if one >= rig.master.changes_from}


@simulated
async def test_damage_costs_only_its_own_record_and_a_full_folder_refuses():
    rig = await Rig().start()
    for number in (1, 2, 3):
        await save(rig, number)
    rig.disk.flip(STATE / "changes", len(rig.copy_of(STATE)["changes"]) // 2)
    await rig.restart()
    fail(rig, "sync", errno.ENOSPC, STATE / "changes.partial")
    for _ in range(2):
        with pytest.raises(FullError, match="state/changes"):
            await save(rig, 4)
    assert "state/changes" in (await rig.faults())[0]
    fail(rig, None)
    assert await rig.faults() == ()
    await save(rig, 5)
    await rig.restart()
    assert await kept(rig) == [1, 3, 5]


@simulated
async def test_a_process_of_several_nodes_keeps_them_in_more_than_one_folder():
    rig = await Rig().start(nodes=range(5))
    await save(rig, 1)
    rig.lose_state()
    await rig.restart(nodes=range(5))
    assert await kept(rig) == [1]
