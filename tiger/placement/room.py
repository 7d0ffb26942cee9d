"""Where in the room to put load: a linear programme over the recirculation matrix.

It minimises IT plus cooling watts. Cooling follows the hottest inlet, so the programme holds the
largest rise as one variable, priced at what the site's cooling model charges for a degree.
"""

from dataclasses import dataclass

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.errors import FullError
from tiger.placement.linear import Entries, block, minimise
from tiger.site.model import Site
from tiger.thermal.cooling import cool

# Where warmer air saves nothing, a degree still counts for this share of the IT power, so that
# ties go to the coolest inlets. In a room that is too hot, it counts for all of it.
_DEGREE_SHARE_MIN = 1e-3
_INLETS_AT_A_TIME = 64
_SWAP_CANDIDATES = 32
_SOFTNESS_C = (0.1, 0.03, 0.01)


@dataclass(frozen=True, eq=False)
class Switchables:
    """Things that can be switched on, such as volumes, enclosures or cores. One entry each."""

    node: Ints
    unit_w: Floats
    most: Floats
    kind: Ints
    """Options of one kind stand in for each other. Each kind has its own total."""
    fee_w: Floats
    """A further cost of each unit, in watts that heat nothing."""


@dataclass(frozen=True, eq=False)
class Optimum:
    amount: Floats
    rise_c_per_w: Floats
    """For each node, what one more watt there adds to the hottest inlets."""
    degree_w: float
    """The price of a degree at the hottest inlet, in IT watts."""


def spread(site: Site, fixed_w: Floats, unit_w: Floats, most: Floats, total: float) -> Floats:
    """Share `total` units among nodes that draw `fixed_w`, plus `unit_w` each for up to `most`."""
    nodes = np.arange(len(site.nodes))
    options = Switchables(nodes, unit_w, most, np.zeros_like(nodes), np.zeros(len(nodes)))
    return optimise(site, fixed_w, options, np.array([total])).amount


def choose(site: Site, fixed_w: Floats, options: Switchables, counts: Ints) -> Bools:
    """Pick whole options, whose `most` is 1: round the optimum, then swap while that helps."""
    available = np.bincount(options.kind, minlength=len(counts))
    if ((counts == 0) | (counts >= available)).all():
        return np.asarray(counts[options.kind] > 0)
    optimum = optimise(site, fixed_w, options, counts.astype(float))
    order = np.lexsort((-optimum.amount.round(9), options.kind))
    kind = options.kind[order]
    chosen = np.zeros(len(order), bool)
    chosen[order] = np.arange(len(order)) - kind.searchsorted(kind) < counts[kind]
    found = [chosen]
    for softness_c in _SOFTNESS_C:
        found.append(_swapped(site, fixed_w, options, found[-1], optimum.degree_w, softness_c))

    def cost_w(chosen: Bools) -> float:
        rise_c = site.rise_c_per_w @ _node_w(fixed_w, options, chosen)
        return float((options.unit_w + options.fee_w) @ chosen + optimum.degree_w * rise_c.max())

    return min(found, key=cost_w)


def optimise(site: Site, fixed_w: Floats, options: Switchables, totals: Floats) -> Optimum:
    """The best amount of each option. Inlets join the programme as they turn out to matter."""
    available = np.bincount(options.kind, options.most, len(totals))
    if (totals > available * (1 + 1e-9)).any():
        raise FullError(f"the nodes can take {available.sum():g} of a load of {totals.sum():g}")
    totals = np.minimum(totals, available)
    even = options.most * (totals / np.maximum(available, 1e-100))[options.kind]
    node_w = _node_w(fixed_w, options, even)
    degree_w = _degree_w(site, node_w)
    inlets = (site.rise_c_per_w @ node_w).argsort(kind="stable")[-_INLETS_AT_A_TIME:]
    while True:
        optimum = _solve(site, fixed_w, options, totals, degree_w, inlets)
        rise_c = site.rise_c_per_w @ _node_w(fixed_w, options, optimum.amount)
        hotter = np.flatnonzero(rise_c > rise_c[inlets].max() + 1e-4)
        if not len(hotter):
            return optimum
        hottest = hotter[rise_c[hotter].argsort(kind="stable")[-len(inlets) :]]
        inlets = np.append(inlets, hottest)


def soft_rise_c_per_w(site: Site, node_w: Floats, softness_c: float) -> Floats:
    """What a watt at each node adds to the inlets within about `softness_c` of the hottest."""
    rise_c = site.rise_c_per_w @ node_w
    weight = np.exp((rise_c - rise_c.max()) / softness_c)
    return np.asarray(weight @ site.rise_c_per_w / weight.sum())


