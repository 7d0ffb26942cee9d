"""The profiles table from logs, or the reason why they cannot determine it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import ndtr, stdtrit

from tiger.arrays import Floats
from tiger.errors import InputError, unknown
from tiger.progress import Progress, unwatched
from tiger.scheduling.mixed.problem import KINDS_MAX
from tiger.site.model import Site
from tiger.tables.table import ROW
from tiger.units import HOUR_S
from workloads.jobs.profiling.regression import (
    Estimate,
    NodeHistory,
    explained_share,
    fit_curves,
    fit_watts,
)

UNNAMED_MACHINE = "any"
_STANDARD_ERRORS = 3
_ZONE_SHIFTS_S = np.arange(-28, 29) * HOUR_S / 2
_ZONE_READINGS = 20_000
_FAULTS_SHOWN = 3
_REMEDIES = {
    "run_s": "its completed runs are too few, or too unlike",
    "core_w": "it ran too little for the noise in the watts, or always beside the same load",
    "rise_c": "it ran too little for the noise in the outlets, or always beside the same load",
}


class UndeterminedProfilesError(InputError):
    """The logs cannot determine the profiles."""


@dataclass(frozen=True, eq=False)
class FittedProfiles:
    table: pl.DataFrame
    """The columns of a profiles file."""
    margin: float
    """Three standard errors of the least certain figure, as a share of it."""
    notes: list[str]


def fit_profiles(
    site: Site,
    runs: pl.DataFrame,
    readings: pl.DataFrame,
    kinds: Sequence[str] = (),
    tolerance: float = 0.05,
    progress: Progress = unwatched,
) -> FittedProfiles:
    """Every kind's heat is accounted for, but only `kinds` (or else all) must be determined."""
    logged = runs["kind"].drop_nulls().unique(maintain_order=True).to_list()
    for kind in set(kinds) - set(logged):
        raise InputError(f"--kind: {unknown('kind', kind, logged)}")
    wanted = list(dict.fromkeys(kinds)) or logged
    modelled = _modelled_kinds(runs, wanted)
    names = [site.nodes.chassis[group].machine for group in site.nodes.group]
    names = names if any(names) else [UNNAMED_MACHINE] * len(names)
    machine = pl.col("node").replace_strict(dict(enumerate(names)), default=None).alias("machine")
    # The column after those of the modelled kinds is for all other jobs together.
    column = pl.col("kind").replace_strict(modelled, range(len(modelled)), default=len(modelled))
    runs = runs.with_columns(machine, column=column)
    strangers = {"jobs": runs["node"].null_count(), "readings": readings["node"].null_count()}
    notes = [
        f"{what} on hosts that the site lacks are left out" for what, n in strangers.items() if n
    ]
    first_s, last_s = runs.select(pl.min("start_s"), pl.max("end_s")).row(0)
    during = pl.col("time_s").is_between(first_s - HOUR_S, last_s + HOUR_S)
    readings = readings.filter(during).with_columns(machine)
    machines = list(
        dict.fromkeys(n for n, c in zip(names, site.nodes.cores, strict=True) if n and c)
    )
    if not machines:
        raise InputError("the site has no cores; set cores and machine in [[nodes]]")
    parts = []
    for done, name in enumerate(machines):
        progress(done / len(machines))
        parts.append(_fit_machine(name, runs, readings, modelled)[: len(wanted)])
    table = pl.concat(parts).sort(pl.col("kind").cast(pl.Enum(wanted)), maintain_order=True)
    _require_determined(table, tolerance)
    return _finished(table, tolerance, notes)


