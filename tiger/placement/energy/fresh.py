"""Lays out every file's preferred copy anew, on the volumes that suit the room best."""

from itertools import count

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.placement.energy.candidates import Candidates
from tiger.placement.energy.demand import Demand
from tiger.placement.energy.packing import Packer, Packing, merit
from tiger.placement.energy.tiers import Tiers
from tiger.placement.load import cut, falling, running, shuffled
from tiger.placement.problem import NOWHERE, Problem
from tiger.placement.steady import steady, traffic_between


def preferred_copies(
    problem: Problem, candidates: Candidates, demand: Demand, tiers: Tiers, fee_w: Floats | None
) -> Ints:
    """A volume for each file, or `NOWHERE` if it is never read or the awake volumes are full.

    `fee_w` is a further cost of choosing each volume.
    """
    size_bytes = problem.files.size_bytes
    cold = shuffled(np.flatnonzero(tiers.cold & (demand.rate_per_s > 0)))
    # Ever more volumes are kept back from the cold files, until the others have enough.
    for extra in (4**power for power in count()):
        spare = candidates.volumes[tiers.awake_count + extra :]
        sleepers = _pack_sleepers(candidates, demand, tiers, size_bytes, cold, spare)
        popular = demand.rate_per_s > 0
        popular[sleepers.files] = False
        volumes = candidates.volumes[~np.isin(candidates.volumes, spare[: len(sleepers)])]
        left = demand.after(sleepers.volumes)
        awake = _pack_awake(problem, candidates, left, popular.nonzero()[0], volumes)
        if not (len(sleepers) and popular.any()) or (awake is not None and awake.within_limits):
            break
    packed = [(sleepers, spare)] if awake is None else [(awake, volumes), (sleepers, spare)]
    groups = [(pool[: len(packing)], packing.volumes.watts) for packing, pool in packed]
    preferred = np.full(len(size_bytes), NOWHERE, np.int32)
    for (packing, _), sited in zip(packed, candidates.stand_ins(groups, fee_w), strict=True):
        preferred[packing.files] = sited[packing.position]
    return preferred


def _pack_sleepers(
    candidates: Candidates,
    demand: Demand,
    tiers: Tiers,
    size_bytes: Ints,
    files: Ints,
    volumes: Ints,
) -> Packing:
    """Give each volume as many cold files as lets it sleep. Those left over are not included."""
    ones = np.ones(len(volumes) if len(files) else 0)
    sleeper_share, sizes = running(tiers.sleeper_share[files]), running(size_bytes[files])
    ends = cut(
        sleeper_share, sizes, ones * np.inf, ones, candidates.free_bytes[volumes[: len(ones)]]
    )
    files, used, site = files[: ends[-1]], volumes[: len(ends) - 1], candidates.site
    traffic = traffic_between(demand.moments[:, files], ends)
    state = steady(site.volumes.specs[used], site.spec.power.idle_timeout_s, traffic)
    return Packing(files, np.arange(len(used)).repeat(np.diff(ends)), state, within_limits=True)


def _pack_awake(
    problem: Problem,
    candidates: Candidates,
    demand: Demand,
    files: Ints,
    volumes: Ints,
) -> Packing | None:
    """Like sizes together make the shortest queues, and mixed sizes fill volumes to capacity."""
    if not len(files):
        return None
    size_bytes = problem.files.size_bytes
    room_bytes = candidates.free_bytes[volumes].cumsum(dtype=float)
    for_space = int(room_bytes.searchsorted(size_bytes[files].sum(dtype=float))) + 1

    def packed(order: Ints) -> list[Packing]:
        packing = Packer(candidates, demand, size_bytes, order, volumes).pack()
        return [] if packing is None else [packing]

    found = packed(shuffled(files))
    if not found or merit(found[0])[0] > for_space:
        found += packed(files[falling(size_bytes[files])])
    return min(found, key=merit, default=None)
