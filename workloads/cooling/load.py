"""The heat of a year: node watts with a row for each hour of the weather."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from tiger.arrays import Floats
from tiger.errors import InputError, unknown
from tiger.site.model import Site
from tiger.tables.dates import TIME_HEADINGS
from tiger.tables.table import ROW, Date, Number, Text, read_table
from tiger.tables.units import Unit
from tiger.units import HOUR_S
from workloads.cooling.weather import Weather

_UNIX_TIME_MIN_S = 1e9
_COLUMNS = (
    Date("time_s", unit_s=1.0, required=False),
    Date("time", aliases=TIME_HEADINGS, required=False),
    Number("it_w", aliases=("power_w",), required=False),
    Number("length_s", required=False),
    Text("policy", required=False),
)


def at_utilization(site: Site, share: float) -> Floats:
    """Every node at this share of the way from idle, with its disks spinning, to its peak."""
    idle_w = site.node_w(site.volumes["idle_w"])
    return idle_w + share * (site.peak_node_w - idle_w)


def spread(site: Site, it_w: Floats) -> Floats:
    """Share out totals: base power first, and the rest by how much more each node can draw."""
    base_w = site.nodes.base_w
    to_base_w = np.minimum(it_w, base_w.sum())
    shares = np.stack([_shares(base_w), _shares(site.peak_node_w - base_w)])
    return np.asarray(np.stack([to_base_w, it_w - to_base_w], axis=-1) @ shares)


def read_load(
    path: Path,
    site: Site,
    weather: Weather,
    policy: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Floats:
    """A power series, repeated to fill the weather's hours. Dated rows keep their time of year."""
    hosts = [Number(f"node {h}", at=h, unit=Unit("power"), required=False) for h in site.hosts]
    rows = read_table(path, [*_COLUMNS, *hosts], mapping=columns, numbered=True)
    rows = _of_policy(path, rows, policy)
    clock = next((name for name in ("time_s", "time") if name in rows), None)
    if clock is None:
        raise InputError(f"{path}: has no column time_s or time")
    rows = rows.sort(clock, maintain_order=True)
    if len(twice := rows.filter(pl.col(clock).diff() == 0)):
        raise InputError(f"{path}: row {twice[ROW][0]}: an earlier row has the same {clock}")
    edges_s, hours = _edges_s(rows, clock, weather), len(weather.hour)

    absent = [str(column.at) for column in hosts if column.name not in rows]
    if absent and len(absent) < len(hosts):
        raise InputError(f"{path}: has columns for some of this site's nodes, but not {absent[0]}")
    if not absent:
        node_w = rows.select(column.name for column in hosts).to_numpy()
        if "it_w" in rows and not np.isclose(node_w.sum(), float(rows["it_w"].sum()), rtol=0.01):
            raise InputError(f"{path}: its nodes do not add up to it_w; is it from another site?")
        return hourly(edges_s, node_w, hours)
    if "it_w" not in rows:
        raise InputError(f"{path}: has no column it_w, and none for each node; see --column")
    return spread(site, hourly(edges_s, rows.select("it_w").to_numpy(), hours)[:, 0])


def hourly(edges_s: Floats, watts: Floats, hours: int) -> Floats:
    """Mean watts in each hour from time 0. Rows hold between their edges, and repeat for ever."""
    first_s, edges_s = edges_s[0], edges_s - edges_s[0]
    row_j = watts * np.diff(edges_s)[:, None]
    before_j = np.cumsum(row_j, axis=0) - row_j
    laps, into_s = np.divmod(np.arange(hours + 1) * HOUR_S - first_s, edges_s[-1])
    row = np.searchsorted(edges_s[:-1], into_s, side="right") - 1
    energy_j = before_j[row] + watts[row] * (into_s - edges_s[row])[:, None]
    energy_j += laps[:, None] * row_j.sum(axis=0)
    return np.asarray(np.maximum(np.diff(energy_j, axis=0) / HOUR_S, 0))


def _edges_s(rows: pl.DataFrame, clock: str, weather: Weather) -> Floats:
    """Each row holds until the next, and the last for its `length_s` or else the usual step."""
    time_s, start_s = rows[clock].to_numpy(), 0.0
    if clock == "time" or time_s[0] >= _UNIX_TIME_MIN_S:
        start_s = _into_year_s(np.datetime64(int(time_s[0]), "s")) - _into_year_s(weather.hour[0])
    usual_s = np.median(np.diff(time_s)) if len(time_s) > 1 else HOUR_S
    last_s = rows["length_s"][-1] if "length_s" in rows else None
    return np.asarray(np.append(time_s, time_s[-1] + (last_s or usual_s)) - time_s[0] + start_s)


def _of_policy(path: Path, rows: pl.DataFrame, policy: str | None) -> pl.DataFrame:
    policies = rows["policy"].unique(maintain_order=True).to_list() if "policy" in rows else []
    if policy is None and len(policies) > 1:
        raise InputError(f"{path}: choose one of its policies with --policy: {policies}")
    if policy is not None and policy not in policies:
        raise InputError(f"{path}: {unknown('policy', policy, policies)}")
    return rows if policy is None else rows.filter(pl.col("policy") == policy)


def _shares(weights: Floats) -> Floats:
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))


def _into_year_s(time: np.datetime64) -> float:
    return float((time - time.astype("datetime64[Y]")) / np.timedelta64(1, "s"))
