"""`tiger profile`."""

from pathlib import Path
from typing import Annotated

import typer

from tiger.cli.options import (
    JsonFlag,
    SetOption,
    SiteArgument,
    column_mappings,
    column_option,
    output_option,
    overrides,
)
from tiger.cli.output import print_json, print_table, progress


def profile(
    site: SiteArgument,
    log: Annotated[Path, typer.Argument(metavar="LOG", help="Where and when jobs ran.")],
    readings: Annotated[Path, typer.Argument(metavar="READINGS", help="Logged node sensors.")],
    out: Annotated[Path | None, output_option("Write the profiles, for --profiles.")] = None,
    kind: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="The kinds to fit. [default: all]")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(min=1e-3, max=1, help="The share by which a figure may be off.")
    ] = 0.05,
    column: Annotated[list[str] | None, column_option("log", "readings")] = None,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Fit job profiles: the run time, watts and temperature rise of each kind on each machine.

    LOG has the columns kind, nodes, start_s, end_s and cores, or comes from sacct --parsable2
    --format JobID,JobName,NodeList,Start,End,NCPUS,State. READINGS has time_s, node, power_w,
    inlet_c and outlet_c. If they cannot determine the profiles, it says why and writes nothing.

    Example: tiger profile site.toml sacct.txt week.csv --out profiles.csv
    """
    from tiger.tables.site import load_site
    from tiger.tables.table import write_table
    from workloads.jobs.profiling.fit import UndeterminedProfilesError, fit_profiles
    from workloads.jobs.profiling.logs import read_readings, read_runs

    room = load_site(site, overrides(settings))
    log_columns, reading_columns = column_mappings(column, "log", "readings")
    try:
        with progress("Fitting") as advance:
            runs = read_runs(log, room.hosts, log_columns)
            rows = read_readings(readings, room.hosts, reading_columns)
            fitted = fit_profiles(room, runs, rows, kind or (), tolerance, advance)
    except UndeterminedProfilesError as error:
        if json:
            print_json({"determined": False, "reason": str(error)})
        raise
    if out:
        write_table(out, fitted.table)
    if json:
        figures = {"margin": fitted.margin, "notes": fitted.notes}
        return print_json({"determined": True, "profiles": fitted.table.to_dicts(), **figures})
    cells = (["-" if cell is None else cell for cell in row] for row in fitted.table.iter_rows())
    print_table(fitted.table.columns, cells, "For one busy core")
    print(f"At three standard errors, each figure is within {fitted.margin:.1%}.")
    for note in fitted.notes:
        print(f"Note: {note}")
    return None
