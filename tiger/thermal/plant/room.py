"""The air side: servers and their in-row coolers, under every setting (table II, a to c)."""

from typing import NamedTuple

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.thermal.plant.design import Design

TOLERANCE_C = 1e-9


class Settings(NamedTuple):
    """What each setting would do. The axes are load, cooler and setting."""

    inlet_c: Floats
    speed: Floats
    it_w: Floats
    leakage_w: Floats
    server_fan_w: Floats
    cooler_fan_w: Floats
    heat_w: Floats
    """The sum of the four powers above, all of which the coil must take."""
    cpu_c: Floats
    outlet_c: Floats
    coil_c: Floats
    """The mean water temperature at which the coil takes that heat."""
    water_max_c: Floats
    """The warmest cold water that serves, with the valve wide open."""
    excess: Floats
    """Zero where every limit holds; otherwise the worst miss, in kelvin or percent of capacity."""

    @property
    def safest(self) -> Bools:
        """The settings within every limit or, for a cooler that has none, the nearest to that."""
        return np.asarray(self.excess <= self.excess.min(axis=-1, keepdims=True))

    def take(self, setting: Ints) -> "Settings":
        """Keep one setting for each load and cooler."""
        return Settings(*(np.take_along_axis(field, setting[..., None], -1) for field in self))


def recirculated_c(design: Design, node_w: Floats) -> Floats:
    """In-row coolers contain the air, so only a matrix that the site names warms an inlet."""
    if design.site.given_rise_c_per_w is None:
        return np.zeros_like(node_w)
    return node_w @ design.site.rise_c_per_w.T


def settings(design: Design, node_w: Floats) -> Settings:
    """Work out every setting of every cooler, for a stack of loads."""
    keys, inlet_c, speed = design.keys, design.setting_inlet_c, design.setting_speed
    it_w = design.total(node_w)[..., None]
    leakage_w, cpu_c, too_hot_c = _servers(design, node_w)
    server_fan_w = design.server_fan_w[:, None] * speed**3
    cooler_fan_w = design.cooler_fan_w[:, None] * speed**3
    heat_w = it_w + leakage_w + (server_fan_w + cooler_fan_w)

    air_rise_c = heat_w / (design.air_w_per_k[:, None] * speed)
    effectiveness = -np.expm1(-keys.coil_ntu * speed ** (keys.coil_exponent - 1))
    outlet_c = inlet_c + air_rise_c
    coil_c = outlet_c - air_rise_c / effectiveness
    # The water warms evenly about its mean, and can leave no warmer than the air arrives.
    water_rise_c = heat_w / design.water_max_w_per_k[:, None]
    water_max_c = np.minimum(coil_c - water_rise_c / 2, outlet_c - water_rise_c)

    overload_percent = 100 * (heat_w / design.cooler_capacity_w[:, None] - 1)
    excess = np.maximum(np.maximum(too_hot_c, overload_percent), keys.water_min_c - water_max_c)
    excess[excess < TOLERANCE_C] = 0
    water_max_c = np.maximum(water_max_c, keys.water_min_c)
    powers_w = it_w, leakage_w, server_fan_w, cooler_fan_w, heat_w
    fields = inlet_c, speed, *powers_w, cpu_c, outlet_c, coil_c, water_max_c, excess
    return Settings(*np.broadcast_arrays(*fields))


def water_w_per_k(design: Design, table: Settings, water_c: float | Floats) -> Floats:
    """The flow that the valve lets through, as the watts that it carries for each kelvin."""
    rise_c = np.minimum(2 * (table.coil_c - water_c), table.outlet_c - water_c)
    return np.minimum(
        table.heat_w / np.maximum(rise_c, TOLERANCE_C), design.water_max_w_per_k[:, None]
    )


def _servers(design: Design, node_w: Floats) -> tuple[Floats, Floats, Floats]:
    """Leakage, the hottest CPU, and the worst excess over a temperature limit.

    Each is worked out by node for each fan speed alone, since the inlet only shifts them.
    """
    keys, nodes = design.keys, design.site.nodes
    busy_w = np.where(nodes.cores * nodes.core_w > 0, nodes.cores * nodes.core_w, np.inf)
    busy = np.clip((node_w - nodes.base_w) / busy_w, 0, 1)
    full_fan_rise_c = design.idle_rise_c + design.load_rise_c * busy
    slowness = design.speeds[:, None, None] ** -keys.rise_exponent
    air_c = recirculated_c(design, node_w)
    node_cpu_c = air_c + slowness * full_fan_rise_c

    leakage_w = design.total(design.leakage_max_w * np.exp2(node_cpu_c / keys.leakage_doubling_c))
    cpu_c = design.highest(node_cpu_c)
    disk_excess_c = design.highest(air_c - design.site.disk_max_c) + slowness * keys.disk_rise_c
    inlet_excess_c = design.highest(air_c) - design.site.spec.room.redline_c
    excess_c = np.maximum(np.maximum(cpu_c - keys.cpu_max_c, disk_excess_c), inlet_excess_c)

    def by_setting(by_speed: Floats) -> Floats:
        return np.tile(np.moveaxis(by_speed, 0, -1), len(design.inlets_c))

    inlet_c = design.setting_inlet_c
    warming = np.exp2((inlet_c - keys.cpu_max_c) / keys.leakage_doubling_c)
    return (
        by_setting(leakage_w) * warming,
        by_setting(cpu_c) + inlet_c,
        by_setting(excess_c) + inlet_c,
    )
