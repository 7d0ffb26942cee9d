"""Every method of the master and the datanodes, and every page, with messages made by hand."""

import asyncio
from base64 import b64encode
from functools import partial

import pytest

from master.service.dashboard.server import _PATHS
from tests.master.boundary.users import CONTENT, SECRET, call
from tests.master.s3.rig import send
from tiger import DeniedError
from tiger.client.multipart import UploadKey
from tiger.wire.blocks import seal
from tiger.wire.codec import PermittedBlob, with_errors
from tiger.wire.guard import RULES
from tiger.wire.messages import Copy, Label, Wanted, Written
from tiger.wire.methods import METHODS
from tiger.wire.scopes import BUCKETS, UPLOADS
from tiger.wire.versions import OLD, asking
from tiger.wire.web import Monitoring

NAME_NOTHING = {"ping": {}, "stalled": {}, "prefetch": {"places": []}}
NO_AVOIDING = {"avoid_places": [], "avoid_nodes": []}


def ask(users, key, method, **message):
    """At whichever server has the method."""
    for server in users.cluster.servers[:2]:
        reply = asyncio.run(call(key, server.url, method, **message))
        if "does not serve" not in str(reply):
            break
    return reply


def is_refused(reply):
    items = getattr(reply, "files", reply)
    found = with_errors(items) if isinstance(items, list) else [reply]
    return bool(found) and all(isinstance(one, DeniedError) for one in found)


def by_name(name, bucket, begun, own):
    joined = {"begun": begun, "etag": "", "metadata": {}, "if_version": None}
    listing = {"prefix": name, "after": "", "delimiter": "", "limit": 10}
    return [
        ("stat", {"names": [name]}),
        ("lookup", {"names": [name]}),
        ("page", listing),
        ("versions", listing | {"after_version": ""}),
        ("allocate", {"files": [Wanted(name, 1, 1)]} | NO_AVOIDING),
        ("begin", {"names": [name]}),
        ("delete", {"begun": begun, "files": [(name, None)], "bypass": True}),
        ("annotate", {"name": name, "version": 1, "metadata": {}}),
        ("amend", {"begun": begun, "name": name, "asked": asking(hold=True)}),
        ("amend", {"begun": begun, "name": name, "asked": asking(tags={})}),
        ("compose", joined | {"name": name, "sources": [own[:2]]}),
        ("compose", joined | {"name": "ali/stolen", "sources": [(name, 1)]}),
        ("bucket", {"bucket": "alice"}),
        ("configure", {"begun": begun, "bucket": bucket, "changes": {"rules": []}}),
        ("configure", {"begun": begun, "bucket": bucket, "changes": None}),
    ]


def reads(blob, place):
    span = {"blob": blob, "first_block": 0, "block_count": 1}
    return [
        ("read", {"wanted": [(place, blob)]}),
        ("download", span | {"place": place}),
        ("download", span | {"place": place, "cause": "repair"}),
        ("rebuild", span | {"size_bytes": len(CONTENT)}),
        ("rebuild_small", {"blobs": [(blob, len(CONTENT))]}),
    ]


def by_blob(blob, place, grants):
    ticket, label = grants.files[0].ticket, Label("ali/x", grants.begun, 0, 1, "", grants.now_s, {})
    copy = Copy(place, blob, blob, 1, 1, label)
    return [
        *reads(blob, place),
        ("suspect", {"place": place, "blob": blob}),
        ("write", {"copies": [copy], "frames": [seal(blob, b"x", 0)], "tickets": [ticket]}),
        ("upload", {"copy": copy, "ticket": ticket}),
        ("ticket", {"blob": blob, "part": 0}),
        ("commit", {"files": [Written(blob, [ticket.places], "", {})]}),
        *((method, {"blobs": [blob]}) for method in ("pin", "renew", "abandon")),
    ]


def test_every_method_with_a_rule_is_tried_here(users, target):
    attempts = by_name("", "", 0, ()) + by_blob(0, 0, target.grants)
    assert {method for method, _ in attempts} | NAME_NOTHING.keys() == RULES.keys()
    fields = Wanted.__struct_fields__
    assert fields[:1] + fields[4:] == ("name", "near", "begun", "if_version")
    assert Written.__struct_fields__ == ("blob", "synced", "etag", "metadata")


