"""Runs the plant through the weather under each control, and works out the bill."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.errors import InputError, unknown
from tiger.progress import Progress, unwatched
from tiger.site.model import Site
from tiger.site.plant import Tariff
from tiger.thermal.plant.controls import ADAPTIVE, Control, Fixed
from tiger.thermal.plant.design import Design
from tiger.thermal.plant.operation import Operation, operate
from tiger.units import HOUR_S, YEAR_S
from workloads.cooling.weather import Hours, Weather, describe

_USUAL_INLET_C = 22.0


@dataclass(frozen=True, eq=False)
class Year:
    """One control's run, with a row of `plant` for each hour."""

    hour: Hours
    plant: Operation
    tariff: Tariff

    @cached_property
    def month_starts(self) -> Ints:
        return np.unique(self.hour.astype("datetime64[M]"), return_index=True)[1]

    def monthly(self, hourly: Floats) -> Floats:
        return np.add.reduceat(hourly, self.month_starts)

    @cached_property
    def months(self) -> dict[str, Floats]:
        """The figures of each month. A peak is that of hourly means."""
        plant, total_kw = self.plant, self.plant.total_w / 1_000
        energy_kwh = self.monthly(total_kw)
        it_kwh = self.monthly(plant.it_w + plant.leakage_w) / 1_000
        peak_kw = np.maximum.reduceat(total_kw, self.month_starts)
        energy_charge = energy_kwh * self.tariff.price_per_kwh
        demand_charge = peak_kw * self.tariff.demand_per_kw
        return {
            "energy_kwh": energy_kwh,
            "it_energy_kwh": it_kwh,
            "peak_kw": peak_kw,
            "pue": energy_kwh / it_kwh,
            "free_cooling_hours": self.monthly(plant.free_cooling.astype(float)),
            "co2_kg": energy_kwh * self.tariff.co2_kg_per_kwh,
            "energy_charge": energy_charge,
            "demand_charge": demand_charge,
            "bill": energy_charge + demand_charge,
        }

    @property
    def years(self) -> float:
        """A leap year counts as one."""
        years = len(self.hour) * HOUR_S / YEAR_S
        return round(years) if abs(years - round(years)) < years / 300 else years

    @property
    def month_names(self) -> list[str]:
        starts = self.hour[self.month_starts].tolist()
        return [start.strftime("%b" if len(starts) <= 12 else "%b %Y") for start in starts]

    def summary(self) -> dict[str, Any]:
        """The totals, and under `months` the same figures for each month."""
        totals = {name: float(values.sum()) for name, values in self.months.items()}
        demand_charge = totals["demand_charge"] / self.years
        if self.years != round(self.years):  # a part of a month bears the whole month's charge
            hours = self.monthly(np.ones(len(self.hour)))
            demand_charge = 12 * float(np.average(self.months["demand_charge"], weights=hours))
        return totals | {
            "kwh_per_year": totals["energy_kwh"] / self.years,
            "cost_per_year": totals["energy_charge"] / self.years + demand_charge,
            "co2_kg_per_year": totals["co2_kg"] / self.years,
            "peak_kw": float(self.months["peak_kw"].max()),
            "pue": totals["energy_kwh"] / totals["it_energy_kwh"],
            "peak_cpu_c": float(self.plant.cpu_c.max()),
            "months": [
                {"month": month} | {name: float(values[at]) for name, values in self.months.items()}
                for at, month in enumerate(self.month_names)
            ],
        }


def run_year(
    site: Site,
    weather: Weather,
    node_w: Floats,
    controls: Sequence[str] = (),
    progress: Progress = unwatched,
) -> dict[str, Year]:
    """`node_w` is one steady load, or a row for each hour. Controls are `fixed-22` and the like,
    `budget` and `optimal`. A plant that cannot hold its limits raises `InputError`.
    """
    chosen = {name: _control(site, name) for name in controls or default_controls(site)}
    # Every fixed inlet is open to every control, so that none of them can beat `optimal`.
    design = Design(site, [c.inlet_c for c in chosen.values() if isinstance(c, Fixed)])
    node_w = np.broadcast_to(node_w, (len(weather.hour), len(site.nodes)))
    if not (node_w.any(axis=1).all() or design.leakage_max_w.any()):
        dark = weather.hour[node_w.any(axis=1).argmin()]
        raise InputError(f"the load is 0 W in {describe(dark)}, which leaves no PUE")
    years = {}
    for name, control in chosen.items():
        plant = operate(design, control, node_w, weather.wet_bulb_c)
        _check(design, plant, weather, name)
        years[name] = Year(weather.hour, plant, site.spec.tariff)
        progress(len(years) / len(chosen))
    return years


def default_controls(site: Site) -> list[str]:
    """The usual inlet, the warmest one, and those that adapt."""
    cooling = site.spec.cooling
    usual_c = cooling.supply_c if isinstance(cooling.supply_c, float) else _USUAL_INLET_C
    usual_c = min(max(usual_c, cooling.supply_min_c), cooling.supply_max_c)
    return [f"fixed-{usual_c:g}", f"fixed-{cooling.supply_max_c:g}", *ADAPTIVE]


def _control(site: Site, name: str) -> Control:
    if name in ADAPTIVE:
        return ADAPTIVE[name]
    match = re.fullmatch(r"fixed-(\d+(\.\d+)?)", name)
    if not match:
        raise InputError(unknown("control", name, default_controls(site)))
    low_c, high_c = site.spec.cooling.supply_min_c, site.spec.cooling.supply_max_c
    if not low_c <= float(match[1]) <= high_c:
        span = f"{low_c:g} to {high_c:g} °C"
        raise InputError(f"{name} is outside cooling.supply_min_c to supply_max_c, {span}")
    return Fixed(float(match[1]))


def _check(design: Design, plant: Operation, weather: Weather, control: str) -> None:
    failing = np.flatnonzero(~(plant.coolers_cope & plant.chiller_copes))
    if not len(failing):
        return
    at = failing[0]
    if not plant.coolers_cope[at]:
        cause = _why_coolers_fail(design, plant, at)
    elif plant.water_heat_w[at] > design.chiller_capacity_w:
        cause = (
            f"the chiller must take {plant.water_heat_w[at] / 1_000:,.1f} kW, "
            f"but plant.chiller_capacity_w is {design.chiller_capacity_w / 1_000:,.1f} kW"
        )
    else:
        cause = (
            f"at a wet bulb of {weather.wet_bulb_c[at]:.1f} °C the tower lets the condenser pass "
            f"{design.keys.condenser_max_c:g} °C; plant.tower_capacity_w is "
            f"{design.tower_capacity_w / 1_000:,.1f} kW"
        )
    raise InputError(
        f"under {control}, the plant is too small for its load in {len(failing):,} of "
        f"{len(weather.hour):,} hours. In {describe(weather.hour[at])}, {cause}"
    )


def _why_coolers_fail(design: Design, plant: Operation, at: int) -> str:
    heat_w = plant.water_w_per_k[at] * (plant.hot_water_c[at] - plant.cold_water_c[at])
    worst = (heat_w / design.cooler_capacity_w).argmax()
    if heat_w[worst] > design.cooler_capacity_w[worst]:
        return (
            f"cooler {worst} must take {heat_w[worst] / 1_000:,.1f} kW, "
            f"but plant.cooler_capacity_w is {design.cooler_capacity_w[worst] / 1_000:,.1f} kW"
        )
    return (
        "no inlet and fan speed that the coldest water can serve keeps every CPU under "
        "plant.cpu_max_c, every disk under its temperature_max_c and every inlet under the redline"
    )
