"""The options and the output that the three commands share."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from master.engines import workflow
from master.engines.engine import Engine, Proposal
from master.engines.journal import Journal, default_path
from master.engines.room import EngineRoom, Forecast, abridged
from tiger.cli import serving
from tiger.cli.options import JsonFlag, SetOption, duration_option, overrides
from tiger.cli.output import print_json, print_table, printable, progress
from tiger.errors import InputError
from tiger.tables.site import load_site, site_folder

_CHANGES_SHOWN = 40


def steering_command(connect: Callable[..., Engine]) -> Callable[..., None]:
    """Make a command of a function whose parameters are one engine's own options."""
    own = inspect.signature(connect).parameters
    _, site, *shared = inspect.signature(_steer).parameters.values()

    def command(**given: Any) -> None:
        _steer(connect(**{name: given.pop(name) for name in own}), **given)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (site, *own.values(), *shared)]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__doc__ = connect.__doc__
    return command


def _steer(
    engine: Engine,
    site: Annotated[
        str | None, typer.Argument(metavar="SITE", help="A site file. --undo needs none.")
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Carry out the plan.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Restore what the journal holds.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Repeat, and serve /metrics.")] = False,
    every: Annotated[float | None, duration_option(help="The pause between rounds.")] = None,
    journal_path: Annotated[
        Path | None,
        typer.Option("--journal", help="[default: ~/.local/state/tiger/ENGINE.json]"),
    ] = None,
    host: serving.HostOption = "127.0.0.1",
    port: serving.PortOption = 0,
    tls_cert: serving.TlsCertOption = None,
    tls_key: serving.TlsKeyOption = None,
    no_tls: serving.NoTlsFlag = False,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    if undo and (apply or watch):
        raise InputError("--undo goes with neither --apply nor --watch")
    if (apply or undo or watch) and not engine.writable:
        raise InputError("saved JSON only shows a plan: leave out --apply, --undo and --watch")
    if every is not None and not (watch and every > 0):
        raise InputError("--every needs --watch, and a time above 0")
    journal = Journal(journal_path or default_path(engine.name), engine.name)
    with journal.locked() if apply or undo else nullcontext():
        journal.load()
        if undo:
            with progress("Undoing") as show:
                proposal = asyncio.run(workflow.undo(engine, journal, show))
            return _report(proposal, True, journal, json)
        if site is None:
            raise InputError("SITE is missing: give a site file whose hosts are the cluster's")
        room = EngineRoom(load_site(site, overrides(settings)), site_folder(site))
        queue = engine.queue if engine.queue and engine.queue.schedules else None
        if queue:
            with progress("Preparing the policy"):
                asyncio.run(queue.prepare(room))
        if watch:
            from master.engines.watch import Watch
            from tiger.wire.listener import Listener, run_until_stopped

            listener = Listener(host, port, None, tls_cert, tls_key, no_tls)
            watcher = Watch(engine, queue, room, journal, apply)
            return run_until_stopped(watcher.run(listener, every))
        with progress("Measuring and planning") as show:
            proposal = asyncio.run(workflow.propose(engine, room, journal, show))
        if apply:
            with progress("Applying") as show:
                asyncio.run(workflow.apply(engine, journal, proposal, show))
        if queue:
            with progress("Placing jobs"):
                proposal = asyncio.run(queue.dispatch(room, apply)).added_to(proposal)
        return _report(proposal, apply, journal, json)


def _report(proposal: Proposal, applied: bool, journal: Journal, json: bool) -> None:
    if json:
        result = asdict(proposal)
        result |= result.pop("figures") | {"modelled": result.pop("forecast")}
        return print_json({"applied": applied, "journal": str(journal.path), **result})
    changes = proposal.changes
    if changes:
        header = ["Target", "Setting", "Before", "After", "Reason"]
        rows = [[c.target, c.setting, c.before or "-", c.after or "-", c.reason] for c in changes]
        print_table(header, rows[:_CHANGES_SHOWN])
        if len(changes) > _CHANGES_SHOWN:
            print(f"and {len(changes) - _CHANGES_SHOWN:,} more, which --json lists")
        print()
    if proposal.forecast:
        _print_forecast(proposal.forecast)
    if proposal.hot_hosts:
        print(f"Too hot: {printable(abridged(proposal.hot_hosts))}")
    for note in proposal.notes:
        print(f"Note: {printable(note)}")
    for obstacle in proposal.obstacles:
        print(f"--apply would stop: {printable(obstacle)}")
    if not changes:
        print("Nothing to change.")
    elif applied:
        print(f"Changes made: {len(changes):,}. The journal is {journal.path}")
    else:
        print(f"Changes planned: {len(changes):,}. Nothing is changed without --apply.")
    return None


def _print_forecast(forecast: Forecast) -> None:
    rows = [
        ["IT power, W", *(f"{watts:,.0f}" for watts in forecast.it_w)],
        ["Cooling power, W", *(f"{watts:,.0f}" for watts in forecast.cooling_w)],
        ["Hottest inlet, °C", *(f"{c:.2f}" for c in forecast.peak_inlet_c)],
        ["Warmest supply allowed, °C", *(f"{c:.2f}" for c in forecast.allowed_supply_c)],
    ]
    print_table(["Modelled", "Before", "After"], rows)
    saved = 1 - forecast.cooling_w[1] / (forecast.cooling_w[0] or 1)
    print(f"Modelled cooling saved: {saved:.2%}. Shifting load saves only if the supply follows.\n")