def _modelled_kinds(runs: pl.DataFrame, wanted: list[str]) -> list[str]:
    """Those that are wanted, and then those that did the most work."""
    work = (pl.col("cores") * (pl.col("end_s") - pl.col("start_s"))).sum().alias("work")
    ranked = runs.drop_nulls("kind").group_by("kind").agg(work).sort(-pl.col("work"), "kind")
    if len(wanted) > KINDS_MAX:
        raise InputError(
            f"{len(wanted):,} kinds are too many; choose up to {KINDS_MAX} with --kind. "
            f"The busiest are {', '.join(ranked['kind'][:5])}"
        )
    return list(dict.fromkeys([*wanted, *ranked["kind"]]))[:KINDS_MAX]


def _fit_machine(
    machine: str, runs: pl.DataFrame, readings: pl.DataFrame, kinds: list[str]
) -> pl.DataFrame:
    """A row for each kind: each figure, and its margin as a share of it."""
    count, own = len(kinds) + 1, runs.filter(pl.col("machine") == machine)
    readings = readings.filter(pl.col("machine") == machine)
    power = _histories(machine, own, readings, "power_w")
    _require_one_clock(power, count)
    figures = {"run_s": _run_times(machine, runs, count), "core_w": fit_watts(power, count)}
    figures["rise_c"], figures["rise_s"] = fit_curves(
        _histories(machine, own, readings, "rise_c"), count
    )
    if "memory_w" in readings and readings["memory_w"].count():
        figures["memory_w"] = fit_watts(_histories(machine, own, readings, "memory_w"), count)
    else:
        figures["memory_w"] = Estimate(np.zeros(count), np.zeros(count))
    columns = {name: each.value for name, each in figures.items()}
    for name, each in figures.items():
        # A kind that hardly uses memory needs only that its share be well known.
        scale = columns["core_w" if name == "memory_w" else name]
        columns[f"{name}_margin"] = _STANDARD_ERRORS * each.error / np.maximum(scale, 1e-12)
    jobs = np.bincount(own.unique(ROW)["column"], minlength=count)
    table = pl.DataFrame(columns | {"jobs": jobs})[:-1]
    return table.with_columns(kind=pl.Series(kinds), machine=pl.lit(machine))


def _histories(
    machine: str, runs: pl.DataFrame, readings: pl.DataFrame, name: str
) -> list[NodeHistory]:
    ends = runs.select("node", "column", at_s="end_s", cores=-pl.col("cores"))
    changes = pl.concat([runs.select("node", "column", at_s="start_s", cores="cores"), ends])
    by_node = changes.sort("at_s").partition_by("node", as_dict=True)
    histories = []
    for node, rows in readings.drop_nulls(name).partition_by("node", as_dict=True).items():
        own = by_node.get(node, changes.clear())
        columns = rows["time_s"], rows[name], own["at_s"], own["column"], own["cores"]
        histories.append(NodeHistory(*(column.to_numpy(writable=True) for column in columns)))
    if not histories:
        what = "inlet_c with outlet_c" if name == "rise_c" else name
        raise UndeterminedProfilesError(
            f"the profiles are undetermined: no node of {machine!r} has readings of {what} "
            "from the time of the jobs"
        )
    return histories


def _run_times(machine: str, runs: pl.DataFrame, kinds: int) -> Estimate:
    """Of the jobs that completed on this model alone. Few runs widen the error, by Student's t."""
    alone = pl.col("machine").eq_missing(machine).all().over(ROW)
    jobs = runs.filter(alone & pl.col("completed")).unique(ROW, maintain_order=True)
    kind, run_s = jobs["column"].to_numpy(), (jobs["end_s"] - jobs["start_s"]).to_numpy()
    count = np.bincount(kind, minlength=kinds)
    mean_s = np.bincount(kind, run_s, kinds) / np.maximum(count, 1)
    freedom = np.maximum(count - 1, 1)
    variance = np.bincount(kind, (run_s - mean_s[kind]) ** 2, kinds) / freedom / (freedom + 1)
    widening = stdtrit(freedom, ndtr(_STANDARD_ERRORS)) / _STANDARD_ERRORS
    return Estimate(mean_s, np.where(count > 1, np.sqrt(variance) * widening, np.inf))


