"""Clusters that releases wrote still open, and can still be recovered."""

import shutil
import tarfile
from pathlib import Path
from unittest.mock import ANY

import pytest

from tests.cluster import fsck, quick_cluster
from tests.faults.releases.make import CODED, FILES, HISTORY, PART
from tests.master.s3.rig import gateway_cluster, s3_client
from tests.support import free_port, tiger
from tiger.topology.places import node_of

OPERATED = ["format-1-operated.tar.xz", "format-2.tar.xz"]


def unpack(archive, folder):
    with tarfile.open(Path(__file__).with_name(archive)) as tar:
        tar.extractall(folder, filter="data")


def contents(client):
    return {entry.name: (client.get(entry.name), entry.metadata) for entry in client.ls()}


def stored_bytes(folder):
    files = [*folder.glob("nodes/*/volumes/*/*.blob"), *folder.glob("nodes/*/volumes/*/*.segment")]
    return {path: path.read_bytes() for path in files}


def recover(folder, *lost):
    for path in (path for pattern in lost for path in folder.glob(pattern)):
        shutil.rmtree(path)
    # The copy's master_url names a port that another test may hold.
    tiger("recover", folder / "site.toml", "--dir", folder, "--port", free_port())


def check_operated(cluster, client):
    """What `make.operate` did is all there."""
    keys = {key["label"]: key["role"] for key in client.call("keys")}
    assert keys == {"made with the cluster": "admin", "to read": "read", "to write": "revoked"}
    assert client.call("quotas")[0]["limit_bytes"] == 1000
    draining = [(v["node"], v["index"]) for v in client.status()["volumes"] if v["draining"]]
    assert draining == [(1, 0)]
    s3 = s3_client(cluster)
    (upload,) = s3.list_multipart_uploads(Bucket="bucket")["Uploads"]
    ids = {"Bucket": "bucket", "Key": upload["Key"], "UploadId": upload["UploadId"]}
    parts = [{"ETag": p["ETag"], "PartNumber": 1} for p in s3.list_parts(**ids)["Parts"]]
    s3.complete_multipart_upload(**ids, MultipartUpload={"Parts": parts})
    assert contents(client) == FILES | {"bucket/unfinished": (PART, ANY)}
    assert fsck(client, verify=True)["ok"]


@pytest.mark.parametrize("lost", [(), ("master", "nodes/*/state")], ids=["whole", "volumes only"])
def test_every_file_of_format_1_reads_back(tmp_path, lost):
    unpack("format-1.tar.xz", tmp_path)
    if lost:
        recover(tmp_path, *lost)
    with quick_cluster(tmp_path, site=tmp_path / "site.toml") as cluster:
        with cluster.client() as client:
            assert contents(client) == FILES
            assert fsck(client, verify=True)["ok"]
            assert lost or client.call("quotas")[0]["limit_bytes"] == 1000


@pytest.mark.parametrize("recovers", [False, True], ids=["opened", "recovered"])
@pytest.mark.parametrize("archive", OPERATED)
def test_keys_quotas_drains_and_uploads_are_kept_and_no_byte_is_rewritten(
    tmp_path, archive, recovers
):
    unpack(archive, tmp_path)
    before = stored_bytes(tmp_path)
    if recovers:
        recover(tmp_path)
    keeping = {"store.drop_delay_s": 3600}
    with gateway_cluster(tmp_path, keeping, tmp_path / "site.toml") as cluster:
        with cluster.client() as client:
            check_operated(cluster, client)
    after = stored_bytes(tmp_path)
    assert before and all(after[path].startswith(data) for path, data in before.items())


@pytest.mark.parametrize("lost", [(), ("master",)], ids=["opened", "recovered"])
def test_stripes_and_versions_of_format_2_are_rebuilt_from_parity(tmp_path, lost):
    unpack("format-2-coded.tar.xz", tmp_path)
    if lost:
        recover(tmp_path, *lost)
    with quick_cluster(tmp_path, site=tmp_path / "site.toml", processes=3) as cluster:
        with cluster.client() as client:
            assert fsck(client, verify=True)["ok"]
            names = list(CODED)[1:]
            coded = next(one for one in client.locate_many(names) if one.rebuilders)
            node = node_of(coded.parts[0].places[0])
            next(server for server in cluster.servers if server.nodes == [node]).process.kill()
            assert {one.name: client.get(one.name) for one in client.ls()} == {
                name: CODED[name] for name in names
            }
            versions = client.versions("kept/0")
            assert [None if v.is_marker else client.get(v.address) for v in versions] == HISTORY
