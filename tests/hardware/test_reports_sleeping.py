"""Eight ways in which other storage software has kept disks from sleeping, or misread sleep."""

from math import inf

import pytest

from tests.cluster import eventually, fsck
from tests.hardware.rig import scrape
from tests.support import tiger, tiger_json
from tiger.errors import NotFoundError
from tiger.units import DAY_S, HOUR_S


def test_report_01_an_idle_day_touches_no_sleeping_volume(shelf, start):
    disks = [shelf.add() for _ in range(4)]
    settings = {"placement.policy": "min-energy", "power.idle_timeout_s": 600, "power.poll_s": 1}
    rig = start(settings, nodes=2, speed=25_000)
    files = rig.put(20)
    rig.client.migrate()
    eventually(lambda: "its idle timer is running" not in rig.volumes("why_awake"))
    asleep = [at for at, disk in enumerate(disks) if disk["power"] == "standby"]
    assert len(asleep) >= 2
    shelf.forget()

    def watch():
        assert scrape(rig.master.url)
        assert scrape(rig.datanode.url)
        assert len(list(rig.client.ls())) == len(files)

    with rig.calls_on_volumes() as calls:
        rig.pass_time(DAY_S, watch)
    folders = [f"nodes/{at // 2}/volumes/{at % 2}" for at in asleep]
    assert [call for call in calls if any(folder in call for folder in folders)] == []
    assert [at for at in asleep if "spin up" in disks[at].commands()] == []


def test_report_02_scrub_repairs_a_never_read_disk_with_one_wake(shelf, start, tmp_path):
    shelf.add(), shelf.add()
    period_s = 8 * HOUR_S
    settings = {"power.idle_timeout_s": HOUR_S, "store.scrub_period_s": period_s, "power.poll_s": 5}
    rig = start(settings, nodes=2, speed=4_000)
    rig.client.put("cold", data := b"never read " * 100)
    rig.wait_asleep()
    volume = tmp_path / "cluster/nodes/0/volumes/0"
    (stored,) = (path for path in volume.rglob("*") if path.is_file() and data in path.read_bytes())
    stored.write_bytes(stored.read_bytes().replace(data, data.upper()))

    eventually(lambda: rig.client.status()["repair"]["copies"])
    assert any(data in path.read_bytes() for path in volume.rglob("*") if path.is_file())
    assert rig.metric("disk_wakes_total", node=0, cause="scrub") == [1]
    assert fsck(rig.client)["ok"]


def test_report_03_listing_wakes_nothing_and_one_read_wakes_one_disk(shelf, start, tmp_path):
    disks = [shelf.add() for _ in range(4)]
    rig = start({"power.poll_s": 5}, nodes=2, roles=("master", "datanode", "gateway"))
    files = rig.put(12)
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/letter").write_text("unchanged")
    rig.rclone("sync", tmp_path / "tree", "tiger:bucket")
    rig.wait_asleep()
    shelf.forget()
    with rig.calls_on_volumes() as calls:
        assert {entry.name for entry in rig.client.ls()} >= {*files, "bucket/letter"}
        rig.rclone("sync", tmp_path / "tree", "tiger:bucket")
        rig.client.annotate(rig.client.stat("f1"), {"mtime": "1"})
        rig.client.delete("f2")
        with pytest.raises(NotFoundError):
            rig.client.get("absent")
        rig.pass_time(0.5)
    assert calls == []

    with rig.calls_on_volumes() as calls:
        assert rig.client.get("f0") == files["f0"]
    assert calls
    assert sum(disk.commands().count("spin up") for disk in disks) == 1


def test_report_04_polling_does_not_put_off_sleep(shelf, start):
    """The fake has no timer of its own, which is the same as one that each poll restarts."""
    disk = shelf.add()
    rig = start({"power.idle_timeout_s": 2, "power.poll_s": 0.2})
    rig.put(1)
    rig.wait_asleep()
    before_standby = "\n".join(disk.commands()).partition("hdparm -y")[0]
    assert before_standby.count("smartctl") >= 3
    assert disk["power"] == "standby"


def test_report_05_sleep_is_no_failure_but_a_disk_that_does_not_open_is(shelf, start):
    disks = [shelf.add(), shelf.add()]
    rig = start(nodes=2)
    rig.put(3)
    rig.wait_asleep()
    rig.wait_for_polls(disks[0], 3)
    assert (rig.alerts(), rig.repairs()) == ([], 0)

    disks[0].unplug()
    eventually(lambda: rig.metric("disk_observed_state", state="missing") == [1, 0])
    (alert,) = eventually(rig.alerts, 10)
    assert "node0 volume 0" in alert
    assert "missing" in alert
    rig.datanode.process.kill()  # or it would wait for that disk as it stops


def test_report_06_a_sleeping_disk_keeps_its_series_and_never_reads_zero(shelf, start):
    shelf.add()
    rig = start({"sensors.period_s": 0.1, "sensors.stale_s": 1})
    rig.wait_asleep()
    eventually(lambda: rig.metric("disk_temperature_celsius") == [])
    assert rig.metric("disk_state", state="asleep") == [1]
    assert 1 < rig.metric("disk_temperature_age_seconds")[0] < inf
    assert rig.volumes("temperature_c") == [None]


def test_report_07_a_probe_that_wakes_a_disk_is_found_and_dropped(shelf, start):
    plain, *touchy = shelf.add(), shelf.add("probe_wakes"), shelf.add("probe_wakes_first")
    rig = start()
    rig.wait_asleep()
    shelf.forget()
    rig.wait_for_polls(plain, 3)
    assert [(disk["power"], disk.touches()) for disk in touchy] == [("standby", [])] * 2
    assert rig.metric("disk_probe_wakes") == [0, 1, 1]
    assert "d1.disk: sleep trial: woken by probe" in rig.datanode.log.read_text()


def test_report_08_an_outside_wake_is_recorded_and_costed(shelf, start):
    woken, _ = shelf.add(), shelf.add()
    rig = start({"disks.nearline.spin_up_s": 0.01})
    rig.wait_asleep()
    before_j = rig.volumes("energy_j")
    assert woken.read_from_outside()
    eventually(lambda: rig.metric("disk_wakes_total", volume=0, cause="external") == [1])
    rig.wait_asleep()
    assert woken["power"] == "standby"
    woken_j, other_j = (a - b for a, b in zip(rig.volumes("energy_j"), before_j, strict=True))
    assert woken_j - other_j > 0.9 * rig.cluster.site.spec.disks["nearline"].spin_up_j

    listed = tiger_json("disks", "--cluster", rig.cluster.folder)["disks"]
    assert [disk["wake_cause"] for disk in listed] == ["external", "trial"]
    rig.client.call("wake", hold_s=600)
    eventually(lambda: rig.volumes("state") == ["idle", "idle"])
    assert "an operator woke it" in tiger("disks", "--cluster", rig.cluster.folder).stdout
