import signal
from dataclasses import replace

import psycopg
import pytest

from tests.cluster import eventually, fsck, quick_cluster, sample_files
from tests.master.catalogue.failover import two_masters, writing
from tests.support import tiger, tiger_error, tiger_json
from tiger import Client, DeniedError, LockedError, TigerError
from tiger.wire.auth import Role
from tiger.wire.identity import Identity

SETTINGS = {
    "placement.policy": "random",
    "migration.stay_min_s": 0,
    "migration.bandwidth_bytes_s": 200_000,
}


def test_no_acknowledged_write_is_lost_when_the_leader_freezes_and_the_next_is_killed(
    tmp_path, database
):
    with (
        two_masters(tmp_path, database, SETTINGS) as (cluster, masters, files),
        cluster.client() as client,
    ):
        with writing(tmp_path, files) as times_s:
            for leader, fault, policy in zip(
                masters, [signal.SIGSTOP, signal.SIGKILL], ["tiger", "sortpart"], strict=True
            ):
                client.call("policy", name=policy)
                eventually(lambda: client.status()["migration"]["moved_copies"])
                assert client.status()["migration"]["active"]
                leader.process.send_signal(fault)
                enough = len(times_s) + 20
                eventually(lambda: len(times_s) > enough)  # noqa: B023
                leader.process.send_signal(signal.SIGCONT)
        assert client.get_many(files) == list(files.values())
        assert fsck(client)["ok"]
    assert "no longer leading" in masters[0].log.read_text()
    with pytest.raises(TigerError, match="this catalogue has moved"), quick_cluster(tmp_path):
        pass


def test_a_standby_takes_over_with_the_versions_the_locks_and_a_rotated_secret(tmp_path, database):
    with two_masters(tmp_path, database) as (cluster, masters, _), cluster.client() as client:
        old_key = Identity.load(tmp_path).gate().issue(Role.ADMIN)
        client.configure("b", versioning="enabled", locking=True)
        client.put("b/a/f", b"free")
        client.configure("b", retention={"mode": "compliance", "days": 1})
        client.put("b/a/f", b"locked")
        client.delete("b/a/f")
        for step in ("begin", "switch", "finish"):
            tiger("keys", "rotate", step, "--cluster", tmp_path)
        masters[0].process.kill()
        marker, locked, free = client.versions("b/")
        assert client.version_page("b/", delimiter="/").prefixes == ["b/a/"]
        with pytest.raises(LockedError):
            client.delete(locked.address)
        assert client.get(free.address) == b"free"
        client.delete_many([marker.address, free.address])
        assert client.get("b/a/f") == b"locked"
        with Client(replace(cluster.connection, **old_key._asdict())) as outdated:
            eventually(lambda: is_refused(outdated), 10)


def is_refused(client):
    try:
        client.call("ping")
    except DeniedError:
        return True
    return False


def test_a_postgresql_catalogue_is_recovered(tmp_path, database, monkeypatch):
    monkeypatch.setenv("TIGER_CATALOGUE", database)
    files, recover = sample_files(20), ("recover", "small", "--dir", tmp_path)
    with quick_cluster(tmp_path) as cluster, cluster.client() as client:
        client.put_many(files)
        client.call("set_quota", prefix="q", limit_bytes=5)
        assert "a master is running" in tiger_error(*recover)
    with psycopg.connect(database) as connection:
        connection.execute("DELETE FROM files")
    result = tiger_json(*recover)
    assert result["newer_files"] == len(files)
    assert result["old_catalogue"] not in (None, result["based_on"]), "it has lost rows"
    with quick_cluster(tmp_path) as cluster, cluster.client() as client:
        assert client.get_many(files) == list(files.values())
        assert [quota["prefix"] for quota in client.call("quotas")] == ["q"]
    with psycopg.connect(database) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    assert tiger_json(*recover)["files"] == len(files)
