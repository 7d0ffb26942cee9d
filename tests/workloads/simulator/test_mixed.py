"""The simulator where the disks of a node differ."""

import numpy as np
import pytest

from tests.tiger.placement.builders import drawn_site
from tests.workloads.simulator.rooms import IN_TURN, MB, poisson_reads, shelf
from tiger import load_site
from tiger.disk import ASLEEP, IDLE
from tiger.policies import BUILT_IN
from tiger.units import DAY_S
from workloads.simulator.options import Options
from workloads.simulator.run import simulate
from workloads.traces.trace import DELETE, READ, WRITE, Trace

FLASH = {"capacity_bytes": "1GB", "access_s": 0, "transfer_bytes_s": 10 * MB, "spins": False}


def disk_and_flash(**keys):
    flash = FLASH | {"active_w": 3, "idle_w": 2}
    return shelf(2, disks__ssd=flash, nodes__0__disk=["nearline", "ssd"], **keys)


def reads(time_s, file):
    sizes = np.full(2, MB)
    return Trace.from_arrays(
        np.array(time_s), READ, np.array(file), sizes[file], file_size_bytes=sizes
    )


def test_flash_answers_at_once_and_keeps_its_enclosure_on():
    site = disk_and_flash(power__enclosure_off=True)
    result = simulate(site, reads([500.0, 1000.0], [1, 1]), IN_TURN, Options(replan=False))
    disk_j, flash_j = 60 * 5 + 12 + 936 * 1, 999.9 * 2 + 0.2 * 3
    assert result.it_energy_j == pytest.approx(1000 * (70 + 50) + disk_j + flash_j)
    assert (result.cold_reads, result.starts.sum()) == (0, 0)
    assert result.mean_response_s == pytest.approx(0.1)


def test_a_short_queue_on_flash_wakes_no_disk(tmp_path):
    (tmp_path / "flash.py").write_text(
        "import numpy as np, tiger\n"
        "policy = lambda problem: tiger.Plan(np.array([[1, 0], [1, 0]]), steer_reads=True)\n"
    )
    site = disk_and_flash(service__copies=2, service__max_cold_read_share=1)
    trace = reads([500.0] * 20, [0] * 20)
    assert simulate(site, trace, str(tmp_path / "flash.py")).starts.sum() == 0


def with_flash(**keys):
    """Six nodes, each with 1 GB of flash and three disks."""
    changes = {"disks.ssd": FLASH | {"active_w": 3, "idle_w": 2}, "store.scrub_period_s": "9999w"}
    changes |= {"nodes.0.disk": ["ssd"] + ["nearline"] * 3}
    return load_site("small", changes | {key.replace("__", "."): keys[key] for key in keys})


@pytest.mark.parametrize("keys", [{}, {"service__parity": "4+2", "store__code_after_s": "12h"}])
def test_writes_land_on_flash_and_reach_the_disks_in_a_few_batches(keys):
    file = np.arange(400)
    sizes = np.where(file % 2, 20 * MB, 1000)
    writes = [(1000 * (at + 1), WRITE, at, size) for at, size in enumerate(sizes)]
    small_reads = [(500_000 + 1000 * at, READ, at, 1000) for at in file[::2]]
    trace = Trace.from_arrays(*zip(*writes, *small_reads, strict=True))
    result = simulate(with_flash(**keys), trace, options=Options(interval_s=600))
    assert result.moved_bytes > 1000 * MB
    assert result.starts.sum() < 40 + 100 * bool(keys)
    assert result.cold_reads == 0


def test_a_busy_file_gets_a_copy_on_flash():
    time_s = 1000.0 * np.arange(300)
    trace = Trace.from_arrays(time_s, READ, 7, 50 * MB, file_size_bytes=[50 * MB] * 100)
    result = simulate(with_flash(), trace, options=Options(interval_s=600))
    assert result.moved_bytes == 50 * MB
    assert result.series.disks[-100:, IDLE].max() <= 6


