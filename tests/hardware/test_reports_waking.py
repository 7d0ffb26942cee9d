"""Seven ways in which waking, wear and heat have gone wrong in other storage software."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import eventually
from tiger import Client
from tiger.errors import UnavailableError
from tiger.units import DAY_S

UNPOLLED = {"power.poll_s": 600}


def test_report_09_sas_disks_are_never_stopped_and_outlive_the_daemon(shelf, start):
    sound, stubborn = shelf.add(type="scsi"), shelf.add("standby_stops", type="scsi")
    rig = start(UNPOLLED | {"power.wake_timeout_s": 4})
    files = rig.put(8)
    rig.wait_asleep(0)
    eventually(lambda: "a read does not wake it" in rig.volumes("why_awake")[1])
    assert stubborn["power"] == "active"

    rig.datanode.process.kill()
    assert sound.read_from_outside()
    assert stubborn.read_from_outside()
    rig.cluster.restart(rig.datanode)
    assert rig.client.get_many(files) == list(files.values())

    rig.wait_asleep(0)
    rig.datanode.process.terminate()
    rig.datanode.process.wait()
    assert sound["power"] in ("starting", "active")
    assert not any(t.command == "stop" or "hdparm" in t.command for t in shelf.touches())
    assert sum("--pc=3" in command for command in stubborn.commands()) == 1


def test_report_10_sixty_cold_reads_start_four_disks_at_a_time(shelf, start):
    disks = [shelf.add(type="scsi") for _ in range(10)]
    rig = start(UNPOLLED | {"power.spin_ups_max": 4, "store.wake_deadline_s": 1.5})
    files = rig.put(60)
    rig.wait_asleep()
    for disk in disks:
        disk.set(spin_up_s=1.5, quirks=["not_ready_errors"])
    shelf.forget()
    with Client(rig.cluster.folder, patience_s=120) as client, ThreadPoolExecutor(60) as pool:
        assert list(pool.map(client.get, files)) == list(files.values())
    assert shelf.most_starting_at_once() == 4


def test_report_11_disks_wake_together(shelf, start):
    disks = [shelf.add() for _ in range(4)]
    rig = start(UNPOLLED)
    files = rig.put(40)
    rig.wait_asleep()
    for disk in disks:
        disk.set(spin_up_s=3)
    shelf.forget()
    rig.client.prefetch(files)
    assert rig.client.get_many(files) == list(files.values())
    assert shelf.most_starting_at_once() == 4


def test_report_12_a_slow_wake_is_no_failure_and_a_dead_disk_is_bypassed(shelf, start):
    disks = [shelf.add(), shelf.add()]
    rig = start(UNPOLLED | {"power.wake_timeout_s": 6, "store.wake_deadline_s": 1}, nodes=2)
    files = rig.put(1)
    rig.wait_asleep()
    # Longer than a request waits, than a node may be silent, and than repair holds off.
    for disk in disks:
        disk.set(spin_up_s=3)
    with Client(rig.cluster.folder, patience_s=0) as hasty, pytest.raises(UnavailableError):
        hasty.get("f0")
    assert rig.client.get("f0") == files["f0"]
    assert (rig.alerts(), rig.repairs()) == ([], 0)
    assert "offline" not in rig.master.log.read_text()

    rig.wait_asleep()
    disks[0].set(quirks=["never_wakes"])
    disks[1].set(spin_up_s=0)
    located = rig.client.locate("f0")
    located.parts[0].places.sort()
    assert rig.client.get(located) == files["f0"]
    eventually(lambda: "did not wake" in " ".join(rig.alerts()), 20)


def test_report_13_the_start_budget_holds_across_a_restart(shelf, start):
    disk = shelf.add()
    rig = start(UNPOLLED | {"power.starts_per_day": 5, "power.idle_timeout_s": 0.2})
    files = rig.put(1)

    def rests():
        (volume,) = rig.client.status(fresh=True)["volumes"]
        return volume["state"] == "asleep" or volume["why_awake"] == "its start budget is spent"

    day = rig.client.status()["time_s"] // DAY_S
    for read in range(8):
        eventually(rests)
        if read in (2, 6):
            rig.cluster.restart(rig.datanode)
        assert rig.client.get("f0") == files["f0"]
    rig.pass_time(0.5)
    assert rig.client.status()["time_s"] // DAY_S == day
    assert (disk["starts"], disk["power"]) == (5, "active")


def test_report_14_a_hovering_file_moves_once_in_its_minimum_stay(shelf, start):
    for _ in range(4):
        shelf.add()
    # SortPart cuts the files into equal loads afresh each time, so it wants to move them back.
    settings = {"placement.policy": "sortpart", "migration.stay_min_s": 7 * DAY_S}
    settings |= {"migration.period_s": 600, "migration.half_life_s": 300, "power.control": "off"}
    rig = start(settings, speed=1_000)
    names = list(rig.put(20))
    places, reasons = {name: [rig.holders(name)] for name in names}, []

    def plans():
        return rig.client.status()["migration"]["last_plan"]

    for turn in range(4):
        hot = names[:3] if turn % 2 else names[-3:]
        rig.pass_time(900, lambda hot=hot: rig.client.get_many(hot))
        reasons += eventually(plans)["reasons"]
        for name, seen in places.items():
            seen += [now] if (now := rig.holders(name)) != seen[-1] else []
    assert max(map(len, places.values())) == 2
    assert any("wait for migration.stay_min_s" in reason for reason in reasons)


def test_report_14_one_backup_scan_promotes_nothing(shelf, start):
    for _ in range(4):
        shelf.add()
    rig = start({"power.control": "off"}, speed=100)
    names = list(rig.put(40))
    rig.client.migrate("min-energy")

    rig.client.get_many(names)
    assert rig.client.migrate()["moved_files"] == 0
    rig.client.get_many(names[::5] * 100)
    assert rig.client.migrate()["moved_files"] > 0


def test_report_15_a_hot_disk_takes_no_new_data_until_well_below_its_limit(shelf, start):
    hot, _ = shelf.add(), shelf.add()
    settings = {"power.control": "observe", "power.poll_s": 0.3}
    settings |= {"sensors.period_s": 0.1, "sensors.stale_s": 1}
    rig = start(settings | {"protection.readings": 6, "protection.readings_min": 4})

    def takes_data(prefix):
        return any(rig.holders(name) == [0] for name in rig.put(20, prefix))

    hot.set(temperature_c=60)
    eventually(lambda: rig.volumes("hot") == [True, False])
    for reading_c in (None, 54):
        hot.set(temperature_c=reading_c)
        eventually(lambda c=reading_c: rig.volumes("temperature_c")[0] == c)
        rig.pass_time(1)
        assert not takes_data(f"at {reading_c}")
    hot.set(temperature_c=50)
    eventually(lambda: rig.volumes("hot") == [False, False])
    assert takes_data("cooled")
