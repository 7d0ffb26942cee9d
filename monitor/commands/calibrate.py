"""`tiger calibrate`."""

from json import dumps
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from monitor.calibration import fit
from monitor.calibration.logs import read_log
from tiger.cli.options import (
    JsonFlag,
    SetOption,
    SiteArgument,
    column_mappings,
    column_option,
    duration_option,
    output_option,
    overrides,
)
from tiger.cli.output import print_json, print_table, progress
from tiger.tables.matrix import write_matrix
from tiger.tables.site import load_site


def calibrate(
    site: SiteArgument,
    log: Annotated[Path, typer.Argument(metavar="LOG", help="Logged power and temperatures.")],
    out: Annotated[Path | None, output_option("Write the matrix, in K/W.")] = None,
    supply_c: Annotated[
        float | None, typer.Option(help="The fixed supply temperature, if LOG has no supply_c.")
    ] = None,
    step: Annotated[
        float | None, duration_option(help="Average over this long, to let the air settle.")
    ] = None,
    column: Annotated[list[str] | None, column_option("log")] = None,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Fit the recirculation matrix from logged power and temperatures.

    LOG has the columns time_s, node, power_w, inlet_c and supply_c; or one row for each time, with
    HOST_power_w and HOST_inlet_c for each node. If it cannot determine the matrix, the command
    says so, writes nothing and fails.

    Example: tiger calibrate site.toml week.csv --out rise.txt
    """
    room = load_site(site, overrides(settings))
    hosts, setting = room.spec.hosts, room.spec.cooling.supply_c
    if supply_c is None and isinstance(setting, float):
        supply_c = setting
    try:
        with progress("Fitting"):
            readings = read_log(log, hosts, supply_c, step, *column_mappings(column, "log"))
            result = fit.calibrate(readings, hosts, room.rise_c_per_w)
    except fit.UndeterminedError as error:
        if json:
            print_json({"determined": False, "reason": str(error)})
        raise
    if out:
        write_matrix(out, result.fit.rise_c_per_w)
    if json:
        print_json(
            {
                "determined": True,
                "readings": len(readings),
                "held_out_rmse_c": result.held_out_rmse_c,
                "site_matrix_rmse_c": result.prior_rmse_c,
                "error_share": result.error_share,
                "offsets_c": dict(zip(hosts, result.fit.offset_c.tolist(), strict=True)),
            }
        )
    else:
        _print(result, len(readings), out)


def _print(result: fit.Calibration, readings: int, out: Path | None) -> None:
    rows = [
        ("Held-out error (RMSE, with sensor noise)", f"{result.held_out_rmse_c:.3f} °C"),
        ("The same for the site's present matrix", f"{result.prior_rmse_c:.3f} °C"),
        ("Uncertainty, against a typical entry", f"{result.error_share:.0%}"),
        ("Largest sensor offset", f"{np.abs(result.fit.offset_c).max():.2f} °C"),
    ]
    print_table(("Readings used", f"{readings:,}"), rows)
    if out:
        # A site counts paths from its own folder, which may not be this one.
        file = dumps(str(out.absolute()), ensure_ascii=False)
        print(f'\nTo use it, set in [room]: recirculation = {{ file = {file}, kind = "rise" }}')