@pytest.mark.parametrize("seed", range(2 * len(BUILT_IN)))
def test_any_mix_keeps_to_each_volumes_own_hardware(seed):
    rng = np.random.default_rng(seed)
    site, policy = drawn_site(rng), list(BUILT_IN)[seed % len(BUILT_IN)]
    volumes, sizes = site.volumes, rng.integers(1, 20 * MB, 300)
    made = next(poisson_reads(sizes, 0.02 / np.arange(1.0, 301), 90_000, seed).batches())
    ops = np.where(rng.random(len(made.op)) < 0.01, WRITE, READ)
    trace = Trace.from_arrays(made.time_s, ops, made.file, made.size_bytes, file_size_bytes=sizes)
    options = Options(interval_s=600, sleep="instant" if seed % 5 == 0 else "timer")
    result = simulate(site, trace, policy, options)
    assert result.reads + result.writes == len(ops) and not result.missing_reads
    assert not result.starts[~volumes.spins].any()
    assert (result.series.enclosures_off <= site.may_switch_off.sum() + 1e-9).all()
    least_w = site.node_w(volumes["sleep_w"], site.may_switch_off)
    assert (result.series.node_w >= least_w - 1e-6).all()


def test_small_files_do_not_keep_flash_full_where_no_disk_shares_its_domain():
    keys = {"nodes__0__count": 1, "nodes__0__disks_per_enclosure": 9, "service__parity": "4+2"}
    keys |= {"nodes__0__disk": ["ssd"] * 3 + ["nearline"] * 6, "service__copies": 3}
    rows = [(1000 * file, WRITE, file, 1000 if file % 2 else 8 * MB) for file in range(230)]
    rows += [(600_000, READ, 1, 1000), (700_000, WRITE, 230, 100 * MB)]
    trace = Trace.from_arrays(*zip(*rows, strict=True))
    result = simulate(with_flash(**keys), trace, options=Options(interval_s=600))
    assert result.cold_reads == 0
    assert result.responses[-1].mean_response_s == pytest.approx(10)


def one_flash(**keys):
    """Six disks and 1 GB of flash, each a domain of its own."""
    keys |= {"nodes__0__count": 1, "nodes__0__disks_per_enclosure": 7}
    return with_flash(nodes__0__disk=["ssd"] + ["nearline"] * 6, **keys)


def busy_day(*later):
    """Of 40 files, six are read every 10 minutes for two days."""
    rows = [(100 * turn, READ, turn % 6, 50 * MB) for turn in range(2 * 864)]
    columns = zip(*rows, *later, strict=True)
    return Trace.from_arrays(*columns, file_size_bytes=[50 * MB] * 40)


BOTH = pytest.mark.parametrize("keys", [{}, {"service__parity": "4+2"}], ids=["copies", "parity"])
TURN = Options(interval_s=600)


@BOTH
def test_busy_files_gain_extra_copies_which_let_every_disk_sleep(keys):
    site = one_flash(**keys)
    result = simulate(site, busy_day(), options=TURN)
    fixed = simulate(site, busy_day(), options=Options(replan=False))
    assert result.moved_bytes == result.raw_bytes - fixed.raw_bytes == 6 * 50 * MB
    assert result.series.disks[-100:, ASLEEP].min() == pytest.approx(6)
    assert fixed.series.disks[-100:, ASLEEP].max() < 6


@BOTH
def test_extra_copies_go_when_their_files_turn_quiet_or_are_deleted(keys):
    site, deletes = one_flash(**keys), [(180_000, DELETE, file, 0) for file in range(6)]
    for trace in (busy_day((7 * DAY_S, READ, 39, 1)), busy_day(*deletes)):
        result = simulate(site, trace, options=TURN)
        assert result.moved_bytes == 6 * 50 * MB
        assert result.raw_bytes == simulate(site, trace, options=Options(replan=False)).raw_bytes
