"""When a client turns to parity, and when it must not."""

import asyncio
import random
import sys
from collections import Counter
from unittest import mock

import pytest

from tests.faults.staging import blob_of, url_of
from tests.faults.test_parity import ARCHIVE, coded, filled, migrated, with_parity
from tiger.wire.blocks import BLOCK_BYTES

LARGE = {f"large/{n}": random.Random(n).randbytes(2 * BLOCK_BYTES + 9) for n in range(6)}
FILES = ARCHIVE | LARGE
ROOMY = {"disks__nearline__capacity_bytes": "100MB"}


def requests(world):
    seen = Counter()
    world.network.watch = lambda now, url, method, _: seen.update([method] * (now == "arrival"))
    return seen


def one_of(world, prefix):
    blob = next(blob for blob in coded(world) if blob.name.startswith(prefix))
    return blob.name, blob


@pytest.mark.parametrize("prefix", ["d", "large"])
@with_parity(**ROOMY)
async def test_a_frozen_node_delays_a_read_by_under_ten_seconds(world, prefix):
    client, now_s = await filled(world, FILES), asyncio.get_running_loop().time
    name, blob = one_of(world, prefix)
    world.processes[url_of(blob.places[0])].freeze()
    began_s = now_s()
    assert await client.get(name) == FILES[name] and now_s() - began_s < 10
    world.processes[url_of(blob.places[0])].thaw()


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("prefix", ["d", "large"])
@with_parity(**ROOMY, disks__nearline__spin_up_s=10)
async def test_each_hung_disk_delays_a_read_by_little_more_than_a_wake(world, prefix, others):
    client, loop = await filled(world, FILES), asyncio.get_running_loop()
    name, blob = one_of(world, prefix)
    parity = world.stripes[blob.coding.stripes[0]].parity[:others]
    volumes = [world.volume(world.blobs[one].places[0]) for one in (blob.id, *parity)]
    answers, run, held_up = asyncio.Event(), loop.run_in_executor, set()

    async def hanging(executor, call, *arguments):
        if (volume := sys._getframe(1).f_locals.get("self")) in volumes:
            held_up.add(volume.place)
            await answers.wait()
        return await run(executor, call, *arguments)

    for volume in volumes:
        volume.open_segments.clear()
    with mock.patch.object(loop, "run_in_executor", hanging):
        seen, began_s = requests(world), loop.time()
        assert await client.get(name) == FILES[name] and loop.time() - began_s < 20 * len(volumes)
    assert seen["windows"] and len(held_up) == len(volumes)
    answers.set()


@pytest.mark.parametrize("prefix", ["d", "large"])
@with_parity(
    **ROOMY, power__idle_timeout_s=5, store__wake_deadline_s=8, disks__nearline__spin_up_s=14
)
async def test_a_read_that_waits_for_its_disk_rebuilds_nothing(world, prefix):
    client = world.client(patience_s=60)
    await client.put_many(FILES)
    await migrated(world, client)
    name, _ = one_of(world, prefix)
    await asyncio.sleep(300)
    assert (await client.locate(name)).cold
    seen = requests(world)
    assert await client.get(name) == FILES[name]
    assert seen["lookup"] > 1 and not seen["windows"]


@pytest.mark.parametrize("prefix", ["d", "large"])
@with_parity(**ROOMY)
async def test_damage_is_read_around(world, prefix):
    client = await filled(world, FILES)
    name, blob = one_of(world, prefix)
    world.rot(blob.places[0], blob.id)
    seen = requests(world)
    assert await client.get(name) == FILES[name] and seen["suspect"] and seen["windows"]


@pytest.mark.parametrize("noticed", [False, True])
@with_parity(store__repair_after_s=1000)
async def test_small_files_are_rebuilt_in_batches(world, noticed):
    client = await filled(world)
    names = [blob.name for blob in coded(world)]
    world.kill(url_of(coded(world)[0].places[0]))
    await asyncio.sleep(30 * noticed)
    seen = requests(world)
    assert await client.get_many(names) == [ARCHIVE[name] for name in names]
    assert (seen["rebuild_small"], seen["windows"], seen["rebuild"]) == (1, 1, 0)


@with_parity(**ROOMY | {"store__code_after_s": 100, "store__repair_after_s": 1000})
async def test_a_file_that_was_located_before_it_was_coded_is_looked_up_again(world):
    client = await filled(world, FILES)
    before = {one.entry.name: one for one in await client.locate_many(FILES)}
    await world.until(lambda: sum(blob.name in LARGE for blob in coded(world)) > 0)
    await world.settle()
    names, seen = [one_of(world, prefix)[0] for prefix in ("d", "large")], requests(world)
    assert await client.get_many(before.values()) == list(FILES.values()) and not seen["windows"]
    world.kill(*{url_of(blob_of(world, name).places[0]) for name in names})
    for name in names:
        assert not before[name].rebuilders and await client.get(before[name]) == FILES[name]
