"""Nodes and disks come and go under steady load, with real processes."""

import random
import shutil
import threading
from collections import Counter
from contextlib import contextmanager

from tests.cluster import eventually, fsck, quick_cluster, sample_files
from tests.support import ROOT, tiger, tiger_error, tiger_json
from tiger import Client
from tiger.topology.places import node_of, place_of

SETTINGS = {"placement.policy": "random", "store.heartbeat_s": 0.25, "store.drop_delay_s": 2}
SITE = (ROOT / "tiger/presets/small.toml").read_text()
FOUR_NODES = (
    SITE.replace("count = 6", 'count = 4\nhosts = ["a", "b", "c", "d"]')
    .replace("nodes_per_rack = 2", "nodes_per_rack = 1")
    .replace("racks_per_row = 3", "racks_per_row = 6")
)


@contextmanager
def steady_load(folder, files):
    """Writes, reads and deletes, and keeps `files` true. Any failed request fails the test."""
    stop, failures, done = threading.Event(), [], Counter()

    def work():
        rng = random.Random(1)
        with Client(folder, patience_s=60) as client:
            while not stop.wait(0.05):
                try:
                    name, data = f"load{rng.randrange(100)}", rng.randbytes(rng.randrange(9000))
                    if name in files and rng.random() < 0.2:
                        client.delete(name)
                        del files[name]
                    else:
                        client.put(name, data)
                        files[name] = data
                    name = rng.choice(list(files))
                    assert client.get(name) == files[name]
                    done["rounds"] += 1
                except Exception as error:
                    failures.append(error)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield done
    finally:
        stop.set()
        thread.join()
    assert failures == []


def places(client, prefix=""):
    """Of the load's files, some may be deleted meanwhile."""
    names = [entry.name for entry in client.ls(prefix)]
    return [p for file in client.locate_many(names) for part in file.parts for p in part.places]


def entry_of(client, host):
    return next((node for node in client.status()["nodes"] if node["host"] == host), None)


def test_nodes_and_disks_come_and_go_and_no_request_fails(tmp_path):
    folder, site, fixed = tmp_path / "cluster", tmp_path / "site.toml", sample_files(150)
    files, new_disk = dict(fixed), tmp_path / "disk"
    edited = FOUR_NODES.replace("count = 4", "count = 3")
    site.write_text(FOUR_NODES)
    new_disk.mkdir()

    def run(*arguments):
        return tiger_json(*arguments, "--cluster", folder)

    def fills(place):
        """Whether files written now can land there."""
        batch = sample_files(40, prefix="new")
        client.put_many(batch)
        return place in places(client, "new")

    def server_of(node):
        return next((server for server in cluster.servers if node in server.nodes), None)

    def settled():
        now = client.status(fresh=True)
        return (
            not now["repair"]["pending"] and not now["migration"]["active"] and fsck(client)["ok"]
        )

    with (
        quick_cluster(folder, SETTINGS, site, processes=4) as cluster,
        cluster.client() as client,
    ):
        client.put_many(files)
        with steady_load(folder, files) as done:
            assert run("node", "add", "e", "--like", "a")["node"] == 4
            eventually(lambda: fills(place_of(4, 0)))

            assert run("volume", "add", "b", "--path", new_disk, "--size", "3GB")["volume"] == 4
            eventually(lambda: fills(place_of(1, 4)))

            assert place_of(3, 2) in places(client, "f")
            dead = (folder / "nodes/3/volumes/2").rename(tmp_path / "dead")
            (folder / "nodes/3/volumes/2").mkdir()
            shutil.rmtree(dead)
            eventually(lambda: client.status()["alerts"] or not fsck(client, verify=True)["ok"])
            run("volume", "replace", "d", 2)
            eventually(settled)

            before = places(client, "f")
            assert run("node", "hold", "a", "--for", "10m")["held_until_s"]
            server_of(0).process.kill()
            eventually(lambda: not entry_of(client, "a")["online"])
            rounds = done["rounds"]
            eventually(lambda: done["rounds"] > rounds + 40)  # four times store.repair_after_s
            assert "offline, held until" in tiger("node", "list", "--cluster", folder).stdout
            cluster.restart(server_of(0))
            eventually(lambda: entry_of(client, "a")["online"])
            assert not run("node", "hold", "a", "--end")["held_until_s"]
            eventually(settled)
            assert sorted(places(client, "f")) == sorted(before)

            leaving, watts = server_of(2), client.status()["it_w"]
            assert run("node", "retire", "c")["drained_copies"]
            eventually(lambda: leaving.process.poll() == 0 and not server_of(2))
            assert 2 not in map(node_of, places(client, "f"))
            assert run("volume", "retire", "b", 0)["drained_copies"]
            run("node", "rename", "e", "east")
            eventually(lambda: client.status()["it_w"] < watts - 70)

            site.write_text(edited.replace('"c", ', ""))
            cluster.restart(cluster.servers[0])
            rounds = done["rounds"]
            eventually(lambda: done["rounds"] > rounds + 5 and settled())
        assert cluster.stopped_servers() == [] == client.status()["alerts"]

    site.write_text(edited.replace('"b", ', ""))
    assert "b has left the site file" in tiger_error("cluster", "up", site, "--dir", folder)
    site.write_text(edited.replace('"c", ', ""))
    assert tiger_json("recover", site, "--dir", folder)["files"] == len(files) + 40
    with quick_cluster(folder, SETTINGS, site) as cluster, cluster.client() as client:
        nodes = {node["node"]: node["host"] for node in run("node", "list")["nodes"]}
        assert nodes == {0: "a", 1: "b", 3: "d", 4: "east"}
        volumes = [v["index"] for v in run("volume", "list")["volumes"] if v["host"] == "b"]
        assert volumes == [1, 2, 3, 4]
        assert client.get_many(files) == list(files.values())
        assert {entry.name for entry in client.ls("load")} == files.keys() - fixed.keys()
        assert fsck(client, verify=True)["ok"] and client.status()["alerts"] == []


def test_bad_input_gets_one_clear_line_and_changes_nothing(tmp_path):
    with quick_cluster(tmp_path) as cluster, cluster.client() as client:
        epoch = client.status()["epoch"]
        for arguments, message in [
            (["node", "add", "node1", "--slot", 6], "already named node1"),
            (["node", "add", "node6"], "the room is full"),
            (["node", "retire", "node22"], "did you mean 'node2'"),
            (["node", "hold", 0, "--for", "1h", "--end"], "not both"),
            (["volume", "add", 0, "--path", tmp_path / "absent"], "is its disk mounted?"),
            (["volume", "add", 0, "--path", tmp_path], "not blank"),
            (["volume", "replace", 0, 1, "--path", tmp_path], "not blank"),
            (["volume", "retire", 0, 9], "has no volume 9"),
        ]:
            said = tiger_error(*arguments, "--cluster", tmp_path)
            assert message in said and said.count("\n") == 1
        assert client.status()["epoch"] == epoch
