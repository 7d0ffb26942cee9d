"""`tiger plan`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from tiger import planning
from tiger.cli.options import (
    JsonFlag,
    SeedOption,
    SetOption,
    SiteArgument,
    column_mappings,
    column_option,
    output_option,
    overrides,
)
from tiger.cli.output import print_json, print_table, printable, progress
from tiger.tables.site import load_site
from tiger.tables.table import write_table
from tiger.thermal.cooling import safe_supply_c


def plan(
    site: SiteArgument,
    files: Annotated[
        Path, typer.Argument(metavar="FILES", help="A table of name, size_bytes and rate_per_s.")
    ],
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="P",
            help="min-energy, tiger, hybrid-tiger, coolest-inlet, sortpart, pdc, random, "
            "the rival striped, or FILE.py. [default: the site's]",
        ),
    ] = None,
    out: Annotated[Path | None, output_option("Write name, node and volume.", "PLAN")] = None,
    column: Annotated[list[str] | None, column_option("files")] = None,
    seed: SeedOption = 0,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Place a list of files, and show the plan's modelled power beside the least possible.

    Example: tiger plan paper files.csv --policy min-energy --out plan.csv
    """
    with progress("Planning") as advance:
        room, (columns,) = load_site(site, overrides(settings)), column_mappings(column, "files")
        planned = planning.plan(room, files, policy, seed=seed, columns=columns)
        advance(0.6)
        with ThreadPoolExecutor() as background:
            scoring = background.submit(planned.summary)
            if out:
                write_table(out, planned.table())
    if json:
        print_json(scoring.result())
    else:
        _show(planned)


def _show(planned: planning.Planned) -> None:
    problem, score, bound = planned.problem, planned.score, planned.bound
    service = problem.site.spec.service
    cold_limit = "" if service.cold_share_max == 1 else f"limit {service.cold_share_max:.2%}"

    def power(label: str, watts: float, least_w: float | None) -> tuple[str, str, str]:
        floor = f"bound {least_w:,.0f} W, gap {watts / least_w - 1:+.1%}" if least_w else ""
        return label, f"{watts:,.0f} W", floor

    rows = [
        power("IT power", score.it_w, bound.it_w if bound else None),
        power("Cooling power", score.cooling_w, bound.cooling_w if bound else None),
        ("Cooling saved", f"{score.cooling_saved:.1%}", "against an even SortPart"),
        ("Supply that the plan allows", f"{score.allowed_supply_c:.1f} °C", ""),
        ("Supply safe with all awake", f"{safe_supply_c(problem.site):.1f} °C", ""),
        ("Hottest inlet", f"{score.inlet_c.max():.1f} °C", f"at {score.supply_c:.1f} °C supply"),
        ("Mean response", f"{score.mean_response_s:.4g} s", ""),
        ("Slowdown", f"{score.slowdown:.3f}", f"limit {service.max_slowdown:g}"),
        ("Cold reads", f"{score.cold_read_share:.2%}", cold_limit),
        ("Busiest volume", f"{score.max_utilization:.1%}", f"limit {service.max_utilization:.0%}"),
    ]
    if planned.stored_bytes:
        rows.append(
            ("Raw bytes a stored byte", f"{planned.raw_bytes / planned.stored_bytes:.3f}", "")
        )
    kept = f"in {service.parity} stripes" if problem.coded else f"x {problem.copies}"
    title = f"{planned.policy}: {planned.file_count:,} files {kept}"
    print_table((title, "Modelled", ""), rows)
    for note in _notes(planned):
        print(printable(note[:1].upper() + note[1:]) + ".")


def _notes(planned: planning.Planned) -> list[str]:
    notes = list(planned.plan.reasons)
    for why in planned.score.broken_limits.values():
        if not any(note.endswith(why) for note in notes):
            notes.append(why)
    if planned.bound is None and planned.score.broken_limits:
        notes.append("no plan can meet all of the site's limits")
    if planned.problem.site.spec.cooling.supply_c != "follow":
        notes.append("the cooling does not follow the load, so keep to the safe supply")
    return notes
