"""`tiger cooling`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tiger.cli.options import (
    JsonFlag,
    ReportOption,
    SeriesOption,
    SetOption,
    SiteArgument,
    column_mappings,
    column_option,
    overrides,
)
from tiger.cli.output import print_json, print_table, progress
from tiger.errors import InputError
from tiger.tables.site import load_site
from workloads.cooling import report as reports
from workloads.cooling.load import at_utilization, read_load, spread
from workloads.cooling.weather import read_weather
from workloads.cooling.year import run_year

_UTILIZATION = 0.6


def cooling(
    site: SiteArgument,
    weather: Annotated[Path, typer.Option(metavar="FILE", help="Hourly weather: EPW or a table.")],
    control: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME...",
            help="fixed-22 (or any °C), budget or optimal. The first is the baseline.",
        ),
    ] = None,
    utilization: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help=f"A steady load, from idle to peak.  [default: {_UTILIZATION}]"
        ),
    ] = None,
    it_kw: Annotated[
        float | None, typer.Option(min=0, max=1e9, help="A steady load, in kW.")
    ] = None,
    load: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A power series, or the --series of simulate or jobs."),
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="P", help="Which policy's rows of --load.")
    ] = None,
    column: Annotated[list[str] | None, column_option("weather", "load")] = None,
    report: ReportOption = None,
    series: SeriesOption = None,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Run a cooling plant through a year of weather, and work out its bill.

    Example: tiger cooling pod --weather boston.epw --report year.html
    """
    if sum(given is not None for given in (utilization, it_kw, load)) > 1:
        raise InputError("give only one of --utilization, --it-kw and --load")
    if policy and not load:
        raise InputError("--policy chooses rows of --load, which is not given")
    of_weather, of_load = column_mappings(column, "weather", "load")
    room, hours = load_site(site, overrides(settings)), read_weather(weather, of_weather)
    if load:
        node_w, source = read_load(load, room, hours, policy, of_load), f"{load} {policy or ''}"
    elif it_kw is not None:
        node_w, source = spread(room, np.array(1_000 * it_kw)), f"a steady {it_kw:g} kW"
    else:
        share = _UTILIZATION if utilization is None else utilization
        node_w, source = at_utilization(room, share), f"a steady utilisation of {share:g}"
    with progress("Cooling") as advance:
        years = run_year(room, hours, node_w, control or (), advance)

    if report:
        inputs = {"site": site, "weather": weather, "load": source}
        reports.page(room, years, hours, inputs).save(report)
    if series:
        reports.write_series(years, hours, series)
    if json:
        controls = {name: year.summary() for name, year in years.items()}
        print_json({"modelled": True, "hours": len(hours.hour), "controls": controls})
        return
    totals = reports.totals_table(years)
    months = reports.months_table(years, reports.cheapest(years))
    print_table(totals.header, totals.rows, totals.title)
    print_table(months.header, months.rows, f"\n{months.title}")
    for caveat in reports.caveats(years):
        print(caveat)
