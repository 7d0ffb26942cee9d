"""The recipes of the manual, with the real programs."""

import io
import os
import random
import signal
import subprocess
from filecmp import cmpfiles

import pytest

from tests.cluster import eventually, sample_files
from tests.master.s3.rig import MIB, gateway_cluster, keys, read, refused, s3_client
from tests.support import program, tiger_json

FILES = sample_files(8, prefix="sub dir/é+") | {"big": random.Random(1).randbytes(11 * MIB)}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with gateway_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree" / "sub dir").mkdir(parents=True)
    for name, data in FILES.items():
        (tmp_path / "tree" / name).write_bytes(data)
    return tmp_path / "tree"


class Shell:
    """With a new key's variables set, and the remote `tiger:` made as the manual makes it."""

    def __init__(self, cluster, home, options):
        key = tiger_json("keys", "add", *options.split(), "--cluster", cluster.folder)
        url = cluster.connection.s3_url
        self.key, self.environment = (
            (*key.values(),),
            {
                "HOME": str(home),
                "PATH": os.environ["PATH"],
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_ACCESS_KEY_ID": key["access_key"],
                "AWS_SECRET_ACCESS_KEY": key["secret_key"],
                "RCLONE_S3_UPLOAD_CUTOFF": "5M",
                "RESTIC_REPOSITORY": f"s3:{url}/laptop",
                "RESTIC_PASSWORD": "test",
            },
        )
        self.run(f"rclone config create tiger s3 provider Other env_auth true endpoint {url}")

    def start(self, command):
        name, *arguments = command.split()
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([program(name), *arguments], env=self.environment, **output)

    def run(self, command):
        output = (process := self.start(command)).communicate()[0]
        assert process.returncode == 0, output
        return output


def test_moving_in_from_another_store(cluster, tmp_path):
    with gateway_cluster(tmp_path / "old") as old:
        source, described = s3_client(old), {"Metadata": {"by": "me"}, "ContentType": "image/x"}
        source.create_bucket(Bucket="photos")
        for name, data in FILES.items():
            source.upload_fileobj(io.BytesIO(data), "photos", name, described)
        shell, (url, access_key, secret_key) = (
            Shell(cluster, tmp_path, "write --bucket photos"),
            (old.connection.s3_url, *old.connection.credential),
        )
        shell.run(
            f"rclone config create old s3 provider Other endpoint {url} "
            f"access_key_id {access_key} secret_access_key {secret_key}"
        )
        shell.run("rclone sync --metadata old:photos tiger:photos")
        source.put_object(Bucket="photos", Key="late", Body=b"late")
        shell.run("rclone sync --metadata old:photos tiger:photos")
        assert "0 differences" in shell.run("rclone check --download old:photos tiger:photos")
    s3 = s3_client(cluster)
    assert {key: read(s3, "photos", key) for key in keys(s3, "photos")} == FILES | {"late": b"late"}
    for name in ("big", "sub dir/é+2"):
        head = s3.head_object(Bucket="photos", Key=name)
        assert (head["Metadata"]["by"], head["ContentType"]) == ("me", "image/x")


def test_a_folder_on_the_desktop(cluster, tmp_path):
    program("fusermount")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("there is no FUSE")
    shell, folder = Shell(cluster, tmp_path, "write --bucket desk/ann/"), tmp_path / "TIGER"
    (s3 := s3_client(cluster)).create_bucket(Bucket="desk")
    s3.put_object(Bucket="desk", Key="ann/big", Body=FILES["big"])
    s3.put_object(Bucket="desk", Key="ben/his", Body=b"")
    folder.mkdir()
    options = "--vfs-cache-mode writes --s3-no-check-bucket"
    with shell.start(f"rclone mount tiger:desk/ann {folder} {options}") as mount:
        try:
            eventually(lambda: folder.is_mount() or mount.poll() is not None)
            if not folder.is_mount() and "fusermount" in (output := mount.stdout.read()):
                pytest.skip(f"this machine may not mount: {output}")
            assert [path.name for path in folder.iterdir()] == ["big"]
            assert (folder / "big").read_bytes() == FILES["big"]
            (folder / "notes").mkdir()
            (folder / "notes/draft").write_text("one")
            with (folder / "notes/draft").open("a") as file:
                file.write(" two")
            eventually(lambda: "ann/notes/draft" in keys(s3, "desk"))
            (folder / "notes/draft").rename(folder / "notes/final")
            (folder / "big").unlink()
            eventually(lambda: keys(s3, "desk") == ["ann/notes/final", "ben/his"])
            eventually(lambda: read(s3, "desk", "ann/notes/final") == b"one two")
        finally:
            mount.terminate()


