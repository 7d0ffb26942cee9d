"""Times a year of the plant, and prints the tables of docs/paper.md.

Usage: python scripts/benchmarks/cooling.py [WEATHER JOB_LOG]

Alone it prints the timings, in made-up weather. With files it prints the modelled results.
"""

import sys
import time
from pathlib import Path

import numpy as np
from _measure import table

from tiger.arrays import Floats
from tiger.tables.profiles import profiles_for
from tiger.tables.site import load_site
from tiger.thermal.plant.controls import Fixed
from tiger.thermal.plant.design import Design
from tiger.thermal.plant.operation import operate
from tiger.thermal.psychrometrics import SEA_LEVEL_PA, saturation_pa, wet_bulb_c
from tiger.units import HOUR_S
from workloads.cooling.load import at_utilization, hourly
from workloads.cooling.weather import Weather, read_weather
from workloads.cooling.year import Year, run_year
from workloads.jobs.reader import read_job_log
from workloads.jobs.simulator import simulate_jobs

FEBRUARY, AUGUST = 1, 7


def timings() -> None:
    hour = np.arange("2001", "2002", dtype="datetime64[h]")
    weather = Weather(hour, 9 - 14 * np.cos(np.linspace(0, 2 * np.pi, len(hour))))
    controls, seconds = ("fixed-22", "budget", "optimal"), {}
    for racks in (20, 200):
        site = load_site("pod", {"room.rows": racks // 10, "nodes.0.count": racks * 20})
        busy = np.random.default_rng(0).random((len(hour), len(site.nodes)))
        node_w = site.nodes.base_w + busy * (site.peak_node_w - site.nodes.base_w)
        for control in controls:
            start = time.process_time()
            run_year(site, weather, node_w, [control])[control].summary()
            seconds[control, racks] = time.process_time() - start
    header = ["A year, every node's load changing hourly", "20 racks, CPU s", "200 racks, CPU s"]
    pairs = ((control, seconds[control, 20], seconds[control, 200]) for control in controls)
    rows = ([name, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"] for name, few, many in pairs)
    table([*header, "Ratio"], rows)


def pue_ranges() -> None:
    """Section III-C: full load, inlets of 18, 22 and 26 °C, and three fan speeds."""
    dry_c, rows = np.array([5.0, 14.0, 25.0]), []
    wet_c = wet_bulb_c(dry_c, 0.65 * saturation_pa(dry_c), np.array(SEA_LEVEL_PA))
    pues = []
    for speed in (0.4, 0.55, 1.0):
        site = load_site("pod", {"plant.fan_speeds": [speed]})
        node_w = np.tile(at_utilization(site, 1), (len(dry_c), 1))
        for inlet_c in (18, 22, 26):
            run = operate(Design(site), Fixed(inlet_c), node_w, wet_c)
            if (run.inlet_c == inlet_c).all():
                pues.append((run.pue, run.total_w))
    pue, total_w = np.array(pues).transpose(1, 2, 0)
    for dry, each, watts in zip(dry_c, pue, total_w, strict=True):
        spread = 1 - watts.min() / watts.max()
        rows.append([f"{dry:g} °C", f"{each.min():.2f} to {each.max():.2f}", f"{spread:.1%}"])
    table(["Outdoors", "PUE", "Best setting against worst"], rows)


def table_iii(weather: Weather, log: Path) -> None:
    site = load_site("pod", {"jobs.whole_nodes": True})
    jobs, profiles = (
        read_job_log(log).fitted(site, scale=True, utilization=0.6),
        profiles_for(site, "example"),
    )
    years = {}
    for policy in ("fcfs", "power-balance"):
        series = simulate_jobs(site, jobs, policy, profiles, step_s=HOUR_S).series
        edges_s = np.append(0, series.length_s.cumsum())
        node_w = hourly(edges_s, series.node_w, len(weather.hour))
        for control, year in run_year(site, weather, node_w).items():
            years[f"{policy}, {control}"] = year
    first = next(iter(years.values()))
    header = ["Policy", "MWh", "Saved", "In Feb", "In Aug", "Peak kW", "Saved"]
    header += ["Energy k$", "Demand k$", "Bill k$", "Saved", "PUE", "Free h"]
    table(header, [[name, *figures(year, first)] for name, year in years.items()])


def figures(year: Year, first: Year) -> list[str]:
    totals, base = year.summary(), first.summary()
    by_month: Floats = 1 - year.months["energy_kwh"] / first.months["energy_kwh"]
    saved = {
        key: f"{1 - totals[key] / base[key]:z.2%}" for key in ("energy_kwh", "peak_kw", "bill")
    }
    return [
        f"{totals['energy_kwh'] / 1_000:,.0f}",
        saved["energy_kwh"],
        *(f"{by_month[month]:z.1%}" for month in (FEBRUARY, AUGUST)),
        f"{totals['peak_kw']:.1f}",
        saved["peak_kw"],
        *(f"{totals[key] / 1_000:.1f}" for key in ("energy_charge", "demand_charge", "bill")),
        saved["bill"],
        f"{totals['pue']:.3f}",
        f"{totals['free_cooling_hours']:,.0f}",
    ]


if __name__ == "__main__":
    if len(sys.argv) == 3:
        table_iii(read_weather(sys.argv[1]), Path(sys.argv[2]))
        pue_ranges()
    else:
        timings()
