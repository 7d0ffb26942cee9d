"""A sweep file: experiments, each a grid of settings that is run for every policy and seed."""

import re
from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tiger.errors import InputError, unknown
from tiger.policies import named
from tiger.section import Count, Section
from tiger.tables.toml import checked, find_toml, read_toml
from workloads.report.metrics import METRICS

SHIPPED = Path(__file__).parent / "shipped"
RUNS_MAX = 100_000
PATH_KEYS = ("site", "trace", "files", "start_from")


def _dotted(table: Any, prefix: str = "") -> Any:
    """TOML reads `power.idle_timeout_s` as a table in a table; join such keys again."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= _dotted(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


class Experiment(Section):
    name: str = "sweep"
    policies: tuple[str | Callable[..., Any], ...] = ()
    seeds: Count = 5
    set: Annotated[dict[str, Any], BeforeValidator(_dotted)] = Field(default_factory=dict)
    vary: Annotated[dict[str, list[Any]], BeforeValidator(_dotted)] = Field(default_factory=dict)
    show: tuple[str, ...] = ("total_energy_j", "total_saved", "mean_response_s", "cold_read_share")

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [named(policy)[0] for policy in self.policies]
        for key, values in {"policies": names or [""], **self.vary}.items():
            if not values or len(set(map(str, values))) < len(values):
                raise ValueError(f"{key} needs one or more values, each given once")
        if "seed" in self.set | self.vary:
            raise ValueError("seeds count from 0: give the number of seeds, as seeds = 5")
        for metric in self.show:
            if metric not in METRICS:
                raise ValueError(unknown("figure", metric, METRICS))
        if prod(map(len, self.vary.values())) * max(len(self.policies), 1) * self.seeds > RUNS_MAX:
            raise ValueError(f"an experiment has at most {RUNS_MAX:,} runs")
        return self

    def points(self) -> Iterator[dict[str, Any]]:
        """The varied settings at each point of the grid."""
        for values in product(*self.vary.values()):
            yield dict(zip(self.vary, values, strict=True))

    def changed(self, changes: "Experiment") -> "Experiment":
        """What `changes` gives wins. A key that it fixes stops varying, and the reverse."""
        given = changes.model_dump(exclude_unset=True)
        for table, other in (("set", changes.vary), ("vary", changes.set)):
            kept = getattr(self, table).items()
            given[table] = {k: v for k, v in kept if k not in other} | getattr(changes, table)
        return checked(Experiment, self.model_dump() | given)


def read_sweep(sweep: str | Path) -> list[Experiment]:
    """Read a file, or the shipped sweep of that name. Its experiments share its top level."""
    path = find_toml(sweep, SHIPPED, "sweep")
    tables = read_toml(path)
    try:
        own = tables.pop("experiment", [{}])
        if not isinstance(own, list):
            raise InputError("write each experiment as [[experiment]]")
        shared = checked(Experiment, {"name": path.stem} | tables)
        experiments = [shared.changed(checked(Experiment, table)) for table in own]
        if len({experiment.name for experiment in experiments}) < len(experiments):
            raise InputError("each experiment needs a name of its own")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return [_beside(path.parent, experiment) for experiment in experiments]


def _names_file(name: object, folder: Path) -> bool:
    """Whether a setting names a file, or a function in one, as `policy.py:place` does."""
    return isinstance(name, str) and (folder / re.sub(r"(?<=\.py):\w+$", "", name)).is_file()


def _beside(folder: Path, experiment: Experiment) -> Experiment:
    """Files that a sweep file names are found beside it. Other names are presets and policies."""

    def found(name: Any) -> Any:
        return str(folder / name) if _names_file(name, folder) else name

    fixed, varied = experiment.set, experiment.vary
    update = {
        "policies": tuple(map(found, experiment.policies)),
        "set": fixed | {key: found(fixed[key]) for key in PATH_KEYS if key in fixed},
        "vary": varied | {key: list(map(found, varied[key])) for key in PATH_KEYS if key in varied},
    }
    return experiment.model_copy(update=update)
