import asyncio

import pytest

from tests.datanode.rig import LARGE, Rig, blob_of
from tests.datanode.virtual import simulated
from tiger.wire.messages import Source


@pytest.mark.parametrize("size_bytes", [10, LARGE])
@simulated
async def test_a_copy_is_fetched_from_another_source_when_the_first_is_frozen(size_bytes):
    rig, blob = await Rig().start(), blob_of(1, size_bytes)
    await rig.upload(blob)
    handle, now_s = rig.transport._handle, asyncio.get_running_loop().time

    async def handle_unless_frozen(url, *request):
        await asyncio.sleep(1e6 if url == "frozen" else 0)
        return await handle(url, *request)

    rig.transport._handle, began_s = handle_unless_frozen, now_s()
    copies, sources = [blob.copy._replace(place=1)], [[Source("frozen", 9), Source(rig.url, 0)]]
    order = {"copies": copies, "sources": sources, "cause": "repair", "bytes_per_s": 1e12}
    assert await rig.order("copy", **order) == [None] and now_s() - began_s < 10
    assert await rig.download(blob, place=1) == blob.data


@simulated
async def test_a_waking_disk_gets_its_time_and_is_not_called_awake():
    settings = {"power__idle_timeout_s": 5, "disks__nearline__spin_up_s": 30}
    rig, blob = await Rig(**settings).start(), blob_of(1, LARGE)
    await rig.upload(blob)
    await asyncio.sleep(1000)
    reading = asyncio.create_task(rig.download(blob))
    await asyncio.sleep(20)
    assert await rig.call("awake") == []
    assert await reading == blob.data and await rig.call("awake") == [0]
