"""`tiger sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tiger.cli.options import JsonFlag, ReportOption, output_option, overrides
from tiger.cli.output import print_json, progress
from tiger.errors import InputError, unknown

Texts = list[str] | None


def sweep(
    file: Annotated[
        str | None, typer.Argument(metavar="SWEEP", help="A sweep file, or `paper` or `archive`.")
    ] = None,
    settings: Annotated[
        Texts, typer.Option("--set", metavar="KEY=VALUE", help="Fix a setting: site=small.")
    ] = None,
    vary: Annotated[
        Texts, typer.Option(metavar="KEY=A,B", help="Try each value: power.idle_timeout_s=1m,10m.")
    ] = None,
    policy: Annotated[Texts, typer.Option(metavar="P...", help="Names, or FILE.py.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Runs of each setting.")] = None,
    only: Annotated[Texts, typer.Option(metavar="NAME...", help="Only these experiments.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="By default, one a core.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    out: Annotated[Path | None, output_option("Means and intervals: CSV or Parquet.")] = None,
    runs_out: Annotated[Path | None, output_option("Every run: CSV or Parquet.")] = None,
    report: ReportOption = None,
    json: JsonFlag = False,
) -> None:
    """Simulate a grid of settings for each policy and seed. Options win over the sweep file.

    Example: tiger sweep --set site=small --vary power.idle_timeout_s=1m,10m --report sweep.html
    """
    from tiger.tables.table import write_table
    from tiger.tables.toml import checked
    from workloads.sweep.report import print_sweep, write_sweep_report
    from workloads.sweep.results import run_sweep
    from workloads.sweep.spec import Experiment, read_sweep

    given = {"set": overrides(settings), "vary": _grid(vary), "policies": policy, "seeds": seeds}
    changes = checked(Experiment, {key: value for key, value in given.items() if value})
    experiments = {each.name: each for each in (read_sweep(file) if file else [Experiment()])}
    for name in set(only or ()) - set(experiments):
        raise InputError(unknown("experiment", name, experiments))
    chosen = [experiments[name].changed(changes) for name in dict.fromkeys(only or experiments)]
    with progress("Sweeping") as advance:
        result = run_sweep(chosen, workers=workers, scheduler=scheduler, progress=advance)
    if json:
        print_json({"results": result.means().to_dicts()})
    else:
        print_sweep(result)
    if out:
        write_table(out, result.means())
    if runs_out:
        write_table(runs_out, result.runs())
    if report:
        write_sweep_report(result, report)


def _grid(options: Texts) -> dict[str, list[Any]]:
    """Each value reads as one of `--set` does."""
    grid: dict[str, list[Any]] = {}
    for option in options or []:
        key, equals, texts = option.partition("=")
        if not equals:
            raise InputError(f"--vary {option}: expected KEY=A,B")
        values = [overrides([f"value={text}"])["value"] for text in texts.strip("[] ").split(",")]
        grid.setdefault(key.strip(), []).extend(values)
    return grid
