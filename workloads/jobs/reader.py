"""Reads job logs: Standard Workload Format, `sacct --parsable2`, or a plain table."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

import polars as pl

from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.dialect import Dialect
from tiger.tables.table import (
    ROW,
    Column,
    Date,
    Fields,
    Integer,
    Number,
    Text,
    TidyText,
    columns_in,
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
    "cluster": 2,
    "user": 8,
    "submit_s": 10,
    "start_s": 12,
    "run_s": 14,
    "cores": 18,
    "estimate_s": 23,
}
_SACCT_FORMAT = "JobID,User,Submit,Start,Elapsed,NCPUS,Timelimit"


@dataclass(frozen=True)
class _Duration(Number):
    """Seconds, or Slurm's `[days-]hours:minutes:seconds`."""

    from_slurm: bool = False
    """Slurm may leave out the hours. A bare number is refused, since Slurm's may be minutes."""

    @property
    def expected(self) -> str:  # type: ignore[override]
        return ("" if self.from_slurm else "a number or ") + "a time such as 1-02:03:04"

    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        hours_given = "?" if self.from_slurm else ""
        pattern = rf"^\s*(?:(\d+)-)?(?:(\d+):){hours_given}(\d+):(\d+(?:\.\d+)?)\s*$"
        parts = cells.cast(pl.String).str.extract_groups(pattern).struct.unnest()
        days, hours, minutes, seconds = parts.cast(pl.Float64)
        clock_s = ((days.fill_null(0) * 24 + hours.fill_null(0)) * 60 + minutes) * 60 + seconds
        return clock_s if self.from_slurm else super().parse(cells, dialect).fill_null(clock_s)


_NOT_YET, _NO_LIMIT = ("Unknown", "None"), ("UNLIMITED", "Partition_Limit", "INVALID")
_SACCT = [
    Text("id", at="JobID", aliases=("JobIDRaw",)),
    TidyText("user", at="User", aliases=("UID",), required=False, nullable=True),
    Text("cluster", at="Cluster", required=False, nullable=True),
    Date("submit_s", at="Submit"),
    Date("start_s", at="Start", required=False, nullable=True, missing=_NOT_YET),
    Date("end_s", at="End", required=False, nullable=True, missing=_NOT_YET),
    _Duration("run_s", at="Elapsed", from_slurm=True, required=False),
    Number("raw_s", at="ElapsedRaw", required=False),
    Integer("cores", at="NCPUS", aliases=("AllocCPUS", "ReqCPUS"), maximum=_CORES_MAX),
    _Duration(
        "estimate_s",
        at="Timelimit",
        from_slurm=True,
        required=False,
        nullable=True,
        missing=_NO_LIMIT,
    ),
]
_TABLE = [
    Date("submit_s", unit_s=1.0),
    _Duration("run_s"),
    Integer("cores", minimum=1, maximum=_CORES_MAX),
    _Duration("estimate_s", required=False, nullable=True),
    TidyText("id", at="job", required=False),
    TidyText("user", required=False, nullable=True),
    TidyText("kind", required=False, nullable=True),
]


def read_job_log(
    path: str | Path,
    kinds: str | Path | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    kinds_columns: Mapping[str, str] | None = None,
) -> JobLog:
    """Read a log in any of the formats. `kinds` is a table with the columns `job` and `kind`.

    `columns` and `kinds_columns` map the names of a plain table's columns to its own headings.
    """
    path, skipped = Path(path), Counter[str]()
    lines = text.head(path)
    table = _table(path, columns) if columns else _any_format(path, lines, skipped)
    if table.is_empty():
        raise InputError(f"{path}: has no job that can run: {', '.join(skipped) or 'only steps'}")
    table = table.sort("submit_s", maintain_order=True)
    if kinds is not None:
        table = _with_kinds(table, kinds, kinds_columns)
    users = table.get_column("user", default=0 * table["cores"])
    if users.dtype == pl.String:
        users = users.str.to_lowercase()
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
    marks = [*map(Text, ("Submit", "NCPUS", "AllocCPUS", "Elapsed"))]
    found = columns_in(path, [*_TABLE, *marks])
    if found & {mark.name for mark in marks} and "submit_s" not in found:
        return _sacct(path, read_table(path, _SACCT, skipped=skipped), skipped)
    if rows and "|" in rows[0] and rows[0][0].isdigit():
        raise InputError(f"{path}: has no header; use sacct --parsable2 --format {_SACCT_FORMAT}")
    return _table(path, None)


