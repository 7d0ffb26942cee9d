"""What an adapter is: an engine seen as named settings, which it can read, plan and write."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from master.engines.room import EngineRoom, Forecast
from tiger.progress import Progress

COMMAND_TIMEOUT_S = 120.0


class Key(NamedTuple):
    setting: str
    target: str


Settings = dict[Key, str]
"""Values are text in one canonical form, so that equal settings compare equal."""


@dataclass(frozen=True)
class SettingChange:
    setting: str
    target: str
    before: str
    after: str
    reason: str

    @property
    def key(self) -> Key:
        return Key(self.setting, self.target)


@dataclass(frozen=True)
class EngineState:
    cluster: str
    """Tells this cluster from another whose targets have the same names."""
    settings: Settings
    obstacles: Sequence[str] = ()
    """Why nothing may be changed now, or undone."""


@dataclass(frozen=True)
class Proposal:
    changes: Sequence[SettingChange] = ()
    """In the order of writing."""
    forecast: Forecast | None = None
    notes: Sequence[str] = ()
    obstacles: Sequence[str] = ()
    hot_hosts: Sequence[str] = ()
    figures: dict[str, Any] = field(default_factory=dict)
    """The engine's own keys for `--json`."""


JOB_OUTCOMES = ("placed", "passed", "unpinned", "refused")


class JobRound(NamedTuple):
    outcomes: Sequence[tuple[str, SettingChange]]
    """Each change to a job, with one of `JOB_OUTCOMES`. Those that were refused were not made."""
    notes: Sequence[str] = ()
    waiting: int = 0

    def added_to(self, proposal: Proposal) -> Proposal:
        made = [change for outcome, change in self.outcomes if outcome != "refused"]
        return replace(
            proposal,
            changes=[*made, *proposal.changes],
            notes=[*proposal.notes, *self.notes],
            figures=proposal.figures | {"waiting_jobs": self.waiting},
        )


class JobQueue(Protocol):
    """Jobs come and go on their own and keep their own record, so they are not in the journal."""

    schedules: bool

    async def prepare(self, room: EngineRoom) -> None:
        """Check the set-up before anything is changed."""

    async def dispatch(self, room: EngineRoom, applying: bool) -> JobRound: ...

    async def release(self) -> JobRound:
        """Leave every waiting job to the engine."""


class Originals(Protocol):
    def held(self, settings: Settings) -> Settings:
        """What each setting was at first, for those that are still as TIGER left them."""


class Engine(Protocol):
    name: str
    period_s: float | None
    """The usual time between rounds; None for that of the sensors."""
    queue: JobQueue | None

    @property
    def writable(self) -> bool:
        """False for a saved copy of a cluster."""

    async def read(self) -> EngineState: ...

    async def plan(
        self, room: EngineRoom, originals: Originals, progress: Progress
    ) -> Proposal: ...

    async def write(self, changes: Sequence[SettingChange], progress: Progress) -> None:
        """Make changes that are all of one setting."""
