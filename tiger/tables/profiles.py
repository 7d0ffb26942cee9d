"""Reads the table of job profiles. `example` names the one that is shipped."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from tiger.errors import InputError
from tiger.scheduling.profiles import ALIKE, Profiles
from tiger.site.model import Site
from tiger.tables.site import PRESETS
from tiger.tables.table import ROW, Number, TidyText, read_table

EXAMPLE = "example"


def read_profiles(path: str | Path = EXAMPLE, columns: Mapping[str, str] | None = None) -> Profiles:
    path = resolved(path, "job-profiles.csv")
    figures = [Number("run_s", minimum=1e-3), *map(Number, ("cpu_w", "memory_w", "rise_c"))]
    figures.append(Number("rise_s", minimum=1e-3, required=False, nullable=True))
    table = read_table(
        path, [TidyText("kind"), TidyText("machine"), *figures], mapping=columns, numbered=True
    )
    refuse_repeats(path, table, "kind", "machine")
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
    given = [table[figure.name].to_numpy() for figure in figures if figure.name in table]
    return Profiles(*names, *(column.reshape(len(kinds), -1) for column in given))


def profiles_for(
    site: Site, path: str | Path | None, columns: Mapping[str, str] | None = None
) -> Profiles:
    """Those of the file; failing that the example if the site names machines, or else one kind."""
    if path is None and not any(group.machine for group in site.nodes.chassis):
        return ALIKE
    return read_profiles(path or EXAMPLE, columns)


def resolved(path: str | Path, example: str) -> Path:
    return PRESETS / example if str(path) == EXAMPLE and not Path(path).is_file() else Path(path)


def refuse_repeats(path: Path, table: pl.DataFrame, *keys: str) -> None:
    if len(repeats := table.filter(~pl.struct(keys).is_first_distinct())):
        row, *names = repeats.select(ROW, *keys).row(0)
        raise InputError(f"{path}: row {row}: repeats {' on '.join(map(repr, names))}")