def test_every_other_method_is_refused_by_every_server(users):
    for method in METHODS.keys() - RULES.keys():
        for server in users.cluster.servers[:2]:
            assert is_refused(asyncio.run(call(users.bob.key, server.url, method))), method
    for method, message in NAME_NOTHING.items():
        assert ask(users, users.bob.key, method, **message) in (None, [])


def test_a_name_is_refused_in_the_same_words_whether_or_not_it_exists(users, target):
    bob, own = partial(ask, users, users.bob.key), users.bob.client.stat("ali/own")
    upload = UploadKey(target.name, target.upload_id)
    hidden = [target.old.address, upload.record_name, upload.part_name(1), BUCKETS + "alice"]
    for name in [target.name, *hidden, f"\0\0later/{target.name}", f"{OLD}\0{target.name}\0null"]:
        there, absent = (
            by_name(one, target.bucket, bob("begin")[0], own) for one in (name, name + "z")
        )
        for (method, message), (_, other) in zip(there, absent, strict=True):
            reply, control = bob(method, **message), bob(method, **other)
            assert is_refused(reply) and is_refused(control), (method, name, reply)
            assert SECRET not in repr(reply)
            if isinstance(reply, DeniedError):
                assert str(reply) == str(control).replace("z'", "'")


def test_a_blob_is_refused_with_no_permit_or_with_another_one(users, target):
    [[part], [mine]] = (
        users.alice.client.locate(target.name).parts,
        users.bob.client.locate("ali/own").parts,
    )
    leased = target.grants.files[0].parts[0]
    for method, message in reads(part.blob, part.places[0]):
        assert SECRET in repr(ask(users, users.alice.key, method, **message)), method
    hers = PermittedBlob.of(leased.blob, target.grants.permits[leased.blob])
    for blob, place in [(part.blob, part.places[0]), (hers, leased.places[0])]:
        for shown in (int(blob), blob, PermittedBlob.of(blob, mine.blob.permit)):
            for method, message in by_blob(shown, place, target.grants):
                assert is_refused(ask(users, users.bob.key, method, **message)), method


@pytest.mark.parametrize("delimiter", ["", "/", "\0", "e"])
def test_no_listing_or_cursor_strays(users, target, delimiter):
    """Alice's own listing shows that these pages would hold her names."""
    prefixes = ["", "a", "ali", "shared/", "shared/alice", "\0", "\0\0", "\0shared/", UPLOADS]
    prefixes += [BUCKETS, BUCKETS + "ali", OLD, OLD + "shared/"]
    seen = {"alice": "", "bob": ""}
    for who in seen:
        for prefix in prefixes:
            for after, limit in [("", 1000), ("", 1), (target.name, 2)]:
                page = {"prefix": prefix, "after": after, "delimiter": delimiter, "limit": limit}
                version = {"after_version": target.old.id if after else ""}
                for method, message in [("page", page), ("versions", page | version)]:
                    reply = ask(users, getattr(users, who).key, method, **message)
                    seen[who] += "" if isinstance(reply, DeniedError) else repr(reply)
    assert "alice" in seen["alice"] and "alice" not in seen["bob"] and "ali" in seen["bob"]
    assert SECRET not in seen["bob"]


def test_a_shared_bucket_shows_none_of_her_settings(users):
    assert SECRET in repr(users.alice.client.bucket("shared"))
    assert SECRET not in repr(settings := users.bob.client.bucket("shared"))
    assert settings.versioning == "enabled"


def test_no_page_shows_her(users):
    url = users.cluster.connection.master_url
    for key, status in [(users.bob.key, 401), (users.cluster.connection.credential, 200)]:
        headers = {"Authorization": f"Basic {b64encode(':'.join(key).encode()).decode()}"}
        assert {send(url + path, headers=headers)[0] for path in _PATHS} == {status}
    for server in users.cluster.servers:
        for path in Monitoring.PATHS:
            assert b"alice" not in send(server.url + path)[1]
