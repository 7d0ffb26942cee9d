"""Places a list of files offline, and says what the plan costs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tiger.arrays import Floats, spread
from tiger.errors import InputError
from tiger.placement.bound import Bound, lower_bound
from tiger.placement.parity.coding import lay_down
from tiger.placement.parity.groups import blob_counts, lane_bytes_max
from tiger.placement.parity.stripes import Stripes
from tiger.placement.problem import Conditions, Files, Plan, Policy, Problem, policy_seed
from tiger.placement.score import Score, plan_steady, score_volumes
from tiger.placement.steady import Steady, even_sortpart
from tiger.placement.striped import STRIPED, striped_site
from tiger.policies import BUILT_IN, named
from tiger.site.model import Site
from tiger.tables.files import MODIFIED, folders_of
from tiger.tables.site import load_site
from tiger.tables.table import ROW, Integer, Number, Text, read_table
from tiger.thermal.cooling import safe_supply_c

_COLUMNS = Text("name"), Integer("size_bytes"), Number("rate_per_s", required=False), MODIFIED
_RATE_MAX_PER_S = 1e12
_SIZE_MAX_BYTES = 2**63 - 1


@dataclass(frozen=True, eq=False)
class Planned:
    """A plan with its modelled cost. `score` and `bound` are worked out when first read."""

    policy: str
    problem: Problem
    plan: Plan
    names: pl.Series | None
    """For each row of the problem's files. Those are blobs, where a large file has several."""
    file_count: int
    stored_bytes: int
    stripes: Stripes | None = None

    @property
    def raw_bytes(self) -> int:
        parity_bytes = (
            self.stripes.parity_bytes(len(self.problem.site.volumes)).sum() if self.stripes else 0
        )
        return _total(self.problem.files) * self.problem.copies + int(parity_bytes)

    @cached_property
    def score(self) -> Score:
        volumes = plan_steady(self.problem, self.plan)
        return score_volumes(self.problem.site, volumes, self._yardstick)

    @cached_property
    def bound(self) -> Bound | None:
        """The least that any plan within the site's limits can draw; None if there is no such."""
        return lower_bound(self.problem, self._yardstick)

    def summary(self) -> dict[str, Any]:
        """What `tiger plan --json` prints."""
        score, bound = self.score, self.bound
        return {
            "policy": self.policy,
            "files": self.file_count,
            "copies": self.problem.copies,
            "stored_bytes": self.stored_bytes,
            "raw_bytes": self.raw_bytes,
            **asdict(score),
            "inlet_c": score.inlet_c.tolist(),
            "peak_inlet_c": float(score.inlet_c.max()),
            "safe_supply_c": safe_supply_c(self.problem.site),
            "bound_it_w": bound and bound.it_w,
            "bound_cooling_w": bound and bound.cooling_w,
            "it_gap": bound and _gap(score.it_w, bound.it_w),
            "cooling_gap": bound and _gap(score.cooling_w, bound.cooling_w),
            "reasons": list(self.plan.reasons),
            "fallback": self.plan.fallback,
        }

    def table(self) -> pl.DataFrame:
        """`name`, `node` and `volume`: one row a copy, the preferred copy first."""
        site, placed = self.problem.site, self.plan.volumes.ravel()
        file = np.arange(len(self.problem.files), dtype=np.uint32).repeat(self.problem.copies)
        return pl.DataFrame(
            {
                "name": file if self.names is None else self.names.gather(file),
                "node": site.nodes.id[site.volumes.node].astype(np.int32)[placed],
                "volume": site.volumes.index.astype(np.int32)[placed],
            }
        )

    @cached_property
    def _yardstick(self) -> Steady:
        files = self.problem.files
        return even_sortpart(self.problem.site, files.size_bytes, files.rate_per_s)


