"""One transaction's changes, gathered so that they reach the database in a few statements."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cache, cached_property, reduce
from operator import add, iadd, sub
from typing import Any, TypeVar

from sqlalchemy import Connection, Dialect, Table, insert

from master.catalogue import driver
from master.catalogue.records import (
    BLOBS,
    CHANGES,
    ERRANDS,
    FILES,
    NODES,
    RELABEL,
    SETTINGS,
    STRIPES,
    Blob,
    Change,
    Coding,
    DamageError,
    Deleted,
    Errand,
    File,
    Relabelled,
    Row,
    StripeRow,
    Totals,
    encode,
    sealed,
)
from master.catalogue.stripes import KeptStripes
from master.catalogue.usage import Usage
from master.catalogue.view import View
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import node_of
from tiger.wire.versions import COLD, OLD

Key = TypeVar("Key")
Item = TypeVar("Item")

_ROWS_A_STATEMENT = 50


class Edit:
    """`files`, `blobs` and `stripes` hold what has been loaded, as this edit has left it."""

    def __init__(
        self,
        view: View,
        settings: dict[str, Any],
        next_id: Callable[[], int],
        being_coded: Container[int] = (),
    ) -> None:
        self.view, self.next_id, self._being_coded = view, next_id, being_coded
        self.files: dict[str, File] = {}
        self.blobs: dict[int, Blob] = {}
        self.stripes: dict[int, StripeRow] = {}
        self.errands: list[Errand] = []
        self.changes: dict[int, Change] = {}
        self.settings: dict[str, Any] = {}
        """Those that change."""
        self.has_cold_file = False
        self.changed_stripes: set[int] = set()
        """Once it is flushed: those whose own rows it changed, or their blobs'."""
        self._old_settings = settings
        self._old_files: dict[str, File] = {}
        self._sought: set[str] = set()
        self._old_blobs: dict[int, Blob] = {}
        self._old_stripes: dict[int, StripeRow] = {}

    def load_files(self, names: Iterable[str]) -> None:
        """Load files with their blobs. Each name is read once, so its changes stand."""
        for fault in self.load_sound_files(names).values():
            raise fault

    def load_sound_files(self, names: Iterable[str]) -> dict[str, DamageError]:
        """For a batch of unrelated requests. Gives the names that must not be touched."""

        def load(some: list[str]) -> dict[str, File]:
            found = self.view.files(some)
            self.load_blobs(blob for file in found.values() for blob in file.blobs)
            for file in found.values():
                file.parts(self.blobs)
            return found

        wanted = set(names) - self._sought
        found, faults = self.view.apart(load, wanted) if wanted else ({}, {})
        self._sought |= wanted - faults.keys()
        self._old_files |= found
        self.files |= found
        return faults

    def load_blobs(self, ids: Iterable[int]) -> None:
        found = self.view.blobs(set(ids) - self._old_blobs.keys())
        self._old_blobs |= found
        self.blobs |= found

    def take_blobs(self, rows: dict[int, Blob]) -> None:
        """Rows that are known to be current. Call it before any are loaded."""
        self._old_blobs |= rows
        self.blobs |= rows

    def load_stripes(self, ids: Iterable[int]) -> None:
        """Load stripes with their members and parity."""
        found = self.view.stripes(set(ids) - self._old_stripes.keys())
        self._old_stripes |= found
        self.stripes |= found
        self.load_blobs(blob for row in found.values() for blob in row.stripe.blobs())

    def add_file(self, file: File) -> None:
        """Put a file in place of any of its name. Its blobs are the caller's to add."""
        old = self.files.get(file.name)
        self.usage.check(file.name, file.size_bytes - (old.size_bytes if old else 0))
        if old:
            self.remove_file(old.name, keep_blobs=set(file.blobs))
        self.put_file(file)

    def put_file(self, file: File) -> None:
        """Under a name that is free, whatever the quota."""
        self.files[file.name] = file
        if file.metadata and file.metadata.get(COLD) and not file.name.startswith(HIDDEN):
            self.has_cold_file = True
        self.usage.count(file, 1)

    def remove_file(self, name: str, keep_blobs: Iterable[int] = ()) -> None:
        file = self.files.pop(name)
        self.usage.count(file, -1)
        for blob in map(self.blobs.__getitem__, sorted(set(file.blobs).difference(keep_blobs))):
            if blob.coding or blob.id in self._being_coded:
                blob = self.drop_extra(blob)
                self.blobs[blob.id] = blob._replace(name="", coding=blob.coding or Coding((), 0))
                self.relabel(blob)
            else:
                self.remove_blob(blob.id)

    def remove_blob(self, blob: int) -> None:
        for place, generation, _ in self.blobs.pop(blob).stored:
            self.drop(place, blob, generation)

    def drop_extra(self, blob: Blob) -> Blob:
        if extra := blob.extra:
            self.drop(extra.place, blob.id, extra.generation)
            self.blobs[blob.id] = blob = blob._replace(extra=None)
        return blob

    def leave_parity(self, blob: int, parity_lanes: int) -> None:
        """Have a coded blob rely on copies again. It stays a member until its stripes go."""
        if (old := self.blobs.get(blob)) and old.coding and old.is_coded:
            self.blobs[blob] = old._replace(coding=old.coding._replace(copies=parity_lanes + 1))

    def remove_stripe(self, stripe: int) -> None:
        """Its parity goes, and so do dead members that no other stripe needs."""
        for blob in map(self.blobs.get, self.stripes.pop(stripe).stripe.blobs()):
            if blob is None or blob.coding is None:
                continue
            if rest := tuple(other for other in blob.coding.stripes if other != stripe):
                self.blobs[blob.id] = blob._replace(coding=blob.coding._replace(stripes=rest))
            elif blob.name or blob.id in self._being_coded:
                self.blobs[blob.id] = blob._replace(coding=None if blob.name else Coding((), 0))
            else:
                self.remove_blob(blob.id)

    def drop(self, place: int, blob: int, generation: int) -> None:
        self.errands.append(Errand(node_of(place), self.next_id(), place, blob, generation))

    def relabel(self, blob: Blob) -> None:
        for place in blob.stored_places:
            self.drop(place, blob.id, RELABEL)

    def relabel_file(self, file: File) -> None:
        """For a version that no copy's first label shows."""
        parts = file.parts(self.blobs)
        for blob in parts:
            self.relabel(blob)
        self.log(Relabelled(*file[:6], {blob.id: blob.offset_bytes for blob in parts}))

    def log(self, change: Change) -> None:
        self.changes[self.next_id()] = change

    def forget_changes(self, before: int) -> None:
        self.view.execute("DELETE FROM changes WHERE id < ?", before)
        self.settings["changes_from"] = before

    def finish_errands(self, node: int, ids: Sequence[int]) -> None:
        self._delete(ERRANDS, f"node = {node:d} AND id", ids)

    def put_nodes(self, records: dict[int, dict[str, Any]]) -> None:
        self._delete(NODES, "id", list(records))
        rows = [sealed(node, encode(record)) for node, record in records.items()]
        insert_rows(self.view.connection, NODES, rows)

    @cached_property
    def usage(self) -> Usage:
        stored = self.settings.get("usage") or self._old_settings.get("usage", {"": [0, 0, None]})
        self.settings["usage"] = usage = Usage(stored)
        return usage

    def set_quota(self, prefix: str, limit_bytes: int | None) -> None:
        counts = dict(self.usage)
        if not prefix:
            counts[prefix][2] = limit_bytes
        elif limit_bytes is None:
            counts.pop(prefix, None)
        else:
            usages = [self.view.usage(kind + prefix) for kind in ("", HIDDEN, OLD)]
            counts[prefix] = [usages[0][0], sum(used for _, used in usages), limit_bytes]
        self.settings["usage"] = self.usage = Usage(counts)

    def replaced(self) -> tuple[Mapping[int, Blob], Collection[str]]:
        """The blobs that it may have changed, as they were; and the names, found or not."""
        return self._old_blobs, self._sought

    def update_kept(self, kept: KeptStripes) -> None:
        """Once it is committed."""
        went = self._old_blobs.keys() - self.blobs.keys()
        codings = filter(None, (self._old_blobs[blob].coding for blob in went))
        broken = {stripe for coding in codings for stripe in coding.stripes}
        for stripe in sorted(self.changed_stripes):
            if stripe not in self.stripes and (stripe in broken or stripe in self._old_stripes):
                kept.forget(stripe)
            else:
                kept.follow(stripe, self.stripes.get(stripe), self.blobs)

    def index_homes(self) -> None:
        """The index is no part of the format, and only sites with parity pay for it on writes."""
        self.view.execute("CREATE INDEX IF NOT EXISTS blobs_by_home ON blobs (home, id)")

    def flush(self) -> None:
        connection = self.view.connection
        stale_files, files = _changed(self._old_files, self.files)
        stale_blobs, blobs = _changed(self._old_blobs, self.blobs)
        stale_stripes, stripes = _changed(self._old_stripes, self.stripes)
        if len(files) != len(stale_files) or blobs or stale_blobs or stripes or stale_stripes:
            gained = _totals(len(files), blobs, len(stripes))
            lost = _totals(len(stale_files), stale_blobs, len(stale_stripes))
            before = Totals(*self._old_settings.get("totals", ()))
            self.settings["totals"] = list(map(sub, map(add, before, gained), lost))
        codings = {blob.coding for blob in (*stale_blobs, *blobs)}
        self.changed_stripes = {row.stripe.id for row in (*stale_stripes, *stripes)}
        self.changed_stripes.update(*(coding.stripes for coding in codings if coding))
        self._delete(FILES, "name", [file.name.encode() for file in stale_files])
        self._delete(BLOBS, "id", [blob.id for blob in stale_blobs])
        self._delete(STRIPES, "id", [row.stripe.id for row in stale_stripes])
        self._delete(SETTINGS, '"key"', list(self.settings))
        insert_rows(connection, FILES, [file.row() for file in files])
        insert_rows(connection, BLOBS, [blob.row() for blob in blobs])
        insert_rows(connection, STRIPES, [stripe.row() for stripe in stripes])
        insert_rows(connection, ERRANDS, [sealed(*errand) for errand in self.errands])
        insert_rows(connection, CHANGES, [_change_row(*one) for one in self.changes.items()])
        insert_rows(connection, SETTINGS, [sealed(k, encode(v)) for k, v in self.settings.items()])

    def _delete(self, table: Table, column: str, keys: Sequence[object]) -> None:
        self.view.for_keys(f"DELETE FROM {table.name} WHERE {column}", keys)


