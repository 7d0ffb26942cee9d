"""A floor on the power of any plan that meets the site's limits.

The relaxed problem lets files split freely among volumes. Each volume picks a mode: a utilisation,
and either a read rate at which it follows the idle timer, or staying awake. Queues are taken as
M/D/1, the shortest that a utilisation allows. IT watts and the hottest inlet are bounded apart,
each by the dual of a linear programme over the modes, and together they bound the cooling.
"""

from dataclasses import dataclass

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.disk import VolumeSpec
from tiger.placement import room
from tiger.placement.energy.candidates import shelf_w
from tiger.placement.linear import block, minimise
from tiger.placement.problem import Problem
from tiger.placement.steady import Steady, even_sortpart, steady
from tiger.site.model import Site
from tiger.thermal.cooling import cool

_PRICE_CLASSES = 24
_ROUNDS_MAX = 40
_SHORTFALL_COST = 1e4
_RATIOS = 12
_LEVELS = 500
_ALWAYS_PER_S = 1e30


@dataclass(frozen=True)
class Bound:
    it_w: float
    cooling_w: float


@dataclass(frozen=True, eq=False)
class _Modes:
    """The modes of one kind of volume, the first of which is to be unused."""

    added_w: Floats
    supplies: Floats
    """Modes x constraints. Summed over all volumes, each must reach the need."""


def lower_bound(problem: Problem, yardstick: Steady | None = None) -> Bound | None:
    """None if not even the relaxed problem meets the limits."""
    site, files = problem.site, problem.files
    yardstick = yardstick or even_sortpart(site, files.size_bytes, files.read_rate_per_s)
    fixed_w = site.node_w(site.volumes["sleep_w"], site.may_switch_off) + site.expected_compute_w
    modes, needs = _relax(problem, float(yardstick.queued.sum()))
    if (least := _least(site, modes, needs, np.ones(len(fixed_w)))) is None:
        return None
    added_w, awake = least
    it_w = float(fixed_w.sum()) + added_w
    # Any weighting of the inlets is no hotter than the hottest. The room's optimum picks it.
    nodes, most = np.arange(len(fixed_w)), np.bincount(site.volumes.node, minlength=len(fixed_w))
    unit_w = np.full(len(nodes), added_w / max(awake, 1))
    options = room.Switchables(nodes, unit_w, most.astype(float), nodes * 0, unit_w * 0)
    optimum = room.optimise(site, fixed_w, options, np.array([max(awake, 1)]))
    added_c, _ = _least(site, modes, needs, optimum.rise_c_per_w) or (0.0, 0.0)
    node_w = fixed_w + unit_w * optimum.amount
    if (hottest_c := (site.rise_c_per_w @ node_w).max()) > 0:
        node_w *= max(optimum.rise_c_per_w @ fixed_w + added_c, 1e-9) / hottest_c
    climate = cool(site, node_w)
    return Bound(it_w, float(it_w * climate.cooling_w / climate.it_w) if it_w else 0.0)


def _relax(problem: Problem, yardstick_queued: float) -> tuple[dict[int, _Modes], Floats]:
    """The modes of each kind of volume, and what they must supply together.

    A volume can be cold only if its files are: for any ratio t, the sum over volumes of
    min(bytes, t x rate) is at least that sum over files. Likewise for load and rate.
    """
    site, service, volumes = problem.site, problem.site.spec.service, problem.site.volumes
    rate = problem.files.read_rate_per_s
    read = rate > 1 / _ALWAYS_PER_S
    size_bytes, rate = problem.files.size_bytes[read].astype(float), rate[read]
    load = rate * (volumes["access_s"].min() + size_bytes / volumes["transfer_bytes_s"].max())
    (load_ratios, loads), (byte_ratios, sizes) = _capped(load, rate), _capped(size_bytes, rate)
    limits = [service.max_slowdown * yardstick_queued, service.cold_share_max * rate.sum()]
    needs = np.concatenate([loads, sizes, -np.array(limits)])
    scale = np.maximum(np.abs(needs), 1e-12) / len(volumes)
    modes = {}
    for kind, volume in zip(*np.unique(_kinds(site), return_index=True), strict=True):
        state, spec = _states(site, volumes.spec(volume)), volumes.spec(volume)
        reads_per_s = state.reads_per_s[:, None]
        supplies = np.column_stack(
            [
                np.minimum(state.utilization[:, None], load_ratios * reads_per_s),
                np.minimum(volumes.capacity_bytes[volume], byte_ratios * reads_per_s),
                _chord_error(state.utilization) - state.queued,
                -state.cold_per_s,
            ]
        )
        added_w = state.watts - spec.sleep_w + shelf_w(site)[volume]
        modes[int(kind)] = _Modes(
            np.append(0, added_w), np.vstack([needs * 0, (supplies / scale).clip(-1e6, 1e6)])
        )
    return modes, needs / scale


def _kinds(site: Site) -> Ints:
    """A number shared by the volumes that have the same modes at the same cost."""
    costs, shelf = np.unique(shelf_w(site), return_inverse=True)
    return site.volumes.kind * len(costs) + shelf


