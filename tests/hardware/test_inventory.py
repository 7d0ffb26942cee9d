"""Each volume's disks, found from its mount or checked against the site's table."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from datanode.power.drives import NodeDrives
from datanode.power.drives.draft import draft
from datanode.power.drives.drive import Drive
from tests.cluster import quick_cluster
from tests.hardware.fakes import entry
from tests.hardware.machines import VOLUMES
from tests.support import tiger, tiger_error, tiger_json
from tiger.errors import InputError, TigerError
from tiger.tables.site import PRESETS, load_site

STATE = Path(VOLUMES).with_name("state")


@pytest.fixture
def machine(tree):
    """A system on sda, and hard disks from sdb to sdh."""
    tree.mount("/", tree.partition(tree.disk("sda"), 2), source="/dev/root")
    for letter in "bcdefgh":
        tree.disk(f"sd{letter}", "SEAGATE" if letter == "c" else "ATA")
    return tree


def drafted(tree):
    text = draft(Path("/var/lib/tiger"), "node0", tree.root)
    volumes = tomllib.loads(text).get("power", {}).get("volumes", [])
    return {entry["volume"]: entry["devices"] for entry in volumes}


def node(tree, *devices, control="on"):
    """With `devices`, the site has a table that gives them to volume 0."""
    settings = {"power.control": control}
    if devices:
        table = [{"host": "node0", "volume": 0, "devices": devices, "type": "sat"}]
        settings |= {"power.volumes": table}
    if len(devices) > 1:
        settings |= {"nodes.0.layout": "raid1", "nodes.0.disks_per_volume": len(devices)}
    state = tree.root / STATE.relative_to("/")
    state.mkdir(parents=True, exist_ok=True)
    return NodeDrives(load_site("small", settings).spec, "node0", state, root=tree.root)


def volume(tree, drives, index=0):
    return drives.add_volume(index, 0, tree.root / VOLUMES[1:] / str(index))


def test_the_draft_numbers_volumes_by_their_folders(machine):
    machine.link("dev/disk/by-id/ata-Big_1", "../../sdb")
    machine.link("dev/disk/by-id/wwn-0x5001", "../../sdb")
    machine.mount("/srv/unrelated", "sdg")
    machine.mount(f"{VOLUMES}/10", "sdb")
    machine.mount(f"{VOLUMES}/0", machine.stack("dm-0", ["sdd", "sde"]))
    machine.mount("/mnt/z z", machine.stack("dm-1", ["sdf", "sdh"], "mpath-35"))
    machine.link(f"{VOLUMES[1:]}/2", "/mnt/z z")
    (machine.root / VOLUMES[1:] / "1").mkdir()
    assert drafted(machine) == {
        0: ["/dev/sdd", "/dev/sde"],
        2: ["/dev/sdf"],
        10: ["/dev/disk/by-id/wwn-0x5001"],
    }
    assert "# Volume 1 is left out: it is on the root" in draft(STATE.parent, "a", machine.root)


@pytest.mark.parametrize("system", ["zfs", "btrfs"])
def test_no_disk_of_a_mirrored_root_may_sleep(tree, system):
    halves = [tree.partition(tree.disk(name), 1) for name in ("sda", "sdb")]
    if system == "zfs":
        tree.zfs_pool("rpool", halves)
        tree.mount("/", kind="zfs", source="rpool/ROOT")
    else:
        tree.btrfs("/", halves)
    tree.mount(f"{VOLUMES}/0", tree.partition("sdb", 2))
    tree.mount(f"{VOLUMES}/1", tree.disk("sdc"))
    listed = tiger_json("disks", "--draft", "--root", tree.root)
    assert [disk["may_sleep"] for disk in listed["disks"]] == [False, False, True]
    assert drafted(tree) == {1: ["/dev/sdc"]}
    assert volume(tree, node(tree, "/dev/sdb")).why_awake == "/dev/sdb also holds /"


async def test_only_a_volume_with_hard_disks_of_its_own_may_sleep(machine):
    machine.mount(f"{VOLUMES}/0", "sdc")
    machine.mount(f"{VOLUMES}/1", machine.partition("sdb", 1))
    machine.mount("/srv/other", machine.partition("sdb", 2))
    machine.mount(f"{VOLUMES}/2", machine.partition("sdd", 1))
    machine.write("proc/swaps", f"/dev/{machine.partition('sdd', 2)} partition 1 0 -2")
    machine.mount("/mnt/both", "sde")
    machine.link(f"{VOLUMES[1:]}/3", "/mnt/both/a")
    machine.link(f"{VOLUMES[1:]}/4", "/mnt/both/b")
    machine.mount(f"{VOLUMES}/5", machine.disk("sdi", rotates=0))
    machine.mount(f"{VOLUMES}/6", machine.disk("sdj", "LIO-ORG", bus="platform/session1"))
    machine.mount(f"{VOLUMES}/7", machine.disk("sdl", "DELL", model="PERC H730"))
    machine.mount(f"{VOLUMES}/8", machine.stack("bcache0", ["sdf", machine.disk("sdk", rotates=0)]))
    drives = node(machine)
    volumes = [volume(machine, drives, index) for index in range(9)]
    assert [await one.owns_disks() for one in volumes] == [True, *[False] * 7, True]
    assert [one.why_awake for one in volumes[1:8]] == [
        "/dev/sdb also holds /srv/other",
        "/dev/sdd also holds swap",
        "it shares its disks with volume 4",
        "it shares its disks with volume 3",
        *["no SATA, SAS or USB hard disk is found under it"] * 3,
    ]
    assert [volumes[at].devices for at in (0, 6, 8)] == [["/dev/sdc"], [], ["/dev/sdf"]]


def test_a_table_leaves_out_the_volumes_that_it_does_not_name(machine):
    machine.mount(f"{VOLUMES}/0", machine.partition("sdb", 1))
    machine.mount(f"{VOLUMES}/1", "sdc")
    for device in ("/dev/sdb", "/dev/sdb1"):
        drives = node(machine, device)
        assert volume(machine, drives).why_awake == ""
        assert volume(machine, drives, 1).devices == []


@pytest.mark.parametrize("control", ["off", "on"])
@pytest.mark.parametrize("device", ["/dev/sda", "/dev/sdc", "/dev/disk/by-id/mistyped"])
def test_a_device_that_does_not_back_its_volume_is_refused(machine, device, control):
    machine.mount(f"{VOLUMES}/0", "sdb")
    with pytest.raises(InputError, match=f"volume 0: {device} does not back .* on /dev/sdb at"):
        volume(machine, node(machine, device, control=control))


async def test_a_lost_disk_keeps_its_volume_awake_but_stops_no_node(machine):
    unmounted = volume(machine, node(machine, "/dev/sdb"))
    assert not await unmounted.owns_disks()
    machine.mount("/srv/other", "sdd")
    with pytest.raises(InputError, match="/dev/sdd does not back"):
        volume(machine, node(machine, "/dev/sdd"))

    machine.mount(f"{VOLUMES}/0", machine.stack("md0", ["sdb"]))
    assert await unmounted.owns_disks()
    degraded = volume(machine, node(machine, "/dev/sdb", "/dev/sdc"))
    assert "/dev/sdc does not back" in degraded.why_awake


async def test_a_sleeping_volume_that_has_lost_its_mount_is_still_woken(machine, monkeypatch):
    woken = []

    async def wake(drive):
        woken.append((drive.device, drive.type))

    monkeypatch.setattr(Drive, "wake", wake)
    node(machine)
    saved = {"sleeping": {"0": {"/dev/sdz": "scsi"}, "1": {"/dev/sdy": "scsi"}}}
    machine.write(f"{STATE.relative_to('/')}/drives.json", json.dumps(saved))
    drives = node(machine)
    unmounted, renamed = volume(machine, drives), volume(machine, drives, 1)
    machine.mount(f"{VOLUMES}/1", "sdc")
    await unmounted.wake()
    await renamed.wake()
    assert woken == [("/dev/sdz", "scsi"), ("/dev/sdc", "scsi")]


async def test_a_volume_sleeps_with_no_table(machine, shelf, monkeypatch):
    """The tree's /dev/sdc is not this machine's, so a fake disk takes its commands."""
    disk = shelf.add(type="scsi")
    fakes = {"/dev/sdc": disk.path}
    monkeypatch.setattr(
        "datanode.power.drives.volume.Drive", lambda path, *rest: Drive(fakes[path], *rest)
    )
    machine.mount(f"{VOLUMES}/0", "sdc")
    assert volume(machine, node(machine, control="off")).devices == []
    assert await volume(machine, node(machine)).sleep()
    assert disk["power"] == "standby"
    await volume(machine, node(machine)).wake()
    assert disk["power"] == "active"


def test_the_inventory_runs_no_tool_and_its_draft_loads(machine, shelf, tmp_path):
    shelf.install("smartctl", f'echo "$@" >> {tmp_path}/asked')
    machine.disk("sdi", "WD", bus="pci0/usb2/2-1")
    machine.disk("sdj", "Reader", sectors=0)
    assert "18 TB" in tiger("disks", "--root", machine.root).stdout
    assert "--dir" in tiger_error("disks", "--draft", "--root", machine.root)
    for index, name in enumerate(["sdc", "sdi"]):
        machine.mount(f"/srv/nodes/1/volumes/{index}", name)
    entries = tiger("disks", "--draft", "--node", "node1", "--root", machine.root).stdout
    (tmp_path / "site.toml").write_text((PRESETS / "small.toml").read_text() + entries)
    assert [v.type for v in load_site(tmp_path / "site.toml").spec.power.volumes] == ["scsi", "sat"]
    assert not (tmp_path / "asked").exists()

    assert len(tiger_json("disks", "--probe", "--root", machine.root)["disks"]) == 9
    asked = [line for line in (tmp_path / "asked").read_text().splitlines() if "/dev" in line]
    assert len(asked) == 8
    assert all("-n standby,3 -d " in line and "sdi" not in line for line in asked)


def test_one_command_wakes_a_host_with_no_server(shelf, tmp_path):
    disks = [shelf.add(), shelf.add(type="scsi")]
    site = (PRESETS / "small.toml").read_text()
    for index, (disk, power) in enumerate(zip(disks, ["standby", "stopped"], strict=True)):
        disk.set(power=power)
        keys = entry([disk], volume=index).items()
        site += "[[power.volumes]]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys)
    (tmp_path / "site.toml").write_text(site)
    wake = "disks", "--wake", tmp_path / "site.toml", "--node", "node0"
    assert len(tiger_json(*wake)["woken"]) == 2
    assert [disk["power"] for disk in disks] == ["active", "active"]

    disks[0].set(power="standby", quirks=["never_wakes"])
    assert "d0.disk did not wake" in tiger_error(*wake, "--set", "power.wake_timeout_s=1")


def real_volume(tmp_path, folder, device, clock):
    table = [{"host": "node0", "volume": 0, "devices": [str(device)], "type": "sat"}]
    spec = load_site("small", {"power.control": "on", "power.volumes": table}).spec
    return NodeDrives(spec, "node0", tmp_path, clock).add_volume(0, 0, folder)


def test_a_table_is_checked_against_real_mounts(loops, tmp_path):
    own, other, unused = loops.device(), loops.device(), loops.device()
    (tmp_path / "0").symlink_to(loops.mount(tmp_path / "a", "ext4", own))
    loops.mount(tmp_path / "b", "ext4", other)
    assert real_volume(tmp_path, tmp_path / "0", own, float).why_awake == ""
    for wrong in (other, unused, loops.files[other]):
        with pytest.raises(InputError, match=f"{wrong} does not back .* on {own} at"):
            real_volume(tmp_path, tmp_path / "0", wrong, float)


def test_a_datanode_with_a_wrong_table_does_not_start(loops, tmp_path):
    own, other = loops.device(), loops.device()
    loops.mount(tmp_path / "cluster/nodes/0/volumes/0", "ext4", own)
    settings = {"nodes.0.count": 1, "nodes.0.disks_per_enclosure": 1, "service.copies": 1}
    settings["power.volumes"] = [{"host": "node0", "volume": 0, "devices": [other], "type": "sat"}]
    with pytest.raises(TigerError, match=f"{other} does not back"):
        with quick_cluster(tmp_path / "cluster", settings):
            pass


@pytest.mark.parametrize(("kind", "quiet_s"), [("xfs", 37.5), ("btrfs", 15), ("ext4", 15)])
async def test_a_real_write_starts_the_wait_again(loops, tmp_path, kind, quiet_s):
    device, now_s = loops.device(), [0.0]
    folder = loops.mount(tmp_path / "a", kind, device)
    watched = real_volume(tmp_path, folder, device, lambda: now_s[0])
    for name in ("first", "second"):
        with (folder / name).open("wb", buffering=0) as file:
            file.write(b"x")
            os.fsync(file.fileno())
        assert watched.quiet_in_s() == quiet_s
        assert watched.why_awake == "its filesystem is still writing"
        now_s[0] += quiet_s
        assert watched.quiet_in_s() == 0