def _require_one_clock(nodes: list[NodeHistory], kinds: int) -> None:
    """`sacct` gives local times with no zone. A wrong zone would give small watts, and no error."""
    sizes = np.cumsum([len(node.time_s) for node in nodes])
    nodes = nodes[: sizes.searchsorted(_ZONE_READINGS) + 1]
    some = np.s_[:: max(sizes[len(nodes) - 1] // _ZONE_READINGS, 1)]
    sample = [replace(n, time_s=n.time_s[some].copy(), reading=n.reading[some]) for n in nodes]
    shares: Floats = np.array([explained_share(sample, kinds, shift) for shift in _ZONE_SHIFTS_S])
    unshifted = shares[len(shares) // 2]
    if shares.max() > max(unshifted + 0.02, 0.5):
        hours = _ZONE_SHIFTS_S[shares.argmax()] / HOUR_S
        raise UndeterminedProfilesError(
            f"the profiles are undetermined: the readings fit the jobs best if {hours:+g} h is "
            "added to their times; give both logs in one time zone"
        )


def _require_determined(table: pl.DataFrame, tolerance: float) -> None:
    faults = list(_faults(table, tolerance))
    if not faults:
        return
    kinds = {kind for kind, _ in faults}
    sound = [kind for kind in table["kind"].unique(maintain_order=True) if kind not in kinds]
    reasons = [reason for _, reason in faults[:_FAULTS_SHOWN]]
    reasons += [f"and {len(faults) - _FAULTS_SHOWN:,} more"] * (len(faults) > _FAULTS_SHOWN)
    advice = f", or keep to --kind {' '.join(sound)}" if sound else ""
    raise UndeterminedProfilesError(
        f"the profiles are undetermined: {'; '.join(reasons)}. Log more, raise --tolerance{advice}"
    )


def _faults(table: pl.DataFrame, tolerance: float) -> Iterator[tuple[str, str]]:
    for row in table.iter_rows(named=True):
        pair = f"{row['kind']!r} on {row['machine']!r}"
        row["core_w_margin"] = max(row["core_w_margin"], row["memory_w_margin"])
        weak = [name for name in _REMEDIES if not row[f"{name}_margin"] <= tolerance]
        if not row["jobs"]:
            yield row["kind"], f"{pair} never ran"
        elif weak:
            margin = row[f"{weak[0]}_margin"]
            known = f"known only to {margin:.0%}" if margin < 1 else "not known"
            figure = {"run_s": "run time", "core_w": "power", "rise_c": "rise"}[weak[0]]
            yield row["kind"], f"the {figure} of {pair} is {known}, as {_REMEDIES[weak[0]]}"


def _finished(table: pl.DataFrame, tolerance: float, notes: list[str]) -> FittedProfiles:
    memory_w = pl.col("memory_w").clip(0, pl.col("core_w"))
    profiles = table.select(
        "kind",
        "machine",
        pl.col("run_s").clip(1e-3),
        cpu_w=pl.col("core_w") - memory_w,
        memory_w=memory_w,
        rise_c="rise_c",
        rise_s=pl.when(pl.col("rise_s_margin") <= tolerance).then("rise_s"),
    ).with_columns(pl.col(pl.Float64).round_sig_figs(4))
    if blank := profiles["rise_s"].null_count():
        notes.append(f"{blank} of the rise_s are too uncertain, so time_constant_s stands in")
    if not profiles["memory_w"].sum():
        notes.append("with no readings of memory_w, all watts count as cpu_w")
    if profiles["machine"][0] == UNNAMED_MACHINE:
        notes.append(f'set machine = "{UNNAMED_MACHINE}" in [[nodes]], or core_w scales the watts')
    margins = table.select(f"{name}_margin" for name in (*_REMEDIES, "memory_w"))
    return FittedProfiles(profiles, float(margins.to_numpy().max()), notes)