def plan(
    site: Site | str | Path,
    files: str | Path | Any,
    policy: str | Policy | None = None,
    *,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
) -> Planned:
    """Place files on an empty cluster.

    `files` is the path of a FILES table, or a dict or data frame with `size_bytes`, `rate_per_s`
    and optionally `name` and `modified_s`, or a trace.
    `policy` is a name or a function; the default is the site's.
    `columns` maps those names to the table's own headings.
    """
    site = site if isinstance(site, Site) else load_site(site)
    name, load = named(policy or site.spec.placement.policy)
    place = load(name, site)
    if hasattr(files, "files_table"):
        files = files.files_table()
    if isinstance(files, str | Path):
        files = _read_files(files, columns)
    names = _names(files["name"]) if "name" in files else None
    given = _checked(files)
    if names is not None and (given.age_s is not None or name not in BUILT_IN):
        given = replace(given, folder=folders_of(names))
    blobs, totals = given, (len(given), _total(given))
    if site.spec.lanes or name == STRIPED:
        blobs, names = _in_blobs(site, given, names)
    if name == STRIPED:
        site, (data, _) = striped_site(site)
        blobs = replace(blobs.with_rates_times(data), size_bytes=-(-blobs.size_bytes // data))
    coded = site.spec.lanes is not None
    copies = 1 if coded else site.spec.copies
    problem = Problem(site, blobs, Conditions.empty(site), copies, policy_seed(seed), coded=coded)
    placed, stripes = lay_down(problem, place(problem)) if coded else (place(problem), None)
    return Planned(name, problem, placed, names, *totals, stripes)


def _in_blobs(site: Site, files: Files, names: pl.Series | None) -> tuple[Files, pl.Series | None]:
    counts, most_bytes = blob_counts(site, files.size_bytes), lane_bytes_max(site)
    if counts.max() == 1:
        return files, names
    file, number = spread(counts)
    size_bytes = files.size_bytes[file] - number * most_bytes
    blobs = Files(
        np.where(counts[file] > 1, np.minimum(size_bytes, most_bytes), size_bytes),
        files.rate_per_s[file],
        folder=None if files.folder is None else files.folder[file],
        age_s=None if files.age_s is None else files.age_s[file],
    )
    return blobs, pl.Series(file) if names is None else names.gather(file)


def _total(files: Files) -> int:
    return int(files.size_bytes.sum())


def _names(column: Any) -> pl.Series:
    return column if isinstance(column, pl.Series) else pl.Series([str(name) for name in column])


def _read_files(path: str | Path, mapping: Mapping[str, str] | None) -> pl.DataFrame:
    table = read_table(path, _COLUMNS, mapping=mapping, numbered=True)
    if "rate_per_s" not in table and MODIFIED.name not in table:
        # The reader's own message names the headings that it found.
        read_table(path, [*_COLUMNS[:2], Number("rate_per_s")], mapping=mapping)
    # Comparing hashes first is several times faster than comparing names.
    hashes = np.sort(table["name"].hash().to_numpy())
    if (hashes[1:] == hashes[:-1]).any():
        for name, row in table.filter(~table["name"].is_first_distinct())["name", ROW].iter_rows():
            raise InputError(f"{path}: row {row}: the name {name!r} is there twice")
    return table


def _checked(files: Any) -> Files:
    size_bytes = _column(files, "size_bytes", _SIZE_MAX_BYTES)
    age_s = _ages_s(files[MODIFIED.name]) if MODIFIED.name in files else None
    rate_per_s = np.zeros(len(size_bytes))
    if age_s is None or "rate_per_s" in files:
        rate_per_s = _column(files, "rate_per_s", _RATE_MAX_PER_S)
    lengths = {len(files[column.name]) for column in _COLUMNS if column.name in files}
    if len(lengths) > 1 or 0 in lengths:
        raise InputError("each column needs one entry a file, for one file or more")
    size_bytes = size_bytes.astype(np.int64, copy=False)
    return Files(size_bytes, rate_per_s.astype(float, copy=False), age_s=age_s)


def _ages_s(column: Any) -> Floats:
    """Counted from the newest file. One with no date counts as oldest."""
    modified_s = np.asarray(column)
    if modified_s.ndim != 1 or modified_s.dtype.kind not in "iuf":
        raise InputError("modified_s must be a list of numbers")
    known = np.isfinite(modified_s)
    return np.where(
        known, modified_s[known].astype(float).max(initial=-np.inf) - modified_s, np.inf
    )


def _column(files: Any, name: str, most: float) -> NDArray[Any]:
    if name not in files:
        raise InputError(f"the files have no {name} column")
    values = np.asarray(files[name])
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a list of numbers")
    if not (fine := (values >= 0) & (values < most)).all():
        at = fine.argmin()
        raise InputError(f"{name} of file {at + 1} is {values[at]}; expected 0 to {most:.3g}")
    return values


def _gap(watts: float, bound_w: float) -> float:
    return watts / bound_w - 1 if bound_w else 0.0
