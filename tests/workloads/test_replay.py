import asyncio

import numpy as np
import pytest

from tests.cluster import quick_cluster
from tests.support import shared, tiger_error, tiger_json
from tiger import AsyncClient
from tiger.errors import FullError, InputError
from workloads import DELETE, READ, WRITE, Replay, Trace, replay_trace

SPEED = 100_000


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with quick_cluster(tmp_path_factory.mktemp("cluster"), backend="model", speed=SPEED) as running:
        yield running


def test_overlapping_reads_writes_and_deletes_all_check_out(cluster):
    rng = np.random.default_rng(0)
    op = rng.choice([READ, WRITE, DELETE], 600, p=[0.6, 0.3, 0.1])
    size_bytes = rng.choice([0, 100, 300_000, 1_500_000], 600, p=[0.1, 0.8, 0.05, 0.05])
    trace = Trace.from_arrays(rng.uniform(0, SPEED, 600), op, rng.integers(0, 8, 600), size_bytes)
    result = replay_trace(trace, cluster.folder)
    assert (result.requests, result.errors, result.faults) == (600, 0, {})
    assert 0 < result.missing_reads < result.reads / 2
    assert result.elapsed_s >= trace.end_s / SPEED


async def test_wrong_and_lost_bytes_are_errors(cluster):
    trace = Trace.from_arrays([0, 1, 2], READ, [0, 1, 2], 64)
    async with AsyncClient(cluster.folder) as client:
        replay = Replay(client, trace, prefix="tampered/")
        await replay.load()
        await client.put("tampered/f0", await client.get("tampered/f1"))
        await client.delete("tampered/f2")
        result = await replay.play()
    assert result.errors == 2
    assert "read: 'tampered/f0' came back with wrong or stale bytes" in result.faults


async def test_a_slow_request_holds_up_no_other(cluster):
    trace = Trace.from_arrays([0, 1], READ, [0, 1], 64)
    async with AsyncClient(cluster.folder) as client:
        get, second_is_sent = client.get, asyncio.Event()

        async def held_get(name, *span):
            await second_is_sent.wait() if name.endswith("f0") else second_is_sent.set()
            return await get(name, *span)

        client.get = held_get
        replay = Replay(client, trace)
        await replay.load()
        assert (await asyncio.wait_for(replay.play(), 60)).errors == 0


def test_a_shrunk_file_keeps_its_size_in_the_model(cluster):
    replay_trace(Trace.from_arrays(0, READ, 0, 10**8), cluster.folder, shrink=1e-4)
    with cluster.client() as client:
        (part,) = client.locate("replay/f0").parts
    assert (part.size_bytes, part.model_bytes) == (10**4, 10**8)


def test_a_users_files_are_never_touched(cluster):
    with cluster.client() as client:
        client.put("mine/f0", b"precious")
        with pytest.raises(InputError, match="'mine/f0' is not a replay's file"):
            replay_trace(Trace.from_arrays(0, WRITE, 0, 5), cluster.folder, prefix="mine/")
        assert client.get("mine/f0") == b"precious"


def test_a_full_cluster_is_one_error(cluster, tmp_path):
    with pytest.raises(FullError):
        replay_trace(Trace.from_arrays(0, READ, 0, 10**12), cluster.folder, shrink=1e-9)
    (tmp_path / "t.csv").write_text("time_s,op,name,size_bytes\n0,write,a,1000000000000\n")
    message = tiger_error(
        "replay", tmp_path / "t.csv", "--shrink=1e-9", "--cluster", cluster.folder
    )
    assert "1 of 1 requests failed" in message


def test_a_web_log_replays(cluster):
    log = shared("data/traces/nasa-1995-head.log")
    result = tiger_json("replay", log, "--cluster", cluster.folder)
    assert (result["requests"], result["errors"]) == (1_680, 0)


def test_disks_sleep_and_wake_under_a_block_trace(tmp_path):
    """On a cluster of its own, since what the policy holds awake depends on its past."""
    log = shared("data/traces/rsrch_1.csv.gz")
    with quick_cluster(tmp_path, backend="model", speed=SPEED):
        result = tiger_json("replay", log, "--shrink=0.01", "--cluster", tmp_path)
    assert (result["requests"], result["errors"]) == (13_780, 0)
    assert result["starts"] > 0
    assert result["disk_energy_j"] < 24 * 5.3 * result["elapsed_s"] * SPEED
