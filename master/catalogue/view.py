"""Every query that reads the catalogue."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.msgpack import decode
from sqlalchemy import Connection, CursorResult, Table

from master.catalogue import driver
from master.catalogue.records import (
    BLOBS,
    CHANGES,
    ERRANDS,
    FILES,
    LOOSE,
    NODES,
    SETTINGS,
    STRIPES,
    TERMS,
    Blob,
    DamageError,
    Deleted,
    Errand,
    File,
    Row,
    StripeRow,
    Totals,
    decode_change,
    unsealed,
)
from master.catalogue.stripes import Geometry, KeptStripes, WholeStripe
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import CopyId, Position, node_of

Key = TypeVar("Key")
Found = TypeVar("Found")

PAST_EVERY_NAME = b"\xff"
"""No UTF-8 text holds this byte, so a prefix and this byte bound the names under it."""

LAST_ID = 2**63 - 1

_TABLES = BLOBS, CHANGES, ERRANDS, FILES, NODES, SETTINGS, STRIPES
_SELECT = {
    table: f"""SELECT "{'", "'.join(table.c.keys())}" FROM {table.name}""" for table in _TABLES
}
_BEFORE = "name < ? ORDER BY name DESC LIMIT 1"
_RANGE = "name >= ? AND name < ? ORDER BY name LIMIT ?"
_RANGE_AND_ROW_BEFORE = f"""
    SELECT * FROM ({_SELECT[FILES]} WHERE {_BEFORE}) UNION ALL
    SELECT * FROM ({_SELECT[FILES]} WHERE {_RANGE})
"""
_HOMES = f"""
    WITH RECURSIVE found(home) AS (
        SELECT min(home) FROM blobs WHERE home > {LOOSE} UNION ALL
        SELECT (SELECT min(home) FROM blobs WHERE home > found.home) FROM found WHERE home >= 0
    ) SELECT home FROM found WHERE home >= 0
