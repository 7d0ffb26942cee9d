"""Writes the cluster that later releases must still read. Each format keeps its own.

Run it with: python -m tests.faults.releases.make tests/faults/releases/format-N.tar.xz
A name with `coded` in it gets a cluster with parity and versions.
"""

import random
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.cluster import eventually, quick_cluster, used_bytes
from tests.master.s3.rig import s3_client

SITE = """\
room = { rows = 1, racks_per_row = 3, nodes_per_rack = 1 }
service = { copies = 2 }
nodes = [{ count = 3, disk = "plain", disks_per_enclosure = 2 }]

[disks.plain]
capacity_bytes = "1GB"
access_s = 0.01
transfer_bytes_s = 200e6
active_w = 9
idle_w = 5
sleep_w = 1
spin_up_s = 10
spin_up_j = 200
spin_down_s = 5
spin_down_j = 10
"""
FILES = {
    "empty": (b"", {}),
    "small": (b"hello", {"author": "me"}),
    "large": (b"0123456789" * 60_000, {}),
    "folder/é 😀": (b"a name that is not ASCII", {}),
    "overwritten": (b"the second version", {}),
    "annotated": (b"its metadata came later", {"later": "yes"}),
    "composed": (b"one part, and another", {}),
}
PART = b"the first part"
CODED = {f"kept/{n}": random.Random(n).randbytes(500) for n in range(24)}
HISTORY = [None, b"the second version", CODED["kept/0"]]
"""Of the first of those, newest first. None is a delete marker."""
KEPT = "site.toml", "*.json", "master/catalogue.db*", "nodes"


def fill(client):
    client.put_many({"overwritten": b"the first version", "deleted": b"gone"})
    for name in list(FILES)[:5]:
        client.put(name, FILES[name][0], metadata=FILES[name][1])
    client.annotate(client.put("annotated", FILES["annotated"][0]), FILES["annotated"][1])
    parts = [client.put("part 1", b"one part, "), client.put("part 2", b"and another")]
    client.compose("composed", parts, etag="etag-2")
    client.delete("deleted")
    client.call("set_quota", prefix="folder/", limit_bytes=1000)
    assert client.migrate("sortpart")["moved_files"]
    eventually(lambda: used_bytes(client) == 2 * client.status()["stored_bytes"])


def operate(cluster, client):
    """Keys, a drained volume, an unfinished upload, and a delete that no node has acted on."""
    for role in ("read", "write"):
        key = client.call("add_key", role=role, label=f"to {role}")[0]
    client.call("revoke_key", access_key=key)
    client.run("drain", node=1, volume=0, undo=False)
    s3 = s3_client(cluster)
    s3.create_bucket(Bucket="bucket")
    upload = s3.create_multipart_upload(Bucket="bucket", Key="unfinished")["UploadId"]
    s3.upload_part(Bucket="bucket", Key="unfinished", UploadId=upload, PartNumber=1, Body=PART)
    client.put("deleted last", b"gone")
    client.delete("deleted last")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def make(folder):
    (folder / "site.toml").write_text(SITE)
    settings = {"placement.policy": "random", "store.snapshot_period_s": 0.5}
    with quick_cluster(folder, settings, folder / "site.toml") as cluster:
        with cluster.client() as client:
            fill(client)
        eventually(lambda: list(folder.glob("nodes/*/state/catalogue")))
    settings, roles = {"store.drop_delay_s": 3600}, ("master", "datanode", "gateway")
    with quick_cluster(folder, settings, folder / "site.toml", roles=roles) as cluster:
        with cluster.client() as client:
            operate(cluster, client)


def make_coded(folder):
    """Stripes that hold old versions and a dead member."""
    (folder / "site.toml").write_text(SITE.replace("copies = 2", 'copies = 2, parity = "2+1"'))
    with quick_cluster(folder, {"store.code_after_s": 0.5}, folder / "site.toml") as cluster:
        with cluster.client() as client:
            client.configure("kept", versioning="enabled")
            client.put_many({"dead": bytes(500)} | CODED)
            eventually(lambda: client.status()["coded_bytes"] >= 24 * 500)
            client.put("kept/0", HISTORY[1])
            client.delete_many(["kept/0", "dead"])
            eventually(lambda: used_bytes(client) == client.status()["raw_bytes"])
            assert client.status()["dead_bytes"]


def pack(archive, folder):
    with tarfile.open(archive, "x:xz") as tar:
        for path in (path for pattern in KEPT for path in sorted(folder.glob(pattern))):
            tar.add(path, path.relative_to(folder), filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (make_coded if "coded" in sys.argv[1] else make)(Path(scratch))
        pack(sys.argv[1], Path(scratch))
