"""A sweep's results on the terminal, and as one offline page."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monitor import charts
from monitor.charts import Block, Details, Figure, HtmlPage, PageSection, Table
from tiger.cli.output import print_table, printable
from workloads.report.metrics import METRICS, baseline_of
from workloads.sweep.results import CONFIDENCE, Cell, SweepResult, grouped
from workloads.sweep.runs import policies_of, site_of

_PANELS_MAX = 12


def print_sweep(result: SweepResult) -> None:
    for cells in result.by_experiment():
        table = _table(cells)
        print_table(table.header, table.rows, printable(cells[0].experiment.name))
        print(printable(table.note), end="\n\n")
    for fault in _faults(result.cells):
        print(printable(fault))


def write_sweep_report(result: SweepResult, path: str | Path) -> None:
    experiments = result.by_experiment()
    sections = [
        PageSection(cells[0].experiment.name, [*_figures(cells), _table(cells)])
        for cells in experiments
    ]
    method = charts.provenance(None, {"seeds": "counted from 0"})
    sections.append(replace(method, blocks=[*method.blocks, *map(_settings, experiments)]))
    runs = sum(len(cell.outcomes) for cell in result.cells)
    subtitle = (
        f"{runs:,} simulations. Every figure is modelled, and is a mean over seeds with its "
        f"{CONFIDENCE:.0%} confidence interval."
    )
    HtmlPage("Sweep", subtitle, [], sections, _faults(result.cells)).save(path)


def _place(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in point.items())


def _faults(cells: Iterable[Cell]) -> list[str]:
    return [
        f"{cell.experiment.name}, {_place({**cell.point, 'policy': cell.policy})}: "
        f"only {len(cell.finished)} of {len(cell.outcomes)} runs finished: {cell.fault}"
        for cell in cells
        if cell.fault
    ]


def _table(cells: Sequence[Cell]) -> Table:
    def text(cell: Cell, key: str) -> str:
        mean, half = cell.interval(key)
        shown = METRICS[key].text(mean)
        decimals = len(shown.partition(".")[2])
        return f"{shown} ± {half / METRICS[key].per_unit:,.{decimals}f}" if half > 0 else shown

    def broken(cell: Cell) -> int:
        return sum(run["limits_broken"] > 0 for run in cell.finished)

    experiment = cells[0].experiment
    shown = [METRICS[key].heading for key in experiment.show]
    rows = [
        [cell.policy, *cell.point.values(), *(text(cell, k) for k in experiment.show), broken(cell)]
        for cell in cells
    ]
    note = (
        f"Modelled. Seeds: {experiment.seeds}; ± gives the {CONFIDENCE:.0%} interval. "
        f"Savings are against {baseline_of(policies_of(experiment))}."
    )
    return Table("Results", ["Policy", *experiment.vary, *shown, "Runs over a limit"], rows, note)


def _figures(cells: Sequence[Cell]) -> list[Block]:
    """The first varied key runs along the x axis, and each setting of the others has a panel."""
    experiment = cells[0].experiment
    panels = grouped(cells, lambda cell: _place(dict(list(cell.point.items())[1:])))
    figures: list[Block] = []
    for note, panel in list(panels.items())[:_PANELS_MAX]:
        policies = grouped(panel, lambda cell: cell.policy)
        figures.append(_trade_off(policies, note))
        for key in list(experiment.vary)[:1]:
            figures += [_against(key, metric, policies, note) for metric in experiment.show]
    return figures


def _axis(name: str, cells: Sequence[Cell], metric: str) -> dict[str, Any]:
    mean, half = np.array([cell.interval(metric) for cell in cells]).T / METRICS[metric].per_unit
    return {name: mean, f"{name}_error": half}


def _trade_off(policies: Mapping[str, Sequence[Cell]], note: str) -> Figure:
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
        note=note,
    )


def _against(key: str, metric: str, policies: Mapping[str, Sequence[Cell]], note: str) -> Figure:
    series = {
        policy: {"x": [cell.point[key] for cell in cells]} | _axis("y", cells, metric)
        for policy, cells in policies.items()
    }
    label, unit, _ = METRICS[metric]
    return charts.points(label, series, x_title=key, y_title=unit, joined=True, note=note)


def _settings(cells: Sequence[Cell]) -> Details:
    experiment = cells[0].experiment
    site = site_of({**experiment.set, **cells[0].point}).spec.model_dump(mode="json")
    settings = experiment.model_dump(mode="json") | {"the site at the first point": site}
    return Details(f"Settings of {experiment.name}", json.dumps(settings, indent=2))
