"""What does not change with load or weather: sizes, and the set-points on offer."""

from collections.abc import Iterable

import numpy as np

from tiger.arrays import Floats
from tiger.site.model import Site
from tiger.site.recirculation import air_w_per_k

WATER_J_M3_K = 1000 * 4186.0


class Design:
    """A site's plant. Equipment with no stated capacity is sized for the site's peak.

    A cooler's settings are pairs of inlet and fan speed: warmest first, then slowest first.
    """

    def __init__(self, site: Site, also_inlets_c: Iterable[float] = ()) -> None:
        self.site = site
        self.keys = keys = site.spec.plant
        nodes, cooling = site.nodes, site.spec.cooling
        cooler = np.unique(nodes.rack // keys.racks_per_cooler, return_inverse=True)[1]
        self.cooler_of_node = cooler
        # A node that was added later may stand in any rack.
        self._by_cooler = cooler.argsort(kind="stable") if (np.diff(cooler) < 0).any() else np.s_[:]
        self.first_nodes = np.unique(cooler[self._by_cooler], return_index=True)[1]

        steps_c = _steps(cooling.supply_max_c, cooling.supply_min_c, keys.inlet_step_c)
        self.inlets_c = np.unique([*steps_c, *also_inlets_c])[::-1]
        self.speeds = np.unique(keys.fan_speeds)
        self.setting_inlet_c = np.repeat(self.inlets_c, len(self.speeds))
        self.setting_speed = np.tile(self.speeds, len(self.inlets_c))
        self.waters_c = _steps(keys.water_max_c, keys.water_min_c, keys.water_step_c)

        self.idle_rise_c = site.per_node("idle_rise_c")
        self.load_rise_c = site.per_node("load_rise_c")
        self.leakage_max_w = keys.leakage_share * site.peak_node_w * (nodes.cores > 0)

        airflow_m3_s = self.total(nodes.airflow_m3_s)
        self.air_w_per_k = air_w_per_k(airflow_m3_s)
        self.server_fan_w = keys.fan_share * self.total(site.peak_node_w)
        self.cooler_fan_w = keys.cooler_fan_w_per_m3_s * airflow_m3_s
        peak_w = self.total(site.peak_node_w + self.leakage_max_w)
        # A site that draws nothing still gets equipment, so that no share divides by zero.
        sized_w = keys.oversize * np.maximum(peak_w + self.server_fan_w + self.cooler_fan_w, 1)
        self.cooler_capacity_w = np.full_like(sized_w, keys.cooler_capacity_w or sized_w)
        self.water_max_w_per_k = self.cooler_capacity_w / keys.cooler_water_rise_c
        self.chiller_capacity_w = keys.chiller_capacity_w or float(sized_w.sum())
        self.tower_capacity_w = keys.tower_capacity_w or keys.oversize * self.chiller_capacity_w
        # Equation 6, for a flow that is counted in the watts that it carries for each kelvin.
        self.pump_k = keys.pump_pressure_pa / keys.pump_efficiency / WATER_J_M3_K

    def total(self, by_node: Floats) -> Floats:
        """Add the last axis up by cooler."""
        return np.add.reduceat(by_node[..., self._by_cooler], self.first_nodes, axis=-1)

    def highest(self, by_node: Floats) -> Floats:
        return np.maximum.reduceat(by_node[..., self._by_cooler], self.first_nodes, axis=-1)


def _steps(high: float, low: float, step: float) -> Floats:
    """From `high` down to `low`, with both ends."""
    return np.append(np.arange(high, low + 1e-9, -step), low)
