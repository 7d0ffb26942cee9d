"""What each setting was before TIGER changed it. It reaches the disk before the change is sent."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from master.engines.engine import Key, SettingChange, Settings
from tiger.durable import exclusive, replacing
from tiger.errors import ConflictError, InputError
from tiger.tables.toml import first_fault


class JournalEntry(BaseModel):
    setting: str
    target: str
    original: str
    ours: list[str]
    """The value that TIGER wrote. After a crash in mid-change, the one before it too."""


class _Stored(BaseModel):
    format: Literal[1]
    engine: str
    cluster: str
    entries: list[JournalEntry]
    hot_hosts: list[str]


def default_path(engine: str) -> Path:
    """Not in the working folder: a second journal would take our own values for the originals."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "tiger" / f"{engine}.json"


class Journal:
    def __init__(self, path: Path, engine: str) -> None:
        self.path, self._engine, self._cluster = path, engine, ""
        self.entries: dict[Key, JournalEntry] = {}
        self.hot_hosts: list[str] = []
        """Those that were too hot when a plan was last applied."""

    def load(self) -> None:
        if not self.path.exists():
            return
        try:
            stored = _Stored.model_validate_json(self.path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{self.path}: is not a journal: {first_fault(error)}") from None
        if stored.engine != self._engine:
            raise InputError(f"{self.path}: is the journal of tiger {stored.engine}")
        self._cluster, self.hot_hosts = stored.cluster, stored.hot_hosts
        self.entries = {Key(entry.setting, entry.target): entry for entry in stored.entries}

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(self.path.parent, f"{self.path.name}.lock"):
            yield

    def bind(self, cluster: str) -> None:
        if self.entries and cluster != self._cluster:
            raise ConflictError(
                f"{self.path} holds changes to the cluster {self._cluster!r}, not {cluster!r}; "
                "give each cluster its own --journal"
            )
        self._cluster = cluster

    def held(self, settings: Settings) -> Settings:
        entries = self.entries.items()
        return {key: entry.original for key, entry in entries if settings.get(key) in entry.ours}

    def note_hot(self, hosts: list[str]) -> None:
        if hosts != self.hot_hosts:
            self.hot_hosts = hosts
            self._save()

    def intend(self, changes: Iterable[SettingChange]) -> None:
        for change in changes:
            entry, original, ours = self.entries.get(change.key), change.before, [change.after]
            if entry and change.before in entry.ours:
                original, ours = entry.original, [change.before, change.after]
            self.entries[change.key] = JournalEntry(
                **change.key._asdict(), original=original, ours=ours
            )
        self._save()

    def settle(self, settings: Settings) -> None:
        """Forget settings that are back as they were, or that someone else has changed since."""
        for key in self.entries.keys() & settings.keys():
            entry, value = self.entries[key], settings[key]
            if value == entry.original or value not in entry.ours:
                del self.entries[key]
            else:
                entry.ours = [value]
        self._save()

    def _save(self) -> None:
        stored = _Stored(
            format=1,
            engine=self._engine,
            cluster=self._cluster,
            entries=list(self.entries.values()),
            hot_hosts=self.hot_hosts,
        )
        with replacing(self.path) as file:
            file.write(stored.model_dump_json(indent=1).encode())
