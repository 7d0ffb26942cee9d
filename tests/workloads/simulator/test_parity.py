from dataclasses import replace

import numpy as np
import pytest

from tests.workloads.simulator.rooms import IN_TURN, MB, shelf
from tiger import load_site
from tiger.policies import BUILT_IN
from tiger.units import DAY_S
from workloads import DELETE, READ, WRITE, Archive, Options, Trace, read_trace, simulate
from workloads.simulator.coding import Coding

GB = 1000 * MB


def coded(**keys):
    """Six disks of 2 GB, under 4+2."""
    return shelf(6, service__parity="4+2", service__copies=3, service__max_slowdown=9, **keys)


def played(site, rows, sizes=(), policy="min-energy"):
    trace = Trace.from_arrays(*zip(*rows, strict=True), file_size_bytes=sizes)
    return simulate(site, trace, policy, Options(interval_s=600))


def test_a_cold_read_starts_one_volume_and_a_delete_none():
    result = played(coded(), [(1000, DELETE, 1, 0), (2000, READ, 0, 5 * MB)], [5 * MB] * 8, "pdc")
    assert (result.starts.sum(), result.cold_reads) == (1, 1)
    assert (result.mean_first_byte_s, result.mean_read_s) == (10, 15)
    assert (result.stored_bytes, result.raw_bytes) == (35 * MB, 60 * MB)


def test_striped_reads_every_data_lane_and_never_sleeps():
    result = played(coded(), [(2000, READ, 0, 8 * MB)], [8 * MB], "striped")
    assert result.mean_read_s == pytest.approx(2)
    assert np.count_nonzero(result.utilization) == 4
    assert result.disk_energy_j == pytest.approx(6 * 5 * 2000 + 4 * 2 * 10)
    assert result.raw_bytes == 12 * MB


@pytest.mark.parametrize(("days", "least_mb", "most_mb"), [(0.9, 0, 0), (2.5, 370, 400)])
def test_new_files_keep_their_copies_until_they_are_coded(days, least_mb, most_mb):
    writes = [(file, WRITE, file, 10 * MB) for file in range(40)]
    result = played(coded(), [*writes, (days * DAY_S, READ, 0, 0)])
    coded_mb = result.coded_bytes / MB
    assert least_mb <= coded_mb <= most_mb
    assert result.raw_bytes / MB == 1.5 * coded_mb + 3 * (400 - coded_mb)
    # Three copies are written. Coding reads one, then writes and checks parity and what moves.
    active_s = 1200 + coded_mb * (1 + 2 * 0.5) + 2 * result.moved_bytes / MB
    assert result.state_energy_j["active"] == pytest.approx(10 * active_s, rel=1e-3)


@pytest.mark.parametrize(("days", "raw_mb"), [(2.5, 60), (4.5, 55)])
def test_deleted_bytes_go_after_the_reclaim_time(days, raw_mb):
    rows = [(0, DELETE, 0, 0), (days * DAY_S, READ, 1, 0)]
    assert played(coded(store__reclaim_s="3d"), rows, [5 * MB] * 8).raw_bytes == raw_mb * MB


def test_a_file_larger_than_a_volume_is_one_request():
    rows = [
        (0, READ, 0, 3 * GB),
        (9000, WRITE, 0, MB),
        (9500, READ, 0, MB),
        (2 * DAY_S, READ, 0, 0),
    ]
    result = played(coded(), rows, [3 * GB])
    assert (result.reads, result.writes, result.deletes, result.missing_reads) == (3, 1, 0, 0)
    assert result.response_s(1) == pytest.approx(750, rel=0.05)
    assert (result.stored_bytes, result.raw_bytes) == (MB, 3 * MB)
    assert max(result.responses, key=lambda kind: kind.mean_response_s).size == "0.1 to 10 GB"


