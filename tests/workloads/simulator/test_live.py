"""The real master, datanodes and client on a virtual clock, against the simulator."""

import numpy as np
import pytest

from tests.faults.world import World
from tests.workloads.simulator.rooms import GATHERING, MB
from tiger.units import HOUR_S
from workloads import DELETE, READ, WRITE, Options, Replay, Trace, simulate

SPAN_S, REPORT_S, FILES, KEPT, READS = 12 * HOUR_S, 30, 600, 480, 2500
SITE = {
    "room__racks_per_row": 6,
    "nodes__0__count": 6,
    "nodes__0__disks_per_enclosure": 4,
    "service__copies": 3,
    "disks__nearline__capacity_bytes": "20GB",
    "disks__nearline__transfer_bytes_s": 40 * MB,
    "disks__nearline__spin_up_s": 1,
    "disks__nearline__spin_down_s": 1,
    "disks__nearline__spin_up_j": 20,
    "power__idle_timeout_s": 120,
    "power__starts_per_day": 500,
    "migration__period_s": "4h",
    "migration__trial_period_s": 0,
    "migration__half_life_s": "4h",
    "migration__bandwidth_bytes_s": 40 * MB,
    "store__heartbeat_s": REPORT_S,
    "store__scrub_period_s": "10h",
    "store__scrub_bytes_s": 8 * MB,
    "store__code_after_s": "1h",
    "store__audit_period_s": "1d",
    "store__repair_after_s": 600,
    "store__upload_lease_s": 600,
    "store__wake_deadline_s": 600,
}


def workload(seed):
    """Files arrive for 15 minutes, and are then read by a Zipf law, mostly in one late hour.
    Half-way, a fifth of them go."""
    rng = np.random.default_rng(seed)
    sizes = (20 * MB * rng.lognormal(0, 0.3, FILES)).astype(int)
    rows = [(1.5 * file + 1, WRITE, file, sizes[file]) for file in range(FILES)]
    weight = rng.permutation(np.arange(1.0, KEPT + 1) ** -0.8)
    read = rng.choice(KEPT, READS, p=weight / weight.sum())
    time_s = rng.uniform(1000, SPAN_S, READS)
    time_s[READS // 3 :] = rng.uniform(10.5 * HOUR_S, 11.5 * HOUR_S, READS - READS // 3)
    rows += zip(time_s, [READ] * READS, read, sizes[read], strict=True)
    rows += [(0.55 * SPAN_S, DELETE, file, 0) for file in range(KEPT, FILES)]
    return Trace.from_arrays(*zip(*rows, strict=True))


@pytest.mark.parametrize(
    ("policy", "seed"), [pytest.param(GATHERING, 0, id="gathering"), ("min-energy", 1)]
)
def test_they_agree_within_5_percent_through_replans_moves_coding_and_scrubs(policy, seed):
    trace, live = workload(seed), {}

    async def story(world):
        world.judging, client = False, world.client(patience_s=600)
        played = await Replay(client, trace, shrink=1e-5).play()
        status = await client.status()
        assert played.errors == 0 and status["coded_bytes"] and status["migration"]["replans"]
        assert all(volume["scrubbed_s"] > 0 for volume in status["volumes"])
        live.update(vars(played), moved_bytes=status["migration"]["moved_bytes"])

    world = World(**SITE, placement__policy=policy, service__parity="4+2").run(story)
    simulated = simulate(world.site, trace, options=Options(interval_s=REPORT_S)).summary()
    assert min(simulated["moved_bytes"], simulated["scrubbed_bytes"]) > 3000 * MB
    assert simulated["starts"] > 100
    for key in ("disk_energy_j", "moved_bytes", "starts"):
        assert live[key] == pytest.approx(simulated[key], rel=0.05), key
