"""Reads job logs: Standard Workload Format, `sacct --parsable2`, or a plain table."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

import polars as pl

from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.columns import Habits
from tiger.tables.layouts import key
from tiger.tables.table import (
    Column,
    Date,
    Fields,
    Integer,
    Number,
    Text,
    read_headings,
    read_table,
)
from workloads.jobs.log import JobLog

_CORES_MAX = 10**9
_SWF_FIELDS = 18
_SWF_PARTIAL_RUNS = (2, 3, 4)
# `sacct --noheader` does not say what it holds. This is the order that Open XDMoD asks for.
_XDMOD_FIELDS = 26
_XDMOD_AT = {
    "id": 0,
    "user": 8,
    "submit_s": 10,
    "start": 12,
    "run_s": 14,
    "cores": 18,
    "estimate_s": 23,
}
_SACCT_FORMAT = "JobID,User,Submit,Start,Elapsed,NCPUS,Timelimit"


@dataclass(frozen=True)
class _Clock(Column):
    """Slurm's `[days-][hours:]minutes:seconds`, read as seconds."""

    expected = "a time such as 1-02:03:04"

    def parse(self, cells: pl.Series, habits: Habits) -> pl.Series:
        pattern = r"^\s*(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)\s*$"
        parts = cells.cast(pl.String).str.extract_groups(pattern).struct.unnest()
        days, hours, minutes, seconds = parts.cast(pl.Float64)
        return ((days.fill_null(0) * 24 + hours.fill_null(0)) * 60 + minutes) * 60 + seconds


_NOT_YET, _NO_LIMIT = ("Unknown", "None"), ("UNLIMITED", "Partition_Limit", "INVALID")
_SACCT = [
    Text("id", at="JobID", aliases=("JobIDRaw",)),
    Text("user", at="User", aliases=("UID",), required=False, nullable=True),
    Date("submit_s", at="Submit"),
    Text("start", at="Start", required=False, nullable=True, missing=_NOT_YET),
    Date("end_s", at="End", required=False, nullable=True, missing=_NOT_YET),
    _Clock("run_s", at="Elapsed", required=False),
    Number("raw_s", at="ElapsedRaw", required=False),
    Integer("cores", at="NCPUS", aliases=("AllocCPUS", "ReqCPUS"), maximum=_CORES_MAX),
    _Clock("estimate_s", at="Timelimit", required=False, nullable=True, missing=_NO_LIMIT),
]
_TABLE = [
    Number("submit_s"),
    Number("run_s"),
    Integer("cores", minimum=1, maximum=_CORES_MAX),
    Number("estimate_s", required=False, nullable=True),
    Text("id", at="job", required=False),
    Text("user", required=False, nullable=True),
    Text("kind", required=False, nullable=True),
]


def read_job_log(path: str | Path, kinds: str | Path | None = None) -> JobLog:
    """Read a log in any of the formats. `kinds` is a table with the columns `job` and `kind`."""
    path, skipped = Path(path), Counter[str]()
    lines = text.head(path)
    table = _any_format(path, lines, skipped)
    if table.is_empty():
        raise InputError(f"{path}: has no job that can run: {', '.join(skipped) or 'only steps'}")
    table = table.sort("submit_s", maintain_order=True)
    if kinds is not None:
        table = _with_kinds(table, kinds)
    users = table.get_column("user", default=0 * table["cores"])
    return JobLog(
        submit_s=table["submit_s"].to_numpy(),
        run_s=table["run_s"].to_numpy(),
        cores=table["cores"].to_numpy(),
        estimate_s=table["estimate_s"].to_numpy() if "estimate_s" in table else None,
        user=users.rank("dense").fill_null(0).cast(int).to_numpy(),
        ids=table["id"].to_list(),
        kind=table["kind"].to_list() if "kind" in table else None,
        processors=_swf_processors(lines),
        skipped=skipped,
    )


