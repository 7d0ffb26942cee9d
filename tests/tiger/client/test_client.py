import asyncio
import hashlib
import random
import signal
import subprocess
import sys

import pytest

from tests.cluster import eventually, quick_cluster, sample_files, used_bytes
from tests.support import tiger, tiger_error, tiger_json
from tiger import AsyncClient, ConflictError, FullError, InputError, NotFoundError


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    overrides = {"disks.nearline.capacity_bytes": 8_000_000}
    with quick_cluster(tmp_path_factory.mktemp("cluster"), overrides) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.client() as client:
        yield client
        client.delete_many(client.ls())
        eventually(lambda: used_bytes(client) == 0)


async def chunks(data, size=70_001):
    for start in range(0, len(data), size):
        yield data[start : start + size]


def test_files_read_back_singly_and_in_batches(client):
    files = sample_files(1200)
    entries = client.put_many(files)
    assert [entry.etag for entry in entries] == [hashlib.md5(d).hexdigest() for d in files.values()]
    assert client.get_many(files) == list(files.values())
    assert [client.get(f"f{n}") for n in range(7)] == list(files.values())[:7]
    assert [entry.name for entry in client.ls()] == sorted(files)
    assert client.status()["files"] == 1200


def test_a_file_larger_than_a_volume_spans_several_and_any_range_reads_back(client):
    rng = random.Random(1)
    data = rng.randbytes(20_000_000)
    client.put("large", data)
    assert len(client.locate("large").parts) == 3
    edge = client.locate("large").parts[0].size_bytes
    ranges = [(0, None), (edge - 1, 2), (edge, 1), (len(data) - 1, 9), (len(data) + 1, 1), (5, 0)]
    for offset, length in ranges + [
        (rng.randrange(len(data)), rng.randrange(2**20)) for _ in range(20)
    ]:
        assert client.get("large", offset, length) == data[offset:][:length]


