"""A local cluster of real processes, as an operator runs it."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import psutil
import pytest

from tests.cluster import eventually, fsck, quick_cluster, sample_files, used_bytes
from tests.master.catalogue.failover import writing
from tests.support import free_port, program, shared, tiger, tiger_error, tiger_json
from tiger import Client, UnavailableError
from tiger.wire.messages import node_of


def nodes_holding(client, names):
    located = client.locate_many(names)
    return Counter(node_of(p) for file in located for part in file.parts for p in part.places)


def cluster_up(site, folder, *options, under=()):
    command = [
        *under,
        sys.executable,
        "-m",
        "tiger",
        "cluster",
        "up",
        site,
        "--dir",
        folder,
        *options,
    ]
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline().startswith("Master")
    return process, json.loads((folder / "cluster.json").read_text())


def test_files_survive_a_migration_and_the_death_of_every_process(tmp_path):
    files, site = sample_files(200), shared("sites/small.toml")
    options = "--processes", 2, "--speed", 100, "--set", "placement.policy=random"
    launcher, found = cluster_up(site, tmp_path, *options)
    try:
        assert (tmp_path / "cluster.json").stat().st_mode & 0o777 == 0o600
        with Client(tmp_path) as client:
            client.put_many(files)
            before = nodes_holding(client, files)
            preview = tiger_json("migrate", "--policy", "tiger", "--dry-run", "--cluster", tmp_path)
            assert preview["moved_files"] > 0
            assert nodes_holding(client, files) == before
            moved = tiger_json("migrate", "--policy", "tiger", "--cluster", tmp_path)
            assert moved["moved_files"] > 0 < moved["moved_bytes"]
            assert client.get_many(files) == list(files.values())
    finally:
        for pid in [launcher.pid] + [server["pid"] for server in found["processes"]]:
            os.kill(pid, signal.SIGKILL)
        launcher.communicate()
    launcher, again = cluster_up(site, tmp_path, *options)
    try:
        assert again["secret_key"] == found["secret_key"]
        assert "in use by another process" in tiger_error("cluster", "up", site, "--dir", tmp_path)
        with Client(tmp_path) as client:
            assert client.get_many(files) == list(files.values())
            assert client.status()["policy"] == "tiger"
        children = psutil.Process(launcher.pid).children(recursive=True)
    finally:
        launcher.send_signal(signal.SIGINT)
        launcher.communicate()
    assert launcher.returncode == 0
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert again["master_url"] in tiger_error("ls", "--cluster", tmp_path)


def test_under_nohup_no_server_stops_when_its_terminal_closes(tmp_path):
    launcher, found = cluster_up("small", tmp_path, "--processes=1", under=["nohup"])
    try:
        for pid in [launcher.pid] + [server["pid"] for server in found["processes"]]:
            ignored = Path(f"/proc/{pid}/status").read_text().partition("SigIgn:")[2].split()[0]
            assert int(ignored, 16) >> signal.SIGHUP - 1 & 1
    finally:
        launcher.terminate()
        launcher.communicate()


def test_a_busy_port_and_a_missing_cluster_are_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        message = tiger_error("cluster", "up", "small", "--dir", tmp_path / "c", "--port", port)
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use" in message
    assert "cluster.json does not exist" in tiger_error("ls", "--cluster", tmp_path)
    assert "TIGER_CLUSTER" in tiger_error("ls")


@pytest.mark.parametrize(
    ("trigger", "settings"),
    [
        ("period", {"migration.period_s": 1, "migration.trial_period_s": 0}),
        ("share", {"migration.trial_period_s": 0.2}),
    ],
)
def test_triggers_move_files_while_reads_and_writes_go_on(tmp_path, trigger, settings):
    files = sample_files(100)
    with quick_cluster(tmp_path, settings | {"placement.policy": "tiger"}) as cluster:
        with cluster.client() as client:
            client.put_many(files)

            def busy_until_moved():
                files["f7"] = os.urandom(100)
                client.put("f7", files["f7"])
                assert client.get_many(files) == list(files.values())
                migration = client.status()["migration"]
                return migration["moved_copies"] and migration

            assert list(eventually(busy_until_moved)["replans"]) == [trigger]


def test_moves_keep_within_the_bandwidth_limit(tmp_path):
    limit_bytes_s = 2e6
    settings = {"placement.policy": "random", "migration.bandwidth_bytes_s": limit_bytes_s}
    with quick_cluster(tmp_path, settings) as cluster, cluster.client() as client:
        client.put_many({f"f{n}": bytes(50_000) for n in range(50)})
        began_s = client.status()["time_s"]
        moved_bytes = client.migrate("sortpart")["moved_bytes"]
        assert 2e6 < moved_bytes <= limit_bytes_s * (client.status()["time_s"] - began_s + 0.25)
        assert client.migrate(dry_run=True)["load_change"] is not None


def test_a_dead_node_is_repaired_around_and_gives_its_space_back_on_return(tmp_path):
    files = sample_files(100)
    settings = {"placement.policy": "random"}
    with quick_cluster(tmp_path, settings, processes=3) as cluster, cluster.client() as client:
        client.put_many(files)
        victim = cluster.servers[1]
        victim.process.kill()
        assert client.get_many(files) == list(files.values())
        later = sample_files(20, seed=1, prefix="later")
        client.put_many(later)
        files |= later
        client.delete("f9")
        del files["f9"]
        eventually(lambda: (report := fsck(client))["offline_volumes"] and report["ok"])
        assert not nodes_holding(client, files).keys() & set(victim.nodes)
        cluster.restart(victim)
        eventually(lambda: used_bytes(client) == 2 * sum(map(len, files.values())))
        assert {e.name: client.get(e.name) for e in client.ls()} == files


def test_an_offline_file_stays_listed_and_is_never_not_found(tmp_path):
    with quick_cluster(tmp_path) as cluster, Client(tmp_path, patience_s=0.2) as client:
        client.put("name", b"bytes")
        cluster.servers[1].process.kill()
        eventually(lambda: client.status()["repair"]["stuck"])
        assert [entry.name for entry in client.ls()] == ["name"]
        with pytest.raises(UnavailableError, match="'name' is offline"):
            client.get("name")
        assert "unreadable: name" in tiger("fsck", "--cluster", tmp_path, check=False).stdout
        cluster.restart(cluster.servers[1])
        assert eventually(lambda: client.locate("name").parts[0].places)
        assert client.get("name") == b"bytes"


def test_drain_empties_a_node_and_gives_up_visibly_when_it_cannot(tmp_path):
    files = sample_files(60)
    with quick_cluster(tmp_path, {"placement.policy": "random"}) as cluster:
        with cluster.client() as client:
            client.put_many(files)
            for node in ("node0", 1, 2):
                tiger("drain", node, "--cluster", tmp_path)
            client.put_many(sample_files(20, prefix="later"))
            assert nodes_holding(client, [e.name for e in client.ls()]).keys() == {3, 4, 5}
            assert "nowhere to go" in tiger_error("drain", 3, "--cluster", tmp_path)
            assert fsck(client)["ok"]
            assert client.get_many(files) == list(files.values())


def test_new_nodes_join_while_clients_write(tmp_path):
    settings, files = {"nodes.0.count": 4, "placement.policy": "random"}, sample_files(10)
    with quick_cluster(tmp_path, settings) as cluster, cluster.client() as client:
        client.put_many(files)
        master, old = cluster.servers
        with writing(tmp_path, files):
            master.arguments.remove("--set=nodes.0.count=4")
            cluster.restart(master)
            eventually(lambda: {4, 5} <= nodes_holding(client, list(files)).keys())
        assert old.process.poll() is None
        assert client.get_many(files) == list(files.values())


def test_a_catalogue_that_cannot_grow_refuses_by_name_and_serves_again(tmp_path):
    files = sample_files(20)
    with quick_cluster(tmp_path) as cluster, Client(tmp_path, patience_s=2) as client:
        client.put_many(files)
        pid = cluster.servers[0].process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        with pytest.raises(UnavailableError, match=r"the catalogue .*catalogue.db failed: disk"):
            client.put("f1", b"refused")
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        with cluster.client() as patient:
            patient.status()
            files["f1"] = b"accepted"
            patient.put("f1", files["f1"])
            assert patient.get_many(files) == list(files.values())


def test_a_bit_flipped_on_a_real_disk_is_logged_and_repaired(tmp_path):
    data = os.urandom(2**19)
    with quick_cluster(tmp_path) as cluster, cluster.client() as client:
        client.put("name", data)
        path = min(tmp_path.glob("nodes/*/volumes/*/*.blob"))
        stored = bytearray(path.read_bytes())
        stored[len(stored) // 2] ^= 1
        path.write_bytes(stored)
        assert client.get("name") == data
        fsck(client, verify=True)
        eventually(lambda: client.status()["repair"]["copies"] == 1)
        assert fsck(client, verify=True)["ok"]
    assert f"{path.name} is damaged" in (tmp_path / "logs" / "datanode-0.log").read_text()


def test_prometheus_accepts_and_scrapes_every_server(tmp_path):
    promtool, prometheus = program("promtool"), program("prometheus")
    with quick_cluster(tmp_path / "c", backend="model") as cluster, cluster.client() as client:
        client.put("secret-name", b"x")
        client.get("secret-name")
        urls = [server["metrics_url"] for server in cluster.connection.processes]
        for url in urls:
            text = urlopen(url).read()
            assert b"secret-name" not in text
            subprocess.run([promtool, "check", "metrics"], input=text, check=True)
        targets = [url.split("/")[2] for url in urls]
        job = {"job_name": "t", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
        (tmp_path / "p.yml").write_text(json.dumps({"scrape_configs": [job]}))
        address = f"127.0.0.1:{free_port()}"
        flags = [f"--config.file={tmp_path}/p.yml", f"--storage.tsdb.path={tmp_path}/db"]
        server = subprocess.Popen([prometheus, *flags, f"--web.listen-address={address}"])

        def value(query):
            try:
                reply = json.load(urlopen(f"http://{address}/api/v1/query?query={quote(query)}"))
            except OSError:
                return None
            return next((float(row["value"][1]) for row in reply["data"]["result"]), None)

        try:
            eventually(lambda: value("sum(up)") == len(urls))
            assert value("tiger_files") == 1
            assert value("tiger_cooling_power_watts") == pytest.approx(190, abs=10)
        finally:
            server.terminate()
            server.wait()
