"""The leading master's hold on the catalogue.

Statements run on the event loop, where they take microseconds and can use the master's state with
no locks. Only the commit, which waits for the disk, goes to a thread.
"""

import asyncio
import logging
import random
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select, update
from sqlalchemy.exc import SQLAlchemyError

from master.catalogue import engine
from master.catalogue.edit import Edit, insert_rows
from master.catalogue.memo import Memo
from master.catalogue.recent import Recent, WithParts, read_with_parts
from master.catalogue.records import NODES, SETTINGS, TERMS, DamageError, Totals, checksum
from master.catalogue.reserve import Reserve
from master.catalogue.view import View
from tiger.errors import ConflictError, UnavailableError
from tiger.wire.messages import Position

log = logging.getLogger(__name__)

TERM_BITS = 40
ID_MAX = 2**62
"""No master reaches this. A datanode of format 1 stored any id that a client sent."""

_ADVANCE = "UPDATE terms SET commits = ?, checksum = ? WHERE term = ? AND open"


class StandbyError(UnavailableError):
    """Another master leads."""


def term_end(term: int) -> int:
    return (term >> TERM_BITS) + 1 << TERM_BITS


def term_after(last_term: int, rng: random.Random) -> int:
    """Each term owns a range of ids. The random start tells it from a lost history's term."""
    return term_end(last_term) + rng.getrandbits(TERM_BITS - 2)


def includes(terms: Mapping[int, tuple[int, float]], recovered_term: int, seen: Position) -> bool:
    """Whether a catalogue with these terms has every commit up to `seen`."""
    reached = terms.get(seen.term)
    return seen.term < recovered_term or (reached is not None and seen.commits <= reached[0])


def add_term(connection: Connection, term: int, began_s: float, is_open: bool) -> None:
    columns = term, 0, began_s + 0.0
    insert_rows(connection, TERMS, [(*columns, is_open, checksum(columns))])


