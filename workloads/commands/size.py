"""`tiger size`."""

from collections import Counter
from dataclasses import replace
from math import inf
from typing import Annotated, Any

import numpy as np
import typer

from tiger.cli.options import JsonFlag, column_mappings, column_option, duration_option
from tiger.cli.output import print_json, print_table, progress
from tiger.errors import InputError, unknown
from tiger.units import HOUR_S, KWH_J


def size(
    machines: Annotated[
        str, typer.Argument(metavar="MACHINES", help="A table of machine models.")
    ] = "example",
    profiles: Annotated[str, typer.Option(metavar="FILE", help="Job profiles.")] = "example",
    tasks: Annotated[
        list[str] | None,
        typer.Option(metavar="N|KIND=N", help="Tasks of one kind, or of all evenly (200)."),
    ] = None,
    budget: Annotated[float | None, typer.Option(min=0, help="The most to spend.")] = None,
    space: Annotated[int | None, typer.Option(min=0, help="Rack units, owned and new.")] = None,
    deadline: Annotated[float | None, duration_option(help="When the tasks must end.")] = None,
    own: Annotated[
        list[str] | None, typer.Option(metavar="MACHINE=N", help="Machines already there.")
    ] = None,
    gap: Annotated[float, typer.Option(min=1e-6, max=1, help="Stop this near the optimum.")] = 0.01,
    column: Annotated[list[str] | None, column_option("machines", "profiles")] = None,
    json: JsonFlag = False,
) -> None:
    """Choose the machines that run a set of tasks on the least energy.

    Example: tiger size --budget 94000 --space 84 --deadline 2h --own RX-220=4
    """
    from workloads.jobs.sizing import size_fleet
    from workloads.jobs.tables import read_machines, read_profiles

    of_machines, of_profiles = column_mappings(column, "machines", "profiles")
    table, given = read_machines(machines, of_machines), _counts("--own", own or [])
    for name in given.keys() - table.names:
        raise InputError(f"--own: {unknown('machine', name, table.names)}")
    table = replace(table, owned=np.array(list(map(given.get, table.names, table.owned))))
    tasks = tasks or ["200"]
    work = int(tasks[0]) if len(tasks) == 1 and tasks[0].isdecimal() else _counts("--tasks", tasks)
    limits = {"budget": budget, "space_u": space, "deadline_s": deadline}
    with progress("Choosing") as advance:
        limited = {name: inf if limit is None else limit for name, limit in limits.items()}
        sizing = size_fleet(
            table, read_profiles(profiles, of_profiles), work, gap=gap, progress=advance, **limited
        )
    if json:
        print_json(sizing.summary())
        return
    _print(sizing.summary())
    if deadline is None:
        print("With no --deadline, a few machines that run for long take the least energy.")


def _counts(option: str, settings: list[str]) -> Counter[str]:
    counts = Counter[str]()
    for setting in settings:
        name, _, count = map(str.strip, setting.rpartition("="))
        if not name or not count.isdecimal() or len(count) > 5:
            raise InputError(f"{option} {setting}: expected NAME=COUNT, below 100,000")
        counts[name] += int(count)
    return counts


def _print(summary: dict[str, Any]) -> None:
    choices = {"best": summary} | {f"only {m}": one for m, one in summary["single_model"].items()}
    header = ["Buy", *summary["buy"], "Price", "Rack U", "Cores", "Hours", "kWh", "Optimality gap"]
    rows = [
        [
            *(name, *c["buy"].values(), f"{c['price']:,.0f}", f"{c['space_u']:g}", c["cores"]),
            *(f"{c['makespan_s'] / HOUR_S:.2f}", f"{c['energy_j'] / KWH_J:.3f}", f"{c['gap']:.2%}"),
        ]
        for name, c in choices.items()
    ]
    print_table(header, rows, "Modelled")
    if summary["saving"] is None:
        print("No single model meets the limits.")
    else:
        print(f"That is {summary['saving']:.1%} less energy than the best single model.")
