"""Changes that arrive late or twice, and downloads that outlast their files."""

import asyncio

import pytest

from tests.faults.machines import Port
from tests.faults.staging import (
    LARGE,
    SMALL,
    blob_of,
    contents,
    dawdle,
    free_place,
    lose_reply,
    move,
    restart_master,
    when,
)
from tests.faults.world import in_world
from tiger import ConflictError, NotFoundError, UnavailableError
from tiger.wire.codec import unpack


def slow_put(client, name="name", pause_s=6, **options):
    return asyncio.create_task(
        client.put(name, dawdle(LARGE, pause_s), size_bytes=len(LARGE), **options)
    )


async def change(client, later):
    await (client.put("name", later) if later else client.delete_many(["name"]))
    return {"name": later} if later else {}


@pytest.mark.parametrize("restarts", [False, True], ids=["one try", "sent again"])
@pytest.mark.parametrize("existed", [False, True], ids=["new name", "old name"])
@pytest.mark.parametrize("later", [b"later", None], ids=["put", "delete"])
@in_world()
async def test_a_write_never_lands_over_a_change_that_began_later(world, later, existed, restarts):
    client = world.client()
    if existed:
        await client.put("name", b"old")
    slow = slow_put(client)
    await asyncio.sleep(1)
    expected = await change(client, later)
    if restarts:
        await restart_master(world)
    await slow
    assert await contents(client) == expected
    await asyncio.sleep(10)
    await world.settle()


@in_world()
async def test_of_two_writes_that_overlap_the_later_to_begin_stays(world):
    client = world.client()
    first = asyncio.create_task(client.put("name", dawdle(SMALL * 300, 3), size_bytes=300_000))
    await asyncio.sleep(1)
    await asyncio.gather(first, slow_put(client))
    assert await client.get("name") == LARGE


@in_world()
async def test_a_write_that_a_conditional_one_overtakes_is_told_so(world):
    client = world.client()
    old = await client.put("name", b"old")
    slow = slow_put(client)
    await asyncio.sleep(1)
    await client.put("name", b"checked", if_version=old.version)
    with pytest.raises(ConflictError, match="began after this one"):
        await slow
    assert await client.get("name") == b"checked"


@in_world()
async def test_a_change_of_metadata_does_not_overtake_a_write(world):
    client = world.client()
    old = await client.put("name", b"old")
    slow = slow_put(client)
    await asyncio.sleep(1)
    annotated = await client.annotate(old, {"k": "v"})
    assert (await slow).version > annotated.version
    await client.delete_many([annotated])
    assert await client.get("name") == LARGE


@pytest.mark.parametrize("method", ["delete", "compose"])
@in_world()
async def test_a_message_that_comes_again_spares_a_later_write(world, method):
    client, sent = world.client(), []
    part = await client.put("part", b"part")
    when(world, "arrival", method, lambda _, message: sent.append(unpack(message)))
    await (
        client.compose("name", [part], etag="e") if method == "compose" else change(client, None)
    )
    await client.put("name", b"later")
    await asyncio.gather(client.call(method, **sent[0]), return_exceptions=True)
    assert await client.get("name") == b"later"


@in_world()
async def test_compose_can_be_repeated_but_never_succeeds_on_a_source_that_is_gone(world):
    client = world.client()
    lose_reply(world, "compose")
    await client.compose("out", [await client.put("a", b"A")], etag="e")
    gone = await client.put("b", b"BBBB")
    await client.delete("b")
    with pytest.raises(NotFoundError):
        await client.compose("out", [gone], etag="e")
    assert await contents(client) == {"out": b"A"}


@pytest.mark.parametrize(
    "meanwhile", ["overwritten", "deleted", "moved and deleted", "joined and deleted", "restarted"]
)
@in_world()
async def test_a_download_finishes_on_the_version_that_it_began_with(world, meanwhile):
    client = world.client()
    parts = [await client.put(f"part{n}", LARGE[n:]) for n in range(3)]
    await client.compose("name", parts, etag="e")
    last, stream = max(world.blobs.values()), client.stream("name")
    first = await anext(stream)
    if meanwhile == "moved and deleted":
        for source in last.places:
            assert await move(world, last, source, free_place(world, world.blobs[last.id]))
    if meanwhile == "joined and deleted":
        sources = [await client.put("first", SMALL), await client.stat("name")]
        await client.compose("name", sources, etag="e")
    await change(client, b"new" * (meanwhile == "overwritten"))
    if meanwhile == "restarted":
        await restart_master(world)
    await asyncio.sleep(60)
    rest = [piece async for piece in stream]
    assert b"".join([first, *rest]) == b"".join(LARGE[n:] for n in range(3))
    await world.settle()


@in_world(store__upload_lease_s=20, store__repair_after_s=60)
async def test_the_room_of_a_killed_upload_is_free_within_30_s_and_a_slow_one_keeps_it(world):
    dying, slow = world.client("dying"), slow_put(world.client(), pause_s=50)
    world.processes["dying"].start(dying.put("lost", dawdle(LARGE, 50), size_bytes=len(LARGE)))
    await asyncio.sleep(1)
    assert world.master.capacity.reserved_bytes.sum() == 4 * len(LARGE)
    world.kill("dying")
    await asyncio.sleep(29)
    assert world.master.capacity.reserved_bytes.sum() == 2 * len(LARGE)
    await slow
    assert blob_of(world, "name").size_bytes == len(LARGE)


@pytest.mark.parametrize("kind", ["small", "large", "compose", "annotate"])
@in_world()
async def test_a_change_that_was_made_and_replaced_is_never_called_refused(world, kind):
    client, other = world.client(patience_s=5), world.client("other")
    old, part = await client.put("name", b"old"), await client.put("part", SMALL)
    lose_reply(world, kind if kind in ("compose", "annotate") else "commit", for_s=3)
    requests = {
        "small": lambda: client.put("name", SMALL, if_version=old.version),
        "large": lambda: client.put("name", LARGE, if_version=old.version),
        "compose": lambda: client.compose("name", [part], etag="e"),
        "annotate": lambda: client.annotate(old, {"k": "v"}),
    }
    request = asyncio.create_task(requests[kind]())
    await asyncio.sleep(1)
    assert (await other.stat("name")).version > old.version
    await other.put("name", b"later")
    with pytest.raises(UnavailableError, match="may have succeeded"):
        await request


@in_world(store__upload_lease_s=20)
async def test_a_batch_on_a_slow_link_keeps_its_tickets(world, monkeypatch):
    client, call = world.client(), Port.call

    async def slowly(port, url, method, message, **options):
        await asyncio.sleep(100 * (method == "write"))
        return await call(port, url, method, message, **options)

    monkeypatch.setattr(Port, "call", slowly)
    await client.put_many({"a": SMALL, "b": SMALL})
    assert world.clock.wall_s() < 150