class Catalogue:
    """Opening it begins a new term. Once the database has failed, every call fails."""

    def __init__(
        self,
        address: str,
        cluster_id: str,
        now_s: float,
        rng: random.Random,
        create: bool = False,
        reserve: Reserve | None = None,
    ) -> None:
        if not (create or engine.is_postgres(address) or Path(address).exists()):
            raise engine.absent(address)
        self.address = address
        self.position, self.last_change = Position(0, 0), 0
        self._ids: Iterator[int] = count()
        self.failure: UnavailableError | None = None
        self.damage = ""
        """The first that a read has met."""
        self.lacks_room = ""
        """Why it should take no more files, if it should not."""
        self.on_errands: Callable[[Iterable[int]], None] = lambda nodes: None
        self.on_cold_file: Callable[[], None] = lambda: None
        self.on_stripes: Callable[[Iterable[int]], None] = lambda changed: None
        self.memo, self._recent = Memo(), Recent()
        self.being_coded: set[int] = set()
        """Blobs that outlive their files, since parity that covers them may yet be committed."""
        self._reserve = reserve
        self._turn, self._committing = asyncio.Lock(), threading.Lock()
        with ExitStack() as held, engine.explained(address):
            if reserve:
                reserve.spend_if_needed()
            database = engine.connect(address)
            self._writer = held.enter_context(database.connect())
            if not engine.take_lead(self._writer, address, held):
                raise StandbyError("this master is a standby")
            if reserve:
                self.lacks_room = reserve.review(self._writer)
            engine.upgrade(self._writer, address, create)
            self._begin_term(cluster_id, now_s, rng)
            reader = held.enter_context(database.connect())
            self._view = View(reader.execution_options(isolation_level="AUTOCOMMIT"), self.note)
            self._held = held.pop_all()

    def close(self) -> None:
        with self._committing, suppress(SQLAlchemyError):
            self._held.close()

    def next_id(self) -> int:
        return next(self._ids)

    def next_ids(self, many: int) -> list[int]:
        """Each is one above the last."""
        return list(islice(self._ids, many))

    def knows(self, seen: Position) -> bool:
        """False if a node has seen commits that this catalogue lacks."""
        return seen.term == self.position.term or includes(self.terms, self.recovered_term, seen)

    @property
    def recovered_term(self) -> int:
        """Ids below it date from before the last recovery."""
        return int(self.settings.get("recovered_term", 1))

    @property
    def totals(self) -> Totals:
        return Totals(*self.settings.get("totals", ()))

    def issued(self, number: int) -> bool:
        """False if no term of this catalogue can have given out the id."""
        return number < self.next_id() and any(t <= number < term_end(t) for t in self.terms)

    def check_stamp(self, begun: int) -> None:
        """A change can be put in order only while all that came after its stamp is known."""
        oldest = max(self.settings.get("changes_from", 0), self.recovered_term)
        if not oldest <= begun < self.next_id():
            raise UnavailableError("the request began too long ago, or before a recovery")

    def check_whole(self) -> None:
        """This blocks, and is safe in a thread."""
        with self.noting_damage(), engine.snapshot(self.address) as connection:
            View(connection).check_whole()

    def note(self, damage: DamageError) -> None:
        if not self.damage:
            log.error("%s", damage)
            self.damage = str(damage)

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamageError as error:
            self.note(error)
            raise

    @contextmanager
    def reading(self) -> Iterator[View]:
        """Do not await inside: a commit may land between two queries, but not the next one."""
        with self._guarded():
            yield self._view

    def with_parts(self, view: View, names: list[str]) -> dict[str, WithParts]:
        """From memory where it can be, unless damage may have made the database differ."""
        if self.damage:
            return read_with_parts(view, names)
        return self._recent.find(view, self.position, names)

    @asynccontextmanager
    async def editing(self) -> AsyncIterator[Edit]:
        """Edits run in the order of asking, and are synced on exit. An exception undoes them."""
        async with self._turn:
            with self._guarded():
                edit = Edit(
                    View(self._writer, self.note), self.settings, self.next_id, self.being_coded
                )
                try:
                    self._advance()
                    yield edit
                    edit.flush()
                    await self._commit()
                except BaseException:
                    if not self.failure:
                        self._writer.rollback()
                    raise
            self.position = self.position._replace(commits=self.position.commits + 1)
            self.settings |= edit.settings
            self.last_change = max(edit.changes, default=self.last_change)
            self.on_errands(errand.node for errand in edit.errands)
            blobs, names = edit.replaced()
            self.memo.forget(blobs, names)
            self._recent.forget(chain(names, (blob.name for blob in blobs.values())))
            if edit.changed_stripes:
                edit.update_kept(self._view.kept)
                self.on_stripes(edit.changed_stripes)
            if edit.has_cold_file:
                self.on_cold_file()

    async def set(self, **settings: Any) -> None:
        async with self.editing() as edit:
            edit.settings |= settings

    async def keep_lead(self) -> None:
        """Show PostgreSQL that this master lives. Raises once it can no longer write."""
        async with self._turn:
            with self._guarded():
                if engine.is_postgres(self.address):
                    self._writer.execute(select(1))
                    self._writer.rollback()
                self.lacks_room = self._reserve.review(self._writer) if self._reserve else ""

    def _begin_term(self, cluster_id: str, now_s: float, rng: random.Random) -> None:
        # Closing the old term first waits out a last commit in it, so none is missed below.
        self._writer.execute(update(TERMS).where(TERMS.c.open).values(open=False))
        view = View(self._writer)
        view.check_pages(SETTINGS, TERMS, NODES)
        self.settings = view.settings()
        if self.settings.get("cluster_id", cluster_id) != cluster_id:
            raise ConflictError(f"{engine.shown(self.address)} belongs to another cluster")
        self.position = Position(term_after(max(view.terms(), default=0), rng), 0)
        add_term(self._writer, self.position.term, now_s, is_open=True)
        self.terms, self.last_change = view.terms(), view.last_change()
        self._ids = count(self.position.term)
        edit = Edit(view, self.settings, self.next_id)
        edit.settings |= {"cluster_id": cluster_id, "usage": edit.usage}
        edit.flush()
        self._writer.commit()
        self.settings |= edit.settings

    def _advance(self) -> None:
        term, commits = self.position.term, self.position.commits + 1
        seal = checksum((term, commits, self.terms[term][1]))
        if not View(self._writer).execute(_ADVANCE, commits, seal, term).rowcount:
            raise engine.DatabaseError("another master has taken over")

    async def _commit(self) -> None:
        def commit() -> None:
            with self._committing:
                self._writer.commit()

        committed = asyncio.get_running_loop().run_in_executor(None, commit)
        try:
            await asyncio.shield(committed)
        except asyncio.CancelledError:
            # Nothing more may be written by a master that does not know how this commit ended.
            self.failure = UnavailableError("the master is stopping")
            raise

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        if self.failure:
            raise UnavailableError(str(self.failure))
        try:
            with self.noting_damage(), engine.explained(self.address):
                yield
        except engine.DatabaseError as error:
            self.failure = error
            raise
        except engine.NoRoomError as error:
            self.lacks_room = str(error)
            if self._reserve:
                self._reserve.spend(self._writer)
            raise