"""


class View:
    def __init__(
        self, connection: Connection, on_damage: Callable[[DamageError], None] = lambda _: None
    ) -> None:
        """`on_damage` hears of the damage that is passed over, and not raised."""
        self.connection, self._on_damage = connection, on_damage
        self._is_sqlite = connection.dialect.name == "sqlite"
        self._mark = "?" if self._is_sqlite else "%s"
        self.kept = KeptStripes()
        """A view that outlasts a commit must have these follow it."""

    def files(self, names: Iterable[str]) -> dict[str, File]:
        rows = self._rows(FILES, "name", [name.encode() for name in names])
        return {file.name: file for file in map(File.from_row, rows)}

    def blobs(self, ids: Iterable[int]) -> dict[int, Blob]:
        return {blob.id: blob for blob in map(Blob.from_row, self._rows(BLOBS, "id", list(ids)))}

    def stripes(self, ids: Iterable[int]) -> dict[int, StripeRow]:
        rows = map(StripeRow.from_row, self._rows(STRIPES, "id", list(ids)))
        return {row.stripe.id: row for row in rows}

    def whole_stripe(self, stripe: int) -> WholeStripe | None:
        """None if it has gone, or its row is damaged."""
        if whole := self.kept.get(stripe):
            return whole
        for row in self.apart(self.stripes, [stripe])[0].values():
            blobs, _ = self.apart(self.blobs, (geometry := Geometry(row)).lane_of)
            return self.kept.keep(WholeStripe(row, geometry, blobs))
        return None

    def homes(self) -> set[int]:
        """The places that coded blobs lie on."""
        return set(self.execute(_HOMES).scalars())

    def stripe_ids(self) -> list[int]:
        return list(self.execute("SELECT id FROM stripes ORDER BY id").scalars())

    def apart(
        self, read: Callable[[list[Key]], dict[Key, Found]], keys: Iterable[Key]
    ) -> tuple[dict[Key, Found], dict[Key, DamageError]]:
        """Read a batch, and if it meets damage each key alone, so that the rest are served."""
        keys, found, faults = list(keys), dict[Key, Found](), dict[Key, DamageError]()
        with suppress(DamageError):
            return read(keys), {}
        for key in keys:
            try:
                found |= read([key])
            except DamageError as error:
                self._on_damage(faults.setdefault(key, error))
        return found, faults

    def at_one_moment(self, read: Callable[[], Found]) -> Found:
        """A commit may land between two queries; then they are simply run again."""
        before, found = self.last_commit(), read()
        return found if self.last_commit() == before else read()

    def last_commit(self) -> Row:
        """The `position`, unchecked, to tell whether it has moved."""
        rows = self.fetch("SELECT term, commits FROM terms ORDER BY term DESC LIMIT 1")
        return rows[0] if rows else ()

    def sound_blobs(self, ids: Iterable[int]) -> tuple[dict[int, Blob], dict[str, File]]:
        """Blobs and their files, without the damaged."""
        blobs, _ = self.apart(self.blobs, ids)
        return blobs, self.apart(self.files, {blob.name for blob in blobs.values()})[0]

    def files_or_absent(self, names: Sequence[str]) -> dict[str, File]:
        """A search that a damaged key has misled ends beside that key, so look either side."""
        files = self.files(names)
        absent = sorted(name.encode() for name in names if name not in files)
        checked_until = b""
        for name in absent if self._is_sqlite else ():
            if name >= checked_until:
                for row in self._select(FILES, _BEFORE, name):
                    unsealed(row)
                checked_until = self._from(name)
        return files

    def files_between(self, start: bytes, end: bytes, limit: int) -> list[File]:
        """The row either side is checked too, as in `files_or_absent`."""
        if not self._is_sqlite:
            return list(map(File.from_row, self._select(FILES, _RANGE, start, end, limit)))
        rows = self.fetch(_RANGE_AND_ROW_BEFORE, start, start, end, limit)
        files = list(map(File.from_row, rows))
        if rows and rows[0][0] < start:
            del files[0]
        if len(files) < limit:
            self._from(rows[-1][0] + b"\0" if files else start)
        return files

    def sound_blobs_after(
        self, after: int, limit: int, homes: Collection[int] | None = None
    ) -> tuple[list[Blob], int]:
        """A page without its damaged rows, and the last id that it covers.

        Given `homes`, it has only their blobs and the loose ones.
        """
        page = "id > ? ORDER BY id LIMIT ?"
        if homes is not None:
            listed = ",".join(f"{home:d}" for home in (LOOSE, *homes))
            page = f"home IN ({listed}) AND {page}"
            page = f"id IN (SELECT id FROM blobs WHERE {page}) ORDER BY id" if homes else page
        rows, blobs = self._select(BLOBS, page, after, limit), []
        for row in rows:
            try:
                blobs.append(Blob.from_row(row))
            except DamageError as error:
                self._on_damage(error)
        return blobs, blobs[-1].id if blobs and len(rows) == limit else LAST_ID

    def usage(self, prefix: str) -> tuple[int, int]:
        """The count and bytes of the files under a prefix."""
        query = "SELECT count(*), sum(size_bytes) FROM files WHERE name >= ? AND name < ?"
        bounds = prefix.encode(), prefix.encode() + PAST_EVERY_NAME
        row: Any = self.execute(query, *bounds).one()
        return int(row[0]), int(row[1] or 0)

    def errands(self, node: int, after: int) -> list[Errand]:
        """The oldest that a node is owed."""
        rows = self._select(
            ERRANDS, "node = ? AND id > ? ORDER BY id LIMIT ?", node, after, BATCH_MAX
        )
        return [Errand._make(unsealed(row)) for row in rows]

    def owed_drops(self, copies: Sequence[CopyId]) -> dict[tuple[int, int], int]:
        """By place and blob, the generation up to which an errand will drop these."""
        owed: dict[tuple[int, int], int] = {}
        for node in {node_of(copy.place) for copy in copies}:
            blobs = [copy.blob for copy in copies if node_of(copy.place) == node]
            rows = self._rows(ERRANDS, f"node = {node:d} AND blob", blobs)
            for _, _, place, blob, generation in map(unsealed, rows):
                owed[place, blob] = max(generation, owed.get((place, blob), 0))
        return owed

    def all_errands(self) -> list[Errand]:
        return [Errand._make(unsealed(row)) for row in self._select(ERRANDS, "true")]

    def changes(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        """Each with its id, still packed."""
        rows = map(unsealed, self._select(CHANGES, "id > ? ORDER BY id LIMIT ?", after, limit))
        return [(number, packed) for number, _, packed in rows]

    def deletions(self, names: Iterable[str], after: int) -> list[Deleted]:
        keys = [name.encode() for name in names]
        rows = self._rows(CHANGES, f"id > {after:d} AND deleted_name", keys)
        changes = (decode_change(unsealed(row)[-1]) for row in rows)
        return [change for change in changes if isinstance(change, Deleted)]

    def last_change(self) -> int:
        return self._greatest("id", CHANGES)

    def newest_version(self) -> int:
        return self._greatest("version", FILES)

    def position(self) -> Position:
        term, (commits, _) = self.terms().popitem()
        return Position(term, commits)

    def terms(self) -> dict[int, tuple[int, float]]:
        """For each term, oldest first: the commits that it reached, and when it began."""
        query = f"SELECT term, commits, began_s, checksum FROM {TERMS.name} ORDER BY term"
        rows = map(unsealed, self.execute(query).all())
        return {term: (commits, began_s) for term, commits, began_s in rows}

    def settings(self) -> dict[str, Any]:
        return {key: decode(value) for key, value in map(unsealed, self._select(SETTINGS, "true"))}

    def node_records(self) -> list[dict[str, Any]]:
        return [decode(unsealed(row)[1]) for row in self._select(NODES, "true ORDER BY id")]

    def check_pages(self, *tables: Table) -> None:
        """A damaged page can hide whole rows. PostgreSQL has `data_checksums` for this."""
        for table in tables if self._is_sqlite else ():
            if self.execute(f"PRAGMA quick_check({table.name})").scalar() != "ok":
                raise DamageError(f"its table of {table.name} fails SQLite's check")

    def check_whole(self) -> None:
        """That no row is hidden. Use a connection that sees one moment."""
        self.check_pages(*_TABLES, TERMS)
        tables = FILES, BLOBS, STRIPES
        counted = tuple(self.execute(f"SELECT count(*) FROM {t.name}").scalar() for t in tables)
        if counted != Totals(*self.settings().get("totals", ()))[: len(tables)]:
            raise DamageError("it has lost or gained rows")

    def execute(self, sql: str, *values: object) -> CursorResult[Any]:
        return self.connection.exec_driver_sql(sql.replace("?", self._mark), values)

    def fetch(self, sql: str, *values: object) -> list[Row]:
        """As `execute`, for the statements of every request."""
        return driver.run(self.connection, sql.replace("?", self._mark), values)

    def for_keys(self, sql: str, keys: Sequence[object]) -> list[Row]:
        """Run a statement that ends with the name of a column, for the rows with these keys."""
        rows: list[Row] = []
        for start in range(0, len(keys), BATCH_MAX):
            some = keys[start : start + BATCH_MAX]
            rows += self.fetch(f"{sql} IN ({','.join('?' * len(some))})", *some)
        return rows

    def _greatest(self, column: str, table: Table) -> int:
        """In SQLite damage can turn a number into text or bytes, which sort above every number."""
        query = f"SELECT max({column}) FROM {table.name} WHERE {column} <= {LAST_ID}"
        return self.execute(query).scalar() or 0

    def _from(self, name: bytes) -> bytes:
        rows = self._select(FILES, "name >= ? ORDER BY name LIMIT 1", name)
        return unsealed(rows[0])[0] if rows else PAST_EVERY_NAME

    def _select(self, table: Table, condition: str, *values: object) -> Sequence[Any]:
        return self.fetch(f"{_SELECT[table]} WHERE {condition}", *values)

    def _rows(self, table: Table, column: str, keys: Sequence[object]) -> list[Row]:
        return self.for_keys(f"{_SELECT[table]} WHERE {column}", keys)
