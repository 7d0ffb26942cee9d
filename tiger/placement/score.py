"""What a plan costs in the long run, and which limits it breaks. All of it is modelled."""

from dataclasses import dataclass

import numpy as np

from tiger.arrays import Bools, Floats
from tiger.placement.extras import with_extras_first
from tiger.placement.problem import Plan, Problem
from tiger.placement.steady import Steady, moments, steady, traffic_on
from tiger.site.model import Site
from tiger.thermal.cooling import cool

_ROUNDING_W = 1e-9


@dataclass(frozen=True, eq=False)
class Score:
    it_w: float
    cooling_w: float
    disk_w: float
    supply_c: float
    allowed_supply_c: float
    """The warmest supply that this plan allows."""
    inlet_c: Floats
    mean_response_s: float
    slowdown: float
    cold_read_share: float
    max_utilization: float
    cooling_saved: float
    """Against an evenly loaded SortPart, as `slowdown` is."""
    broken_limits: dict[str, str]
    """For each site key whose limit fails, a sentence that says by how much."""


def score_volumes(site: Site, volumes: Steady, yardstick: Steady) -> Score:
    climate, plain = (cool(site, node_watts(site, state)) for state in (volumes, yardstick))
    reads_per_s, queued = float(volumes.reads_per_s.sum()), float(volumes.queued.sum())
    service = {
        "slowdown": queued / float(yardstick.queued.sum()) if queued else 1.0,
        "cold_read_share": float(volumes.cold_per_s.sum()) / (reads_per_s or 1),
        "max_utilization": float(volumes.utilization.max()),
    }
    broken = site.spec.service.broken_by(service)
    if climate.overheated:
        broken["room.redline_c"] = (
            f"the hottest inlet is {climate.inlet_c.max():.1f} °C, "
            f"over room.redline_c ({site.spec.room.redline_c:g})"
        )
    return Score(
        it_w=float(climate.it_w),
        cooling_w=float(climate.cooling_w),
        disk_w=float(volumes.watts @ ~enclosures_off(site, volumes)[site.volumes.enclosure]),
        supply_c=float(climate.supply_c),
        allowed_supply_c=float(climate.allowed_supply_c),
        inlet_c=climate.inlet_c,
        mean_response_s=queued / (reads_per_s or 1),
        cooling_saved=float(1 - climate.cooling_w / plain.cooling_w) if plain.cooling_w else 0.0,
        broken_limits=broken,
        **service,
    )


def plan_traffic(problem: Problem, plan: Plan) -> Floats:
    """Reads only. Writes make new versions, which land wherever a batch then puts them."""
    files, count = problem.files, len(problem.site.volumes)
    serving = with_extras_first(plan.volumes, plan.extra).T[: 1 if plan.steer_reads else None]
    each = moments(files.size_bytes, files.read_rate_per_s)
    # Shifted by one, so that a missing copy's reads load no volume.
    traffic = np.sum([traffic_on(column + 1, each, count + 1) for column in serving], axis=0)
    return np.asarray(traffic[:, 1:] / len(serving))


def plan_steady(problem: Problem, plan: Plan) -> Steady:
    site, traffic = problem.site, plan_traffic(problem, plan)
    held = False if plan.keep_awake is None else plan.keep_awake
    return steady(site.volumes.specs, site.spec.power.idle_timeout_s, traffic, held)


def enclosures_off(site: Site, volumes: Steady) -> Bools:
    """Where the site allows it, an enclosure is off if nothing in it is read or kept spinning."""
    used = (volumes.reads_per_s > 0) | (volumes.watts > site.volumes["sleep_w"] + _ROUNDING_W)
    on = np.bincount(site.volumes.enclosure, used, len(site.enclosures)) > 0
    return ~on & site.may_switch_off


def node_watts(site: Site, volumes: Steady) -> Floats:
    return site.node_w(volumes.watts, enclosures_off(site, volumes)) + site.expected_compute_w
