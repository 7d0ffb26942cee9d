import json
import os
import signal

from tests.cluster import eventually, quick_cluster
from tests.tiger.launcher.rig import cluster_up
from tiger import Client
from tiger.launcher.server import Server

OPTIONS = "small", "--backend=real", "--processes=1"


def ready_at_once(folder):
    found = json.loads((folder / "cluster.json").read_text())
    with Client(folder, patience_s=0) as client:
        assert all(node["online"] for node in client.status()["nodes"])
    assert found["s3_url"] and len(found["processes"]) == 3
    return found


def test_a_script_can_wait_for_cluster_json_after_a_stop_or_a_kill(tmp_path):
    with cluster_up(tmp_path, *OPTIONS):
        first = ready_at_once(tmp_path)
    assert not (tmp_path / "cluster.json").exists()
    with cluster_up(tmp_path, *OPTIONS) as launcher:
        for pid in [launcher.pid] + [one["pid"] for one in ready_at_once(tmp_path)["processes"]]:
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not (tmp_path / "cluster.json").exists())
    with cluster_up(tmp_path, *OPTIONS):
        assert ready_at_once(tmp_path)["secret_key"] == first["secret_key"]
        (tmp_path / "cluster.json").unlink()
    with quick_cluster(tmp_path) as cluster:
        assert cluster.connection.secret_key == first["secret_key"]


def test_a_file_left_by_a_power_cut_goes_before_any_server_starts(tmp_path, monkeypatch):
    with quick_cluster(tmp_path) as cluster:
        pass
    cluster.connection.save(tmp_path)
    spawn, seen = Server.spawn, []

    def watched_spawn(server, *extra):
        seen.append((tmp_path / "cluster.json").exists())
        spawn(server, *extra)

    monkeypatch.setattr(Server, "spawn", watched_spawn)
    with quick_cluster(tmp_path):
        assert seen == [False, False]


def test_empty_mount_points_are_taken_for_a_new_cluster(tmp_path):
    (tmp_path / "nodes/0/volumes/0/lost+found").mkdir(parents=True)
    with quick_cluster(tmp_path) as cluster, cluster.client() as client:
        assert {volume["health"] for volume in client.status(fresh=True)["volumes"]} == {"ok"}