def _chord_error(utilization: Floats) -> Floats:
    """How much a blend of two neighbouring levels can overstate the queue that lies between."""
    return np.asarray(1 / (8 * _LEVELS**2 * (1 - utilization) ** 3))


def _capped(amount: Floats, rate: Floats) -> tuple[Floats, Floats]:
    """Powers of two t, falling from the largest amount per read; and sum(min(amount, t rate))."""
    power = np.frexp(amount / rate)[1]
    top = int(power.max(initial=0))
    level = np.minimum(top - power, 4 * _RATIOS).astype(np.intp)
    amounts, rates = (np.bincount(level, values, 4 * _RATIOS + 1) for values in (amount, rate))
    ratios = 2.0 ** (top - np.arange(len(amounts)))
    sums = amounts[::-1].cumsum()[::-1] + ratios * (rates.cumsum() - rates)
    # The ratios that matter are those that cap neither hardly any nor nearly all.
    first = max(int(np.count_nonzero(sums > 0.995 * sums[0])) - 1, 1)
    kept = np.append(0, np.arange(first, min(first + _RATIOS, len(sums))))
    return ratios[kept], sums[kept]


def _states(site: Site, spec: VolumeSpec) -> Steady:
    """Awake at each utilisation, then every utilisation and read rate at which it would sleep."""
    most, timeout_s = site.spec.service.max_utilization, site.spec.power.idle_timeout_s
    # With this hardware a size is a service time.
    timed = np.array(spec._replace(access_s=0, transfer_bytes_s=1))
    loads, rates = np.meshgrid(most * np.linspace(0, 1, 40) ** 2, np.geomspace(1e-8, 1, 200))
    awake = np.linspace(0, most, _LEVELS)
    load, rate = np.append(awake, loads), np.append(np.full_like(awake, _ALWAYS_PER_S), rates)
    held, traffic = rate == _ALWAYS_PER_S, np.array([rate, load, load**2 / rate])
    useful = held | (steady(timed, timeout_s, traffic).starts_per_day <= spec.starts_per_day)
    return steady(timed, timeout_s, traffic[:, useful], held[useful])


def _least(
    site: Site, modes: dict[int, _Modes], needs: Floats, node_price: Floats
) -> tuple[float, float] | None:
    """A floor on the priced watts that the modes add, and about how many volumes are awake.

    The programme sees classes of like prices, and gains modes as they prove useful. Its duals then
    give a floor at every volume's own price, which holds whether or not they are the best duals.
    """
    unit = np.abs(node_price).max() or 1
    price, kind = node_price[site.volumes.node] / unit, _kinds(site)
    classes = [
        (modes[one], prices)
        for one in modes
        for prices in np.array_split(np.sort(price[kind == one]), _PRICE_CLASSES)
        if len(prices)
    ]
    columns = {
        (at, mode) for at in range(len(classes)) for mode in (0, *range(1, _LEVELS, 50), _LEVELS)
    }
    for _ in range(_ROUNDS_MAX):
        listed = np.array(sorted(columns))
        value, amounts, shortfall, duals = _solve(classes, listed, needs)
        nets = [m.added_w * prices.mean() - m.supplies @ duals for m, prices in classes]
        floor = duals @ needs + sum(
            len(p) * n.min() for (_, p), n in zip(classes, nets, strict=True)
        )
        if value - floor <= 2e-4 * abs(value):
            break
        columns |= {(at, int(net.argmin())) for at, net in enumerate(nets)}
    if shortfall > 1e-6:
        return None
    floor = duals @ needs
    for m, prices in classes:
        levels, counts = np.unique(prices, return_counts=True)
        floor += counts @ (levels[:, None] * m.added_w - m.supplies @ duals).min(axis=1)
    added_w = np.array([classes[at][0].added_w[mode] for at, mode in listed])
    return float(floor * unit), float((amounts @ added_w) ** 2 / (amounts @ added_w**2 or 1))


def _solve(
    classes: list[tuple[_Modes, Floats]], columns: Ints, needs: Floats
) -> tuple[float, Floats, float, Floats]:
    """The cost, the volumes in each column's mode, how far the needs are missed, and the duals."""
    costs = [classes[at][0].added_w[mode] * classes[at][1].mean() for at, mode in columns]
    supplies = [classes[at][0].supplies[mode] for at, mode in columns]
    counts = np.array([len(prices) for _, prices in classes])
    cost, values, duals = minimise(
        np.append(costs, _SHORTFALL_COST),
        (np.zeros(len(costs) + 1), np.full(len(costs) + 1, np.inf)),
        [
            block(np.column_stack([*supplies, np.ones(len(needs))]), 0, 0),
            (len(needs) + columns[:, 0], np.arange(len(costs)), 1.0),
        ],
        (np.append(needs, counts), np.append(np.full(len(needs), np.inf), counts)),
    )
    return cost, values[:-1], values[-1], duals[: len(needs)]
