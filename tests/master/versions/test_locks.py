"""Nothing removes a locked version."""

import asyncio

import pytest

from tests.faults.staging import fsck, recovered, restart_master
from tests.faults.world import in_world
from tests.master.versions.steps import apply_rules, at, history, let_pass, set_clock, versioned
from tiger import ConflictError, DefaultRetention, InputError, LockedError, Retention, Rule
from tiger.units import DAY_S
from tiger.wire.messages import Wanted
from tiger.wire.versions import asking, hold_of, retention_of


async def locked(world, mode, for_s=DAY_S):
    client = await versioned(world, locking=True)
    retention = Retention(mode, world.clock.wall_s() + for_s)
    return (
        client,
        at(await client.put("b/f", b"1", metadata=asking(retention=retention))),
        retention,
    )


@pytest.mark.parametrize("mode", ["governance", "compliance"])
@in_world()
async def test_a_retention_can_be_lengthened_and_only_governance_can_be_bypassed(world, mode):
    client, version, retention = await locked(world, mode)
    longer = retention._replace(until_s=2 * DAY_S)
    assert retention_of(await client.set_retention(version, longer)) == longer
    other = longer._replace(mode="governance" if mode == "compliance" else "compliance")
    for bypass in {False, mode == "compliance"}:
        for weaker in (retention, other, None):
            with pytest.raises(LockedError):
                await client.set_retention(version, weaker, bypass_governance=bypass)
        with pytest.raises(LockedError, match=f"{mode} until 1970-01-03 00:00:00 UTC"):
            await client.delete(version, bypass_governance=bypass)
    if mode == "compliance":
        let_pass(world, 2 * DAY_S)
    await client.delete(version, bypass_governance=mode == "governance")
    assert await history(client) == []


@in_world()
async def test_a_hold_and_a_default_outlast_rules_collection_and_a_lost_catalogue(world):
    client = await versioned(world, locking=True, rules=[Rule(expire_days=1, old_days=1)])
    await client.put("b/free", b"free")
    held = at(await client.put("b/held", b"held"))
    await client.set_hold("b/held", True)
    settings = await client.configure("b", retention=DefaultRetention(mode="compliance", days=30))
    entry = await client.put("b/retained", b"retained")
    assert retention_of(entry) == ("compliance", entry.modified_s + 30 * DAY_S)
    await client.delete("b/retained")
    world.lose_catalogue()
    await recovered(world)
    assert await client.bucket("b") == settings
    for _ in range(3):
        let_pass(world, 3 * DAY_S)
        await apply_rules(world)
    await fsck(client, collect=True)
    await world.settle()
    assert await history(client) == [None, b"held", None, b"retained"]
    assert hold_of(await client.set_hold(held, False)) is False
    let_pass(world, 30 * DAY_S)
    await apply_rules(world)
    assert await history(client) == []


@pytest.mark.parametrize("then", ["nothing", "restart", "recovery", "lengthening", "overwrite"])
@in_world()
async def test_a_clock_that_jumps_ahead_expires_nothing_early(world, then):
    client, version, retention = await locked(world, "compliance", for_s=100)
    await client.configure("plain", rules=[Rule(expire_days=1), Rule(expire_at_s=DAY_S)])
    await client.put("plain/f", b"young")
    true_s = world.clock.wall_s
    world.clock = type(world.clock)(wall_s=lambda: true_s() + 400 * DAY_S)
    world.master.calendar.wall_s = world.clock.wall_s
    if then == "restart":
        await restart_master(world)
    elif then == "recovery":
        await world.processes["master"].start(world.master.snapshots.spread())
        world.lose_catalogue()
        await recovered(world)
    elif then == "lengthening":
        await client.set_retention(version, retention._replace(until_s=retention.until_s + 1))
    elif then == "overwrite":
        await client.put("b/f", b"2")
    await apply_rules(world)
    with pytest.raises(LockedError, match="its clock's jumps"):
        await client.delete(version)
    assert await client.get("plain/f") == b"young"
    await asyncio.sleep(110)
    await client.delete(version)


@in_world()
async def test_a_jump_that_is_put_right_delays_nothing(world):
    client, version, _ = await locked(world, "compliance", for_s=20)
    set_clock(world, DAY_S)
    with pytest.raises(LockedError):
        await client.delete(version)
    set_clock(world, 0)
    await asyncio.sleep(21)
    await client.delete(version)


@in_world()
async def test_locks_need_a_bucket_that_can_never_stop_keeping_versions(world):
    client, version, _ = await locked(world, "governance")
    await client.put("plain/f", b"")
    for error, attempt in [
        (ConflictError, client.configure("b", versioning="suspended")),
        (ConflictError, client.configure("b", locking=False)),
        (ConflictError, client.configure("plain", locking=True)),
        (ConflictError, client.configure("plain", retention={"mode": "governance", "days": 1})),
        (InputError, client.configure("b", retention={"mode": "governance", "days": 0})),
        (InputError, client.configure("a/b", versioning="enabled")),
        (InputError, client.set_hold("plain/f", True)),
        (InputError, client.put("plain/f", b"", metadata=asking(hold=True))),
        (InputError, client.set_retention(version, Retention("governance", 0))),
        (InputError, client.set_retention(version, Retention("firm", DAY_S))),
    ]:
        with pytest.raises(error):
            await attempt


@in_world()
async def test_a_lock_that_replaces_one_from_a_wrong_clock_outlasts_the_next_jump(world):
    calendar, true_s = world.master.calendar, world.clock.wall_s
    calendar.wall_s = lambda: true_s() + DAY_S
    client, version, _ = await locked(world, "governance", for_s=2 * DAY_S)
    calendar.wall_s = true_s
    await client.set_retention(version, Retention("compliance", 100), bypass_governance=True)
    calendar.wall_s = lambda: true_s() + DAY_S
    with pytest.raises(LockedError):
        await client.delete(version)


@in_world()
async def test_a_write_that_claims_a_locked_version_as_its_stamp_hides_it_from_no_recovery(world):
    client, version, _ = await locked(world, "compliance")
    retry = Wanted("b/f", 0, 0, begun=(await client.stat("b/f")).version)
    with pytest.raises(InputError, match="not the stamp"):
        await client.call("allocate", files=[retry], avoid_places=[], avoid_nodes=[])
    await recovered(world)
    assert await client.get(version) == b"1"
