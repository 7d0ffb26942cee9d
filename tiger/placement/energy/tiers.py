"""Which files are cold enough to live on volumes that sleep."""

from dataclasses import dataclass

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.disk import VolumeSpec
from tiger.placement.energy.candidates import Candidates, shelf_w
from tiger.placement.energy.demand import Demand
from tiger.placement.load import foremost, running
from tiger.placement.steady import busy, sleep_saving_w, steady
from tiger.units import DAY_S

# Each split costs little. With half as many, the best that is found draws up to 1% more.
_SPLITS = 48


@dataclass(frozen=True, eq=False)
class Tiers:
    cold: Bools
    """For each file. It includes those that are never read."""
    sleeper_share: Floats
    """The share of one sleeping volume's reads, or load, that each file would use up."""
    awake_count: int
    """About how many volumes the other files need."""
    beats_even: bool
    """False where reads would cost less spread over every volume, each on its idle timer."""


def split(candidates: Candidates, demand: Demand, size_bytes: Ints, lanes: int = 1) -> Tiers:
    """Try each split of the files, coldest first, on ideal volumes. Keep the cheapest that fits.

    Under parity, files lie on no fewer volumes than there are data `lanes`.
    """
    spec, rate = candidates.mean_spec, demand.rate_per_s
    room_bytes = candidates.free_bytes[candidates.volumes].mean()
    if lanes > 1:
        room_bytes = min(room_bytes, size_bytes.sum(dtype=float) / lanes + 1)
    load, space = busy(spec, demand.moments), size_bytes / room_bytes
    most_per_s = _sleeper_rate_per_s(candidates, demand)
    # Reads that arrive during a long one cost no start either.
    busy_share = most_per_s * demand.read_bytes / candidates.site.volumes["transfer_bytes_s"].max()
    # A sleeper takes no more load than the others: its reads are few and long, so vary the most.
    per_load = demand.volumes_per_load(demand.queued_max, load.sum())
    per_load = max(per_load, 1 / candidates.headroom[candidates.volumes].mean())
    sleeper_share = np.maximum(rate / (most_per_s * (1 + busy_share)), load * per_load)
    footprint = np.maximum(space, load * per_load)
    coldness = np.divide(footprint, rate, out=footprint, where=rate > 0)
    order = foremost(coldness, rate * (sleeper_share <= 1), demand.cold_max_per_s)
    spent = running(rate[order])
    ends = spent.searchsorted(np.linspace(0, 1, _SPLITS) ** 2 * demand.cold_max_per_s, "right") - 1
    order = order[: ends[-1]]
    cold_space, cold_share = (running(values[order])[ends] for values in (space, sleeper_share))
    sleepers = np.ceil(np.maximum(cold_space, cold_share))
    watts, awake = _cost_w(
        candidates, demand, running(demand.moments.take(order, axis=1))[:, ends], sleepers,
        space @ (rate > 0) - cold_space,
    )  # fmt: skip
    if lanes > 1:
        # Coding fills the volumes that it uses, so it would undo a thinner spread.
        watts[sleepers > np.ceil(cold_space)] = np.inf
    best = int(watts.argmin())
    cold = rate == 0
    cold[order[: ends[best]]] = True
    awake_count = int(min(awake[best], len(candidates.volumes)))
    return Tiers(cold, sleeper_share, awake_count, watts[best] <= _even_w(candidates, demand))


def _even_w(candidates: Candidates, demand: Demand) -> float:
    """Infinite where an even spread would break a limit, or would never sleep."""
    site, spec, count = candidates.site, candidates.mean_spec, len(candidates.volumes)
    traffic = demand.total
    state = steady(spec, site.spec.power.idle_timeout_s, traffic / count)
    sleeps = demand.priced and sleep_saving_w(site, spec, traffic / count) > 0
    if not (sleeps and demand.measured) or count * state.queued > demand.queued_max:
        return np.inf
    return float(_tier_w(candidates, demand, spec, traffic, np.array(count)))


def _tier_w(
    candidates: Candidates, demand: Demand, spec: Floats, traffic: Floats, count: Floats
) -> Floats:
    """What so many volumes cost, over what they cost unused, if they share these reads."""
    site, one = candidates.site, VolumeSpec(*spec)
    each_w = one.idle_w - one.sleep_w + shelf_w(site)[candidates.volumes].mean()
    if demand.priced:
        each_w = each_w - sleep_saving_w(site, spec, traffic / np.maximum(count, 1))
    return np.asarray(count * each_w + busy(spec, traffic) * (one.active_w - one.idle_w))


def _cost_w(
    candidates: Candidates,
    demand: Demand,
    cold_traffic: Floats,
    sleepers: Floats,
    popular_space: Floats,
) -> tuple[Floats, Floats]:
    """For each split, its watts and the number of volumes awake."""
    site, volumes, spec = candidates.site, candidates.volumes, candidates.mean_spec
    each = cold_traffic / np.maximum(sleepers, 1)
    sleeper = steady(candidates.sleeper_spec, site.spec.power.idle_timeout_s, each)
    traffic = (demand.total[:, None] - cold_traffic).clip(0)
    load = busy(spec, traffic)
    for_load = load * demand.volumes_per_load(demand.queued_max - sleepers * sleeper.queued, load)
    for_load = np.maximum(for_load, load / candidates.headroom[volumes].mean())
    awake = np.ceil(np.maximum(for_load, popular_space) - 1e-9)
    watts = _tier_w(candidates, demand, spec, traffic, awake)
    if demand.priced:
        watts += _tier_w(candidates, demand, candidates.sleeper_spec, cold_traffic, sleepers)
    else:
        # Measured rates say little about cold files, and a wrong guess costs wakes and moves.
        added_w = sleeper.watts - VolumeSpec(*candidates.sleeper_spec).sleep_w
        added_w /= demand.budget_share
        added_w += sleeper.cold_per_s * site.spec.placement.cold_read_j
        watts += sleepers * (added_w + shelf_w(site)[volumes].mean())
    return np.where(awake + sleepers <= len(volumes), watts, np.inf), awake


def _sleeper_rate_per_s(candidates: Candidates, demand: Demand) -> float:
    """The most reads that a volume can take, and still sleep within its start budget."""
    power = candidates.site.spec.power
    starts_per_s = rate_per_s = max(demand.budget_share * power.starts_per_day / DAY_S, 1e-30)
    # Reads that find the volume still spinning cost no start.
    for _ in range(4):
        rate_per_s = starts_per_s * float(np.exp(min(rate_per_s * power.idle_timeout_s, 0.5)))
    return rate_per_s
