"""Versions, markers and the null version behave as S3's documentation says."""

import asyncio
import random
from unittest import mock

import pytest

from master.catalogue.records import File
from master.steering import planning
from tests.faults.staging import LARGE, dawdle, lose_reply, lose_states, recovered
from tests.faults.world import in_world
from tests.master.versions.steps import at, history, let_pass, versioned
from tiger import ConflictError, FullError, InputError, NotFoundError, UnavailableError
from tiger.units import HOUR_S
from tiger.wire.limits import NAME_BYTES_MAX
from tiger.wire.versions import NULL, RANK, address, asking, tags_of, version_id


@pytest.mark.parametrize("seed", range(4))
@in_world()
async def test_any_run_of_calls_gives_the_history_that_a_plain_list_does(world, seed):
    rng, client, state = random.Random(seed), world.client(), "off"
    model = {name: [] for name in ("b/a", "b/a/x", "b/a\1", "b/c/d", "b/c/e", "b/é")}
    for step in range(120):
        stack, draw = model[name := rng.choice(list(model))], rng.random()
        if draw < 0.07:
            state = rng.choice(["enabled", "suspended"])
            await client.configure("b", versioning=state)
        elif draw < 0.3 and stack:
            await client.delete(address(name, stack.pop(rng.randrange(len(stack)))[0]))
        elif draw < 0.32:
            world.lose_catalogue()
            await recovered(world)
        else:
            content = b"%d" % step if draw < 0.8 else None
            made = await (client.put(name, content) if content else client.delete_each([name]))
            entry = made if content else made[0]
            if state != "enabled":
                stack[:] = [one for one in stack if one[0] != NULL]
            if entry:
                assert (version_id(entry) == NULL) == (state != "enabled")
                stack.insert(0, (version_id(entry), content))
    expected = [(n, one[0], not i) for n in sorted(model) for i, one in enumerate(model[n])]
    assert [(v.entry.name, v.id, v.is_latest) async for v in client.versions()] == expected
    assert await history(client) == [content for n in sorted(model) for _, content in model[n]]
    current = {name: stack[0][1] for name, stack in model.items() if stack and stack[0][1]}
    assert {entry.name: await client.get(entry.name) async for entry in client.ls()} == current
    for limit in (1, 2, 5):
        after, found, folders = ("", ""), [], []
        while after:
            page = await client.version_page("b/", after=after, delimiter="/", limit=limit)
            found += [(v.entry.name, v.id, v.is_latest) for v in page.versions]
            folders += page.prefixes
            after = page.after
            if after and after[1] and page.versions:  # as an S3 client may give it
                after = after[0], page.versions[-1].id
        assert found == [one for one in expected if one[0].count("/") == 1]
        assert folders == sorted({n[:4] for n, *_ in expected if n.count("/") == 2})


@in_world()
async def test_an_overtaken_write_is_kept_behind_the_one_that_began_later(world):
    client = await versioned(world)
    slow = asyncio.create_task(client.put("b/f", dawdle(LARGE, 3), size_bytes=len(LARGE)))
    await asyncio.sleep(1)
    await client.delete_many(["b/f"])
    await client.put("b/f", b"later")
    await slow
    assert await history(client) == [b"later", None, LARGE]


@pytest.mark.parametrize("lost", [False, True])
@in_world()
async def test_a_delete_outlasts_its_marker(world, lost):
    client = await versioned(world)
    slow = asyncio.create_task(client.put("b/f", dawdle(LARGE, 3), size_bytes=len(LARGE)))
    await asyncio.sleep(1)
    await client.delete(at(*await client.delete_each(["b/f"])))
    if lost:
        world.lose_catalogue()
    with pytest.raises(UnavailableError if lost else ConflictError):
        await slow
    await recovered(world)
    assert await history(client) == []


@pytest.mark.parametrize("method", ["commit", "delete", "compose"])
@in_world()
async def test_a_repeated_request_makes_one_version(world, method):
    client = await versioned(world)
    part = await client.put("\0part", b"2")
    lose_reply(world, method)
    await client.put("b/f", b"1")
    await client.delete("b/f")
    await client.compose("b/f", [part], etag="e")
    assert await history(client) == [b"2", None, b"1"]


@in_world()
async def test_nothing_rewrites_or_takes_away_a_version(world):
    client = await versioned(world)
    old, new = await client.put("b/f", b"old"), await client.put("b/f", b"new")
    for error, attempt in [
        (InputError, client.put(at(old), b"forged")),
        (InputError, client.compose(at(old), [await client.put("\0part", b"")], etag="e")),
        (InputError, client.compose("loot", [await client.stat(at(old))], etag="e")),
        (ConflictError, client.compose("loot", [new], etag="e")),
        (ConflictError, client.annotate(new, {"a": "b"})),
        (ConflictError, client.configure("b", versioning="off")),
        (ConflictError, client.forget_bucket("b")),
    ]:
        with pytest.raises(error):
            await attempt
    forged = await client.put("b/f", b"forged", metadata=old.metadata | {"::marker": ""})
    assert await history(client) == [b"forged", b"new", b"old"]
    assert RANK not in (await client.put("plain/f", b"", metadata=forged.metadata)).metadata
    await client.delete_many(map(at, [old, new, forged]))
    await client.forget_bucket("b")
    assert (await client.bucket("b")).versioning == "off"


