"""Reads where and when jobs ran, and what the nodes' sensors said."""

from collections.abc import Mapping
from math import inf
from pathlib import Path

import polars as pl

from tiger.errors import InputError, unknown
from tiger.tables import hostlist
from tiger.tables.columns import GAPS
from tiger.tables.dates import TIME_HEADINGS
from tiger.tables.table import ROW, Date, Integer, Number, Text, TidyText, read_table

_NOT_YET = ("Unknown", "None")
_RUNS = (
    Text("job", aliases=("JobID", "JobIDRaw"), required=False),
    TidyText("kind", aliases=("JobName",), nullable=True),
    Text("nodes", aliases=("NodeList", "node", "host"), nullable=True, missing=("None assigned",)),
    Date("start_s", aliases=("Start",), unit_s=1.0, nullable=True, missing=_NOT_YET),
    Date("end_s", aliases=("End",), unit_s=1.0, nullable=True, missing=_NOT_YET),
    Integer("cores", aliases=("NCPUS", "AllocCPUS"), maximum=10**9),
    Text("state", required=False, nullable=True),
)
_READINGS = (
    Date("time_s", aliases=TIME_HEADINGS, unit_s=1.0),
    Text("node", aliases=("host",)),
    *(
        Number(name, required=name != "memory_w", nullable=True, missing=GAPS, minimum=-inf)
        for name in ("power_w", "memory_w", "inlet_c", "outlet_c")
    ),
)
_AIR_MAX_C = 150


def read_runs(
    path: Path, hosts: list[str], columns: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """A row for each job and node: `row`, `kind`, `node`, `start_s`, `end_s`, `cores`, `completed`.

    A job's cores are shared evenly among its nodes. A node that the site lacks is null.
    """
    runs = read_table(path, _RUNS, mapping=columns, numbered=True)
    runs = runs.drop_nulls(["nodes", "start_s"]).filter(pl.col("cores") > 0)
    if "job" in runs:
        # Steps repeat their job, and joined dumps repeat one that was still running.
        parent = pl.col("job").str.extract(r"^(\d[\d_+]*)\.")
        runs = runs.filter(~parent.is_in(pl.col("job").implode()).fill_null(False))
        runs = runs.sort("end_s").unique(["job", "start_s"], keep="last").sort(ROW)
    if len(backwards := runs.filter(pl.col("end_s") < pl.col("start_s"))):
        raise InputError(f"{path}: row {backwards[ROW][0]}: the job ends before it starts")
    if runs["kind"].count() == 0:
        raise InputError(f"{path}: has no job with a kind that has started")
    try:
        texts = runs["nodes"].unique(maintain_order=True)
        names = [(text, name) for text in texts for name in hostlist.expand(text)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    state = pl.col("state").str.to_uppercase() if "state" in runs else pl.lit("COMPLETED")
    runs = runs.with_columns(
        pl.col("end_s").fill_null(inf),
        completed=(state.fill_null("") == "COMPLETED") & pl.col("end_s").is_not_null(),
    )
    nodes = pl.DataFrame(names, {"nodes": pl.String, "node": pl.String}, orient="row")
    runs = runs.join(nodes, "nodes", maintain_order="left_right")
    runs = runs.with_columns(pl.col("cores") / pl.len().over(ROW))
    return _numbered(path, runs, hosts)


def read_readings(
    path: Path, hosts: list[str], columns: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """`time_s`, `node`, `power_w`, `rise_c` and perhaps `memory_w`. What is absurd is null."""
    rows = _numbered(path, read_table(path, _READINGS, mapping=columns), hosts)
    air_c, watts = pl.col("inlet_c", "outlet_c"), pl.col("^.*_w$")
    rows = rows.with_columns(
        pl.when(watts > 0).then(watts).name.keep(),
        pl.when(air_c.is_between(0, _AIR_MAX_C, closed="right")).then(air_c).name.keep(),
    )
    rows = rows.select("time_s", "node", watts, rise_c=pl.col("outlet_c") - pl.col("inlet_c"))
    # A reading that is logged twice is no more evidence.
    return rows.group_by("node", "time_s").mean().sort("node", "time_s")


def _numbered(path: Path, rows: pl.DataFrame, hosts: list[str]) -> pl.DataFrame:
    """Names match in any case, and one side may lack its domain."""
    known = {host.lower().partition(".")[0]: node for node, host in enumerate(hosts)}
    known = known if len(known) == len(hosts) else {}
    exact = {host.lower(): node for node, host in enumerate(hosts)}
    names = rows["node"].str.strip_chars().str.to_lowercase()
    nodes = {
        name: exact.get(name, exact.get(name.partition(".")[0], known.get(name)))
        for name in names.drop_nulls().unique()
    }
    if all(node is None for node in nodes.values()):
        raise InputError(f"{path}: names none of the site's: {unknown('host', names[0], hosts)}")
    return rows.with_columns(names.replace_strict(nodes, return_dtype=pl.Int64))
