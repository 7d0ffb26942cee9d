"""Every call of the native client, of fsspec and of the command line."""

import re

import pytest

from tests.master.boundary.users import SECRET, refusal
from tests.support import tiger
from tiger import AsyncClient, Client
from tiger.cli import HELP
from tiger.client.filesystem import TigerFileSystem
from tiger.wire.versions import Retention


def calls_of(kind):
    return {name for name, one in vars(kind).items() if name[0] != "_" and callable(one)}


def test_the_native_client(users, target, tmp_path):
    """Bob even has what Alice's own lookup gave her."""
    bob, name, prefix = users.bob.client, target.name, target.prefix
    located, own = users.alice.client.locate(name), bob.stat("ali/own")
    bob._client._link.urls |= users.alice.client._client._link.urls
    files = name, located, target.old.address
    attempts = {
        "put": [(name, b"x"), (name, bytes(300_000))],
        "put_many": [({name: b"x"},)],
        "get": [(file,) for file in files],
        "get_many": [([file],) for file in files],
        "stream": [(file,) for file in files],
        "download": [(file, tmp_path / "out") for file in files],
        "copy": [*((file, "ali/stolen") for file in files), ("ali/own", name)],
        "locate": [(name,)],
        "locate_many": [([name],)],
        "prefetch": [([name],)],
        "stat": [(name,)],
        "page": [(prefix,)],
        "ls": [(prefix,)],
        "version_page": [(prefix,)],
        "versions": [(prefix,)],
        "as_of": [(prefix, 1e10)],
        "delete": [(name,), (target.old.address,)],
        "delete_many": [([name],), ([located.entry],)],
        "delete_each": [([name, target.old.address],)],
        "set_tags": [(name, {})],
        "set_retention": [(name, Retention("compliance", 1e10))],
        "set_hold": [(name, True)],
        "bucket": [("alice",)],
        "configure": [(target.bucket,)],
        "forget_bucket": [(target.bucket,)],
        "annotate": [(located.entry, {})],
        "status": [()],
        "migrate": [()],
        "backup": [(tmp_path / "out",)],
        "call": [("topology",)],
        "run": [("fsck",)],
    }
    asks_nothing = {"close", "pin"}  # a pin is sent later, and `test_wire` tries that
    assert attempts.keys() | {"compose"} | asks_nothing == calls_of(Client) == calls_of(AsyncClient)
    for method, tries in attempts.items():
        for arguments in tries:
            refusal(lambda: list(getattr(bob, method)(*arguments)))  # noqa: B023
    refusal(lambda: bob.compose("ali/stolen", [located.entry], etag=""))
    refusal(lambda: bob.compose(name, [own], etag=""))
    assert not list(tmp_path.iterdir())
    assert [entry.name for entry in bob.ls()] == ["ali/own", "shared/bob/own"]
    assert [one.entry.name for one in bob.versions()] == ["ali/own", "shared/bob/own"]


def test_fsspec(users, target, tmp_path):
    """Its other calls are fsspec's own, which are made of these."""
    bob, name = TigerFileSystem(users.bob.folder), target.name
    (local := tmp_path / "local").write_text("x")

    def write():
        with bob.open(name, "wb") as file:
            file.write(b"x")

    attempts = {
        "info": [(name,)],
        "ls": [(target.prefix,)],
        "modified": [(name,)],
        "cat_file": [(name,), (name, None, None, target.old.id)],
        "pipe_file": [(name, b"x")],
        "put_file": [(str(local), name)],
        "cp_file": [(name, "ali/stolen"), ("ali/own", name)],
        "rm_file": [(name,)],
        "rm": [(name,), ([name, name + "z"],)],
    }
    assert attempts.keys() == calls_of(TigerFileSystem)
    for method, tries in attempts.items():
        for arguments in tries:
            refusal(lambda: getattr(bob, method)(*arguments))  # noqa: B023
    refusal(lambda: bob.open(name))
    refusal(write)
    assert bob.find("") == bob.glob("**/own") == ["ali/own", "shared/bob/own"]
    assert bob.ls("shared", detail=False) == ["shared/bob"]
    assert not bob.exists(name) and bob.du("") == 6


COMMANDS = {
    "put": "{local} shared/alice/known",
    "get": "shared/alice/known {local}",
    "ls": "shared/alice/",
    "rm": "shared/alice/known",
    "bucket": "versioning alice on",
    "lock": "shared/alice/known --hold",
    "replay": "{trace}",
    "drain": "0",
    "node": "list",
    "volume": "list",
    "keys": "add admin",
    "backup": "{local}.db",
    **dict.fromkeys("status savings migrate policy wake quota fsck".split(), ""),  # noqa: SIM905
}
ON_A_SERVER = {"disks", "sensor", "recover", "extract", "catalogue"}
"""These work on a server's own files and devices."""


def test_every_command_is_tried_here():
    section = HELP[HELP.index("Store files") : HELP.index("Steer another")]
    assert set(re.findall(r"^  (\w+)", section, re.MULTILINE)) == COMMANDS.keys() | ON_A_SERVER


@pytest.mark.parametrize("target", [("shared", "alice/")], indirect=True, ids=[""])
@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_line(users, target, tmp_path, command):
    (local := tmp_path / "local").write_text("x")
    (trace := tmp_path / "t.csv").write_text(f"time_s,op,name,size_bytes\n0,write,{target.name},1")
    arguments = COMMANDS[command].format(local=local, trace=trace).split()
    done = tiger(command, *arguments, "--cluster", users.bob.folder, check=False)
    assert done.returncode and re.search("this key|only a key|cannot use|needs the", done.stderr)
    assert SECRET not in done.stdout + done.stderr and local.read_text() == "x"
