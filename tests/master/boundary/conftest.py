"""Two users of one cluster. Bob knows some of Alice's names, and must learn and change nothing.

All that Alice stores carries `SECRET`, which no reply to Bob may hold.
"""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.cluster import eventually
from tests.master.boundary.users import CONTENT, PLACES, SECRET, call
from tests.master.s3.rig import gateway_cluster, s3_client
from tiger import Client
from tiger.wire.buckets import Rule
from tiger.wire.messages import Wanted
from tiger.wire.scopes import Scope
from tiger.wire.versions import asking

SETTINGS = {"service.parity": "2+1", "store.code_after_s": 0, "store.upload_lease_s": 3600}


def user(cluster, admin, folder, *prefixes):
    key = admin.call("add_key", role="write", label=SECRET, scope=Scope.of(prefixes, prefixes))
    connection = replace(cluster.connection, **key._asdict())
    connection.save(folder)
    return SimpleNamespace(
        key=key, folder=folder, client=Client(connection), s3=s3_client(cluster, key)
    )


def furnish(alice, bucket, folder):
    """A file with an old version, one with a secret name, and two uploads that are under way."""
    name, client = f"{bucket}/{folder}known", alice.client
    metadata = {"note": SECRET} | asking(tags={"tag": SECRET})
    for _ in range(2):
        client.put(name, CONTENT, metadata=metadata)
    client.put_many({f"{bucket}/{folder}{SECRET}/{n}": CONTENT for n in range(30)})
    upload = {"Bucket": bucket, "Key": f"{folder}known"}
    upload_id = alice.s3.create_multipart_upload(**upload)["UploadId"]
    part = alice.s3.upload_part(**upload, UploadId=upload_id, PartNumber=1, Body=CONTENT)
    alice.s3.create_multipart_upload(Bucket=bucket, Key=folder + SECRET)
    wanted = Wanted(f"{name}-leased", 1, 1)
    grants = client.call("allocate", files=[wanted], avoid_places=[], avoid_nodes=[])
    return SimpleNamespace(
        bucket=bucket,
        key=f"{folder}known",
        prefix=f"{bucket}/{folder}",
        name=name,
        old=list(client.versions(name))[1],
        upload_id=upload_id,
        part_etag=part["ETag"],
        grants=grants,
    )


@pytest.fixture(scope="module")
def users(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with gateway_cluster(folder("cluster"), SETTINGS) as cluster, cluster.client() as admin:
        alice = user(cluster, admin, folder("alice"), "alice/", "shared/alice/", "alices-secret/")
        bob = user(cluster, admin, folder("bob"), "ali/", "shared/bob/", "shared/alice-not")
        for bucket in ("alice", "shared", "alices-secret", "ali"):
            s3_client(cluster).create_bucket(Bucket=bucket)
        for bucket, prefix in PLACES:
            rules = [Rule(id=SECRET, prefix=prefix + SECRET, expire_days=999)]
            settings = {"versioning": "enabled", "locking": True, "tags": {"owner": SECRET}}
            admin.configure(bucket, rules=rules, **settings)
        targets = {place: furnish(alice, *place) for place in PLACES}
        bob.client.put_many({"ali/own": b"own", "shared/bob/own": b"own"})
        names = [target.name for target in targets.values()]
        eventually(lambda: admin.migrate() and all(f.rebuilders for f in admin.locate_many(names)))
        yield SimpleNamespace(cluster=cluster, admin=admin, alice=alice, bob=bob, targets=targets)
        alice.client.close()
        bob.client.close()


def holdings(users, target):
    admin, lease = users.admin, target.grants.files[0].parts[0].blob
    url, key = users.cluster.connection.master_url, users.cluster.connection.credential
    return (
        [one for one in admin.versions() if not one.entry.name.startswith(("ali/", "shared/bob/"))],
        [one for one in admin.ls("\0") if "ali/" not in one.name and "bob/" not in one.name],
        admin.bucket(target.bucket),
        admin.get_many([target.name, target.old.address]),
        asyncio.run(call(key, url, "ticket", blob=lease, part=0)) is not None,
    )


@pytest.fixture(params=PLACES, ids=["her bucket", "her prefix"])
def target(request, users):
    """Something of Alice's. Whatever the test does, all that she has must stay as it was."""
    target = users.targets[request.param]
    before = holdings(users, target)
    yield target
    assert holdings(users, target) == before and before[-1]
