"""boto3, rclone and restic, as their users run them."""

import io
import os
import random
import subprocess
from filecmp import cmpfiles

import pytest
import trustme

from tests.cluster import eventually, sample_files
from tests.master.s3.rig import MIB, all_asleep, gateway_cluster, read, refused, s3_client, starts
from tests.support import program
from tiger.wire.listener import Listener


@pytest.fixture
def tree(tmp_path):
    files = sample_files(12, prefix="sub dir/é+") | {"big": random.Random(1).randbytes(11 * MIB)}
    (tmp_path / "tree" / "sub dir").mkdir(parents=True)
    for name, data in files.items():
        (tmp_path / "tree" / name).write_bytes(data)
    return tmp_path / "tree", [*files]


def tool(name, cluster):
    connection = cluster.connection
    environment = {
        "HOME": str(cluster.folder),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": connection.access_key,
        "AWS_SECRET_ACCESS_KEY": connection.secret_key,
        "RCLONE_CONFIG": os.devnull,
        "RCLONE_CONFIG_T_TYPE": "s3",
        "RCLONE_CONFIG_T_PROVIDER": "Other",
        "RCLONE_CONFIG_T_ENDPOINT": connection.s3_url,
        "RCLONE_CONFIG_T_ACCESS_KEY_ID": connection.access_key,
        "RCLONE_CONFIG_T_SECRET_ACCESS_KEY": connection.secret_key,
        "RCLONE_RETRIES": "1",
        "RCLONE_LOW_LEVEL_RETRIES": "1",
        "RCLONE_S3_UPLOAD_CUTOFF": "5M",
        "RCLONE_S3_COPY_CUTOFF": "5M",
        "RESTIC_REPOSITORY": f"s3:{connection.s3_url}/restic",
        "RESTIC_PASSWORD": "test",
    }
    path = program(name)

    def run(*arguments):
        done = subprocess.run([path, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def round_trip(s3):
    s3.create_bucket(Bucket="trip")
    for key, data in (sample_files(6) | {"parts": random.Random(1).randbytes(17 * MIB)}).items():
        for algorithm in ("CRC32", "CRC64NVME"):
            s3.upload_fileobj(io.BytesIO(data), "trip", key, {"ChecksumAlgorithm": algorithm})
            s3.download_fileobj("trip", key, copy := io.BytesIO())
            assert copy.getvalue() == data == read(s3, "trip", key)


def test_boto3_over_http(s3):
    round_trip(s3)


def test_boto3_over_https(tmp_path):
    authority, certificate, trusted = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    authority.cert_pem.write_to_path(trusted)
    options = {"listener": Listener(tls_cert=certificate), "ca_file": trusted}
    with gateway_cluster(tmp_path / "cluster", **options) as cluster:
        s3, framings = s3_client(cluster), set()
        s3.meta.events.register(
            "before-send.s3.PutObject",
            lambda request, **_: framings.add(request.headers["X-Amz-Content-SHA256"]),
        )
        round_trip(s3)
        assert framings == {b"STREAMING-UNSIGNED-PAYLOAD-TRAILER"}


def test_rclone_syncs_and_then_wakes_nothing(tmp_path, tree):
    folder, names = tree
    sleepy = {"placement.policy": "random", "power.idle_timeout_s": 60}
    with (
        gateway_cluster(tmp_path / "cluster", sleepy, backend="model", speed=200) as cluster,
        cluster.client() as native,
    ):
        rclone = tool("rclone", cluster)
        rclone("sync", folder, "t:mirror/a")
        rclone("check", "--download", folder, "t:mirror/a")
        rclone("copy", "t:mirror/a", "t:mirror/b")
        rclone("check", "--download", folder, "t:mirror/b")
        eventually(lambda: all_asleep(native))
        before = starts(native)
        rclone("sync", folder, "t:mirror/a")
        os.utime(folder / names[1], (1e9, 1e9))
        rclone("sync", folder, "t:mirror/a")
        assert float(native.stat(f"mirror/a/{names[1]}").metadata["mtime"]) == 1e9
        rclone("purge", "t:mirror/b")
        assert starts(native) == before and all_asleep(native)
        reader = s3_client(cluster, native.call("add_key", role="read", label=""))
        reply = reader.restore_object(Bucket="mirror", Key="a/big", RestoreRequest={"Days": 1})
        assert reply["ResponseMetadata"]["HTTPStatusCode"] == 202
        eventually(lambda: starts(native) > before)
        assert read(reader, "mirror", "a/big") == (folder / "big").read_bytes()


def test_rclone_reaches_old_versions(cluster, bucket, tmp_path):
    rclone, remote = tool("rclone", cluster), f"t:{bucket}"
    rclone("backend", "versioning", remote, "Enabled")
    for text in ("old", "newer"):
        (tmp_path / "k").write_text(text)
        rclone("copy", "--s3-storage-class", "GLACIER", tmp_path, remote)
    rclone("delete", remote)
    assert rclone("cat", remote) == ""
    assert sorted(rclone("lsf", "--s3-versions", "--format", "s", remote).split()) == ["3", "5"]
    rclone("purge", remote)
    assert bucket not in rclone("lsf", "t:")


def test_restic_across_a_migration(tmp_path, tree):
    folder, names = tree
    with (
        gateway_cluster(tmp_path / "cluster", {"placement.policy": "random"}) as cluster,
        cluster.client() as native,
    ):
        restic = tool("restic", cluster)
        restic("init")
        restic("backup", "-o", "s3.storage-class=GLACIER", folder)
        assert native.migrate("tiger")["moved_files"] > 0
        assert "no errors" in restic("check", "--read-data")
        restic("restore", "latest", "--target", tmp_path / "restored")
    restored = tmp_path / "restored" / folder.relative_to(folder.anchor)
    assert cmpfiles(folder, restored, names, shallow=False)[0] == names


@pytest.mark.parametrize("parity", [None, "4+2"])
def test_with_flash_restic_lists_and_backs_up_no_change_without_a_start(tmp_path, tree, parity):
    ssd = {"capacity_bytes": "4MB", "access_s": 1e-4, "transfer_bytes_s": 2e9, "spins": False}
    settings = {
        "disks.ssd": ssd | {"active_w": 6, "idle_w": 1.5},
        "nodes.0.disk": ["ssd", "nearline", "nearline", "nearline"],
        "power.idle_timeout_s": 10,
        "store.code_after_s": 0,
    } | ({"service.parity": parity} if parity else {})
    (tree[0] / "bigger").write_bytes(random.Random(2).randbytes(64 * MIB))
    with (
        gateway_cluster(tmp_path / "cluster", settings, backend="model", speed=20) as cluster,
        cluster.client() as native,
    ):

        def disks():
            return [one for one in native.status(fresh=True)["volumes"] if one["spins"]]

        restic = tool("restic", cluster)
        restic("init")
        restic("backup", tree[0])
        native.migrate()
        eventually(lambda: all(one["state"] == "asleep" for one in disks()))
        before = starts(native)
        assert any(one["used_bytes"] for one in disks())
        assert "1 snapshots" in restic("snapshots", "--no-cache")
        assert "0 new,     0 changed" in restic("backup", "--no-cache", tree[0])
        assert starts(native) == before
        assert "no errors" in restic("check", "--read-data")


def test_a_dead_datanode_fails_no_upload_and_hides_no_object(tmp_path):
    patient = {"store.heartbeat_s": 2, "store.repair_after_s": 600, "placement.policy": "random"}
    with gateway_cluster(tmp_path, patient, processes=2) as cluster:
        s3, files = s3_client(cluster), sample_files(6) | {"long": bytes(20 * MIB)}
        s3.create_bucket(Bucket="bucket")
        cluster.servers[1].process.kill()
        for key, data in reversed(files.items()):
            s3.put_object(Bucket="bucket", Key=key, Body=data)
            assert read(s3, "bucket", key) == data
        cluster.servers[2].process.kill()
        assert s3.head_object(Bucket="bucket", Key="long")["ContentLength"] == 20 * MIB
        with refused("ServiceUnavailable"):
            read(s3, "bucket", "long")
