"""Rules expire what they cover, on time, and wake no disk."""

import asyncio
from unittest import mock

import pytest

from master.catalogue.records import File
from tests.faults.staging import LARGE, contents, dawdle, recovered
from tests.faults.world import in_world
from tests.master.versions.steps import apply_rules, at, history, let_pass, starts, versioned
from tiger import InputError, Rule
from tiger.client import multipart
from tiger.client.multipart import UploadKey
from tiger.units import DAY_S
from tiger.wire.versions import asking


async def after(world, days):
    let_pass(world, days * DAY_S)
    await apply_rules(world)


@in_world()
async def test_a_rule_takes_only_what_matches_every_filter_at_the_next_midnight(world):
    client, tags = world.client(), {"tmp": "yes"}
    filters = {"prefix": "logs/", "tags": tags, "larger_than_bytes": 1, "smaller_than_bytes": 3}
    rules = [Rule(expire_days=1, **filters), Rule(expire_days=1, enabled=False)]
    await client.configure("b", rules=rules)
    spared = {"b/logs/small": b"1", "b/logs/large": b"333", "b/else": b"22", "bb/logs/a": b"22"}
    for name, content in (spared | {"b/logs/due": b"22"}).items():
        await client.put(name, content, metadata=asking(tags=tags | {"more": ""}))
    await client.put("b/logs/untagged", b"22", metadata=asking(tags={"tmp": "no"}))
    await after(world, 1.99)
    assert len(await contents(client)) == 6
    await after(world, 0.01)
    world.lose_catalogue()
    await recovered(world)
    assert await contents(client) == spared | {"b/logs/untagged": b"22"}


@in_world(placement__policy="min-energy", service__copies=3)
async def test_versions_age_from_when_they_were_replaced_and_no_disk_wakes(world):
    client = await versioned(world, locking=True)
    entries = [await client.put("b/f", b"%d" % number) for number in range(4)]
    await world.settle()
    await asyncio.sleep(30)
    before, reports = starts(world), world.master.members.reports
    assert "asleep" in {reports[at].state for blob in world.blobs.values() for at in blob.places}

    async def left():
        return [None if one.is_marker else one.address async for one in client.versions()]

    await client.set_hold(at(entries[0]), True)
    await client.set_hold(at(entries[0]), False)
    await client.configure("b", rules=[Rule(expire_days=10), Rule(old_days=2, old_kept=1)])
    await after(world, 5)
    assert await left() == [at(entries[3]), at(entries[2])]
    await client.configure("b", rules=[Rule(expire_days=10), Rule(old_days=2)])
    await after(world, 6)
    assert await left() == [None, at(entries[3])]
    await after(world, 3)
    assert await left() == [None]
    await client.configure("b", rules=[Rule(expire_markers=True)])
    await after(world, 0)
    assert await left() == []
    await asyncio.sleep(10)
    assert starts(world) == before


@in_world()
async def test_a_rule_reaches_past_one_page_and_overtakes_no_write(world):
    client = await versioned(world)
    await client.put_many({f"b/{number:04}": b"" for number in range(1100)})
    await client.configure("b", rules=[Rule(expire_at_s=0)])
    writing = asyncio.create_task(client.put("b/0500", dawdle(LARGE, 2), size_bytes=len(LARGE)))
    await asyncio.sleep(0.5)
    await apply_rules(world)
    await client.configure("b", rules=[])
    await writing
    assert await contents(client) == {"b/0500": LARGE}
    assert await history(client, "b/1099") == [None, b""]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (Rule(upload_days=1), [b"2", b"1"]),
        (Rule(old_days=1), [b"2"]),
        (Rule(prefix="tmp/", expire_days=1), [None, b"2", b"1"]),
    ],
)
@in_world()
async def test_a_rule_reads_only_the_files_that_it_could_expire(world, rule, left):
    client = await versioned(world, rules=[rule])
    await client.put_many({f"b/kept/{number}": b"" for number in range(50)})
    for content in (b"1", b"2"):
        await client.put("b/tmp/f", content)
    let_pass(world, 2 * DAY_S)
    with mock.patch.object(File, "from_row", wraps=File.from_row) as reading:
        await apply_rules(world)
    assert reading.call_count < 50
    assert await history(client, "b/tmp/") == left


@in_world()
async def test_an_abandoned_upload_goes_whole_by_the_time_that_it_began(world):
    client = world.client()
    await client.configure("b", rules=[Rule(prefix="tmp/", upload_days=2)])
    old, other, stray, young = (
        UploadKey(n, "id") for n in ("b/tmp/a", "b/a", "b/tmp/s", "b/tmp/y")
    )
    await client.put_many({old.record_name: b"", other.record_name: b"", stray.part_name(1): b""})
    await after(world, 2)
    await client.put_many({young.record_name: b"", **{k.part_name(1): b"" for k in (old, young)}})
    await after(world, 1)
    assert [key async for key, _ in multipart.unfinished(client, "")] == [other, young]
    assert len(await multipart.parts(client, young)) == 1


@pytest.mark.parametrize(
    "rules",
    [
        [{}],
        [{"expire_days": -1}],
        [{"expire_days": 1, "colour": "red"}],
        [{"expire_days": 1, "expire_at_s": 1}],
        [{"expire_days": 1, "old_kept": 1}],
        [{"upload_days": 1, "tags": {"a": "b"}}],
        [{"old_days": 1, "larger_than_bytes": 2, "smaller_than_bytes": 2}],
        [{"id": "twice", "old_days": 1}] * 2,
    ],
)
@in_world()
async def test_a_rule_that_makes_no_sense_is_refused(world, rules):
    with pytest.raises(InputError):
        await world.client().configure("b", rules=rules)
