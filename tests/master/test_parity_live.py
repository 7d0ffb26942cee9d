"""Parity on real processes, with the disk model counting each start."""

import json
import random

import pytest

from tests.cluster import eventually, fsck, sample_files, used_bytes
from tests.master.s3.rig import gateway_cluster, s3_client
from tests.support import tiger
from tiger.topology.places import node_of

SETTINGS = {
    "service.parity": "4+2",
    "store.code_after_s": "1h",
    "store.repair_after_s": 600,
    "store.scrub_period_s": "3000d",
    "placement.policy": "random",
    "power.idle_timeout_s": 60,
    "disks.nearline.capacity_bytes": "64MB",
}
_RNG = random.Random(0)
FILES = sample_files(400, prefix="bucket/small/") | {
    f"bucket/large/{n}": _RNG.randbytes(_RNG.randrange(200_000, 900_000)) for n in range(150)
}
FILES["bucket/larger than a volume"] = _RNG.randbytes(70_000_000)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"processes": 6, "backend": "model", "speed": 3000}
    with gateway_cluster(tmp_path_factory.mktemp("parity"), SETTINGS, **options) as cluster:
        s3_client(cluster).create_bucket(Bucket="bucket")
        with cluster.client() as client:
            client.put_many(FILES)
            written_s = client.status()["time_s"]
            eventually(lambda: client.status()["time_s"] > written_s + 3600)
            client.migrate()
        yield cluster


def starts_once_asleep(client):
    def asleep():
        volumes = client.status(fresh=True)["volumes"]
        return all(volume["state"] == "asleep" for volume in volumes) and volumes

    return sum(volume["starts"] for volume in eventually(asleep))


def coded(client, prefix):
    located = client.locate_many(name for name in FILES if name.startswith(prefix))
    return [one for one in located if one.rebuilders and one.entry.size_bytes]


def test_raw_bytes_are_within_a_twentieth_of_the_codes_own_ratio(cluster):
    with cluster.client() as client:
        status = client.status(fresh=True)
        eventually(lambda: used_bytes(client) == status["raw_bytes"])
    assert status["stored_bytes"] == sum(map(len, FILES.values()))
    assert 1.5 <= status["raw_bytes"] / status["stored_bytes"] <= 1.05 * 1.5


def test_a_cold_read_starts_one_disk_and_a_listing_or_delete_none(cluster):
    with cluster.client() as client:
        for prefix in "bucket/small/", "bucket/large/":
            name, before = coded(client, prefix)[0].entry.name, starts_once_asleep(client)
            assert client.get(name) == FILES[name]
            assert starts_once_asleep(client) == before + 1
        assert len(list(client.ls("bucket/"))) == len(FILES)
        client.delete(name)
        del FILES[name]
        eventually(lambda: client.status()["dead_bytes"])
        assert fsck(client)["ok"]
        assert starts_once_asleep(client) == before + 1


def test_s3_and_extract_give_every_coded_file_with_two_nodes_lost(cluster, tmp_path):
    with cluster.client() as client:
        files = coded(client, "bucket/")
        lost = [server for server in cluster.servers if server.nodes in ([1], [4])]
        for server in lost:
            server.process.kill()
        away = [one for one in files if {node_of(part.places[0]) for part in one.parts} & {1, 4}]
        names, s3 = [one.entry.name for one in away], s3_client(cluster)
        assert len(names) > 50 and "bucket/larger than a volume" in names
        for name in names:
            key = name.removeprefix("bucket/")
            assert s3.get_object(Bucket="bucket", Key=key)["Body"].read() == FILES[name]
        part = s3.get_object(Bucket="bucket", Key=key, Range="bytes=1000-300000")["Body"].read()
        assert part == FILES[name][1000:300001]
        eventually(lambda: sum(node["online"] for node in client.status()["nodes"]) == 4)
        assert client.get_many(names) == [FILES[name] for name in names]
    volumes = cluster.folder.glob("nodes/[0235]/volumes/*")
    result = json.loads(tiger("extract", *volumes, tmp_path, "--json", check=False).stdout)
    # An old stripe may still name a deleted file, whose only note of that is on a lost node.
    assert FILES.keys().isdisjoint(result["failed"]) and not result["damaged"]
    for one in files:
        assert (tmp_path / one.entry.name).read_bytes() == FILES[one.entry.name]
