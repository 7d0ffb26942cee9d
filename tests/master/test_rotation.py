"""The cluster's secret changes while it serves."""

import hmac
import itertools
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from tests.cluster import eventually
from tests.master.s3.rig import gateway_cluster, read, s3_client
from tests.support import tiger, tiger_error, tiger_json
from tiger import Client, DeniedError
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.identity import Identity


def is_accepted(cluster, url, key):
    with Client(replace(cluster.connection, master_url=url, **key._asdict())) as client:
        try:
            client.call("ping")
        except DeniedError:
            return False
    return True


def refusal(call):
    try:
        call()
    except ClientError as error:
        return error.response["Error"]["Code"]
    return None


def test_no_request_fails_and_the_old_secret_opens_nothing(tmp_path):
    folder, away, stop = tmp_path / "cluster", tmp_path / "away", threading.Event()
    with gateway_cluster(folder) as cluster, ThreadPoolExecutor() as pool:
        thief = Identity.load(folder).gate()
        user = Credential(**tiger_json("keys", "add", "write", "--bucket=bbb", "--cluster", folder))
        away.mkdir()
        for name in ("identity.json", "cluster.json"):
            shutil.copy(folder / name, away)
        command = [sys.executable, "-m", "tiger", "gateway", "--dir", away]
        gateway = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        try:
            url = json.loads(gateway.stdout.readline())["url"]
            remote = SimpleNamespace(connection=replace(cluster.connection, s3_url=url))
            s3, forged = s3_client(remote, user), s3_client(remote, thief.issue(Role.READ))
            s3.create_bucket(Bucket="bbb")
            forged.list_buckets()

            def work():
                with Client(replace(cluster.connection, **user._asdict())) as client:
                    number = 0
                    while not stop.wait(0.1):
                        number += 1
                        client.put("bbb/native", data := bytes([number % 256]) * 300_000)
                        s3.put_object(Bucket="bbb", Key="s3", Body=read(s3, "bbb", "native"))
                        assert client.get("bbb/s3") == data
                return number

            def rotate(step):
                tiger("keys", "rotate", step, "--cluster", folder)

            working = pool.submit(work)
            assert "rotate begin" in tiger_error("keys", "rotate", "finish", "--cluster", folder)
            rotate("begin")
            shutil.copy(folder / "identity.json", away)
            rotate("switch")
            assert "a gateway has an older" in tiger_error(
                "keys", "rotate", "finish", "--cluster", folder
            )
            newer = Credential(**tiger_json("keys", "add", "read", "--cluster", folder))
            shutil.copy(folder / "identity.json", away)
            rotate("finish")
            shutil.copy(folder / "identity.json", away)
            for server, role in itertools.product(cluster.servers[:2], (Role.SERVER, Role.ADMIN)):
                eventually(lambda: not is_accepted(cluster, server.url, thief.issue(role)))  # noqa: B023
            eventually(lambda: refusal(forged.list_buckets) == "SignatureDoesNotMatch", 10)
            (away / "identity.json").write_text("{")
            assert "keeping the secrets" in next(
                line for line in gateway.stderr if "damaged" in line
            )
            assert read(s3, "bbb", "s3")
            stop.set()
            assert working.result() > 10
        finally:
            stop.set()
            gateway.terminate()
            gateway.communicate()
        assert Identity.load(folder).kept_keys.keys() == {user[0], cluster.connection.access_key}
        for server in list(cluster.servers):
            cluster.restart(server)
        for key in (user, newer, None):
            assert read(s3_client(cluster, key, tries=5), "bbb", "s3")
        tiger("keys", "revoke", user.access_key, "--cluster", folder)
        assert not is_accepted(cluster, cluster.connection.master_url, user)


def test_a_key_of_the_first_release_belongs_to_the_oldest_secret():
    name = "TG2ABCDEFGHIJKLMNOPQ"
    key, gate = (
        Credential(name, hmac.digest(b"old", name.encode(), "sha256")[:20].hex()),
        Gate("old"),
    )
    for secrets in [("old", "", "new"), ("new", "old"), ("new", "", "", dict([key]))]:
        gate.adopt(*secrets)
        assert gate.check(key, Role.WRITE).scope is None
    gate.adopt("new")
    with pytest.raises(DeniedError):
        gate.check(key, Role.WRITE)
