"""Plan, apply and undo, the same for every engine."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, groupby

from master.engines.engine import Engine, EngineState, Proposal, SettingChange
from master.engines.journal import Journal
from master.engines.room import EngineRoom
from tiger.errors import ConflictError, UnavailableError
from tiger.progress import Progress, unwatched

# An engine may answer a request before it has carried it out.
READ_BACK_PAUSES_S = (0, 0.1, 0.4, 1.5, 3, 5)


async def propose(
    engine: Engine, room: EngineRoom, journal: Journal, progress: Progress = unwatched
) -> Proposal:
    await _read(engine, journal)
    await room.sense(journal.hot_hosts)
    proposal = await engine.plan(room, journal, progress)
    hot_hosts = list(compress(room.site.hosts, room.hot))
    return replace(proposal, notes=[*proposal.notes, *room.faults()], hot_hosts=hot_hosts)


async def apply(
    engine: Engine, journal: Journal, proposal: Proposal, progress: Progress = unwatched
) -> None:
    _stop_for(proposal.obstacles)
    journal.note_hot(list(proposal.hot_hosts))
    done, total = 0, len(proposal.changes)
    for _, group in groupby(proposal.changes, lambda change: change.setting):
        changes, reading = list(group), await _read(engine, journal)
        _stop_for(reading.obstacles)
        for change in changes:
            if reading.settings.get(change.key) != change.before:
                raise ConflictError(f"the {_name(change)} changed during planning; run again")
        journal.intend(changes)
        await engine.write(changes, _part(progress, done / total, len(changes) / total))
        await _confirm(engine, journal, changes)
        done += len(changes)


async def undo(engine: Engine, journal: Journal, progress: Progress = unwatched) -> Proposal:
    """Restore each setting that is still as TIGER left it, the last made first."""
    released = await engine.queue.release() if engine.queue else None
    reading = await _read(engine, journal)
    settings, held = reading.settings, journal.held(reading.settings)
    changes = [SettingChange(*key, settings[key], held[key], "undo") for key in reversed(held)]
    notes = [
        f"the {key.setting} of {key.target} was changed by someone else, and is left alone"
        if key in settings
        else f"{key.target} is absent, and stays in the journal"
        for key, entry in journal.entries.items()
        if key not in held and settings.get(key) != entry.original
    ]
    proposal = Proposal([c for c in changes if c.before != c.after], None, notes, reading.obstacles)
    await apply(engine, journal, proposal, progress)
    journal.settle((await _read(engine, journal)).settings)
    return released.added_to(proposal) if released else proposal


async def _read(engine: Engine, journal: Journal) -> EngineState:
    reading = await engine.read()
    journal.bind(reading.cluster)
    return reading


async def _confirm(engine: Engine, journal: Journal, changes: Sequence[SettingChange]) -> None:
    """A change that does not show stays in the journal, since it may yet take effect."""
    for pause_s in READ_BACK_PAUSES_S:
        await asyncio.sleep(pause_s)
        settings = (await _read(engine, journal)).settings
        missing = [change for change in changes if settings.get(change.key) != change.after]
        if not missing:
            return journal.settle({change.key: change.after for change in changes})
    first = missing[0]
    raise UnavailableError(
        f"{len(missing)} of {len(changes)} changes did not take effect: "
        f"the {_name(first)} is {settings.get(first.key)!r}, not {first.after!r}"
    )


def _part(progress: Progress, start: float, length: float) -> Progress:
    return lambda share: progress(start + share * length)


def _stop_for(obstacles: Sequence[str]) -> None:
    if obstacles:
        raise ConflictError("stopped: " + "; ".join(obstacles))


def _name(change: SettingChange) -> str:
    return f"{change.setting} of {change.target}"
