"""The numbers that reports and sweeps give for one run, and how each is shown."""

from collections.abc import Iterable, Mapping
from math import nan
from typing import NamedTuple

import numpy as np

from monitor.charts import number
from tiger.placement.striped import STRIPED
from tiger.site.model import Site
from tiger.site.plant import Tariff
from tiger.units import DAY_S, KWH_J, YEAR_S
from workloads.simulator.result import Result

OURS = "min-energy"
_NEAR = 0.1  # as in figure 7.1 of the paper
_MONEY = "money"
YEARLY_SPAN_MIN_S = 1_800.0
"""A shorter run is not scaled to a year."""
Results = Mapping[str, Result]
Runs = Mapping[str, Mapping[str, float]]
"""For each policy, its figures by name. NaN stands for none."""


class Metric(NamedTuple):
    label: str
    unit: str = ""
    per_unit: float = 1.0

    @property
    def heading(self) -> str:
        return f"{self.label}, {self.unit}" if self.unit else self.label

    def text(self, value: float) -> str:
        return number(value / self.per_unit)


METRICS = {
    "requests": Metric("Requests"),
    "disk_energy_j": Metric("Disk energy", "kWh", KWH_J),
    "held_energy_j": Metric("Of it, to hold disks awake", "kWh", KWH_J),
    "it_energy_j": Metric("IT energy", "kWh", KWH_J),
    "cooling_energy_j": Metric("Cooling energy", "kWh", KWH_J),
    "total_energy_j": Metric("Total energy", "kWh", KWH_J),
    "disk_saved": Metric("Disk energy saved", "%", 0.01),
    "cooling_saved": Metric("Cooling energy saved", "%", 0.01),
    "total_saved": Metric("Total energy saved", "%", 0.01),
    "kwh_saved_per_year": Metric("Energy saved a year", "kWh"),
    "cost_saved_per_year": Metric("Money saved a year", _MONEY),
    "co2_kg_saved_per_year": Metric("CO2 saved a year", "t", 1e3),
    "w_per_stored_tb": Metric("Power for each stored TB", "W"),
    "raw_per_stored": Metric("Raw bytes for each stored byte"),
    "kwh_per_year": Metric("Energy a year", "kWh"),
    "cost_per_year": Metric("Cost a year", _MONEY),
    "co2_kg_per_year": Metric("CO2 a year", "t", 1e3),
    "mean_supply_c": Metric("Mean supply", "°C"),
    "peak_inlet_c": Metric("Peak inlet", "°C"),
    "mean_response_s": Metric("Mean response", "s"),
    "mean_first_byte_s": Metric("Mean read, to the first byte", "s"),
    "mean_read_s": Metric("Mean read, whole", "s"),
    "mean_write_s": Metric("Mean write", "s"),
    "slowdown": Metric("Mean response, over random's"),
    "p99_response_s": Metric("99th percentile", "s"),
    "cold_read_share": Metric("Cold reads", "%", 0.01),
    "max_starts_per_day": Metric("Most starts in a day"),
    "min_utilization": Metric("Least busy volume", "%", 0.01),
    "max_utilization": Metric("Busiest volume", "%", 0.01),
    "volumes_near_min": Metric("Volumes near the least busy"),
    "volumes_near_max": Metric("Volumes near the busiest"),
    "limits_broken": Metric("Limits broken"),
    "moved_bytes": Metric("Moved", "GB", 1e9),
    "payback_s": Metric("Payback", "days", DAY_S),
}


def priced(site: Site) -> dict[str, Metric]:
    """`METRICS`, in the site's currency."""
    return {
        key: metric._replace(unit=site.spec.tariff.currency) if metric.unit == _MONEY else metric
        for key, metric in METRICS.items()
    }


def yearly(tariff: Tariff, energy_j: float, span_s: float, peak_w: float) -> dict[str, float]:
    """What a run comes to, if a year repeats it."""
    kwh = energy_j / KWH_J * YEAR_S / span_s if span_s >= YEARLY_SPAN_MIN_S else nan
    return {
        "kwh_per_year": kwh,
        "cost_per_year": kwh * tariff.price_per_kwh + 12 * tariff.demand_per_kw * peak_w / 1e3,
        "co2_kg_per_year": kwh * tariff.co2_kg_per_kwh,
    }


def baseline_of(policies: Iterable[str]) -> str:
    return min(policies, key=lambda name: (name != STRIPED, name == OURS))


def measure(site: Site, result: Result) -> dict[str, float]:
    """Every number of the run's summary, and what it comes to in a year. NaN stands for none."""
    summary, series, tariff = result.summary(), result.series, site.spec.tariff
    del summary["broken_limits"], summary["responses"]
    busy, stored_bytes = result.utilization, result.stored_bytes or nan
    total_j = result.it_energy_j + result.cooling_energy_j
    peak_w = float(np.max(series.it_w + series.cooling_w))
    return {key: nan if value is None else value for key, value in summary.items()} | {
        **{f"{state}_energy_j": joules for state, joules in result.state_energy_j.items()},
        "total_energy_j": total_j,
        "mean_write_s": result.mean_write_s if result.writes else nan,
        "w_per_stored_tb": total_j / result.span_s / stored_bytes * 1e12,
        "raw_per_stored": result.raw_bytes / stored_bytes,
        **yearly(tariff, total_j, result.span_s, peak_w),
        "mean_supply_c": float(np.average(series.supply_c, weights=series.length_s)),
        "min_utilization": float(busy.min()),
        "max_utilization": float(busy.max()),
        "volumes_near_min": int((busy <= busy.min() + _NEAR).sum()),
        "volumes_near_max": int((busy >= busy.max() - _NEAR).sum()),
        "limits_broken": len(result.broken_limits),
    }


def savings(run: Mapping[str, float], baseline: Mapping[str, float]) -> dict[str, float]:
    """The share of each of the baseline's energies that the run did without, and a year's worth."""
    energies = {f"{part}_saved": f"{part}_energy_j" for part in ("disk", "cooling", "total")}
    return {
        saved: 1 - run[energy] / baseline[energy] if baseline.get(energy) else nan
        for saved, energy in energies.items()
    } | {
        f"{key}_saved_per_year": baseline.get(f"{key}_per_year", nan) - run[f"{key}_per_year"]
        for key in ("kwh", "cost", "co2_kg")
    }


def compare(site: Site, results: Results) -> dict[str, dict[str, float]]:
    return with_savings({name: measure(site, result) for name, result in results.items()})


def with_savings(runs: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    baseline = runs[baseline_of(runs)]
    return {name: run | savings(run, baseline) for name, run in runs.items()}


def subject_of(runs: Runs, baseline: str) -> str:
    """Our policy, win or lose. Without it, the baseline's best rival."""
    rivals = [name for name in runs if name != baseline] or [baseline]
    return min(rivals, key=lambda name: (name != OURS, runs[name]["total_energy_j"]))
