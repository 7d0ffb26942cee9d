"""What a scoped key can do within its own names. `test_boundary` tries the others."""

import asyncio
import pickle
import random
from dataclasses import replace

import pytest

from tests.cluster import quick_cluster, sample_files
from tests.support import tiger, tiger_error, tiger_json
from tiger import Client, ConflictError, DeniedError, FullError
from tiger.client.multipart import UploadKey
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.codec import pack
from tiger.wire.methods import METHODS, Method
from tiger.wire.scopes import UPLOADS, Scope
from tiger.wire.service import Service
from tiger.wire.versions import address


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with quick_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def client_for(cluster, *options):
    key = tiger_json("keys", "add", *options, "--cluster", cluster.folder)
    return Client(replace(cluster.connection, **key))


def test_a_scoped_key_does_everything_with_its_own_files(cluster):
    files = sample_files(12, prefix="own/")
    with client_for(cluster, "write", "--bucket", "own") as client:
        client.put_many(files)
        assert client.get_many(files) == list(files.values())
        located = pickle.loads(pickle.dumps(client.locate("own/5")))
        with client.pin(located):
            client.delete("own/5")
            assert client.get(located, 5, 600_000) == files["own/5"][5:600_005]
        client.prefetch(["own/4"])
        joined = client.compose(
            "own/j", [client.stat("own/3"), client.copy("own/4", "own/c")], etag="e"
        )
        client.annotate(joined, {"k": "v"})
        assert client.get("own/j") == files["own/3"] + files["own/4"]
        client.delete_many(client.ls())
        assert not list(client.ls("own/"))


@pytest.mark.parametrize("if_version", [None, 0])
def test_a_key_that_cannot_delete_replaces_no_null_version_behind_a_marker(cluster, if_version):
    bucket = f"null-{if_version}"
    name = f"{bucket}/f"
    with cluster.client() as admin, client_for(cluster, "write", "--no-delete") as client:
        admin.put(name, b"old")
        admin.configure(bucket, versioning="enabled")
        admin.delete(name)
        admin.configure(bucket, versioning="suspended")
        part = client.put(UploadKey(name, "id").part_name(1), b"new")
        with pytest.raises((ConflictError, DeniedError)):
            client.put(name, b"new", if_version=if_version)
        with pytest.raises(DeniedError):
            client.compose(name, [part], etag="e", if_version=if_version)
        assert admin.get(address(name, "null")) == b"old"


def test_a_key_that_cannot_delete_only_adds(cluster):
    options = "--bucket", "kept", "--no-delete", "--may-delete", "kept/locks/"
    with client_for(cluster, "write", *options) as client:
        old, lock = client.put("kept/a", b"old"), client.put("kept/locks/1", b"lock")
        for attempt in [
            lambda: client.put("kept/a", b"new"),
            lambda: client.put("kept/a", bytes(300_000)),
            lambda: client.put("kept/a", b"new", if_version=old.version),
            lambda: client.copy("kept/locks/1", "kept/a"),
            lambda: client.delete("kept/a"),
            lambda: client.delete_many([old]),
            lambda: client.annotate(old, {"k": "v"}),
            lambda: client.compose("kept/b", [old], etag=""),
            lambda: client.compose("kept/a", [lock], etag=""),
        ]:
            with pytest.raises(DeniedError, match="cannot delete or change 'kept/a'"):
                attempt()
        with pytest.raises(ConflictError):
            client.put("kept/a", b"new", if_version=0)
        assert (client.stat("kept/a"), client.get("kept/a")) == (old, b"old")
        client.put("kept/locks/1", b"again")
        client.delete("kept/locks/1")


def test_an_upload_begun_while_a_name_was_free_cannot_overwrite_it(cluster):
    with client_for(cluster, "write", "--no-delete") as client, cluster.client() as owner:

        async def slowly():
            yield bytes(300_000)
            await asyncio.to_thread(owner.put, "raced", b"theirs")
            yield bytes(300_000)

        with pytest.raises(ConflictError):
            client.put("raced", slowly(), size_bytes=600_000)
        assert owner.get("raced") == b"theirs"


