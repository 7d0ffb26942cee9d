"""`tiger forecast`."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.forecast.logs import read_logs
from monitor.forecast.model import Saved
from monitor.forecast.scoring import score
from tiger.cli.options import (
    JsonFlag,
    SeedOption,
    SetOption,
    optional_site,
    output_option,
)
from tiger.cli.output import print_json, print_table, progress
from tiger.errors import InputError
from tiger.tables.table import write_table


def forecast(
    files: Annotated[list[Path], typer.Argument(metavar="CSV", help="A log for each host.")],
    temperature: Annotated[str, typer.Option(metavar="COLUMN", help="The reading to predict.")],
    load: Annotated[
        list[str], typer.Option(metavar="COLUMN...", help="Loads that are known ahead.")
    ],
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The time, if it has an unusual name.")
    ] = None,
    site: Annotated[
        str | None,
        typer.Option(
            metavar="SITE", help="Gives positions, where logs are named after their hosts."
        ),
    ] = None,
    network: Annotated[bool, typer.Option(help="Try the neural network too.")] = True,
    save: Annotated[Path | None, output_option("Save the model.", "NPZ")] = None,
    model: Annotated[Path | None, typer.Option(metavar="NPZ", help="Score a saved model.")] = None,
    out: Annotated[Path | None, output_option("Write the predictions.")] = None,
    settings: SetOption = None,
    seed: SeedOption = 0,
    json: JsonFlag = False,
) -> None:
    """Train the temperature forecaster on the first 70% of each log, and score it on the rest.

    Example: tiger forecast node*.csv --temperature cpu_c --load cpu_load power_w
    """
    columns, saved = [temperature, *load], Saved.load(model) if model else None
    if len({column.casefold() for column in columns}) < len(columns):
        raise InputError("--temperature and each --load must name different columns")
    if saved and saved.columns != columns:
        raise InputError(f"{model}: was trained on the columns {saved.columns}, not {columns}")
    room = optional_site(site, settings)
    with progress("Training"):
        logs = read_logs(files, temperature, load, time, aligned=room is not None)
        result = score(logs, room, saved, network=network, seed=seed)
    if save:
        Saved(result.model, logs.hosts, columns).save(save)
    if out:
        write_table(out, result.predictions())

    summary = result.summary()
    if json:
        print_json(summary)
        return
    rows = [
        [r["host"], f"{r['readings']:,}", f"{r['rmse_c']:.3f}", f"{r['persistence_rmse_c']:.3f}"]
        for r in [*summary["hosts"], summary | {"host": "all"}]
    ]
    header = ["Host", "Readings", "RMSE °C", "RMSE of the last reading °C"]
    print_table(header, rows, f"Model: {summary['model']}")
