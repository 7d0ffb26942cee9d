"""Bursts under `min-energy`, on disks that move 250 MB a second and start in 15 s."""

from dataclasses import replace

import numpy as np
import pytest

from tiger.tables.site import load_site
from tiger.units import DAY_S
from workloads.simulator.options import Options
from workloads.simulator.run import simulate
from workloads.traces.trace import READ, WRITE, Trace

SECOND_BYTES = 250 * 10**6


def long_read_then_short_ones(max_cold_read_share):
    """After 1,000 quiet reads, one takes 1,000 s and 40 of 1 s arrive behind it."""
    time_s = np.append(10.0 * np.arange(1001), 10_001 + 20.0 * np.arange(40))
    size_bytes = np.repeat([0, 1000, 1], [1000, 1, 40]) * SECOND_BYTES + 1
    site = load_site("archive", {"service.max_cold_read_share": max_cold_read_share})
    trace = Trace.from_arrays(time_s, READ, 0, size_bytes)
    result = simulate(site, trace, "min-energy", Options(replan=False, warmup_s=5))
    return result.mean_response_s * result.requests, result.cold_read_share * result.requests


def test_reads_leave_a_jammed_volume_for_a_sleeping_copy():
    waited_s, cold_reads = long_read_then_short_ones(0.01)
    assert waited_s == pytest.approx(1000 + 40 + 15 + 1040 * 0.012, rel=0.01)
    assert cold_reads == pytest.approx(1)


def test_they_stay_if_the_site_allows_no_cold_read():
    waited_s, cold_reads = long_read_then_short_ones(0)
    assert waited_s > 20_000
    assert cold_reads == 0


def test_no_write_of_a_burst_queues_behind_a_very_long_one():
    size_bytes = np.repeat([1000, 0], [4, 20]) * SECOND_BYTES + 1
    trace = Trace.from_arrays(np.arange(24.0), WRITE, np.arange(24), size_bytes)
    result = simulate(load_site("archive"), trace, "min-energy")
    assert result.mean_response_s == pytest.approx(4 * 1000 / 24, rel=0.01)


@pytest.mark.parametrize("read_new", [False, True], ids=["stored", "written later"])
def test_coded_folders_whose_readers_queue_are_spread_over_the_lanes(read_new):
    """Each reader asks for a folder's twenty files faster than one disk can serve them."""
    rng, count, size_bytes = np.random.default_rng(0), 8000, SECOND_BYTES // 2
    keys = {"nodes.0.disks_per_enclosure": 1, "service.failure_domain": "node"}
    keys |= {"disks.nearline.capacity_bytes": "2TB"}
    keys |= {"service.parity": "4+2", "service.copies": 3, "store.code_after_s": "1h"}
    start_s = rng.uniform(0, 3 * DAY_S, 1500)
    first = rng.integers(count // 20, size=len(start_s)) * 20
    first += count * read_new * (start_s > 1.25 * DAY_S)
    time_s = np.append(start_s[:, None] + np.arange(20) / 4, DAY_S + np.arange(count))
    file = np.append(first[:, None] + np.arange(20), count + np.arange(count))
    op = np.repeat([READ, WRITE], [len(file) - count, count])
    names = [f"d{file // 20}/f{file % 20}" for file in range(2 * count)]
    sizes = [size_bytes] * count
    trace = Trace.from_arrays(time_s, op, file, size_bytes, file_size_bytes=sizes, names=names)
    trace = replace(trace, modified_s=np.linspace(-300, -10, count) * DAY_S)
    result = simulate(load_site("small", keys), trace, options=Options(warmup_s="1d"))
    assert result.slowdown < 1.25
