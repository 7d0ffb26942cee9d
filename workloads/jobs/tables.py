"""Reads the tables of job profiles and of machines. `example` names the one that is shipped."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tiger.arrays import Floats, Ints
from tiger.errors import InputError
from tiger.scheduling.profiles import ALIKE, Profiles
from tiger.site.model import Site
from tiger.tables.site import PRESETS
from tiger.tables.table import ROW, Integer, Number, Text, read_table
from tiger.units import HOUR_S

EXAMPLE = "example"
_STOCK = 100
_MACHINES_MAX = 100_000


@dataclass(frozen=True, eq=False)
class Machines:
    """One entry a model."""

    names: tuple[str, ...]
    cores: Ints
    idle_w: Floats
    airflow_m3_s: Floats
    price: Floats
    size_u: Floats
    stock: Ints
    """The most that can be bought."""
    owned: Ints


def read_profiles(path: str | Path = EXAMPLE) -> Profiles:
    path = _resolved(path, "job-profiles.csv")
    figures = [Number("run_s", minimum=1e-3), *map(Number, ("cpu_w", "memory_w", "rise_c"))]
    table = read_table(path, [Text("kind"), Text("machine"), *figures], numbered=True)
    _refuse_repeats(path, table, "kind", "machine")
    kinds, machines = (table.select(key).unique(maintain_order=True) for key in ("kind", "machine"))
    if len(kinds) * len(machines) > len(table):
        rows = set(table.select("kind", "machine").iter_rows())
        pairs = ((kind, machine) for kind in kinds["kind"] for machine in machines["machine"])
        kind, machine = next(pair for pair in pairs if pair not in rows)
        raise InputError(f"{path}: has no row for kind {kind!r} on machine {machine!r}")
    names = tuple(kinds["kind"]), tuple(machines["machine"])
    table = table.sort(
        pl.col("kind").cast(pl.Enum(names[0])), pl.col("machine").cast(pl.Enum(names[1]))
    )
    return Profiles(*names, *(table[f.name].to_numpy().reshape(len(kinds), -1) for f in figures))


def profiles_for(site: Site, path: str | Path | None) -> Profiles:
    """Those of the file; failing that the example if the site names machines, or else one kind."""
    if path is None and not any(group.machine for group in site.spec.nodes):
        return ALIKE
    return read_profiles(path or EXAMPLE)


def read_machines(path: str | Path = EXAMPLE) -> Machines:
    path = _resolved(path, "machines.csv")
    columns = [Text("machine"), Integer("cores", minimum=1, maximum=10_000)]
    columns += map(Number, ("idle_w", "airflow_m3_h", "price", "size_u"))
    counts = {"stock": _STOCK, "owned": 0}
    columns += [Integer(n, required=False, nullable=True, maximum=_MACHINES_MAX) for n in counts]
    table = read_table(path, columns, numbered=True)
    _refuse_repeats(path, table, "machine")
    stock, owned = (
        table[name].fill_null(usual).to_numpy() if name in table else np.full(len(table), usual)
        for name, usual in counts.items()
    )
    cores, idle_w, airflow_m3_h, price, size_u = (table[c.name].to_numpy() for c in columns[1:6])
    names = tuple(table["machine"])
    return Machines(names, cores, idle_w, airflow_m3_h / HOUR_S, price, size_u, stock, owned)


def _resolved(path: str | Path, example: str) -> Path:
    return PRESETS / example if str(path) == EXAMPLE and not Path(path).is_file() else Path(path)


def _refuse_repeats(path: Path, table: pl.DataFrame, *keys: str) -> None:
    if len(repeats := table.filter(~pl.struct(keys).is_first_distinct())):
        row, *names = repeats.select(ROW, *keys).row(0)
        raise InputError(f"{path}: row {row}: repeats {' on '.join(map(repr, names))}")
