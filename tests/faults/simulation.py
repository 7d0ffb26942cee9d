"""A seeded run of clients and an operator against a cluster in which everything goes wrong.

Run any range of seeds with: python -m tests.faults.simulation FIRST COUNT
"""

import gc
import random
import sys
import time
import traceback
from collections import Counter

from tests.faults.operator import POLICIES
from tests.faults.steady import Catastrophe, Maintenance
from tests.faults.storm import Storm
from tests.faults.world import World

SCENARIOS = [Storm] * 7 + [Maintenance] * 2 + [Catastrophe]


def simulate(seed, scenario=None):
    rng, scenario = random.Random(seed), scenario or SCENARIOS[seed % len(SCENARIOS)]
    world = World(
        seed,
        service__copies=rng.choice([2, 3]),
        placement__policy=rng.choice(POLICIES),
        store__drop_delay_s=rng.choice([1, 1, 10]),
        store__snapshot_period_s=rng.choice([5, 3600]),
    )
    return world.run(lambda world: scenario(world).run())


def main(first, count):
    totals, failed = Counter(), []
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in range(first, first + count):
        try:
            totals += simulate(seed).counts
        except Exception:
            failed.append(seed)
            print(f"seed {seed} failed\n{traceback.format_exc(-2)}", flush=True)
        if (seed + 1) % 250 == 0 or seed + 1 == first + count:
            took = f"{time.process_time():.0f} CPU-seconds"
            print(f"seeds {first} to {seed}: {len(failed)} failed {failed}; {took}")
            print(", ".join(f"{n:,} {event}" for event, n in sorted(totals.items())), flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
