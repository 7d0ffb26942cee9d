"""A sweep's results on the terminal, and as one offline page."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import floor, isnan, log10
from pathlib import Path
from typing import Any

import numpy as np

from monitor import charts
from monitor.charts import Details, Figure, HtmlPage, PageSection, Table, Tile
from tiger.cli.output import print_table, printable
from tiger.errors import InputError
from tiger.site.model import Site
from tiger.units import format_money, number, parse_bytes, parse_duration_s
from workloads.report.metrics import METRICS, Metric, baseline_of, priced
from workloads.sweep.results import CONFIDENCE, Cell, SweepResult, grouped
from workloads.sweep.runs import policies_of, site_of

_PANELS_MAX = 12
_NOISE = 1e-9


def print_sweep(result: SweepResult) -> None:
    for cells in result.by_experiment():
        table = _table(cells)
        print_table(table.header, table.rows, printable(cells[0].experiment.name))
        print(printable(table.note), end="\n\n")
    for fault in _faults(result.cells):
        print(printable(fault))


def write_sweep_report(result: SweepResult, path: str | Path) -> None:
    experiments, policies = result.by_experiment(), [cell.policy for cell in result.cells]
    sections = [_section(cells, policies) for cells in experiments]
    method = charts.provenance(None, {"seeds": "counted from 0"})
    sections.append(replace(method, blocks=[*method.blocks, *map(_settings, experiments)]))
    runs = sum(len(cell.outcomes) for cell in result.cells)
    subtitle = (
        f"{runs:,} simulations. Every figure is modelled, and is a mean over seeds with its "
        f"{CONFIDENCE:.0%} confidence interval."
    )
    tiles = [tile for cells in experiments for tile in _best(cells)]
    HtmlPage("Sweep", subtitle, tiles, sections, _faults(result.cells)).save(path)


def _place(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in point.items())


def _faults(cells: Iterable[Cell]) -> list[str]:
    return [
        f"{cell.experiment.name}, {_place({**cell.point, 'policy': cell.policy})}: "
        f"only {len(cell.finished)} of {len(cell.outcomes)} runs finished: {cell.fault}"
        for cell in cells
        if cell.fault
    ]


def _site(cells: Sequence[Cell]) -> Site:
    return site_of({**cells[0].experiment.set, **cells[0].point})


def _best(cells: Sequence[Cell]) -> list[Tile]:
    experiment = cells[0].experiment
    baseline = baseline_of(policies_of(experiment))
    saved = [(cell.interval("kwh_saved_per_year")[0], cell) for cell in cells]
    if not (saved := [one for one in saved if one[1].policy != baseline and not isnan(one[0])]):
        return []
    kwh, cell = max(saved, key=lambda one: one[0])
    cost = format_money(cell.interval("cost_saved_per_year")[0], _site([cell]).spec.tariff.currency)
    note = ", ".join(
        filter(None, [f"{cost}: {cell.policy} against {baseline}", _place(cell.point)])
    )
    label = f"Most saved a year: {experiment.name}"
    return [Tile(label, number(kwh, "kWh"), note, "good" if kwh > 0 else "bad")]


def _with_interval(metric: Metric, mean: float, half: float) -> str:
    """The interval keeps two digits, and the mean has as many decimals."""
    if not half > _NOISE * abs(mean):
        return metric.text(mean)
    mean, half = mean / metric.per_unit, half / metric.per_unit
    decimals = max(1 - floor(log10(half)), 0)
    return f"{mean:z,.{decimals}f} ± {half:,.{decimals}f}"


def _table(cells: Sequence[Cell]) -> Table:
    def text(cell: Cell, key: str) -> str:
        return _with_interval(metrics[key], *cell.interval(key))

    def broken(cell: Cell) -> int:
        return sum(run["limits_broken"] > 0 for run in cell.finished)

    experiment, metrics = cells[0].experiment, priced(_site(cells))
    shown = [metrics[key].heading for key in experiment.show]
    rows = [
        [cell.policy, *cell.point.values(), *(text(cell, k) for k in experiment.show), broken(cell)]
        for cell in cells
    ]
    note = (
        f"Modelled. Seeds: {experiment.seeds}; ± gives the {CONFIDENCE:.0%} interval. "
        f"Savings are against {baseline_of(policies_of(experiment))}."
    )
    return Table("Results", ["Policy", *experiment.vary, *shown, "Runs over a limit"], rows, note)


def _section(cells: Sequence[Cell], colours: Sequence[str]) -> PageSection:
    """The first varied key runs along the x axis, and each setting of the others has a panel."""
    experiment, metrics, figures = cells[0].experiment, priced(_site(cells)), list[Figure]()
    panels = grouped(cells, lambda cell: _place(dict(list(cell.point.items())[1:])))
    for place, panel in list(panels.items())[:_PANELS_MAX]:
        policies = grouped(panel, lambda cell: cell.policy)
        drawn = [_trade_off(policies, colours)]
        for key in list(experiment.vary)[:1]:
            drawn += [
                _against(key, one, metrics[one], policies, colours) for one in experiment.show
            ]
        figures += [replace(one, title=one.title + f", at {place}" * bool(place)) for one in drawn]
    note = f"{_place({**experiment.set, 'seeds': experiment.seeds})}."
    if len(panels) > _PANELS_MAX:
        note += f" Only {_PANELS_MAX} of {len(panels):,} settings have charts; the table has all."
    return PageSection(experiment.name, [*figures, _table(cells)], note)


def _in_order(values: list[Any]) -> list[int]:
    """Positions by size, where all are durations or sizes. Otherwise as they were given."""
    for parse in (parse_duration_s, parse_bytes):
        with suppress(InputError):
            return list(np.argsort([parse(value) for value in values]))
    return list(range(len(values)))


def _axis(name: str, cells: Sequence[Cell], metric: str) -> dict[str, Any]:
    mean, half = np.array([cell.interval(metric) for cell in cells]).T / METRICS[metric].per_unit
    return {name: mean, f"{name}_error": half}


def _trade_off(policies: Mapping[str, Sequence[Cell]], colours: Sequence[str]) -> Figure:
    series = {
        policy: _axis("x", cells, "mean_response_s")
        | _axis("y", cells, "total_energy_j")
        | {"label": [_place(cell.point) for cell in cells]}
        for policy, cells in policies.items()
    }
    return charts.points(
        "Energy against response time",
        series,
        x_title=METRICS["mean_response_s"].heading,
        y_title=METRICS["total_energy_j"].heading,
        log_x=True,
        joined=True,
        among=colours,
    )


def _against(
    key: str, name: str, metric: Metric, policies: Mapping[str, list[Cell]], colours: Sequence[str]
) -> Figure:
    series = {}
    for policy, cells in policies.items():
        cells = [cells[at] for at in _in_order([cell.point[key] for cell in cells])]
        x = [cell.point[key] for cell in cells]
        numeric = all(type(value) in (int, float) for value in x)
        series[policy] = {"x": x if numeric else list(map(str, x))} | _axis("y", cells, name)
    style: dict[str, Any] = {"x_title": key, "y_title": metric.heading, "among": colours}
    return charts.points(metric.label, series, joined=True, **style)


def _settings(cells: Sequence[Cell]) -> Details:
    experiment = cells[0].experiment
    site = _site(cells).spec.model_dump(mode="json")
    settings = experiment.model_dump(mode="json") | {"the site at the first point": site}
    return Details(f"Settings of {experiment.name}", json.dumps(settings, indent=2))
