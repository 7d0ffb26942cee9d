import json
import logging
import shutil
from collections import namedtuple
from math import inf
from pathlib import Path

import pytest

from datanode.power.drives import NodeDrives, Observation
from monitor.sensors import smartctl
from tests.hardware.fakes import entry
from tests.hardware.firmware import STOPPED_UNTIL
from tiger.errors import InputError, UnavailableError
from tiger.tables.site import load_site
from tiger.units import DAY_S

OneVolume = namedtuple("OneVolume", "volume enclosure")


class Clock:
    now_s = 100 * DAY_S

    def __call__(self):
        return self.now_s


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def node(tmp_path, clock):
    def open_node(*entries, site=None, **power):
        power = {"control": "on", "wake_timeout_s": 20, "volumes": entries} | power
        settings = {f"power.{key}": value for key, value in power.items()} | (site or {})
        drives = NodeDrives(load_site("small", settings).spec, "node0", tmp_path, clock)
        return OneVolume(drives.add_volume(0, 0, tmp_path / "volume"), drives.enclosure(0))

    return open_node


@pytest.mark.parametrize("tool", ["smartctl", "hdparm", "sg_start", "ipmitool"])
def test_no_test_can_reach_a_real_tool(tool):
    assert Path(shutil.which(tool)).parent == Path(__file__).parent / "refused"


async def test_nothing_runs_until_control_is_enabled(shelf, node):
    volume = node(entry([shelf.add()]), control="off").volume
    assert not await volume.sleep()
    await volume.wake()
    assert (await volume.observe()).state == "unknown"
    assert volume.why_awake == "power.control is off"
    assert load_site("small").spec.power.control == "off"
    assert shelf.touches() == []


async def test_observe_only_plans_no_standby_for_a_volume_that_may_not_sleep(shelf, node, caplog):
    caplog.set_level("INFO")
    volume = node(entry([shelf.add()], sleep=False), control="observe").volume
    assert not await volume.sleep()
    assert "standby" not in caplog.text


async def test_observe_only_logs_what_it_would_do(shelf, node, caplog):
    caplog.set_level(logging.INFO)
    disk = shelf.add()
    volume = node(entry([disk]), control="observe").volume
    assert not await volume.sleep()
    assert (await volume.observe()).temperature_c == 35
    assert "would put volume 0 in standby" in caplog.text
    assert [command.split()[0] for command in disk.commands()] == ["smartctl"]


@pytest.mark.parametrize(
    ("real", "declared", "standby"),
    [
        ("sat", "sat", "hdparm -y"),
        ("scsi", "scsi", "sg_start --readonly --pc=3"),
        ("sat", "sat,12", "smartctl -d sat,12 -s standby,now"),
    ],
)
async def test_one_trial_comes_before_the_first_sleep(shelf, node, real, declared, standby):
    disk = shelf.add(type=real)
    declaration = entry([disk]) | {"type": declared}
    assert await node(declaration).volume.sleep()
    assert (disk["power"], disk["starts"]) == ("standby", 1)
    assert disk.commands().count(f"{standby} {disk.path}") == 2

    restarted = node(declaration).volume
    assert restarted.left_asleep
    await restarted.wake()
    assert await restarted.sleep()
    assert disk["starts"] == 2


async def test_a_replaced_disk_is_tried_again(shelf, node):
    disk = shelf.add()
    volume = node(entry([disk])).volume
    assert await volume.sleep()
    await volume.wake()
    disk.set(serial="new", quirks=["ignores_standby"])
    assert not await volume.sleep()
    assert "ignores the standby command" in volume.why_awake


@pytest.mark.parametrize(
    ("kind", "quirk", "reason"),
    [
        ("sat", "failing", "failed"),
        ("scsi", "failing", "failed"),
        ("sat", "no_power_check", "unknown"),
        ("sat", "dead", "unknown"),
        ("scsi", "dead", "missing"),
    ],
)
async def test_a_disk_in_trouble_is_sent_no_power_command(shelf, node, kind, quirk, reason):
    disk = shelf.add(quirk, type=kind)
    volume = node(entry([disk])).volume
    assert not await volume.sleep()
    assert f"is {reason}" in volume.why_awake
    assert all("-n standby" in command for command in disk.commands())


