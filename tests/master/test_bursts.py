"""A burst on the real master and datanodes, in virtual time."""

import asyncio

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