def _any_format(path: Path, lines: list[str], skipped: Counter[str]) -> pl.DataFrame:
    rows = [line for line in lines if line.strip() and not line.lstrip().startswith(";")][:20]
    if any(re.fullmatch(rf"\s*(-?[\d.]+(\s+|$)){{{_SWF_FIELDS},}}", row) for row in rows):
        return _swf(path, skipped)
    if rows and rows[0].count("|") >= _XDMOD_FIELDS - 1 and rows[0][0].isdigit():
        placed = [replace(c, at=_XDMOD_AT[c.name]) for c in _SACCT if c.name in _XDMOD_AT]
        return _sacct(path, read_table(path, placed, Fields("|"), skipped=skipped), skipped)
    headings = set(map(key, read_headings(path, [*_TABLE, *_SACCT])))
    if headings & {"submit", "ncpus", "alloccpus", "elapsed"} and "submits" not in headings:
        return _sacct(path, read_table(path, _SACCT, skipped=skipped), skipped)
    if rows and "|" in rows[0] and rows[0][0].isdigit():
        raise InputError(f"{path}: has no header; use sacct --parsable2 --format {_SACCT_FORMAT}")
    return _table(path)


def _swf(path: Path, skipped: Counter[str]) -> pl.DataFrame:
    """-1 is unknown. A job that was preempted has a line for each part after its own."""
    numbers = {"submit_s": 1, "run_s": 3, "estimate_s": 8, "status": 10, "user": 11}
    columns: list[Column] = [Number(name, at=at, minimum=-inf) for name, at in numbers.items()]
    columns += [Text("id", at=0), Integer("given", at=4, minimum=-1, maximum=_CORES_MAX)]
    columns += [Integer("asked", at=7, minimum=-1, maximum=_CORES_MAX)]
    table = read_table(path, columns, Fields(" ", comment=";"), skipped=skipped)
    table = table.filter(~pl.col("status").cast(int, strict=False).is_in(_SWF_PARTIAL_RUNS))
    table = table.with_columns(cores=pl.when(pl.col("given") > 0).then("given").otherwise("asked"))
    table = _without(table, pl.col("submit_s") < 0, "the log lacks its submit time", skipped)
    table = _without(table, pl.col("run_s") < 0, "the log lacks its run time", skipped)
    return _without(table, pl.col("cores") < 1, "the log lacks its processors", skipped)


def _swf_processors(lines: list[str]) -> int | None:
    header = dict(re.findall(r"(?m)^\s*;\s*Max(Procs|Nodes):\s*([1-9]\d{0,8})\b", "\n".join(lines)))
    return int(header.get("Procs") or header.get("Nodes") or 0) or None


def _sacct(path: Path, table: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    table = table.with_columns(run_s=_sacct_run_s(path, table))
    table = table.filter(~pl.col("id").str.contains(".", literal=True))  # Steps of a job.
    waited = pl.col("start").is_null() if "start" in table else pl.lit(False)
    table = _without(table, waited | (pl.col("cores") < 1), "it never started", skipped)
    return _without(table, pl.col("run_s").is_null(), "the log lacks its run time", skipped)


def _sacct_run_s(path: Path, table: pl.DataFrame) -> pl.Series:
    for name in ("run_s", "raw_s"):
        if name in table:
            return table[name]
    if "start" in table and "end_s" in table:
        return (table["end_s"] - Date("start").parse(table["start"], Habits())).clip(0)
    raise InputError(f"{path}: has no column Elapsed; use sacct --format {_SACCT_FORMAT}")


def _table(path: Path) -> pl.DataFrame:
    table = read_table(path, _TABLE)
    if "id" in table and table["id"][-1].strip().lower() in ("total", "sum"):
        raise InputError(f"{path}: its last row is a total, which would run as a job; delete it")
    numbers = pl.int_range(1, len(table) + 1).cast(str)
    return table if "id" in table else table.with_columns(id=numbers)


def _without(table: pl.DataFrame, bad: pl.Expr, reason: str, skipped: Counter[str]) -> pl.DataFrame:
    kept = table.filter(~bad)
    skipped += Counter({reason: len(table) - len(kept)})
    return kept


def _with_kinds(table: pl.DataFrame, path: str | Path) -> pl.DataFrame:
    kinds = read_table(path, [Text("id", at="job"), Text("kind")]).unique(maintain_order=True)
    if len(twice := kinds.filter(pl.col("id").is_duplicated())):
        raise InputError(f"{path}: gives job {twice['id'][0]!r} two kinds")
    if kinds.join(table, on="id", how="semi").is_empty():
        raise InputError(f"{path}: names no job of the log, such as {table['id'][0]!r}")
    return table.drop("kind", strict=False).join(kinds, on="id", how="left", maintain_order="left")
