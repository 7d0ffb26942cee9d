"""The default policy against `random` with the same timer, on drawn sites and workloads."""

import numpy as np
import pytest

from tests.workloads.simulator.rooms import MB
from tiger import load_site
from tiger.units import DAY_S, HOUR_S
from workloads import READ, WRITE, Options, Trace, simulate

SPAN_S, FILES = 2 * DAY_S, 4_000
OLD = {"capacity_bytes": "500GB", "access_s": 0.02, "transfer_bytes_s": 120e6, "active_w": 11}
OLD |= {"idle_w": 8, "sleep_w": 1, "spin_up_s": 20, "spin_up_j": 400}
OLD |= {"spin_down_s": 5, "spin_down_j": 20}


def drawn_site(rng):
    keys = {"disks.nearline.capacity_bytes": "1TB", "nodes.0.disks_per_enclosure": 12}
    keys |= [{}, {"nodes.0.layout": "raid5", "nodes.0.enclosures": 3}][rng.random() < 0.25]
    if "nodes.0.layout" in keys:
        keys["nodes.0.disks_per_enclosure"] = 4
    elif rng.random() < 0.3:
        keys |= {"disks.old": OLD, "nodes.0.disk": ["nearline", "old"] * 6}
    keys["service.copies"] = int(rng.integers(1, 4))
    if rng.random() < 0.3:
        keys |= {"service.parity": "4+2", "service.copies": 3}
    return load_site("small", keys)


def drawn_trace(rng, site):
    spec = site.spec
    raw = 1.5 if spec.lanes else spec.copies
    mean_bytes = (
        rng.choice([0.003, 0.05, 0.3, 0.6]) * site.volumes.capacity_bytes.sum() / raw / FILES
    )
    sizes = rng.lognormal(0, rng.uniform(0.2, 1), FILES)
    sizes = (sizes * mean_bytes / sizes.mean()).astype(np.int64)
    # The mean load is at most a tenth of what the volumes can serve.
    most = 0.1 * len(site.volumes) * SPAN_S / (0.02 + mean_bytes / 200e6)
    count = int(min(10 ** rng.uniform(2.5, 4.3), most))
    time_s = rng.uniform(0, SPAN_S, count)
    if rng.random() < 0.3:
        time_s -= time_s % HOUR_S * (1 - 1 / rng.uniform(2, 8))
    weight = rng.permutation(np.arange(1.0, FILES + 1) ** -rng.uniform(0, 0.9))
    file = rng.choice(FILES, count, p=weight / weight.sum())
    read_bytes = np.minimum(sizes[file], MB) if rng.random() < 0.2 else sizes[file]
    rows = [*zip(time_s, [READ] * count, file, read_bytes, strict=True)]
    gap_s, first = mean_bytes / rng.uniform(100e6, 1e9), rng.integers(FILES - 300)
    for op, files in ((READ, first + np.arange(300)), (WRITE, FILES + np.arange(200))):
        if rng.random() < 0.4:
            start_s = rng.uniform(1.1, 1.7) * DAY_S
            rows += [(start_s + at * gap_s, op, f, sizes[f % FILES]) for at, f in enumerate(files)]
    return Trace.from_arrays(*zip(*rows, strict=True), file_size_bytes=sizes)


def compared(seed):
    rng = np.random.default_rng(seed)
    site = drawn_site(rng)
    trace, options = drawn_trace(rng, site), Options(warmup_s="1d", seed=seed)
    return [simulate(site, trace, policy, options) for policy in ("random", "min-energy")]


@pytest.mark.parametrize("seed", [*range(12), 1070, 1077, 2027, 2066, 2169])
def test_it_is_no_dearer_and_little_slower_or_else_says_which_limit_broke(seed):
    even, ours = compared(seed)
    slowdown = ours.mean_response_s / even.mean_response_s
    assert ours.slowdown == pytest.approx(slowdown)
    assert any("max_slowdown" in why for why in ours.broken_limits) == (slowdown > 1.25)
    assert ours.disk_energy_j <= 1.02 * even.disk_energy_j or ours.broken_limits


@pytest.mark.parametrize("seed", [2076, 2260])
def test_hourly_bursts_on_a_nearly_empty_store_get_enough_volumes(seed):
    even, ours = compared(seed)
    assert not ours.broken_limits
    assert ours.disk_energy_j < 0.7 * even.disk_energy_j
