"""Waits that would outlast a client's timeout, on a gateway with its deadlines cut short."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from master.s3 import call, reading
from tests.cluster import eventually, quick_cluster
from tests.master.s3.rig import MIB, Signed, all_asleep, gateway_here

SLEEPY = {
    "placement.policy": "random",
    "power.idle_timeout_s": 1,
    "disks.nearline.spin_up_s": 2,
    "disks.nearline.spin_down_s": 0.1,
}
FILES = {"small": b"x", "large": bytes(MIB)}


@pytest.fixture(scope="module")
def sleepy(tmp_path_factory):
    with quick_cluster(tmp_path_factory.mktemp("sleepy"), SLEEPY, backend="model") as cluster:
        yield cluster


@asynccontextmanager
async def cold_gateway(cluster):
    """Gives a function that sends a signed request, once `FILES` lie on sleeping disks."""
    with cluster.client() as native:
        native.put_many({f"cold/{key}": data for key, data in FILES.items()})
        eventually(lambda: all_asleep(native))
    async with gateway_here(cluster) as target:
        yield lambda method, path, headers=None: asyncio.to_thread(
            Signed(target, method, path, "UNSIGNED-PAYLOAD", headers).send
        )


async def test_a_read_that_must_wait_too_long_is_told_to_retry(sleepy, monkeypatch):
    async with cold_gateway(sleepy) as send:
        with monkeypatch.context() as hurried:
            hurried.setattr(reading, "REPLY_DEADLINE_S", 0.05)
            replies = await asyncio.gather(*(send("GET", f"/cold/{key}") for key in FILES))
        assert replies == [(503, "SlowDown")] * 2
        for key, data in FILES.items():
            assert await send("GET", f"/cold/{key}") == (200, data)


async def test_a_slow_copy_keeps_its_client_waiting(sleepy, monkeypatch):
    monkeypatch.setattr(call, "_KEEP_ALIVE_S", 0.05)
    async with cold_gateway(sleepy) as send:
        source = {"x-amz-copy-source": "cold/large"}
        copies = [send("PUT", "/cold/copy", source | {"If-None-Match": "*"}) for _ in range(2)]
        statuses, bodies = zip(*await asyncio.gather(*copies), strict=True)
        assert statuses == (200, 200)
        won, lost = sorted(bodies, key=bytes.split)
        assert b" <CopyObjectResult" in won and b" <Error><Code>PreconditionFailed" in lost
        assert await send("GET", "/cold/copy") == (200, FILES["large"])
