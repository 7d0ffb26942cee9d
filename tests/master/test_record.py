"""The logs: who did what, and a trace that the simulator reads."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.cluster import eventually
from tests.master.s3.rig import MIB, gateway_cluster, read, refused, s3_client
from tests.support import tiger, tiger_error, tiger_json
from tiger import Client
from tiger.client.multipart import UploadKey
from tiger.wire.auth import Credential
from tiger.wire.buckets import Rule
from tiger.wire.identity import Identity
from tiger.wire.logs import AccessLog
from workloads import read_trace

AWKWARD = ["=1+1", 'b/"quoted", and\n1,delete,forged,1', " b/é;\t|% ", "b/%25", "b/%", "'-"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with gateway_cluster(
        folder, {"store.access_log_bytes": "1MB", "store.audit_period_s": 0.5}
    ) as cluster:
        yield cluster


def add_key(cluster, *options):
    return Credential(**tiger_json("keys", "add", *options, "--cluster", cluster.folder))


def lines(cluster, name):
    return [json.loads(line) for line in (cluster.folder / "master" / name).open()]


def rows(path, key):
    found = [line.split(",") for line in path.read_text().splitlines()]
    return [tuple(row[1:4]) for row in found if row[4] == key.access_key]


def use(s3):
    s3.create_bucket(Bucket="logs")
    s3.put_object(Bucket="logs", Key="small", Body=bytes(100))
    upload = {"Bucket": "logs", "Key": "parts"}
    upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]
    etag = s3.upload_part(**upload, PartNumber=1, Body=bytes(MIB))["ETag"]
    s3.complete_multipart_upload(
        **upload, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": etag}]}
    )
    read(s3, "logs", "small", Range="bytes=0-9")
    read(s3, "logs", "parts")
    s3.delete_object(Bucket="logs", Key="small")


def expected(range_bytes):
    return [
        ("write", "logs/small", "100"),
        ("write", "logs/parts", str(MIB)),
        ("read", "logs/small", str(range_bytes)),
        ("read", "logs/parts", str(MIB)),
        ("delete", "logs/small", ""),
    ]


def test_master_and_gateway_log_accesses_that_the_simulator_reads(cluster, tmp_path):
    key, path = add_key(cluster, "write", "--bucket", "logs"), tmp_path / "s3.csv"
    command = sys.executable, "-m", "tiger", "gateway", "--dir", cluster.folder
    with subprocess.Popen(
        [*command, "--access-log", path], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            url = json.loads(run.stdout.readline())["url"]
            use(s3_client(SimpleNamespace(connection=replace(cluster.connection, s3_url=url)), key))
        finally:
            run.terminate()
    assert rows(path, key) == expected(10)
    assert rows(cluster.folder / "master/access.csv", key) == expected(100)
    for log in (path, cluster.folder / "master/access.csv"):
        assert read_trace(log).requests == 5
    assert "tiger" in tiger("simulate", "small", path, "--policy", "tiger").stdout


def test_a_compose_is_logged_if_it_takes_files_away(cluster):
    with cluster.client() as client:
        for source in ("b/taken", UploadKey("b/whole", "id").part_name(1)):
            client.compose("b/whole", [client.put(source, b"")], etag="e")
        client.delete("b/whole")
    composed = [line for line in lines(cluster, "changes.jsonl") if line["method"] == "compose"]
    assert [line["asked"]["sources"][0][0] for line in composed] == ["b/taken"]


def test_deletes_keys_and_commands_are_logged_with_their_key(cluster):
    writer, keeper = add_key(cluster, "write"), add_key(cluster, "write", "--no-delete")
    with Client(replace(cluster.connection, **writer._asdict())) as client:
        client.put_many({"b/1": b"", "b/2": b""})
        client.delete("b/1")
    with refused("AccessDenied"):
        s3_client(cluster, keeper).delete_object(Bucket="b", Key="2")
    s3_client(cluster, writer).delete_object(Bucket="b", Key="2")
    tiger("keys", "revoke", writer.access_key, "--cluster", cluster.folder)
    tiger("fsck", "--cluster", cluster.folder)
    assert [
        (line["access_key"], line["asked"]["files"][0][0] if "asked" in line else "failed")
        for line in lines(cluster, "changes.jsonl")[-4:]
    ] == [(writer[0], "b/1"), (keeper[0], "b/2"), (keeper[0], "failed"), (writer[0], "b/2")]
    commands = lines(cluster, "commands.jsonl")[-4:]
    assert [line["method"] for line in commands] == ["add_key", "add_key", "revoke_key", "fsck"]
    assert {line["access_key"] for line in commands} == {cluster.connection.access_key}
    assert (commands[1]["made"], commands[2]["asked"]["access_key"]) == (keeper[0], writer[0])

    secrets = (
        writer[1],
        keeper[1],
        cluster.connection.secret_key,
        Identity.load(cluster.folder).secret,
    )
    for name in ("changes.jsonl", "commands.jsonl", "access.csv"):
        path = cluster.folder / "master" / name
        assert path.stat().st_mode & 0o077 == 0
        assert not any(secret in path.read_text() for secret in secrets)


def test_what_a_rule_expires_is_logged(cluster):
    with cluster.client() as client:
        client.put("brief/file", b"")
        client.configure("brief", rules=[Rule(expire_days=1e-6)])
        eventually(lambda: not client.page("brief/").entries)
    last = lines(cluster, "changes.jsonl")[-2:]
    assert [line["method"] for line in last] == ["configure", "lifecycle"]
    assert last[1]["name"] == "brief/file"


def test_a_log_is_bounded_and_its_files_join(tmp_path):
    log = AccessLog(tmp_path / "log.csv", 10_000)
    for number in range(2000):
        log.note("KEY", "write", [(f"file{number}", 1)])
    log.close()
    files = sorted(tmp_path.iterdir())
    assert len(files) == 10 and 9000 < sum(file.stat().st_size for file in files) <= 10_000
    (joined := tmp_path / "joined.csv").write_text("".join(file.read_text() for file in files))
    assert read_trace(joined).requests == joined.read_text().count("KEY") > 200
    assert "file1999," in files[0].read_text()


def test_no_name_forges_a_row_or_a_formula(tmp_path):
    log = AccessLog(path := tmp_path / "log.csv", 1e6)
    log.note("KEY", "write", [(name, 1) for name in AWKWARD])
    log.close()
    names = [name for _, name, _ in rows(path, Credential("KEY", ""))]
    assert len(set(names)) == read_trace(path).requests == len(AWKWARD)
    assert not any(name[0] in "=+-@" for name in names)


def test_a_log_replaces_no_other_file(cluster):
    options = "--dir", cluster.folder, "--access-log", cluster.folder / "identity.json"
    assert "is not an access log" in tiger_error("gateway", *options)