@in_world()
async def test_the_longest_name_has_versions_and_a_marker_has_no_bytes(world):
    client, name = await versioned(world), "b/".ljust(NAME_BYTES_MAX, "n")
    await client.put(name, b"1")
    (marker,) = await client.delete_each([name])
    assert await history(client) == [None, b"1"]
    for attempt in (client.get(at(marker)), client.set_tags(at(marker), {}), client.stat(name)):
        with pytest.raises(NotFoundError):
            await attempt


@in_world()
async def test_old_versions_count_against_a_quota_and_a_full_one_still_takes_deletes(world):
    client = await versioned(world)
    first, _ = await client.put("b/f", bytes(40)), await client.put("b/f", bytes(40))
    await client.call("set_quota", prefix="b/", limit_bytes=70)
    with pytest.raises(FullError):
        await client.put("b/f", bytes(20))
    await client.delete("b/f")
    await client.delete(at(first))
    await client.put("b/f", bytes(20))
    assert [(one["files"], one["used_bytes"]) for one in await client.call("quotas")] == [(1, 60)]


@in_world()
async def test_tags_belong_to_one_version_and_change_neither_its_id_nor_its_time(world):
    client, tags = await versioned(world), {"a b": "c&d=é", "empty": ""}
    old = await client.put("b/f", b"1", metadata=asking(tags={"first": "1"}))
    await client.put("b/f", b"2")
    await client.set_tags(at(old), tags)
    world.lose_catalogue()
    await recovered(world)
    found = await client.stat(at(old))
    assert (tags_of(found), found.modified_s) == (tags, old.modified_s)
    assert tags_of(await client.stat("b/f")) == {}
    assert tags_of(await client.copy(at(old), "plain")) == tags
    assert tags_of(await client.annotate(await client.stat("plain"), {"k": "v"})) == tags


@pytest.mark.parametrize("enabled", ["before", "during"])
@in_world()
async def test_a_write_that_the_catalogue_never_saw_replaces_no_version(world, enabled):
    client = world.client(patience_s=0)
    await client.put("b/f", b"kept")
    if enabled == "before":
        await client.configure("b", versioning="enabled")
    writing = asyncio.create_task(client.put("b/f", dawdle(LARGE, 3), size_bytes=len(LARGE)))
    await asyncio.sleep(1)
    await client.configure("b", versioning="enabled")
    world.lose_catalogue()
    await asyncio.gather(writing, return_exceptions=True)
    for _ in range(2):
        world.lose_catalogue()
        await recovered(world)
        assert await history(client) == [LARGE, b"kept"]


@in_world()
async def test_the_volumes_alone_give_back_every_version_with_its_hold(world):
    client = await versioned(world, locking=True)
    first = await client.put("b/f", b"1", metadata=asking(hold=True))
    await client.put("b/f", b"2")
    await world.settle()
    await client.call("wake", hold_s=5)
    await asyncio.sleep(5)
    world.lose_catalogue()
    await lose_states(world)
    await recovered(world)
    await client.put("b/f", b"3")
    assert await history(client) == [b"3", b"2", b"1"]
    assert "legal hold" in str(*await client.delete_each([at(first)]))


@in_world()
async def test_a_folder_is_listed_as_it_was_an_hour_ago(world):
    client = await versioned(world)
    await client.put_many({"b/changed": b"1", "b/deleted since": b"2", "b/deleted before": b"3"})
    await client.delete("b/deleted before")
    let_pass(world, 1.5 * HOUR_S)
    await client.put_many({"b/changed": b"4", "b/new": b"5"})
    await client.delete("b/deleted since")
    found = [one async for one in client.as_of("b/", world.master.calendar.look() - HOUR_S)]
    assert await client.get_many(one.address for one in found) == [b"1", b"2"]


@in_world(placement__policy="min-energy")
async def test_a_policy_is_told_that_an_old_version_is_cold_however_it_is_read(world, monkeypatch):
    client, right, told = await versioned(world), planning._files, []
    monkeypatch.setattr(planning, "_files", lambda *given: told.append(right(*given)) or told[-1])
    old, _ = await client.put("b/f", b"old"), await client.put("b/f", b"current")
    await world.settle()
    for _ in range(20):
        await client.get_many([at(old), "b/f"])
    await asyncio.sleep(3)
    await client.migrate()
    rates = dict(zip(told[-1].size_bytes, told[-1].rate_per_s, strict=True))
    assert rates[len(b"old")] == 0 < rates[len(b"current")]


@in_world(service__parity="2+1", store__code_after_s=1e6)
async def test_old_versions_and_a_cold_class_are_coded_before_their_time(world):
    client = await versioned(world)
    for content in (b"old" * 300, b"new" * 300):
        await client.put_many({f"b/{number}": content for number in range(8)})
    for number in range(8):
        await client.put(f"cold/{number}", bytes(900), metadata=asking(cold="GLACIER"))
    await asyncio.sleep(90)
    coded = {blob.name.split("/")[0] for blob in world.blobs.values() if blob.is_coded}
    assert coded == {"", "\0\0old", "cold"}
    assert await history(client, "b/0") == [b"new" * 300, b"old" * 300]


@in_world()
async def test_a_batch_that_destroys_many_versions_of_a_file_reads_each_a_few_times(world):
    client, count = await versioned(world), 200
    await asyncio.gather(*(client.put("b/f", b"%d" % number) for number in range(count)))
    *doomed, oldest = [one.address async for one in client.versions()]
    left = await client.get(oldest)
    with mock.patch.object(File, "from_row", wraps=File.from_row) as reading:
        await client.delete_many(doomed)
    assert reading.call_count < 20 * count
    assert await history(client) == [left] == [await client.get("b/f")]
