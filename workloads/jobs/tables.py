"""Reads the table of machines. `example` names the one that is shipped."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.tables.profiles import EXAMPLE, read_profiles, refuse_repeats, resolved
from tiger.tables.table import Integer, Number, TidyText, read_table
from tiger.units import HOUR_S

__all__ = ["Machines", "read_machines", "read_profiles"]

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


def read_machines(path: str | Path = EXAMPLE, columns: Mapping[str, str] | None = None) -> Machines:
    path = resolved(path, "machines.csv")
    wanted = [TidyText("machine"), Integer("cores", minimum=1, maximum=10_000)]
    wanted += map(Number, ("idle_w", "airflow_m3_h", "price", "size_u"))
    counts = {"stock": _STOCK, "owned": 0}
    wanted += [Integer(n, required=False, nullable=True, maximum=_MACHINES_MAX) for n in counts]
    table = read_table(path, wanted, mapping=columns, numbered=True)
    refuse_repeats(path, table, "machine")
    stock, owned = (
        table[name].fill_null(usual).to_numpy() if name in table else np.full(len(table), usual)
        for name, usual in counts.items()
    )
    cores, idle_w, airflow_m3_h, price, size_u = (table[c.name].to_numpy() for c in wanted[1:6])
    names = tuple(table["machine"])
    return Machines(names, cores, idle_w, airflow_m3_h / HOUR_S, price, size_u, stock, owned)
