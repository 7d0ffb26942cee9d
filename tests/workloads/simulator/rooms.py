"""Small sites and traces for the simulator's tests."""

from pathlib import Path

import numpy as np

from tiger.tables.site import load_site
from workloads.traces.trace import READ, Trace

IN_TURN = f"{Path(__file__)}:in_turn"
GATHERING = f"{Path(__file__)}:gathering"
MB = 10**6


def in_turn(problem):
    """A policy: file n goes on volume n, and each further copy one rack along."""
    from tiger.placement.problem import Plan

    count = len(problem.site.volumes)
    steps = np.arange(problem.copies) * (count // 3)
    return Plan((np.arange(len(problem.files))[:, None] + steps) % count)


def shelf(disks=1, **keys):
    """One node of 70 W with one enclosure of 50 W, or 5 W when off. Each disk reads 1 MB a second
    with no seek, at 10 W active, 5 W idle and 1 W asleep; starts in 10 s for 200 J, and stops in
    4 s for 12 J after 60 s idle."""
    disk = {"access_s": 0, "transfer_bytes_s": MB, "active_w": 10, "idle_w": 5, "sleep_w": 1}
    disk |= {"spin_up_s": 10, "spin_up_j": 200, "spin_down_s": 4, "spin_down_j": 12}
    changes = {f"disks.nearline.{key}": value for key, value in disk.items()}
    changes |= {"nodes.0.count": 1, "nodes.0.disks_per_enclosure": disks, "service.copies": 1}
    changes |= {"nodes.0.enclosure_off_w": 5, "power.idle_timeout_s": 60}
    changes |= {"store.scrub_period_s": "9999w"}
    return load_site("small", changes | {key.replace("__", "."): keys[key] for key in keys})


def poisson_reads(size_bytes, rate_per_s, span_s, seed=0):
    rng, total_per_s = np.random.default_rng(seed), rate_per_s.sum()
    time_s = rng.exponential(1 / total_per_s, int(total_per_s * span_s)).cumsum()
    counts = rng.multinomial(len(time_s), rate_per_s / total_per_s)
    file = rng.permutation(np.repeat(np.arange(len(counts), dtype=np.int32), counts))
    return Trace.from_arrays(time_s, READ, file, size_bytes[file], file_size_bytes=size_bytes)


def gathering(problem):
    """A policy that does not depend on how writes are batched: a file's size picks its volumes.

    Replans move the files that are read to the first volume of their domain.
    """
    from tiger.placement.problem import Plan

    site, files, count = problem.site, problem.files, len(problem.site.volumes)
    if files.volumes is None:
        steps = np.arange(problem.copies) * (count // 3)
        return Plan((files.size_bytes[:, None] + steps) % count, steer_reads=True)
    placed, read = files.volumes.copy(), files.read_rate_per_s * problem.conditions.watched_s > 0.3
    placed[read, 0] = site.failure_domain.searchsorted(site.failure_domain[placed[read, 0]])
    return Plan(placed, steer_reads=True)