def test_copies_are_in_separate_racks(client):
    files = sample_files(50)
    client.put_many(files)
    for located in client.locate_many(files):
        racks = [(place >> 20) // 2 for place in located.parts[0].places]
        assert len(set(racks)) == len(racks) == 2


def test_a_full_cluster_refuses_by_name_and_loses_nothing(client):
    client.put("kept", b"kept")
    with pytest.raises(FullError, match=r"the cluster is full: 'huge' needs 2 x 200 MB"):
        client.put("huge", b"x", model_bytes=200_000_000)
    assert [entry.name for entry in client.ls()] == ["kept"]


@pytest.mark.parametrize("size", [100, 600_000])
@pytest.mark.parametrize("stated", [-1, 1])
def test_a_stream_of_the_wrong_length_stores_nothing(client, size, stated):
    client.put("name", b"old")
    with pytest.raises(InputError, match="stated size"):
        client.put("name", chunks(bytes(size)), size_bytes=size + stated)
    assert client.get("name") == b"old"


def test_conditional_writes(client):
    first = client.put("name", b"1", if_version=0)
    with pytest.raises(ConflictError, match="already exists"):
        client.put("name", b"2", if_version=0)
    client.put("name", b"3", if_version=first.version)
    with pytest.raises(ConflictError, match="has changed"):
        client.put("name", b"4", if_version=first.version)
    client.delete_many([first])
    assert client.get("name") == b"3"


def test_listing_by_folder_pages_through_everything_once(client):
    names = ["a", "a/1", "a/2/x", "a/2/y", "a0", "b/1", "b/2", "c", "é/1", "\0hidden"]
    client.put_many(dict.fromkeys(names, b""))
    for limit in (1, 2, 1000):
        seen, after = [], ""
        while after is not None:
            entries, prefixes, after = client.page(after=after, delimiter="/", limit=limit)
            seen += sorted([entry.name for entry in entries] + prefixes)
        assert seen == ["a", "a/", "a0", "b/", "c", "é/"]
    assert client.page("a/", delimiter="/").prefixes == ["a/2/"]
    client.delete("\0hidden")


def test_compose_and_annotate_move_no_bytes(client):
    first = client.put("p1", b"ab")
    second = client.put("p2", b"cd", near="p1")
    whole = client.compose("whole", [first, second], etag="x-2")
    assert (
        client.annotate(whole, {"k": "v"}).metadata == client.stat("whole").metadata == {"k": "v"}
    )
    assert client.get("whole") == b"abcd"
    one, other = client.locate("whole").parts
    assert set(one.places) == set(other.places)
    with pytest.raises(NotFoundError, match="p1"):
        client.stat("p1")


async def test_concurrent_calls_each_get_their_own_result(cluster, client):
    files = sample_files(300)
    async with AsyncClient(cluster.folder) as other:
        await asyncio.gather(*(other.put(name, data) for name, data in files.items()))
        got = await asyncio.gather(*map(other.get, [*files, "absent", ""]), return_exceptions=True)
    assert got[:-2] == list(files.values())
    assert [type(error) for error in got[-2:]] == [NotFoundError, InputError]


def test_quota(client, cluster):
    client.put("q/a", bytes(600))
    tiger("quota", "q/", "1kB", "--cluster", cluster.folder)
    with pytest.raises(FullError, match="quota of 1 kB on 'q/'"):
        client.put("q/b", bytes(500))
    client.put("q/a", bytes(1000))
    client.put("other", bytes(5000))
    assert client.call("quotas")[0]["used_bytes"] == 1000
    client.call("set_quota", prefix="q/", limit_bytes=None)
    client.put("q/b", bytes(500))


def test_commands_round_trip_a_tree(client, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TIGER_CLUSTER", str(cluster.folder))
    files = sample_files(8, prefix="sub dir/é")
    (tmp_path / "in" / "sub dir").mkdir(parents=True)
    for name, data in files.items():
        (tmp_path / "in" / name).write_bytes(data)
    assert tiger_json("put", "-r", tmp_path / "in", "tree")["files"] == 8
    tiger("put", "-", "tree2", input="piped")
    tiger("get", "-r", "tree", tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_bytes() for name in files} == files
    assert tiger("get", "tree2", "-").stdout == "piped"
    tiger("rm", "-r", "tree")
    assert tiger("ls").stdout == "tree2\n"
    assert "there is no file 'tree/x'" in tiger_error("get", "tree/x", tmp_path / "x")
    assert "node5" in tiger("status").stdout


@pytest.mark.parametrize("odd", ["t/dir/", "t/f/under"])
def test_get_passes_over_no_file_that_it_cannot_save(client, cluster, tmp_path, odd):
    client.put_many({"t/f": b"1", "t/marker/": b"", odd: b"data"})
    command = "get", "-r", "t", tmp_path / "out", "--cluster", cluster.folder
    assert ("'dir/'" if odd == "t/dir/" else "'t/f'") in tiger_error(*command)
    client.delete(odd)
    assert tiger_json(*command)["files"] == 1


def test_a_put_that_is_terminated_gives_its_room_back(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(14 * 10**9)
    with quick_cluster(tmp_path / "c", {"store.upload_lease_s": 3600}) as cluster:
        command = "put", tmp_path / "sparse", "big", "--cluster", cluster.folder

        def partials():
            return list(cluster.folder.glob("nodes/*/volumes/*/*.partial"))

        for _ in range(2):  # there is room for only one
            with subprocess.Popen([sys.executable, "-m", "tiger", *command]) as put:
                eventually(lambda: partials() or put.poll() is not None)
                put.terminate()
            assert put.returncode == 128 + signal.SIGTERM
            eventually(lambda: not partials())


def test_a_put_that_is_terminated_while_it_reads_a_pipe_leaves_no_file(tmp_path):
    command = sys.executable, "-m", "tiger", "put", "-", "name"
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"TMPDIR": tmp_path}) as put:
        put.stdin.write(bytes(2**22))  # more than a pipe holds
        put.stdin.flush()
        put.terminate()
        assert put.wait() == -signal.SIGTERM
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["t/../escaped", "t//etc/escaped", "t/link/escaped"])
def test_no_name_leaves_the_target_of_get(client, cluster, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    client.put(name, b"x")
    assert repr(name[2:]) in tiger_error(
        "get", "-r", "t", tmp_path / "out", "--cluster", cluster.folder
    )
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_client_that_is_left_open_closes_quietly_at_exit(cluster):
    code = f"import tiger; client = tiger.Client({str(cluster.folder)!r}); client.status()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
