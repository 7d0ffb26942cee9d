"""A year's results as tables, an hourly series and a page."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from monitor.charts import Figure, HtmlPage, PageSection, Table, Tile, bars, lines, provenance
from tiger.arrays import Floats
from tiger.site.model import Site
from tiger.tables.table import write_table
from tiger.units import HOUR_S, format_duration
from workloads.cooling.weather import Weather
from workloads.cooling.year import Year
from workloads.report.headline import yearly_tiles

Years = Mapping[str, Year]

_FIGURES = {
    "energy_kwh": ("energy kWh", ",.0f"),
    "peak_kw": ("peak kW", ",.1f"),
    "pue": ("PUE", ".3f"),
    "free_cooling_hours": ("free cooling h", ",.0f"),
    "co2_kg": ("CO2 kg", ",.0f"),
    "energy_charge": ("energy charge", ",.0f"),
    "demand_charge": ("demand charge", ",.0f"),
    "bill": ("bill", ",.0f"),
}
_PARTS = {
    "leakage_w": "leakage",
    "server_fan_w": "server fans",
    "cooler_fan_w": "coolers",
    "pump_w": "pumps",
    "tower_fan_w": "tower",
    "chiller_w": "chiller",
}
_HEADINGS = [heading for heading, _ in _FIGURES.values()]


def saving(years: Years, control: str, figure: str) -> float:
    """The share of the first control's figure that this one saves."""
    first = next(iter(years.values())).summary()[figure]
    return float(1 - years[control].summary()[figure] / first) if first else 0.0


def totals_table(years: Years) -> Table:
    first = next(iter(years.values()))
    rows = [
        [
            name,
            *_cells(summary := year.summary()),
            f"{summary['cost_per_year']:,.0f}",
            f"{saving(years, name, 'energy_kwh'):z.2%}",
        ]
        for name, year in years.items()
    ]
    title = f"Modelled, over {_span(first)} ({len(first.hour):,} hours), in {first.tariff.currency}"
    return Table(title, ["control", *_HEADINGS, "bill a year", "energy saved"], rows)


def caveats(years: Years) -> list[str]:
    year = next(iter(years.values()))
    if year.years == round(year.years):
        return []
    return [f"A year's figures are scaled from {_span(year)}, so the seasons do not count equally."]


def _span(year: Year) -> str:
    if year.years == round(year.years):
        return "a year" if year.years == 1 else f"{year.years:g} years"
    first, last = (f"{hour.day} {hour:%b}" for hour in year.hour[[0, -1]].tolist())
    return f"{format_duration(len(year.hour) * HOUR_S)}, {first} to {last}"


def months_table(years: Years, control: str) -> Table:
    rows = [[month["month"], *_cells(month)] for month in years[control].summary()["months"]]
    return Table(f"By month, under {control}", ["month", *_HEADINGS], rows)


def cheapest(years: Years) -> str:
    return min(years, key=lambda name: years[name].months["energy_kwh"].sum())


def write_series(years: Years, weather: Weather, path: Path) -> None:
    """A row for each control and hour. Inlets and fan speeds are means over the coolers."""
    fields = ("cold_water_c", "tower_speed", "free_cooling", "it_w", *_PARTS, "total_w")
    frames = (
        pl.DataFrame(
            {"control": name, "time": np.datetime_as_string(year.hour, "m")}
            | {"wet_bulb_c": weather.wet_bulb_c, "inlet_c": year.plant.inlet_c.mean(axis=1)}
            | {"fan_speed": year.plant.fan_speed.mean(axis=1)}
            | {field: getattr(year.plant, field) for field in fields}
        )
        for name, year in years.items()
    )
    write_table(path, frames)


def page(site: Site, years: Years, weather: Weather, inputs: Mapping[str, Any]) -> HtmlPage:
    best, first = cheapest(years), next(iter(years))
    runs = {name: year.summary() for name, year in years.items()}

    def tile(label: str, key: str, style: str) -> Tile:
        return Tile(
            label, f"{runs[best][key]:{style}}", f"{runs[first][key]:{style}} under {first}"
        )

    currency, span = site.spec.tariff.currency, _span(years[best])
    tiles = yearly_tiles(site, runs, best, first)
    tiles += [tile(f"Bill a year, {currency}", "cost_per_year", ",.0f")] * (best != first)
    tiles += [tile("Peak, kW", "peak_kw", ",.1f"), tile("PUE", "pue", ".3f")]
    months = [months_table(years, name) for name in years]
    sections = [
        PageSection("In all", [totals_table(years), *_by_day(years, weather), _overheads(years)]),
        PageSection("By month", [*_by_month(years, currency), *months]),
        provenance(site, inputs),
    ]
    subtitle = f"Modelled. The headline figures are those of {best}, against {first}."
    return HtmlPage(f"Cooling over {span}", subtitle, tiles, sections, notes=caveats(years))


def _cells(figures: Mapping[str, float]) -> list[str]:
    return [format(figures[name], style) for name, (_, style) in _FIGURES.items()]


def _by_day(years: Years, weather: Weather) -> list[Figure]:
    days, starts, counts = np.unique(
        weather.hour.astype("datetime64[D]"), return_index=True, return_counts=True
    )

    def daily(hourly: Floats) -> Floats:
        return np.asarray(np.add.reduceat(hourly, starts) / counts)

    power_kw = {name: daily(year.plant.total_w) / 1_000 for name, year in years.items()}
    water_c = {name: daily(year.plant.cold_water_c) for name, year in years.items()}
    water_c["outdoor wet bulb"] = daily(weather.wet_bulb_c)
    power = lines("Total power, daily mean", days, power_kw, y_title="kW")
    return [
        replace(power, wide=True),
        lines("Cold water and weather, daily mean", days, water_c, y_title="°C"),
    ]


def _overheads(years: Years) -> Figure:
    parts_kwh = {
        label: [getattr(year.plant, part).sum() / 1_000 for year in years.values()]
        for part, label in _PARTS.items()
    }
    return bars("Energy beyond the load", list(years), parts_kwh, y_title="kWh", stack=True)


def _by_month(years: Years, currency: str) -> list[Figure]:
    months = next(iter(years.values())).month_names
    charts: dict[str, tuple[str, Callable[..., Figure]]] = {
        "bill": ("Bill", bars),
        "free_cooling_hours": ("Free cooling", bars),
        "peak_kw": ("Peak power", lines),
        "pue": ("Power usage effectiveness", lines),
    }
    units = {key: heading for key, (heading, _) in _FIGURES.items()} | {"bill": currency}
    return [
        draw(title, months, {n: y.months[key] for n, y in years.items()}, y_title=units[key])
        for key, (title, draw) in charts.items()
    ]