def _changed(old: dict[Key, Item], new: dict[Key, Item]) -> tuple[list[Item], list[Item]]:
    """The rows to delete, and those to insert."""
    return (
        [item for key, item in old.items() if new.get(key) is not item],
        [item for key, item in new.items() if old.get(key) is not item],
    )


def _totals(files: int, blobs: list[Blob], stripes: int) -> Totals:
    raw_bytes = coded_bytes = dead_bytes = parity_bytes = extra_bytes = 0
    for _, name, _, size_bytes, _, _, replicas, coding, extra in blobs:
        raw_bytes += size_bytes * len(replicas)
        if extra:
            extra_bytes += size_bytes
        if coding is None:
            continue
        if coding.role == "parity":
            parity_bytes += size_bytes
        elif not name:
            dead_bytes += size_bytes
        elif coding.copies == 1:
            coded_bytes += size_bytes
    sizes = raw_bytes + extra_bytes, coded_bytes, dead_bytes, parity_bytes, extra_bytes
    return Totals(files, len(blobs), stripes, *sizes)


def _change_row(number: int, change: Change) -> Row:
    name = change.name.encode() if isinstance(change, Deleted) else b""
    return sealed(number, name, encode(change))


def insert_rows(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    """Many to a statement, which halves the cost of each."""
    whole = len(rows) - len(rows) % _ROWS_A_STATEMENT
    if whole:
        runs = (rows[at : at + _ROWS_A_STATEMENT] for at in range(0, whole, _ROWS_A_STATEMENT))
        sql = _insert_sql(connection.dialect, table, _ROWS_A_STATEMENT)
        driver.run(connection, sql, [reduce(iadd, run, []) for run in runs], each=True)
    if rest := rows[whole:]:
        driver.run(connection, _insert_sql(connection.dialect, table, 1), rest, each=True)


@cache
def _insert_sql(dialect: Dialect, table: Table, row_count: int) -> str:
    start, _, marks = str(insert(table).compile(dialect=dialect)).rpartition(" VALUES ")
    return f"{start} VALUES {', '.join([marks] * row_count)}"
