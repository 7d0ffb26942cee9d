"""One simulation of a sweep: made and checked here, and carried out in any process."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import create_model
from threadpoolctl import threadpool_limits

from tiger.errors import FullError, InputError, TigerError, unknown
from tiger.placement.problem import Policy
from tiger.policies import load_modelled, named
from tiger.section import Bytes, Seconds, Section
from tiger.site.model import Site
from tiger.site.spec import SiteSpec
from tiger.tables.site import load_site
from tiger.tables.toml import checked
from workloads.report.metrics import OURS, measure
from workloads.simulator.options import Options
from workloads.sweep.spec import PATH_KEYS, Experiment
from workloads.traces.reader import read_trace
from workloads.traces.trace import Trace
from workloads.traces.zipf import Zipf

Outcome = dict[str, float] | str
"""A run's figures, or why its policy found no room for the files."""

POLICIES = ("random", OURS)
_VERSION = version("tiger-storage")
_OPTION_KEYS = Options.model_fields.keys() - {"seed"}
_SECTIONS = {*PATH_KEYS, *_OPTION_KEYS, *SiteSpec.model_fields, "zipf"}
_WITH_UNITS = {"duration_s": Seconds, "shift_period_s": Seconds | None, "mean_size_bytes": Bytes}
_ZIPF_KEYS: dict[str, Any] = {
    field.name: (_WITH_UNITS.get(field.name, field.type), field.default)
    for field in fields(Zipf)
    if field.name not in ("site", "seed")
}
_ZipfKeys = create_model("zipf", __base__=Section, known_rates=(bool, False), **_ZIPF_KEYS)


@dataclass(frozen=True)
class Recorded:
    """A trace on disk. With its sizes and times, a worker never reuses an older reading of it."""

    paths: tuple[Path, ...]
    stamps: tuple[tuple[int, int], ...]

    def trace(self) -> Trace:
        return read_trace(*self.paths)


@dataclass(frozen=True)
class SweepRun:
    site: Site
    workload: Zipf | Recorded | Trace
    known_rates: bool
    policy: str | Policy
    options: Options
    version: str = _VERSION

    @property
    def is_portable(self) -> bool:
        """Whether a process that has only the sweep's files could carry it out."""
        return isinstance(self.policy, str) and not isinstance(self.workload, Trace)


def policies_of(experiment: Experiment) -> tuple[str, ...]:
    return tuple(named(policy)[0] for policy in experiment.policies or POLICIES)


def runs_at(experiment: Experiment, point: Mapping[str, Any]) -> Iterator[SweepRun]:
    """The runs of one point, by seed and then by policy, so that neighbours share a trace."""
    settings = experiment.set | dict(point)
    site = site_of(settings)
    options = checked(Options, {key: settings[key] for key in settings if key in _OPTION_KEYS})
    zipf = {key.removeprefix("zipf."): settings[key] for key in settings if key.startswith("zipf.")}
    if zipf and "trace" in settings:
        raise InputError("a sweep replays a trace or makes a zipf one, not both")
    keys = checked(_ZipfKeys, zipf).model_dump()
    known_rates = keys.pop("known_rates")
    policies = experiment.policies or POLICIES
    for name in (*policies, options.start_from):
        if isinstance(name, str):
            load_modelled(name, site)
    start_from = options.start_from and _anywhere(options.start_from)
    for seed in range(experiment.seeds):
        made = Zipf(**keys, site=None if keys["utilization"] is None else site, seed=seed)
        workload = _recorded(settings) or made
        seeded = options.model_copy(update={"seed": seed, "start_from": start_from})
        for policy in policies:
            policy = _anywhere(policy) if isinstance(policy, str) else policy
            yield SweepRun(site, workload, known_rates, policy, seeded)


def site_of(settings: Mapping[str, Any]) -> Site:
    if "site" not in settings:
        raise InputError("a sweep needs a site: give a sweep file, or --set site=small")
    for key in settings:
        if key.partition(".")[0] not in _SECTIONS:
            raise InputError(unknown("setting", key, _every_key()))
    own = {k: v for k, v in settings.items() if k.partition(".")[0] in SiteSpec.model_fields}
    if isinstance(site := settings["site"], Site):
        if own:
            raise InputError(f"to set {next(iter(own))}, give the site as a file or a preset")
        return site
    return load_site(str(settings["site"]), own)


def carry_out(run: SweepRun) -> Outcome:
    from workloads.simulator.run import simulate

    if run.version != _VERSION:
        raise TigerError(f"a worker has TIGER {_VERSION}, but the sweep began on {run.version}")
    with threadpool_limits(1):  # as in `simulate`
        trace = _trace(run.workload, run.known_rates)
    try:
        result = simulate(run.site, trace, run.policy, run.options)
    except FullError as error:
        return str(error)
    return measure(run.site, result)


@lru_cache(maxsize=1)
def _trace(workload: Zipf | Recorded | Trace, known_rates: bool) -> Trace:
    trace = workload if isinstance(workload, Trace) else workload.trace()
    if known_rates and isinstance(workload, Zipf):
        return replace(trace, hint_per_s=workload.files_table()["rate_per_s"].to_numpy())
    return trace


def _recorded(settings: Mapping[str, Any]) -> Recorded | Trace | None:
    if "trace" not in settings:
        if "files" in settings:
            raise InputError("files needs a trace; a zipf trace has zipf.files")
        return None
    if isinstance(trace := settings["trace"], Trace):
        if "files" in settings:
            raise InputError("files goes with a trace's path; give it to read_trace instead")
        return trace
    paths = tuple(Path(str(settings[k])).absolute() for k in ("trace", "files") if k in settings)
    return Recorded(paths, tuple((p.stat().st_size, p.stat().st_mtime_ns) for p in paths))


def _anywhere(policy: str) -> str:
    """A Dask worker has a working folder of its own."""
    return str(Path(policy).absolute()) if ".py" in policy else policy


def _every_key() -> Iterator[str]:
    yield from _SECTIONS
    tables = {name: field.annotation for name, field in SiteSpec.model_fields.items()}
    for name, table in (tables | {"zipf": _ZipfKeys}).items():
        yield from (f"{name}.{key}" for key in getattr(table, "model_fields", ()))
