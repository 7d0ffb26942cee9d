"""A seeded run of clients and an operator against a cluster in which everything goes wrong.

Run any range of seeds with: python -m tests.faults.simulation FIRST COUNT [parity]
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
from tests.faults.world import FLASH, World

SCENARIOS = [Storm] * 7 + [Maintenance] * 2 + [Catastrophe]


WIDTHS = {"2+1": 4, "3+1": 4, "2+2": 5, "3+2": 5}
"""Each with its number of nodes."""


def simulate(seed, scenario=None, parity=False, flash=False):
    """Unless a scenario is chosen, every third seed has flash and busy files."""
    flash = flash or (not scenario and seed % 3 == 2)
    rng, scenario = random.Random(seed), scenario or SCENARIOS[seed % len(SCENARIOS)]
    settings = {
        "service__copies": rng.choice([2, 3]),
        "placement__policy": rng.choice(POLICIES),
        "store__drop_delay_s": rng.choice([1, 1, 10]),
        "store__snapshot_period_s": rng.choice([5, 3600]),
    }
    if parity:
        width, nodes = rng.choice(list(WIDTHS.items()))
        settings |= {"service__parity": width, "store__code_after_s": 1}
        settings |= {"room__racks_per_row": nodes, "nodes__0__count": nodes}
        settings |= {"store__reclaim_s": rng.choice([0, 86_400])}
        if width.endswith("+2"):  # so that files outlast two losses before they are coded, too
            settings |= {"service__copies": 3, "service__min_copies": 3}
    if flash:  # the first files get there by another policy, or flash would have all of them
        settings |= FLASH | {"placement__policy": rng.choice(POLICIES[:-1])}
        settings |= {"nodes__0__disk": FLASH["nodes__0__disk"][:: rng.choice([1, -1])]}
        settings |= {"migration__half_life_s": 1, "placement__payback_s": rng.choice([5, 1e6])}
    return World(seed, **settings).run(lambda world: scenario(world).run())


def main(first, count, parity):
    totals, failed = Counter(), []
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in range(first, first + count):
        try:
            totals += simulate(seed, parity=parity).counts
        except Exception:
            failed.append(seed)
            print(f"seed {seed} failed\n{traceback.format_exc(-2)}", flush=True)
        if (seed + 1) % 250 == 0 or seed + 1 == first + count:
            took = f"{time.process_time():.0f} CPU-seconds"
            print(f"seeds {first} to {seed}: {len(failed)} failed {failed}; {took}")
            print(", ".join(f"{n:,} {event}" for event, n in sorted(totals.items())), flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] == ["parity"]))
