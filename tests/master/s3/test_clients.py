"""Clients that are idle, slow or gone."""

import asyncio
import json
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from master.s3 import reading, transfers
from tests.master.s3.rig import MIB, Signed, gateway_here, keys, s3_client, server_meddler
from tiger.wire import connections


def open_request(target, method, path, headers=None, body=b""):
    """A socket on which a request has begun."""
    address = urlsplit(target.connection.s3_url)
    signed = Signed(target, method, path, "UNSIGNED-PAYLOAD", headers).headers
    lines = [f"{method} {path} HTTP/1.1", f"Host: {address.netloc}"]
    lines += [f"{name}: {value}" for name, value in signed.items()]
    client = socket.create_connection((address.hostname, address.port))
    client.sendall("\r\n".join([*lines, "", ""]).encode() + body)
    return client


@pytest.mark.parametrize("hard", [1024, 8192])
def test_more_idle_connections_than_descriptors_leave_others_served(cluster, bucket, hard):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 8192:
        pytest.skip("this process may open too few descriptors")
    connections.connections_max()
    limited = f'ulimit -Sn 1024; ulimit -Hn {hard}; exec "$@"'
    command = "sh", "-c", limited, "sh", sys.executable, "-m", "tiger", "gateway"
    with ExitStack() as stack:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        gateway = stack.enter_context(
            subprocess.Popen([*command, "--dir", cluster.folder], **pipes)
        )
        stack.callback(gateway.kill)
        address = urlsplit(url := json.loads(gateway.stdout.readline())["url"])
        for _ in range(1100):
            stack.enter_context(socket.create_connection((address.hostname, address.port)))
        s3 = s3_client(SimpleNamespace(connection=replace(cluster.connection, s3_url=url)))
        s3.put_object(Bucket=bucket, Key="k", Body=bytes(MIB))
        gateway.terminate()
        warnings = gateway.stderr.read().splitlines()[1:]
        assert len(warnings) == (hard == 1024), warnings


@pytest.mark.parametrize("method", ["GET", "PUT"])
async def test_stalled_transfers_give_way(cluster, native, bucket, monkeypatch, method):
    monkeypatch.setattr(reading, "_DOWNLOADS_MAX", 3)
    monkeypatch.setattr(transfers, "_UPLOADS_MAX", 3)
    monkeypatch.setattr(connections, "SAMPLE_S", 0.2)
    native.put_many({f"{bucket}/stalled": bytes(32 * MIB), f"{bucket}/k": bytes(MIB)})
    body, path = bytes(MIB) if method == "PUT" else b"", f"/{bucket}/k"
    async with gateway_here(cluster) as target:
        with ExitStack() as stack:
            for _ in range(5):
                length = {"Content-Length": str(len(body))}
                stack.enter_context(open_request(target, method, f"/{bucket}/stalled", length))
            await asyncio.sleep(0.3)
            other = Signed(target, method, path, "UNSIGNED-PAYLOAD")
            status, _ = await asyncio.to_thread(other.send, body)
    assert status == 200 and native.stat(f"{bucket}/stalled").size_bytes == 32 * MIB


@pytest.mark.parametrize("size_bytes", [10, 300_000])
async def test_a_put_whose_client_has_gone_is_not_committed(cluster, s3, bucket, size_bytes):
    transport, ended = server_meddler(cluster), asyncio.Event()

    async def before(url, method, message):
        if method in ("write", "upload"):
            client.close()
            await asyncio.sleep(0.2)
        elif method in ("commit", "abandon"):
            ended.set()
            methods.append(method)

    transport.before, methods = before, []
    async with gateway_here(cluster, transport) as target, asyncio.timeout(45):
        length = {"Content-Length": str(size_bytes)}
        client = await asyncio.to_thread(
            open_request, target, "PUT", f"/{bucket}/k", length, bytes(size_bytes)
        )
        await ended.wait()
    assert methods == ["abandon"] and keys(s3, bucket) == []


@pytest.mark.parametrize("batched", [False, True])
def test_a_delete_of_an_absent_key_overtakes_an_earlier_put(cluster, s3, bucket, batched):
    def body():
        yield bytes(16 * MIB)
        if batched:
            s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "k"}]})
        else:
            s3.delete_object(Bucket=bucket, Key="k")
        yield b"x"

    length = {"Content-Length": str(16 * MIB + 1)}
    assert Signed(cluster, "PUT", f"/{bucket}/k", "UNSIGNED-PAYLOAD", length).send(body())[0] == 200
    assert keys(s3, bucket) == []