@pytest.mark.parametrize("kind", ["sat", "scsi"])
async def test_smartctl_gives_the_state_and_the_wear(shelf, kind):
    disk = shelf.add(type=kind)
    disk.set(starts=7, load_cycles=11, temperature_c=41)
    assert await smartctl.probe(disk.path, kind, 20) == Observation("awake", 41, 7, 11, "d0")
    disk.set(power="standby")
    assert (await smartctl.probe(disk.path, kind, 20)).state == "asleep"
    assert disk["power"] == "standby"
    disk.unplug()
    assert (await smartctl.probe(disk.path, kind, 20)).state == "missing"


@pytest.mark.parametrize("power", STOPPED_UNTIL)
async def test_a_stopped_sas_disk_is_asleep_and_is_started_when_wanted(shelf, node, power):
    disk = shelf.add("not_ready_errors", type="scsi", spin_up_s=0.3)
    disk.set(power=power)
    volume = node(entry([disk])).volume
    assert (await volume.observe()).state == "asleep"
    assert disk["power"] == power
    await volume.wake()
    assert disk["power"] == "active"
    disk.set(power="starting", ready_s=inf)
    assert (await volume.observe()).state == "awake"


@pytest.mark.parametrize("version", ["7.0", "7.2"])
async def test_a_smartctl_too_old_for_sas_is_not_let_near_it(shelf, node, version):
    shelf.install("smartctl", f'echo smartctl {version} r1; echo "$@" >> {shelf.folder}/asked')
    volume = node(entry([shelf.add(type="scsi")])).volume
    assert not await volume.sleep()
    assert f"needs smartctl 7.3 or later, and this is smartctl {version}" in volume.why_awake
    assert (shelf.folder / "asked").read_text() == "--version\n"


async def test_waking_needs_no_dd_and_reads_inside_a_small_device(shelf, node):
    shelf.install("dd", "exit 1")
    disk = shelf.add()
    volume = node(entry([disk])).volume
    for starts in range(2, 6):
        assert await volume.sleep()
        await volume.wake()
        assert (disk["power"], disk["starts"]) == ("active", starts)


async def test_records_of_format_1_keep_their_meaning(shelf, node, tmp_path):
    disk = shelf.add()
    disk.set(power="standby")
    record = {"serial": "d0", "trial": "passed", "probe_wakes": True, "left_asleep": True}
    record |= {"day": 3, "load_cycles_at_dawn": 9}
    stored = {"format": 1, "drives": {disk.path: record}, "enclosures_off": []}
    (tmp_path / "drives.json").write_text(json.dumps(stored))
    volume = node(entry([disk])).volume
    assert volume.left_asleep and volume.probe_wakes
    await volume.wake()
    assert disk["power"] == "active"
    assert not node(entry([disk])).volume.left_asleep
    (tmp_path / "drives.json").write_text('{"format": 9}')
    with pytest.raises(InputError, match="later version"):
        node(entry([disk]))


async def test_without_smartctl_a_disk_is_unknown_and_stays_awake(shelf, node):
    disk = shelf.add()
    (shelf.folder / "bin" / "smartctl").unlink()
    volume = node(entry([disk])).volume
    assert not await volume.sleep()
    assert "unknown" in volume.why_awake
    assert disk.touches() == []


async def test_an_array_sleeps_whole_or_not_at_all(shelf, node):
    disks = [shelf.add(), shelf.add()]
    raid = {"nodes.0.layout": "raid1", "nodes.0.disks_per_volume": 2}
    volume = node(entry(disks), site=raid).volume
    assert await volume.sleep()
    await volume.wake()
    disks[1].set(quirks=["refuses_standby"])
    assert not await volume.sleep()
    assert [disk["power"] for disk in disks] == ["active", "active"]
    assert "standby failed" in volume.why_awake


