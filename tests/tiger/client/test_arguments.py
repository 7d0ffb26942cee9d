import asyncio
from math import inf, nan

import numpy as np
import pytest

from tests.cluster import quick_cluster
from tiger import AsyncClient, InputError

BAD_PUTS = [
    *({"size_bytes": size} for size in (-1, 0, 2, 1.5, "1", 2**64)),
    *({"rate_per_s": rate} for rate in (nan, inf, -1, "1", 10**400)),
    *({"model_bytes": size} for size in (-1, 2.5, 2**64)),
    *({"if_version": version} for version in (-1, "1", 2**64)),
    *({"near": near} for near in (5, "\ud800")),
    *({"metadata": metadata} for metadata in ({"a": 1}, {1: "a"}, ["a"], "a")),
    *({"content": content} for content in ("text", None, [b"x"])),
    {"content": "text", "size_bytes": 4},
    *({"name": name} for name in (None, b"n", "")),
]
BAD_CALLS = [
    ("get", "good", -1),
    ("get", "good", 0, 1.5),
    ("get", 5),
    ("stat", None),
    ("locate", b"good"),
    ("delete", 5),
    ("page", 5),
    ("get_many", "good"),
    ("get_many", [None]),
    ("locate_many", 5),
    ("delete_many", "good"),
    ("delete_many", ["good", 5]),
    ("put_many", [b"x"]),
    ("put_many", {"n": "text"}),
    ("annotate", "good", {}),
    ("copy", "good", 5),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with quick_cluster(tmp_path_factory.mktemp("arguments")) as cluster:
        yield cluster


@pytest.fixture
async def client(cluster):
    async with AsyncClient(cluster.connection) as client:
        yield client


@pytest.mark.parametrize("options", BAD_PUTS, ids=lambda options: ascii(options)[:40])
async def test_a_bad_put_fails_alone(client, options):
    puts = client.put("good", b"x"), client.put(**{"name": "bad", "content": b"x"} | options)
    good, bad = await asyncio.gather(*puts, return_exceptions=True)
    assert isinstance(bad, InputError) and good.name == "good"


async def test_other_bad_calls_fail_alone(client):
    await client.put("good", b"x")
    for method, *arguments in BAD_CALLS:
        calls = getattr(client, method)(*arguments), client.stat("good"), client.get("good")
        bad, entry, data = await asyncio.gather(*calls, return_exceptions=True)
        assert isinstance(bad, InputError), (method, arguments, bad)
        assert (entry.size_bytes, data) == (1, b"x")


async def test_buffers_and_numpy_numbers_are_taken_for_what_they_hold(client):
    async def refilled():
        buffer = bytearray(300_000)
        for byte in b"abc":
            buffer[:] = bytes([byte]) * len(buffer)
            yield buffer

    await client.put_many({"array": bytearray(b"ab"), "view": memoryview(np.ones(2, "<u2"))})
    assert await client.get_many(["array", "view"]) == [b"ab", b"\1\0\1\0"]
    await client.put("n", refilled(), size_bytes=np.int64(900_000), rate_per_s=np.float32(1))
    assert await client.get("n", np.int64(299_999), 300_002) == b"a" + b"b" * 300_000 + b"c"
