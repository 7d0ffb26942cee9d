"""One machine on its own folders, with real processes. Memory filesystems stand in for disks."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tomllib

import pytest

from datanode.format.local import LocalFilesystem
from datanode.machine import folders
from datanode.machine.parity import choose_parity
from datanode.machine.store import MachineStore
from datanode.service.folder import NodeFolder
from tests.cluster import QUICK, eventually, fsck, sample_files
from tests.hardware.machines import Loops
from tests.support import tiger, tiger_error, tiger_json
from tests.tiger.launcher.rig import cluster_up
from tiger import Client, ConflictError
from tiger.topology.places import index_of
from tiger.wire.identity import Identity

SETTINGS = [f"--set={key}={value}" for key, value in QUICK.items()]
FILES = sample_files(60)


def made(*paths):
    for path in paths:
        (path / "lost+found").mkdir(parents=True)
    return list(paths)


@pytest.fixture
def mount(tmp_path):
    with Loops(tmp_path) as mounts:
        yield lambda name, size="200m": mounts.attach(
            tmp_path / name, "-ttmpfs", f"-osize={size}", "tmpfs"
        )


def volumes_holding(client):
    located = client.locate_many(FILES)
    return [{index_of(place) for place in part.places} for file in located for part in file.parts]


def health(client):
    return {volume["index"]: volume["health"] for volume in client.status(fresh=True)["volumes"]}


def lacks_redundancy(client):
    return any("no redundancy" in alert for alert in client.status()["alerts"])


def assert_whole(client):
    eventually(lambda: set(health(client).values()) == {"ok"} and fsck(client)["ok"])
    assert fsck(client, verify=True)["ok"]
    assert client.get_many(FILES) == list(FILES.values())


def test_five_folders_survive_the_loss_of_one_and_take_a_blank_one(tmp_path):
    store, disks = tmp_path / "store", made(*(tmp_path / name for name in "abcde"))
    options = *SETTINGS, "--set=placement.policy=random", "--set=store.repair_after_s=1h"
    with cluster_up(store, "--disk", *disks, *options) as launcher, Client(store) as client:
        client.put_many(FILES)
        assert "no redundancy" in tiger("status", "--cluster", store).stdout
        assert all(len(held) == 2 for held in volumes_holding(client))
        assert set().union(*volumes_holding(client)) == {0, 1, 2, 3, 4}
        shutil.rmtree(disks[1])
        assert client.get_many(FILES) == list(FILES.values())
        made(disks[1])
        eventually(lambda: not fsck(client, verify=True)["ok"])
        tiger("volume", "replace", 0, 1, "--cluster", store)
        assert_whole(client)
    assert "no redundancy" in launcher.said

    (disks[3] / "volume.json").write_bytes(bytes(100))
    with cluster_up(store, "--disk", *disks) as launcher, Client(store) as client:
        assert client.get_many(FILES) == list(FILES.values())
        assert not fsck(client)["ok"]
    assert "volume.json is damaged" in launcher.said
    shutil.rmtree(disks[3])
    made(disks[3])
    with cluster_up(store, "--disk", *reversed(disks)), Client(store) as client:
        assert_whole(client)
        listed = tiger_json("volume", "list", "--cluster", store)["volumes"]
        assert [volume["path"] for volume in listed] == list(map(str, disks))


def test_one_disk_gains_copies_with_a_second_and_its_folders_never_hold_both(tmp_path, mount):
    store, first, second = tmp_path / "store", mount("first"), mount("second", "100m")
    a, b = made(first / "a", first / "b")
    with cluster_up(store, "--disk", a, *SETTINGS) as launcher, Client(store) as client:
        client.put_many(FILES)
        assert client.status()["copies"] == 1
        tiger("volume", "add", 0, "--path", b, "--cluster", store)
        eventually(lambda: volumes_holding(client) == [{0, 1}] * len(FILES))
        assert lacks_redundancy(client)
    assert "no redundancy" in launcher.said
    with cluster_up(store, "--disk", second) as launcher, Client(store) as client:
        assert client.status()["volumes"][2]["capacity_bytes"] == 100 * 2**20
        eventually(lambda: all(2 in held and len(held) == 2 for held in volumes_holding(client)))
        assert_whole(client)
        assert not lacks_redundancy(client)
    assert "no redundancy" not in launcher.said


@pytest.mark.parametrize(
    ("sizes", "copies", "chosen"),
    [
        ([4, 4], 2, "None"),
        ([4] * 3, 2, "2+1"),
        ([4] * 5, 2, "4+1"),
        ([4] * 6, 2, "4+2"),
        ([4] * 24, 2, "8+2"),
        ([4] * 3, 3, "None"),
        ([4] * 4, 3, "2+2"),
        ([4] * 12, 4, "8+3"),
        ([8, 8, 8, 1], 2, "2+1"),
        ([16, 4, 4, 4], 2, "None"),
        ([12, 12, *[4] * 6], 2, "3+1"),
    ],
)
def test_the_parity_suits_the_disks(sizes, copies, chosen):
    assert str(choose_parity(sizes, copies)) == chosen


def test_parity_is_chosen_rebuilt_in_place_and_found_again(tmp_path, mount):
    store, disks = tmp_path / "store", [mount(name) for name in "abc"]

    def parity():
        return tomllib.loads((store / "machine.toml").read_text())["service"].get("parity")

    options = "--disk", *disks, *SETTINGS, "--set=store.code_after_s=0"
    with cluster_up(store, *options) as launcher, Client(store) as client:
        client.put_many(FILES)
        client.migrate()
        assert client.status()["coded_bytes"] > 0
    assert "chose parity 2+1 for 3 separate disks" in launcher.said and parity() == "2+1"
    for file in disks[1].iterdir():
        file.unlink()
    with cluster_up(store, "--disk", disks[1]), Client(store) as client:
        assert_whole(client)
        assert "parity" in tiger_error("volume", "retire", 0, 2, "--cluster", store)
    with cluster_up(store, "--disk", fourth := mount("d")) as launcher:
        pass
    assert "service.parity=3+1" in launcher.said and parity() == "2+1"
    shutil.rmtree(store)
    tiger("cluster", "init", "--dir", store, "--disk", *disks, fourth)
    assert parity() == "2+1" and tiger_json("recover", "--dir", store)["files"] == len(FILES)
    with cluster_up(store, *SETTINGS, "--set=service.parity=none"), Client(store) as client:
        eventually(lambda: all(len(held) == 2 for held in volumes_holding(client)))
        assert_whole(client)


def test_an_explicit_setting_wins(tmp_path, mount):
    disks = [mount(name) for name in "abcd"]
    for at, (setting, parity) in enumerate(
        [
            ({"service.parity": "none"}, None),
            ({"service.copies": 1}, None),
            ({"service.copies": 3}, "2+2"),
        ]
    ):
        assert MachineStore(tmp_path / str(at), disks, setting).site.spec.service.parity == parity


def test_a_missing_mount_stays_empty_and_a_moved_one_is_followed(tmp_path, mount):
    store, disks = tmp_path / "store", [mount("a"), mount("b")]
    (unmounted,) = made(tmp_path / "c")
    assert "mount its disk" in tiger_error(
        "cluster", "up", "--dir", store, "--disk", *disks, unmounted
    )
    assert not store.exists()
    with cluster_up(store, "--disk", *disks, *SETTINGS), Client(store) as client:
        client.put_many(FILES)
    moved = mount("moved")
    shutil.copytree(disks[1], moved, dirs_exist_ok=True)
    subprocess.run(["umount", disks[1]], check=True)
    with cluster_up(store, "--disk", *disks) as launcher, Client(store) as client:
        assert health(client)[1] != "ok"
        assert client.get_many(FILES) == list(FILES.values())
        assert "mount its disk" in tiger_error("volume", "replace", 0, 1, "--cluster", store)
    assert "mount its disk" in launcher.said and not any(disks[1].iterdir())
    with cluster_up(store, "--disk", moved), Client(store) as client:
        assert_whole(client)
        assert len(health(client)) == 2


def test_the_disks_alone_bring_every_file_back(tmp_path):
    store, disks = tmp_path / "store", made(*(tmp_path / name for name in "abc"))
    with cluster_up(store, "--disk", *disks, *SETTINGS), Client(store) as client:
        client.put_many(FILES)
    shutil.rmtree(store)
    tiger("extract", *disks, tmp_path / "out")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == FILES
    assert "tiger recover" in tiger_error("cluster", "up", "--dir", store, "--disk", *disks)
    tiger("cluster", "init", "--dir", store, "--disk", *reversed(disks))
    assert "tiger recover" in tiger_error("cluster", "up", "--dir", store)
    assert tiger_json("recover", "--dir", store)["files"] == len(FILES)
    with cluster_up(store, *SETTINGS), Client(store) as client:
        assert_whole(client)


def test_it_keeps_settings_tells_systemd_and_restarts_a_dead_server(tmp_path, monkeypatch):
    store, disks = tmp_path / "store", made(tmp_path / "a", tmp_path / "b")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0tiger-test-{os.getpid()}")
        manager.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@tiger-test-{os.getpid()}")
        options = "--disk", *disks, *SETTINGS, "--set", "power.idle_timeout_s=5m"
        with cluster_up(store, *options) as launcher, Client(store, patience_s=60) as client:
            assert manager.recv(100) == b"READY=1"
            client.put_many(FILES)
            datanode = json.loads((store / "cluster.json").read_text())["processes"][1]
            os.kill(datanode["pid"], signal.SIGKILL)
            assert client.get_many(FILES) == list(FILES.values())
    assert "the datanode was killed by signal 9" in launcher.said
    text = (store / "machine.toml").read_text()
    assert tomllib.loads(text)["power"] == {"control": "off", "idle_timeout_s": "5m"}
    assert text.startswith("# This machine's settings")


def test_bad_folders_are_refused_and_nothing_is_made(tmp_path):
    store, (blank, used) = tmp_path / "store", made(tmp_path / "blank", tmp_path / "used")
    (used / "photo.jpg").touch()
    for options, message in [
        ([], "--disk"),
        (["small", "--disk", blank], "not both"),
        (["--disk", blank, tmp_path / "absent"], "is its disk mounted?"),
        (["--disk", blank, used], "not blank"),
        (["--disk", blank, f"{blank}/"], "twice"),
        (["--disk", blank, blank / "lost+found"], "is inside"),
        (["--disk", tmp_path], "is inside"),
    ]:
        assert message in tiger_error("cluster", "up", "--dir", store, *options)
        assert not store.exists()


def test_a_place_in_fstab_needs_its_disk(tmp_path, monkeypatch):
    (disk,) = made(tmp_path / "my disk" / "tiger")
    monkeypatch.setattr(folders, "FSTAB", tmp_path / "fstab")
    line = f"UUID=1 {tmp_path}/my\\040disk ext4 nofail 0 2\n"
    folders.FSTAB.write_text(f"/dev/sda1 / ext4 defaults 0 1\n# {line}")
    folders.check_new(tmp_path / "store", disk, [])
    folders.FSTAB.write_text(line)
    with pytest.raises(ConflictError, match=r"nothing is mounted on .*my disk;"):
        folders.check_new(tmp_path / "store", disk, [])
    (disk / "not-a-mount").touch()
    folders.check_new(tmp_path / "store", disk, [])


def test_a_replaced_disk_never_takes_the_link_of_its_successor_that_is_away(tmp_path):
    store, (old, new) = tmp_path / "store", made(tmp_path / "old", tmp_path / "new")
    MachineStore(store, [old], {})._prepare_folder()
    node = NodeFolder(LocalFilesystem(), store, Identity.load(store).cluster_id, folders.NODE)
    node.state_path.mkdir()
    for disk in (old, new):
        node.link(0, disk)
        node.initialise(0)
    moved, said = new.rename(tmp_path / "moved"), []
    MachineStore(store, [old], {}, say=said.append)._prepare_folder()
    assert folders.linked_paths(store) == {0: new} and "is not used" in said[0]
    MachineStore(store, [old, moved], {})._prepare_folder()
    assert folders.linked_paths(store) == {0: moved}
