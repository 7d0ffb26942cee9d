"""Reads a log of node power and inlet temperatures, for calibration.

A long log has a row for each node and time. A wide one has a row for each time, and the columns
`HOST_power_w` and `HOST_inlet_c` for each node.
"""

from collections.abc import Mapping
from math import inf
from pathlib import Path

import numpy as np
import polars as pl

from monitor.calibration.fit import Log
from monitor.sensors.readout import AIR_MAX_C
from tiger.arrays import Floats
from tiger.errors import InputError, unknown
from tiger.tables.columns import GAPS
from tiger.tables.dates import TIME_HEADINGS
from tiger.tables.table import Date, Number, TidyText, columns_in, read_table

_TIME = Date("time_s", aliases=TIME_HEADINGS)
_NODE = TidyText("node", aliases=("host",))


def _reading(name: str, *aliases: str, required: bool = True) -> Number:
    return Number(
        name, aliases=aliases, required=required, nullable=True, missing=GAPS, minimum=-inf
    )


_SUPPLY = _reading("supply_c", required=False)
_LONG = (_TIME, _NODE, _reading("power_w"), _reading("inlet_c"), _SUPPLY)


def read_log(
    path: Path,
    hosts: list[str],
    supply_c: float | None,
    step_s: float | None,
    columns: Mapping[str, str] | None = None,
) -> Log:
    """Readings averaged over steps. `supply_c` stands in where the log has no such column."""
    is_long = {"node", "host"} & {*(columns or ()), *columns_in(path, _LONG)}
    rows = (_long if is_long else _wide)(path, hosts, columns)
    if "supply_c" not in rows or not rows["supply_c"].count():
        if supply_c is None:
            raise InputError(f"{path}: has no supply_c column; if it was fixed, give --supply-c")
        rows = rows.with_columns(supply_c=pl.lit(supply_c))
    since_s = pl.col("time_s") - pl.col("time_s").min()
    air_c = pl.col("inlet_c", "supply_c")
    rows = rows.with_columns(
        ((since_s / (step_s or _usual_step_s(rows))).round().rank("dense") - 1).alias("step"),
        pl.when(pl.col("power_w") >= 0).then("power_w"),
        pl.when(air_c.is_between(0, AIR_MAX_C, closed="right")).then(air_c).name.keep(),
    )
    rows = rows.with_columns(rise_c=pl.col("inlet_c") - pl.col("supply_c").mean().over("step"))
    power_w, rise_c = (_grid(rows, name, len(hosts)) for name in ("power_w", "rise_c"))
    if (absent := np.flatnonzero(np.isnan(power_w).all(axis=0))).size:
        raise InputError(f"{path}: has no power readings of {hosts[absent[0]]}")
    whole = ~np.isnan(power_w).any(axis=1)
    return Log(power_w[whole], rise_c[whole])


def _long(path: Path, hosts: list[str], mapping: Mapping[str, str] | None) -> pl.DataFrame:
    rows = read_table(path, _LONG, mapping=mapping)
    names = rows["node"].str.to_lowercase()
    nodes = {str(node): node for node in range(len(hosts))}
    nodes |= {host.lower(): node for node, host in enumerate(hosts)}
    if strangers := sorted(set(names.unique()) - set(nodes)):
        raise InputError(f"{path}: {unknown('node', strangers[0], hosts)} (numbers count from 0)")
    return rows.with_columns(names.replace_strict(nodes, return_dtype=pl.Int32))


def _wide(path: Path, hosts: list[str], mapping: Mapping[str, str] | None) -> pl.DataFrame:
    names = ("power_w", "inlet_c")
    readings = [_reading(f"{host}_{name}") for host in hosts for name in names]
    table = read_table(path, [_TIME, _SUPPLY, *readings], mapping=mapping)
    shared = [name for name in ("time_s", "supply_c") if name in table.columns]
    return pl.concat(
        table.select(
            *shared, *(table[f"{host}_{name}"].alias(name) for name in names), node=pl.lit(node)
        )
        for node, host in enumerate(hosts)
    )


def _usual_step_s(rows: pl.DataFrame) -> float:
    """The median gap between one node's readings, in whole seconds so that jitter cannot drift."""
    gap_s = pl.col("time_s").sort().diff().over("node")
    median_s = rows.select(gap_s.filter(gap_s > 0).median()).item() or 1.0
    return float(round(median_s) or median_s)


def _grid(rows: pl.DataFrame, name: str, node_count: int) -> Floats:
    means = rows.group_by("step", "node").agg(pl.col(name).mean())
    grid = np.full((means["step"].n_unique(), node_count), np.nan)
    grid[means["step"].to_numpy(), means["node"].to_numpy()] = means[name].to_numpy()
    return grid