def _swf(path: Path, skipped: Counter[str]) -> pl.DataFrame:
    """-1 is unknown. A job that was preempted has a line for each part after its own."""
    numbers = {"submit_s": 1, "run_s": 3, "estimate_s": 8, "status": 10, "user": 11}
    columns: list[Column] = [Number(name, at=at, minimum=-inf) for name, at in numbers.items()]
    columns += [Text("id", at=0), Integer("given", at=4, minimum=-1, maximum=_CORES_MAX)]
    columns += [Integer("asked", at=7, minimum=-1, maximum=_CORES_MAX)]
    table = read_table(path, columns, Fields(" ", comment=";"), skipped=skipped)
    table = table.filter(~pl.col("status").cast(int, strict=False).is_in(_SWF_PARTIAL_RUNS))
    table = table.filter(pl.struct(pl.all()).is_first_distinct() | (pl.col("id") == "-1"))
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
    table = _each_job_once(table)
    waited = pl.col("start_s").is_null() if "start_s" in table else pl.lit(False)
    table = _without(table, waited | (pl.col("cores") < 1), "it never started", skipped)
    return _without(table, pl.col("run_s").is_null(), "the log lacks its run time", skipped)


def _each_job_once(table: pl.DataFrame) -> pl.DataFrame:
    """Joined dumps repeat a job: waiting, still running, or cut to each period by `--truncate`.

    Ids come round again, and a requeued job keeps its own, but each then has a new submit time.
    """
    job = [name for name in ("cluster", "id", "submit_s") if name in table]
    # Without `--parsable2`, sacct cuts a long id short with a `+`, and array tasks then look alike.
    if not table.select(job).is_duplicated().any() or table["id"].str.ends_with("+").any():
        return table
    start_s = pl.col("start_s") if "start_s" in table else pl.col("submit_s")
    end_s = (start_s + pl.col("run_s")).max().over(job)
    ran = pl.when(pl.col("run_s") > 0).then(start_s)
    whole_s = (end_s - ran.min().over(job)).fill_null(pl.col("run_s"))
    latest = table.with_row_index("at").sort("run_s", start_s, "at").with_columns(run_s=whole_s)
    return latest.unique(job, keep="last").sort("at")


def _sacct_run_s(path: Path, table: pl.DataFrame) -> pl.Series:
    for name in ("run_s", "raw_s"):
        if name in table:
            return table[name]
    if "start_s" in table and "end_s" in table:
        return (table["end_s"] - table["start_s"]).clip(0)
    raise InputError(f"{path}: has no column Elapsed; use sacct --format {_SACCT_FORMAT}")


def _table(path: Path, mapping: Mapping[str, str] | None) -> pl.DataFrame:
    table = read_table(path, _TABLE, mapping=mapping, numbered=True)
    if "id" not in table:
        return table.with_columns(id=pl.int_range(1, len(table) + 1).cast(str))
    if len(again := table.filter(~pl.struct(pl.exclude(ROW)).is_first_distinct())):
        raise InputError(
            f"{path}: row {again[ROW][0]} repeats job {again['id'][0]!r}; "
            "delete it, or give each job its own name"
        )
    return table


def _without(table: pl.DataFrame, bad: pl.Expr, reason: str, skipped: Counter[str]) -> pl.DataFrame:
    kept = table.filter(~bad)
    skipped += Counter({reason: len(table) - len(kept)})
    return kept


def _with_kinds(
    table: pl.DataFrame, path: str | Path, mapping: Mapping[str, str] | None
) -> pl.DataFrame:
    columns = [TidyText("id", at="job"), TidyText("kind")]
    kinds = read_table(path, columns, mapping=mapping).unique(maintain_order=True)
    if len(twice := kinds.filter(pl.col("id").is_duplicated())):
        raise InputError(f"{path}: gives job {twice['id'][0]!r} two kinds")
    if kinds.join(table, on="id", how="semi").is_empty():
        raise InputError(f"{path}: names no job of the log, such as {table['id'][0]!r}")
    return table.drop("kind", strict=False).join(kinds, on="id", how="left", maintain_order="left")
