"""Checksums on rows, the stamps that order writes, the change log, the topology, and stripes.

It is one transaction. The topology is filled in by the first master, which has the site file.
"""

from typing import Any

from alembic import op
from msgspec.msgpack import decode, encode
from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    LargeBinary,
    MetaData,
    Table,
    bindparam,
    text,
    tuple_,
)
from xxhash import xxh3_64_intdigest

revision = "2"
down_revision = "1"

_NEW_TABLES: dict[str, dict[str, Any]] = {
    "changes": {"deleted_name": LargeBinary, "change": LargeBinary},
    "nodes": {"record": LargeBinary},
    "stripes": {"dead_s": Double, "header": LargeBinary},
}
_NEW_COLUMNS = {
    "files": ["since_begun", "conditional"],
    "blobs": [],
    "errands": [],
    "terms": [],
    "settings": [],
}
_ROWS_AT_ONCE = 5000


def upgrade() -> None:
    for table, kinds in _NEW_TABLES.items():
        op.create_table(
            table,
            Column("id", BigInteger, primary_key=True, autoincrement=False),
            *(Column(name, kind, nullable=False) for name, kind in kinds.items()),
            Column("checksum", BigInteger, nullable=False),
            sqlite_with_rowid=False,
        )
    nil = text("x'c0'" if op.get_bind().dialect.name == "sqlite" else "decode('c0', 'hex')")
    op.add_column("blobs", Column("coding", LargeBinary, nullable=False, server_default=nil))
    op.add_column("blobs", Column("home", BigInteger, nullable=False, server_default="-1"))
    for table, columns in _NEW_COLUMNS.items():
        for name in (*columns, "checksum"):
            op.add_column(table, Column(name, BigInteger, nullable=False, server_default="0"))
    op.execute("ALTER TABLE files RENAME COLUMN first_version TO since_first")
    op.execute(
        "UPDATE files SET since_first = version - since_first, since_begun = version - since_first"
    )
    op.execute("""UPDATE settings SET "key" = 'rates' WHERE "key" = 'heat'""")
    _count_rows()
    for table in _NEW_COLUMNS:
        _seal(Table(table, MetaData(), autoload_with=op.get_bind()))


def _count_rows() -> None:
    connection = op.get_bind()
    counts = [connection.scalar(text(f"SELECT count(*) FROM {t}")) for t in ("files", "blobs")]
    if any(counts):
        blobs = text("SELECT size_bytes, replicas FROM blobs")
        rows = connection.execute(blobs.execution_options(yield_per=_ROWS_AT_ONCE))
        raw_bytes = sum(size_bytes * len(decode(replicas)) for size_bytes, replicas in rows)
        insert = text("""INSERT INTO settings ("key", value) VALUES ('totals', :totals)""")
        connection.execute(insert, {"totals": encode([*counts, 0, raw_bytes, 0, 0, 0])})


def _seal(table: Table) -> None:
    connection, keys = op.get_bind(), list(table.primary_key)
    covered = [column for column in table.c if column.name not in ("open", "checksum")]
    page = table.select().with_only_columns(*covered).order_by(*keys).limit(_ROWS_AT_ONCE)
    update = table.update().where(*(key == bindparam(f"its_{key.name}") for key in keys))
    rows = connection.execute(page).all()
    while rows:
        connection.execute(update, [_sealing(keys, tuple(row)) for row in rows])
        rows = connection.execute(page.where(tuple_(*keys) > rows[-1][: len(keys)])).all()


def _sealing(keys: list[Column[Any]], row: tuple[Any, ...]) -> dict[str, Any]:
    """Every table's key is its first columns."""
    found = {f"its_{key.name}": value for key, value in zip(keys, row, strict=False)}
    return found | {"checksum": xxh3_64_intdigest(encode(row)) >> 17}