def test_pages_are_those_of_a_store_that_holds_nothing_else(cluster):
    rng, prefixes = random.Random(1), ["p/a/", "p/b/a", "p/bb", "q/"]
    names = {"p/" + "".join(rng.choices("ab/", k=rng.randint(1, 5))) for _ in range(150)}
    mine = sorted(name for name in names if name.startswith(tuple(prefixes)))
    with cluster.client() as owner:
        owner.put_many(dict.fromkeys(names, b""))
    with client_for(cluster, "read", *(f"--bucket={one}" for one in prefixes)) as client:
        for prefix in ("", "p", "p/", "p/b", "p/b/", "p/a/b"):
            for delimiter, limit in [("", 7), ("/", 1), ("/", 1000), ("b", 2)]:
                cuts = [(n, n.find(delimiter, len(prefix)) if delimiter else -1) for n in mine]
                expected = {
                    n[: cut + 1] if cut >= 0 else n for n, cut in cuts if n.startswith(prefix)
                }
                found, after = [], ""
                while after is not None:
                    page = client.page(prefix, after=after, delimiter=delimiter, limit=limit)
                    found += sorted([entry.name for entry in page.entries] + page.prefixes)
                    after = page.after
                assert found == sorted(expected)


def test_a_refusal_for_room_tells_nothing_of_others(cluster):
    with cluster.client() as owner, client_for(cluster, "write", "--bucket", "full/me/") as client:
        owner.put("full/theirs", bytes(777))
        owner.call("set_quota", prefix="full/", limit_bytes=1000)
        with pytest.raises(FullError, match=r"^\D*quota\D*$"):
            client.put("full/me/x", bytes(500))
        with pytest.raises(DeniedError, match="is empty"):
            client.put(f"{UPLOADS}full/me/x", bytes(500))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("admin --bucket b", "admin key cannot be limited"),
        ("read --no-delete", "deletes nothing anyway"),
        ("write --bucket=", "is not one BUCKET"),
        ("write --bucket b/*", "no wildcards"),
        ("write --bucket a,b", "is not one BUCKET"),
        ("write --bucket b --may-delete b/x", "give both"),
        ("write --bucket b --no-delete --may-delete c/x", "is outside"),
        ("write --bucket " + "b" * 600, "at most 600 bytes"),
    ],
)
def test_a_scope_that_makes_no_sense_is_refused(cluster, options, message):
    assert message in tiger_error("keys", "add", *options.split(), "--cluster", cluster.folder)


def test_the_list_of_keys_shows_their_reach(cluster):
    options = "--bucket", "s3://é", "--no-delete", "--may-delete", "é/l/"
    key = tiger_json("keys", "add", "write", *options, "--cluster", cluster.folder)["access_key"]
    tiger("keys", "revoke", key, "--cluster", cluster.folder)
    listed = tiger_json("keys", "list", "--cluster", cluster.folder)["keys"][-1]
    assert (listed["role"], listed["prefixes"], listed["deletable"]) == (
        "revoked",
        ["é/"],
        ["é/l/"],
    )


def test_a_scope_cannot_be_edited_or_dropped():
    gate = Gate("secret")
    key = gate.issue(Role.WRITE, Scope.of(["a/"], []))
    assert gate.check(key, Role.WRITE).scope == (("a/",), ())
    head = key.access_key[:20]
    for forged in (head, "TG" + head[2:], head + Scope.of([""], [""]).encode(), head + "é"):
        with pytest.raises(DeniedError):
            gate.check(Credential(forged, key.secret_key), Role.READ)


def test_a_method_or_key_that_is_added_later_is_refused():
    gate = Gate("secret")
    service, key = Service(gate), gate.issue(Role.WRITE, Scope.of(["a/"], ["a/"]))

    async def handler(*_):
        return "ran"

    async def call(method, **message):
        with service.admit(key, method):
            return await service.handle(method, pack(message), None)

    grown = METHODS["begin"]._replace(keys=METHODS["begin"].keys | {"also": (str, "")})
    service.bind({"new": handler, "begin": handler}, {"new": Method(Role.READ), "begin": grown})
    assert asyncio.run(call("begin", names=["a/x"])) == "ran"
    for attempt in (call("new"), call("begin", also="b/x")):
        with pytest.raises(DeniedError, match="cannot use"):
            asyncio.run(attempt)
