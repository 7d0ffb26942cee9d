"""Versions, locks and rules from the command line, on a real cluster."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import fsspec
import pytest

from tests.cluster import eventually, quick_cluster, sample_files
from tests.support import tiger, tiger_error, tiger_json
from tiger import Client, InputError, LockedError, Retention, Rule, TigerError
from tiger.cli.options import parse_time_s
from tiger.units import DAY_S, HOUR_S
from tiger.wire.connection import Connection


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with quick_cluster(folder, {"store.audit_period_s": 0.5}), pytest.MonkeyPatch.context() as env:
        env.setenv("TIGER_CLUSTER", str(folder))
        yield folder


@pytest.fixture(scope="module")
def client(cluster):
    with Client(cluster) as client:
        yield client


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def versions(prefix):
    return tiger_json("ls", "--versions", prefix)["files"]


def test_a_folder_is_restored_after_a_stolen_write_key_has_done_its_worst(client, tmp_path):
    tiger("bucket", "lock", "backup", "--for", "30d")
    client.put("backup/docs/sub/f0", b"outdated")
    files = sample_files(20, prefix="sub/f")
    client.put_many({f"backup/docs/{name}": data for name, data in files.items()})
    client.set_hold("backup/docs/sub/f1", True)
    before = datetime.now(UTC).isoformat()

    key = client.call("add_key", role="write", label="stolen")
    with Client(replace(Connection.find(None), **key._asdict())) as thief:
        attempts = [
            lambda: thief.configure("backup", versioning="suspended"),
            lambda: thief.configure("backup", retention=None),
            lambda: thief.configure("backup", rules=[Rule(old_days=1e-9, expire_days=1e-9)]),
            lambda: thief.put_many({entry.name: b"ransom" for entry in thief.ls("backup/")}),
            lambda: thief.put("backup/docs/READ ME", b"pay"),
            lambda: thief.delete_many(list(thief.ls("backup/"))),
            lambda: thief.forget_bucket("backup"),
        ]
        for version in (one for one in thief.versions("backup/") if not one.is_marker):
            for weaken in (None, Retention("governance", time.time() + 1)):
                with pytest.raises(LockedError):
                    thief.set_retention(version.address, weaken, bypass_governance=True)
        with pytest.raises(LockedError):
            thief.set_hold("backup/docs/sub/f1", False)
        for attempt in attempts:
            with suppress(TigerError):
                attempt()
        time.sleep(1.5)  # for the rule to run
        assert list(thief.ls("backup/")) == []
        everything = [one.address for one in thief.versions("backup/")]
        thief.delete_each(everything, bypass_governance=True)
    client.call("revoke_key", access_key=key.access_key)

    tiger("get", "-r", "--at", before, "backup/docs", tmp_path)
    assert tree(tmp_path) == files


def test_versions_are_listed_fetched_and_destroyed(client, tmp_path):
    assert "has none" in tiger_error("get", "-r", "--at", "1h", "notes", tmp_path)
    client.put("notes/a", b"first")
    tiger("bucket", "versioning", "notes/", "on")
    client.put_many({"notes/a": b"second", "notes/ab": b"other"})
    tiger("rm", "notes/a")
    marker, second, first, _ = found = versions("notes/")
    assert [one["is_marker"] for one in found] == [True, False, False, False]
    assert f"{marker['version_id']}  latest  notes/a" in tiger("ls", "--versions", "notes/").stdout
    tiger("get", "notes/a", tmp_path, "--version", first["version_id"])
    assert tree(tmp_path) == {"a": b"first"}
    assert "no version" in tiger_error("get", "notes/a", "-", "--at", "1h")
    assert "not a version's id" in tiger_error("get", "notes/a", "-", "--version", "2")
    files = fsspec.filesystem("tiger")
    assert files.cat_file("notes/a", version_id="null") == b"first"
    with files.open("notes/a", version_id=second["version_id"]) as file:
        assert file.read() == b"second"
    tiger("rm", "notes/a", "--version", marker["version_id"])
    assert client.get("notes/a") == b"second"
    assert tiger_json("rm", "notes/a", "--versions")["files"] == 2
    files.rm("notes", recursive=True)
    assert [one["name"] for one in versions("notes")] == ["notes/ab"] * 2


def test_a_rule_and_rm_pass_over_what_is_locked(client):
    tiger("bucket", "lock", "logs")
    client.put_many({"logs/held/a": b"1", "logs/retained": b"2", "logs/free": b"3"})
    tiger("lock", "-r", "logs/held", "--hold")
    tiger("lock", "logs/retained", "--for", "1d")
    shown = tiger("bucket", "expire", "logs", "--files", "0.1s", "--old", "0.1s").stdout
    assert "Rule rule1: files go after" in shown
    eventually(lambda: len(list(client.versions("logs/"))) == 4 and not list(client.ls("logs/")))
    assert tiger_json("bucket", "remove-rule", "logs", "rule1")["rules"] == []
    assert "locked for governance" in tiger_error("rm", "--versions", "logs/retained")
    assert "legal hold" in tiger_error("rm", "-r", "--versions", "--bypass-governance", "logs")
    assert [(one["name"], one["hold"]) for one in versions("logs/")] == [("logs/held/a", True)]


def test_a_time_is_utc_or_so_long_ago():
    for text in ("1970-01-02", " 1970-01-02 00:00 UTC", "1970-01-02t02:00+02:00"):
        assert parse_time_s(text) == DAY_S
    for text in ("1h", "60 min ago"):
        assert parse_time_s(text) == pytest.approx(time.time() - HOUR_S, abs=60)
    for text in ("", "3600", "01/02/2027", "2027-02-30"):
        with pytest.raises(InputError, match="a time such as"):
            parse_time_s(text)


@pytest.mark.parametrize(
    "words", ["bucket expire b --files 30", "bucket expire b --old 6m", "lock b/a --for 365"]
)
def test_a_lifetime_that_may_mean_days_or_months_is_refused(words):
    assert "needs a plain unit" in tiger_error(*words.split())
