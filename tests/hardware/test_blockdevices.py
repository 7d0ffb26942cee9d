"""Which disks lie under a folder."""

from pathlib import Path

import pytest

from tiger.blockdevices import BlockDevices, backing


def names(tree, folder):
    return [disk.name for disk in BlockDevices(tree.root).backing(Path(folder)).disks]


def share(tree, one, other):
    machine = BlockDevices(tree.root)
    return machine.backing(Path(one)).shares_disk(machine.backing(Path(other)))


def test_stacked_devices_lead_down_to_their_disks(tree):
    for name in ("sda", "sdb", "sdc", "sdd"):
        tree.disk(name)
    tree.mount("/", tree.partition("sda", 2), source="/dev/root")
    array = tree.stack("md0", [tree.partition("sdb", 1), "sdc"])
    tree.mount("/mnt/a b", tree.stack("dm-1", [tree.stack("dm-0", [array], "CRYPT-x")]))
    tree.mount("/mnt/a", "sdd")
    assert names(tree, "/mnt/a b/not/yet") == ["sdb", "sdc"]
    assert names(tree, "/mnt/a") == ["sdd"]
    assert names(tree, "/mnt/ab") == ["sda"]


def test_every_member_of_a_btrfs_or_zfs_pool_is_found(tree):
    disks = [tree.disk(f"sd{letter}") for letter in "abcde"]
    tree.zfs_pool("rpool", [tree.partition(disk, 3) for disk in disks[:2]])
    tree.mount("/", kind="zfs", source="rpool/ROOT/os")
    tree.mount("/data", kind="zfs", source="rpool/data")
    members = [tree.stack("dm-0", ["sdc"], mapper="safe"), "sdd"]
    tree.btrfs("/mirror", members, source="/dev/mapper/safe")
    assert (names(tree, "/data"), names(tree, "/mirror")) == (["sda", "sdb"], ["sdc", "sdd"])
    assert BlockDevices(tree.root).backing(Path("/data")).on_root


def test_a_disk_with_several_paths_is_one_disk_by_a_path_that_works(tree):
    paths = [tree.disk("sda", state="offline"), tree.disk("sdb"), tree.disk("sdc")]
    tree.mount("/", tree.stack("dm-0", paths, "mpath-35000c5"))
    assert names(tree, "/") == [disk.name for disk in BlockDevices(tree.root).disks()] == ["sdb"]


def test_folders_share_a_disk_through_any_layer(tree):
    tree.mount("/", tree.disk("nvme0n1", rotates=0))
    tree.mount("/namespace", tree.disk("nvme0n2", rotates=0))
    for place, name in (("/one", "dm-0"), ("/two", "dm-1")):
        tree.mount(place, tree.stack(name, [tree.disk("sda") if name == "dm-0" else "sda"]))
    for place in ("/nfs", "/other"):
        tree.mount(place, kind="nfs4", source=f"filer:{place}")
    assert share(tree, "/one", "/two") and share(tree, "/", "/namespace")
    assert share(tree, "/nfs/a", "/nfs/b") and names(tree, "/nfs") == []
    assert not share(tree, "/one", "/") and not share(tree, "/nfs", "/other")
    machine = BlockDevices(tree.root)
    assert [machine.backing(Path(at)).spins for at in ("/", "/one")] == [False, True]


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_a_real_mount_is_found_through_a_link_and_a_bind(loops, tmp_path, kind):
    device = loops.device()
    mounted = loops.mount(tmp_path / "a disk", kind, device)
    (tmp_path / "link").symlink_to(loops.attach(tmp_path / "bound", "--bind", mounted))
    found = backing(tmp_path / "link" / "new")
    assert (found.mount.kind, found.mount.members) == (kind, {Path(device).name})
    assert found.mount.filesystem == backing(mounted).mount.filesystem
    assert (found.on_root, backing(Path("/")).on_root) == (False, True)
    assert found.disks == backing(tmp_path).disks, "a loop's file lies on the disk that holds it"


def test_both_halves_of_a_real_btrfs_mirror_are_in_use(loops, tmp_path):
    devices = loops.device(), loops.device()
    mounted = loops.mount(tmp_path / "mirror", "btrfs", *devices)
    machine = BlockDevices()
    for device in devices:
        assert [m.place for m in machine.mounts_on(machine.name_of(device))] == [str(mounted)]


def test_real_partitions_share_a_device_and_a_hidden_mount_backs_nothing(loops, tmp_path):
    device = loops.device(partitions=2)
    inner = loops.mount(tmp_path / "outer" / "inner", "ext4", f"{device}p1")
    assert Path(device).name in backing(inner).layers
    loops.mount(tmp_path / "outer", "ext4", f"{device}p2")
    assert backing(inner).mount.members == {f"{Path(device).name}p2"}
