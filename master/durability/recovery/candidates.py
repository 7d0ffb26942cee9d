"""The old catalogues that a recovery may start from, and how far each can be believed."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from master.catalogue import engine
from master.catalogue.copying import RESTORED
from master.catalogue.records import NODES, SETTINGS, TERMS
from master.catalogue.store import ID_MAX, includes, term_end
from master.catalogue.topology import stored_topology
from master.catalogue.view import View
from tiger.errors import ConflictError, InputError, TigerError
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Position

log = logging.getLogger(__name__)


class Candidate:
    """A SQLite file whose settings can be read. Its other rows may yet prove damaged."""

    def __init__(self, path: Path, cluster_id: str) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such backup")
        self.path = path
        with self.opened() as view:
            view.check_pages(SETTINGS, TERMS, NODES)
            self.settings, self.terms = view.settings(), view.terms()
            if self.settings.get("cluster_id") != cluster_id or not self.terms:
                raise ConflictError(f"{path} belongs to another cluster")
            self.position, self.newest_version = view.position(), view.newest_version()
            self.topology, self.described = stored_topology(view)
        self.recovered_term: int = self.settings.get("recovered_term", 0)

    @contextmanager
    def opened(self) -> Iterator[View]:
        """An older format is raised only until this closes."""
        with engine.snapshot(str(self.path)) as connection:
            engine.upgrade(connection, str(self.path), create=False)
            yield View(connection)

    @contextmanager
    def checked(self) -> Iterator[View]:
        with self.opened() as view:
            view.check_whole()
            yield view

    def changes(self) -> dict[int, bytes]:
        """As many as come before any damage."""
        found: dict[int, bytes] = {}
        with suppress(TigerError), self.opened() as view:
            while page := view.changes(next(reversed(found), 0), BATCH_MAX):
                found.update(page)
        return found

    @property
    def is_outdated(self) -> bool:
        """Whether a master found it wanting, so that it may have gone on from a wrong past."""
        return bool(self.settings.get("halted", RESTORED) != RESTORED)

    def includes(self, position: Position) -> bool:
        return includes(self.terms, self.recovered_term, position)

    def is_current(self, seen: list[Position]) -> bool:
        """For the master's own catalogue: whether the nodes vouch that it lacks nothing."""
        vouched = any(position.term for position in seen)
        unknown = [position for position in seen if position.term and not self.includes(position)]
        return vouched and not unknown and "halted" not in self.settings

    def decided(self, current: bool) -> list[tuple[int, int]]:
        """Ranges of ids. A blob in one that this catalogue does not list is of no living file."""
        if self.is_outdated:
            return []
        earlier = [(0, self.recovered_term)]
        if self.settings.get("unscanned"):  # so the recovery knew no more than its own base
            earlier = [(low, high) for low, high in self.settings.get("decided_before", ())]
        end = ID_MAX if current else self.settings.get("decided_below", 0)
        return earlier + [(term, min(term_end(term), end)) for term in self.terms if term < end]


def readable(paths: Iterable[Path], cluster_id: str) -> list[Candidate]:
    found = []
    for path in paths:
        try:
            found.append(Candidate(path, cluster_id))
        except TigerError as error:
            log.warning("passing over %s: %s", path, error)
    return found


def best_first(candidates: list[Candidate]) -> list[Candidate]:
    """Of those that no other includes, the one with the newest file.

    One that was begun empty by mistake holds no file.
    """

    def rank(one: Candidate) -> tuple[bool, bool, int, Position]:
        later = (
            other
            for other in candidates
            if other.position > one.position and other.is_outdated <= one.is_outdated
        )
        overtaken = any(other.includes(one.position) for other in later)
        return not overtaken, one.newest_version > 0 and not one.is_outdated, *_reach(one)

    return sorted(candidates, key=rank, reverse=True)


def _reach(one: Candidate) -> tuple[int, Position]:
    return one.newest_version, one.position