def _node_w(fixed_w: Floats, options: Switchables, amount: Floats | Bools) -> Floats:
    return fixed_w + np.bincount(options.node, options.unit_w * amount, len(fixed_w))


def _degree_w(site: Site, node_w: Floats) -> float:
    """Raise the load a little: the cooling that its watts do not explain is the degrees' doing."""
    climate = cool(site, np.outer([1, 1.01], node_w))
    it_w, cooling_w = float(climate.it_w[0]), float(climate.cooling_w[0])
    step_c = 0.01 * float((site.rise_c_per_w @ node_w).max())
    if climate.overheated.any() or step_c <= 0:
        return it_w
    degree_w = (float(climate.cooling_w[1]) - 1.01 * cooling_w) / step_c / (1 + cooling_w / it_w)
    return max(degree_w, _DEGREE_SHARE_MIN * it_w)


def _solve(
    site: Site, fixed_w: Floats, options: Switchables, totals: Floats, degree_w: float, inlets: Ints
) -> Optimum:
    """The variables are each option's amount, each node's added watts, and the largest rise."""
    count, nodes = len(options.node), len(fixed_w)
    option, node = np.arange(count), np.arange(nodes)
    # Scaled so that the solver, which drops tiny coefficients, sees entries near 1.
    scale = 1 / (np.abs(site.rise_c_per_w[inlets]).max() or 1)
    rise = site.rise_c_per_w[inlets] * scale
    # The rows are each inlet's rise less the largest, each node's watts, and each kind's total.
    entries: list[Entries] = [
        block(np.column_stack([rise, -np.ones(len(rise))]), 0, count),
        (len(rise) + options.node, option, options.unit_w),
        (len(rise) + node, count + node, -1.0),
        (len(rise) + nodes + options.kind, option, 1.0),
    ]
    sums, free = np.append(np.zeros(nodes), totals), np.full(nodes + 1, np.inf)
    _, values, prices = minimise(
        np.concatenate([options.unit_w + options.fee_w, np.zeros(nodes), [degree_w / scale]]),
        (np.append(np.zeros(count), -free), np.append(options.most, free)),
        entries,
        (np.append(np.full(len(rise), -np.inf), sums), np.append(-rise @ fixed_w, sums)),
    )
    weight = -prices[: len(rise)]
    rise_c_per_w = weight @ site.rise_c_per_w[inlets] / (weight.sum() or 1)
    return Optimum(values[:count].clip(0, options.most), rise_c_per_w, degree_w)


def _swapped(
    site: Site,
    fixed_w: Floats,
    options: Switchables,
    chosen: Bools,
    degree_w: float,
    softness_c: float,
) -> Bools:
    """Make the best swap until none helps. A soft maximum lets one of two tied inlets count."""
    chosen, direct_w = chosen.copy(), options.unit_w + options.fee_w
    for _ in range(len(chosen)):
        node_w = _node_w(fixed_w, options, chosen)
        heat_w = options.unit_w * soft_rise_c_per_w(site, node_w, softness_c)[options.node]
        margin_w = direct_w + degree_w * heat_w
        drop = _one_a_node(options, np.flatnonzero(chosen), -margin_w)
        add = _one_a_node(options, np.flatnonzero(~chosen), margin_w)
        rise_c = site.rise_c_per_w @ node_w
        less, more = (
            site.rise_c_per_w.T[options.node[o]].T * options.unit_w[o] for o in (drop, add)
        )
        # The sum over inlets of exp(rise - less + more) is a matrix product.
        weight = np.exp((rise_c - rise_c.max()) / softness_c)
        less, more = (np.exp((c / softness_c).clip(-300, 300)) for c in (-less, more))
        gain_w = -degree_w * softness_c * np.log((less.T * weight) @ more / weight.sum())
        gain_w += direct_w[drop, None] - direct_w[add]
        gain_w[options.kind[drop, None] != options.kind[add]] = 0
        gain_w[options.node[drop, None] == options.node[add]] = 0
        if gain_w.max() < 1e-5 * degree_w:
            break
        out, into = np.unravel_index(gain_w.argmax(), gain_w.shape)
        chosen[drop[out]], chosen[add[into]] = False, True
    return chosen


def _one_a_node(options: Switchables, among: Ints, key: Floats) -> Ints:
    """The options with the lowest keys, no two on one node."""
    among = among[key[among].argsort(kind="stable")]
    first = np.unique(options.node[among], return_index=True)[1]
    return among[np.sort(first)[:_SWAP_CANDIDATES]]