@pytest.mark.parametrize("policy", [*BUILT_IN, IN_TURN])
def test_all_space_returns_under_every_policy(policy):
    rng = np.random.default_rng(0)
    site = load_site("small", {"service.parity": "4+2", "store.reclaim_s": "1d"})
    time_s, file = np.sort(rng.uniform(0, 4 * DAY_S, 200)), rng.integers(300, size=200)
    rows = [*zip(time_s, rng.choice([READ, WRITE], 200), file, [5 * MB] * 200, strict=True)]
    used = played(site, rows, [5 * MB] * 300, policy)
    assert used.coded_bytes > 0
    assert 1.5 < used.raw_bytes / used.stored_bytes < 2.2
    rows += [(4 * DAY_S, DELETE, file, 0) for file in range(300)] + [(7 * DAY_S, READ, 0, 0)]
    assert played(site, rows, [5 * MB] * 300, policy).raw_bytes == 0


def test_an_aged_archive_sleeps_within_its_limits_and_needs_its_ages_to():
    trace = Archive(100_000, 126 * 10**12, 5 * DAY_S).trace()
    site = load_site("cold", {"disks.nearline.capacity_bytes": "180GB"})
    options = Options(warmup_s="2d")
    ours, rival = (simulate(site, trace, p, options) for p in ("min-energy", "striped"))
    blind = simulate(site, replace(trace, modified_s=None), "min-energy", options)
    assert ours.broken_limits == ()
    assert ours.disk_energy_j < min(0.35 * rival.disk_energy_j, 0.8 * blind.disk_energy_j)
    assert ours.raw_bytes < 1.28 * ours.stored_bytes


def test_an_enclosure_returns_late_and_starts_every_disk_in_turn():
    site = shelf(3, power__enclosure_off=True, power__spin_ups_max=1)
    result = played(site, [(1000, READ, 1, MB), (1001, READ, 2, MB)], [MB] * 3, IN_TURN)
    assert result.starts.tolist() == [1, 1, 1]
    assert result.mean_first_byte_s == pytest.approx((30 + 10 + 29 + 3 * 10) / 2)


@pytest.mark.parametrize(
    ("clock_s", "stamps"),
    [
        (0, ["-86400", "0"]),
        (0, ["2024-01-01", "2024-01-02"]),
        (1704153600, ["2024-01-01", "2024-01-02"]),
    ],
)
def test_ages_may_be_on_the_traces_clock_or_dates(tmp_path, clock_s, stamps):
    (tmp_path / "t.csv").write_text(f"time_s,op,name,size_bytes\n{clock_s},read,a/x,1\n")
    rows = f"a/x,1,{stamps[0]}\nb/x,1,{stamps[1]}\na/y,1,\n"
    (tmp_path / "f.csv").write_text("name,size_bytes,modified_s\n" + rows)
    trace = read_trace(tmp_path / "t.csv", tmp_path / "f.csv")
    np.testing.assert_equal(trace.modified_s, [-DAY_S, 0, np.nan])
    assert trace.folder[0] == trace.folder[2] != trace.folder[1]


@pytest.mark.parametrize("seed", [0, 6])
def test_each_byte_of_a_coded_file_is_in_one_stripe(seed, monkeypatch):
    def checked(coding, state, *rest):
        run(coding, state, *rest)
        catalogue, overhead_bytes = coding.catalogue, coding.overhead_bytes().sum()
        live_bytes = catalogue.size_bytes @ (catalogue.copies >= 0).sum(axis=1)
        assert state.disks.volumes["stored_bytes"].sum() == live_bytes + overhead_bytes
        members = coding.stripes.members
        assert members.size_bytes @ (members.blob >= 0) == catalogue.size_bytes @ catalogue.coded

    run, sizes = Coding.run, np.random.default_rng(seed).integers(60 * MB, size=100)
    monkeypatch.setattr(Coding, "run", checked)
    rows = [(2000 * turn, WRITE, 3 * turn, sizes[turn]) for turn in range(30)]
    site = load_site("small", {"service.parity": "4+2", "store.code_after_s": "1h"})
    assert played(site, rows, sizes).coded_bytes
