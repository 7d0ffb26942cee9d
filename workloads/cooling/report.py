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
from workloads.cooling.weather import Weather
from workloads.cooling.year import Year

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
    rows = [
        [name, *_cells(year.summary()), f"{saving(years, name, 'energy_kwh'):z.2%}"]
        for name, year in years.items()
    ]
    title = f"Modelled, over {len(next(iter(years.values())).hour):,} hours"
    return Table(title, ["control", *_HEADINGS, "energy saved"], rows)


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
    summary = years[best].summary()
    tiles = [
        Tile(heading, format(summary[name], style), _baseline(years, name))
        for name, (heading, style) in _FIGURES.items()
        if not name.endswith("_charge")
    ]
    sections = [
        PageSection("The year", [totals_table(years), *_by_day(years, weather), _overheads(years)]),
        PageSection(
            "By month", [*_by_month(years), *(months_table(years, name) for name in years)]
        ),
        provenance(site, inputs),
    ]
    subtitle = f"Modelled. The headline figures are those of {best}, against {first}."
    return HtmlPage("A year of cooling", subtitle, tiles, sections)


def _cells(figures: Mapping[str, float]) -> list[str]:
    return [format(figures[name], style) for name, (_, style) in _FIGURES.items()]


def _baseline(years: Years, figure: str) -> str:
    first = next(iter(years))
    return f"{years[first].summary()[figure]:{_FIGURES[figure][1]}} under {first}"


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


def _by_month(years: Years) -> list[Figure]:
    months = next(iter(years.values())).month_names
    charts: dict[str, tuple[str, Callable[..., Figure]]] = {
        "bill": ("Bill", bars),
        "free_cooling_hours": ("Free cooling", bars),
        "peak_kw": ("Peak power", lines),
        "pue": ("Power usage effectiveness", lines),
    }
    return [
        draw(title, months, {n: y.months[key] for n, y in years.items()}, y_title=_FIGURES[key][0])
        for key, (title, draw) in charts.items()
    ]