async def test_a_disk_that_never_wakes_is_unavailable(shelf, node):
    disk = shelf.add()
    assert await node(entry([disk])).volume.sleep()
    disk.set(quirks=["never_wakes"])
    volume = node(entry([disk]), wake_timeout_s=0.5).volume
    with pytest.raises(UnavailableError, match=r"did not wake in 0\.5 s"):
        await volume.wake()
    assert volume.left_asleep


async def test_a_temperature_ages_and_then_is_unknown(shelf, node, clock):
    volume = node(entry([shelf.add()])).volume
    assert await volume.sleep()
    clock.now_s += 200
    assert (await volume.observe()).state == "asleep"
    assert (volume.temperature_c(), volume.temperature_age_s()) == (35, 200)
    clock.now_s += 200
    assert (volume.temperature_c(), volume.temperature_age_s()) == (None, 400)


async def test_watching_stops_when_the_probe_turns_out_to_wake_a_disk(shelf, node):
    disk = shelf.add("probe_wakes")
    disk.set(power="standby")
    volume = node(entry([disk]), control="observe").volume
    await volume.observe()
    disk.set(power="standby")
    assert (await volume.observe()).state == "unknown"
    assert volume.probe_wakes
    assert disk["power"] == "standby"


async def test_polls_stop_loading_parked_heads_when_the_day_is_spent(shelf, node, clock):
    disk = shelf.add("parks")
    for _ in range(2):
        volume = node(entry([disk]), load_cycles_per_day=2).volume
        for _ in range(4):
            assert (await volume.observe()).state == "awake"
        assert not await volume.sleep()
        assert "load cycles" in volume.why_awake
    # The first poll of each run loads the heads to learn the count.
    assert disk["load_cycles"] == 4
    clock.now_s += DAY_S
    assert (await volume.observe()).temperature_c == 35


def switches(shelf, off="true"):
    shelf.install("pdu", f"echo $1 >> {shelf.folder}/pdu.log; [ $1 = on ] || {off}")
    commands = {"host": "node0", "enclosure": 0, "off": ["pdu", "off"], "on": ["pdu", "on"]}
    one_bay = {"nodes.0.disks_per_enclosure": 1}
    return {"enclosure_off": True, "enclosures": [commands], "site": one_bay}


async def test_an_enclosure_goes_off_only_over_sleeping_disks(shelf, node):
    declaration, settings = entry([shelf.add()]), switches(shelf)
    drives = node(declaration, **settings)
    assert not await drives.enclosure.off()
    assert await drives.volume.sleep()
    assert await drives.enclosure.off()

    shelf.forget()
    restarted = node(declaration, **settings)
    assert (await restarted.volume.observe()).state == "asleep"
    assert shelf.touches() == []
    await restarted.enclosure.on()
    await restarted.enclosure.on()
    assert (shelf.folder / "pdu.log").read_text().split() == ["off", "on"]


async def test_an_enclosure_that_fails_to_go_off_is_switched_back_on(shelf, node):
    drives = node(entry([shelf.add()]), **switches(shelf, off="false"))
    assert await drives.volume.sleep()
    assert not await drives.enclosure.off()
    assert (shelf.folder / "pdu.log").read_text().split() == ["off", "on"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"host": "nod0"}, "did you mean 'node0'"),
        ({"volume": 4}, "has no volume 4"),
        ({"devices": ["/a", "/b"]}, "needs 1 devices"),
        ({"devices": ["/a", "/a"]}, "listed twice"),
        ({"devices": ["-Y"]}, "devices"),
        ({"type": "auto"}, "type"),
    ],
)
def test_a_wrong_entry_is_refused(node, change, message):
    with pytest.raises(InputError, match=message):
        node({"host": "node0", "volume": 0, "devices": ["/a"], "type": "sat"} | change)
