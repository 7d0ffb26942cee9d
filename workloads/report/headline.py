"""What every report leads with: the energy and the money saved."""

from math import isnan

from monitor.charts import Tile
from tiger.site.model import Site
from tiger.units import format_money, number
from workloads.report.metrics import Runs


def yearly_tiles(site: Site, runs: Runs, subject: str, baseline: str) -> list[Tile]:
    """With nothing to compare, what a year uses. A run that is too short has none."""
    run, base, currency = runs[subject], runs[baseline], site.spec.tariff.currency
    if isnan(run["kwh_per_year"]):
        return []
    if subject == baseline:
        return [
            Tile("Energy a year", number(run["kwh_per_year"], "kWh")),
            Tile("Cost a year", format_money(run["cost_per_year"], currency)),
            Tile("CO₂ a year", number(run["co2_kg_per_year"] / 1e3, "t")),
        ]
    kwh, cost, co2_kg = (
        base[key] - run[key] for key in ("kwh_per_year", "cost_per_year", "co2_kg_per_year")
    )
    share = kwh / base["kwh_per_year"]
    return [
        Tile(
            "Energy saved a year",
            number(kwh, "kWh"),
            f"{share:z.1%} of {number(base['kwh_per_year'])} under {baseline}",
            "good" if kwh > 0 else "bad",
        ),
        Tile(
            "Money saved a year",
            format_money(cost, currency),
            f"of {format_money(base['cost_per_year'], currency)}",
            "good" if cost > 0 else "bad",
        ),
        Tile(
            "CO₂ saved a year",
            number(co2_kg / 1e3, "t"),
            f"of {number(base['co2_kg_per_year'] / 1e3, 't')}",
        ),
    ]


def tariff_note(site: Site, baseline: str) -> str:
    tariff = site.spec.tariff
    demand = f" and {tariff.demand_per_kw:g} a peak kW a month" if tariff.demand_per_kw else ""
    return (
        f"Savings are against {baseline}. A year repeats this run, at {tariff.price_per_kwh:g} "
        f"{tariff.currency} a kWh{demand}, and {tariff.co2_kg_per_kwh:g} kg of CO₂ a kWh."
    )
