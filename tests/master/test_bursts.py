"""A burst on the real master and datanodes, in virtual time."""

import asyncio

import pytest

from tests.faults.staging import blob_of, move
from tests.faults.world import World

MINUTE_BYTES = 60 * 250 * 10**6


def test_reads_avoid_a_jammed_volume_until_it_clears():
    async def story(world):
        async def first_place():
            return (await client.locate_many(["long"]))[0].parts[0].places[0]

        client = world.client(patience_s=600)
        await client.put("long", b"data", model_bytes=MINUTE_BYTES)
        await asyncio.sleep(30)
        (preferred,) = {await first_place() for _ in range(200)}
        reading = asyncio.ensure_future(client.get("long"))
        await asyncio.sleep(5)
        assert await first_place() != preferred
        assert await first_place() == preferred, "200 reads allow one cold read"
        assert await reading == b"data"
        await asyncio.sleep(5)
        assert {await first_place() for _ in range(200)} == {preferred}

    settings = {"disks__nearline__capacity_bytes": "1TB", "store__upload_lease_s": 600}
    World(placement__policy="min-energy", service__max_cold_read_share=0.01, **settings).run(story)


@pytest.mark.parametrize(("name", "starts"), [("folder/0", 4), ("folder/3", 1), ("lone/0", 1)])
def test_where_reads_come_in_runs_a_cold_one_starts_the_rest_of_its_folder(name, starts):
    async def story(world):
        async def started():
            return sum(volume["starts"] for volume in (await client.status(fresh=True))["volumes"])

        client, places = world.client(), world.master.members.places
        for at, one in enumerate(["folder/0", "folder/1", "folder/2", "folder/3", "lone/0"]):
            await client.put(one, b"data")
            blob = blob_of(world, one)
            await move(world, blob, blob.places[0], places[at])
        await asyncio.sleep(60)
        before, world.master.steering.controller.wake_folders = await started(), True
        assert await client.get(name) == b"data"
        await asyncio.sleep(5)
        assert await started() - before == starts

    World(service__copies=1).run(story)


def test_a_burst_of_writes_takes_many_volumes_and_leaves_none_held_awake():
    async def story(world):
        client = world.client(patience_s=600)
        writes = [client.put(f"f{at}", b"data", model_bytes=MINUTE_BYTES // 20) for at in range(12)]
        for write in writes:
            await write
        assert len({blob.places[0] for blob in world.blobs.values()}) > 1
        await asyncio.sleep(60)
        status = await client.status(fresh=True)
        assert {volume["state"] for volume in status["volumes"]} == {"asleep"}
        assert status["broken_limits"] == []

    World(placement__policy="min-energy", disks__nearline__capacity_bytes="1TB").run(story)
