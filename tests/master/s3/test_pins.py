"""A download of a file of many parts, while the file is replaced or deleted."""

import asyncio
import random
import subprocess
import sys
import time
from contextlib import ExitStack

import fsspec
import pytest

from tests.cluster import eventually
from tests.master.s3.rig import (
    MIB,
    Signed,
    gateway_cluster,
    gateway_here,
    s3_client,
    server_meddler,
)

DROP_DELAY_S = 1.2
PARTS = [random.Random(n).randbytes(5 * MIB) for n in range(6)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    overrides = {"store.drop_delay_s": DROP_DELAY_S, "store.upload_lease_s": 3}
    with gateway_cluster(tmp_path_factory.mktemp("pins"), overrides) as cluster:
        yield cluster


def test_every_kind_of_download_ends_on_the_version_that_it_began(cluster):
    s3, streams = s3_client(cluster), {}
    with cluster.client() as native, ExitStack() as stack:
        for key in ("replaced", "deleted"):
            name = f"bucket/{key}"
            native.compose(name, native.put_many(dict(zip("abcdef", PARTS, strict=True))), etag=key)
            command = sys.executable, "-m", "tiger", "get", name, "-", "--cluster", cluster.folder
            get = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            filesystem = fsspec.filesystem("tiger", cluster=cluster.folder)
            streams["tiger get", key] = get.stdout
            streams["fsspec", key] = stack.enter_context(filesystem.open(name, block_size=MIB))
            streams["GET", key] = s3.get_object(Bucket="bucket", Key=key)["Body"]
        heads = {kind: stream.read(10) for kind, stream in streams.items()}
        native.put("bucket/replaced", b"")
        native.delete("bucket/deleted")
        time.sleep(3 * DROP_DELAY_S)
        for kind, stream in streams.items():
            assert heads[kind] + stream.read() == b"".join(PARTS), kind
        stack.close()
        eventually(lambda: not list(cluster.folder.glob("nodes/*/volumes/*/*.blob")))


async def test_a_copy_that_has_to_wait_keeps_its_source(cluster):
    transport = server_meddler(cluster)
    with cluster.client() as native:
        native.compose("b/old", native.put_many(dict(zip("abcdef", PARTS, strict=True))), etag="e")

        async def before(url, method, message):
            if method == "allocate":
                await asyncio.to_thread(native.delete, "b/old")
                await asyncio.sleep(3 * DROP_DELAY_S)

        transport.before = before
        async with gateway_here(cluster, transport) as target:
            copy = Signed(
                target, "PUT", "/b/new", "UNSIGNED-PAYLOAD", {"x-amz-copy-source": "b/old"}
            )
            assert (await asyncio.to_thread(copy.send))[0] == 200
        assert native.get("b/new") == b"".join(PARTS)
        native.delete("b/new")
