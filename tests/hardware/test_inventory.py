import tomllib

import pytest

from datanode.power.drives.inventory import draft, find_disks
from tests.hardware.fakes import entry
from tests.support import tiger, tiger_error, tiger_json
from tiger.tables.site import PRESETS, load_site


@pytest.fixture
def machine(tmp_path):
    """The parts of /sys, /proc and /dev that describe disks. It has no device to open."""
    root = tmp_path / "machine"

    def write(path, text):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")

    def link(path, target):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(target)

    def disk(name, vendor, bus="pci0", rotates=1, sectors=35_156_656_128):
        home = f"sys/devices/{bus}/{name}"
        facts = {"size": sectors, "queue/rotational": rotates, "device/vendor": f"{vendor:8}"}
        for path, text in (facts | {"device/model": 'Big "18"'}).items():
            write(f"{home}/{path}", text)
        link(f"sys/block/{name}", root / home)

    for name, vendor in {"sda": "ATA", "sdb": "ATA", "sdc": "SEAGATE", "sdd": "ATA"}.items():
        disk(name, vendor)
    disk("sde", "ATA")
    disk("sdf", "WD", bus="pci0/usb2/2-1")
    disk("sdg", "ATA", rotates=0)
    disk("sdh", "Reader", sectors=0)
    write("sys/block/sda/sda2/partition", 2)
    write("sys/devices/virtual/md0/size", 1)
    for member in ("sdd", "sde"):
        link(f"sys/block/{member}/holders/md0", root / "sys/devices/virtual/md0")
    link("sys/dev/block/8:2", root / "sys/block/sda/sda2")
    link("dev/disk/by-id/ata-Big_1", "../../sdb")
    link("dev/disk/by-id/wwn-0x5001", "../../sdb")
    mounts = [("8:2", "/", "root"), ("8:16", "/srv/10", "sdb"), ("0:40", "/srv/2", "sdc")]
    mounts.append(("9:0", r"/srv/z\040z", "md0"))
    lines = [f"1 1 {number} / {at} rw - fs /dev/{name} rw" for number, at, name in mounts]
    write("proc/self/mountinfo", "\n".join(lines))
    return root


def test_the_draft_has_each_data_disk_in_the_order_of_its_mount(machine):
    volumes = tomllib.loads(draft(find_disks(machine), "a1"))["power"]["volumes"]
    assert [(v["volume"], v["devices"], v["type"]) for v in volumes] == [
        (0, ["/dev/sdc"], "scsi"),
        (1, ["/dev/disk/by-id/wwn-0x5001"], "sat"),
        (2, ["/dev/sdd", "/dev/sde"], "sat"),
        (3, ["/dev/sdf"], "sat"),
    ]


def test_the_inventory_runs_no_tool_and_its_draft_loads(machine, shelf, tmp_path):
    shelf.install("smartctl", f'echo "$@" >> {tmp_path}/asked')
    (machine / "sys/block/sde").unlink()
    assert "18 TB" in tiger("disks", "--root", machine).stdout
    drafted = tiger("disks", "--draft", "--node", "node1", "--root", machine).stdout
    (tmp_path / "site.toml").write_text((PRESETS / "small.toml").read_text() + drafted)
    assert len(load_site(tmp_path / "site.toml").spec.power.volumes) == 4
    assert not (tmp_path / "asked").exists()

    assert len(tiger_json("disks", "--probe", "--root", machine)["disks"]) == 6
    asked = (tmp_path / "asked").read_text().splitlines()
    assert len(asked) == 5
    assert all("-n standby,3 -d " in line and "sdf" not in line for line in asked)


def test_one_command_wakes_a_host_with_no_server(shelf, tmp_path):
    disks = [shelf.add(), shelf.add(type="scsi")]
    site = (PRESETS / "small.toml").read_text()
    for volume, (disk, power) in enumerate(zip(disks, ["standby", "stopped"], strict=True)):
        disk.set(power=power)
        keys = entry([disk], volume=volume).items()
        site += "[[power.volumes]]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys)
    (tmp_path / "site.toml").write_text(site)
    wake = "disks", "--wake", tmp_path / "site.toml", "--node", "node0"
    assert len(tiger_json(*wake)["woken"]) == 2
    assert [disk["power"] for disk in disks] == ["active", "active"]

    disks[0].set(power="standby", quirks=["never_wakes"])
    assert "d0.disk did not wake" in tiger_error(*wake, "--set", "power.wake_timeout_s=1")