def test_restic_with_a_key_that_cannot_destroy_its_backups(cluster, tree, tmp_path):
    shell = Shell(cluster, tmp_path, "write --bucket laptop --no-delete --may-delete laptop/locks/")
    s3 = s3_client(cluster, shell.key)
    shell.run("restic init")
    shell.run(f"restic backup {tree}")
    (tree / "big").unlink()
    shell.run(f"restic backup {tree}")
    stored = keys(s3, "laptop")
    assert not any(key.startswith("locks/") for key in stored)

    with shell.start("restic forget --keep-last 1 --prune") as thief:  # it would retry for minutes
        assert any("cannot delete" in line for line in thief.stdout)
        thief.send_signal(signal.SIGKILL)
    assert len(keys(s3, "laptop")) == len(stored) + 1
    shell.run("restic unlock --remove-all")
    for key in stored:
        with refused("AccessDenied"):
            s3.put_object(Bucket="laptop", Key=key, Body=b"ransom")
        with refused("AccessDenied"):
            s3.delete_object(Bucket="laptop", Key=key)
    assert keys(s3, "laptop") == stored
    assert "no errors" in shell.run("restic check --read-data")

    Shell(cluster, tmp_path, "write --bucket laptop").run("restic forget --keep-last 1 --prune")
    assert sum(key.startswith("snapshots/") for key in keys(s3, "laptop")) == 1
    shell.run(f"restic restore latest --target {tmp_path / 'back'}")
    names, back = [*FILES][:-1], tmp_path / "back" / tree.relative_to(tree.anchor)
    assert cmpfiles(tree, back, names, shallow=False)[0] == names


@pytest.mark.parametrize("versioning", ["off", "enabled", "suspended"])
def test_a_key_that_cannot_delete_uploads_in_parts_and_weakens_nothing(
    cluster, tmp_path, versioning
):
    bucket, owner = f"kept-{versioning}", s3_client(cluster)
    s3 = s3_client(cluster, Shell(cluster, tmp_path, f"write --bucket {bucket} --no-delete").key)
    s3.create_bucket(Bucket=bucket)
    s3.upload_fileobj(io.BytesIO(FILES["big"]), bucket, "big")
    s3.put_object(Bucket=bucket, Key="hidden", Body=b"null version")
    if versioning != "off":
        with cluster.client() as admin:
            admin.configure(bucket, versioning="enabled")
            admin.delete(f"{bucket}/hidden")
            admin.configure(bucket, versioning=versioning)
    before, named = (
        owner.list_object_versions(Bucket=bucket)["Versions"],
        {"Bucket": bucket, "Key": "big"},
    )
    rules = {"Rules": [{"Status": "Enabled", "Filter": {}, "Expiration": {"Days": 1}}]}
    for attempt in [
        lambda: s3.upload_fileobj(io.BytesIO(bytes(9 * MIB)), bucket, "big"),
        lambda: s3.put_object(Bucket=bucket, Key="hidden", Body=b""),
        lambda: s3.copy_object(**named, CopySource=named, MetadataDirective="REPLACE"),
        lambda: s3.delete_object(**named),
        lambda: s3.delete_object(**named, VersionId="null"),
        lambda: s3.put_object_tagging(**named, Tagging={"TagSet": []}),
        lambda: s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration=rules),
        lambda: s3.put_bucket_versioning(
            Bucket=bucket, VersioningConfiguration={"Status": "Suspended"}
        ),
    ]:
        with refused("AccessDenied"):
            attempt()
    assert owner.list_object_versions(Bucket=bucket)["Versions"] == before
    assert read(s3, bucket, "big") == FILES["big"] and not owner.list_multipart_uploads(
        Bucket=bucket
    ).get("Uploads")
