"""A whole cluster on one small filesystem, which fills."""

import os
import random
import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.cluster import eventually, quick_cluster
from tiger import FullError, TigerError


@pytest.fixture
def small(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", tmp_path]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small filesystem needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def alerts(client):
    return "\n".join(client.status()["alerts"])


def test_when_puts_fill_it_reads_and_deletes_go_on_and_make_room(small):
    data = random.Random(0).randbytes(20_000)
    with quick_cluster(small / "c") as cluster, cluster.client() as client:
        with pytest.raises(TigerError, match="full"):
            for batch in range(100):
                client.put_many({f"f{batch}-{n}": data for n in range(50)})
        assert client.get("f0-0") == data
        client.delete_many(list(client.ls()))
        eventually(lambda: shutil.disk_usage(small).free > 24 * 2**20)
        eventually(lambda: "full" not in alerts(client))
        assert client.get(client.put("again", data).name) == data


def test_when_something_else_fills_it_an_alert_names_the_path_and_deletes_go_on(small):
    files = {f"f{n}": bytes(10_000) for n in range(1000)}
    with quick_cluster(small / "c") as cluster, cluster.client() as client:
        client.put_many(files)
        with (small / "filler").open("wb", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(4096))
        eventually(lambda: f"the catalogue's folder {small}/c/master is full" in alerts(client))
        with pytest.raises(FullError, match="delete files"):
            client.put("refused", b"x")
        cluster.servers[0].process.kill()
        cluster.restart(cluster.servers[0])
        assert client.get_many(files) == list(files.values())
        client.delete_many(files)
        eventually(lambda: "full" not in alerts(client))
        assert client.get(client.put("again", b"x").name) == b"x"
