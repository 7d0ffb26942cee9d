"""Copies a whole catalogue: for backups, for snapshots, and between databases."""

from sqlalchemy import Connection, select

from master.catalogue import engine
from master.catalogue.edit import Edit, insert_rows
from master.catalogue.records import SCHEMA, STRIPES, TERMS, unsealed
from master.catalogue.view import View
from tiger.errors import ConflictError
from tiger.wire.messages import Position

RESTORED = "this catalogue is a backup, and may lack later writes: run `tiger recover --from` it"

_ROWS_AT_ONCE = 10_000
_STRIPES_AT_ONCE = 20
"""Each row lists thousands of members."""


def copy_catalogue(source: str, target: str, halted: str = "", checked: bool = True) -> Position:
    """Copy one moment of `source` into an empty database. A master does not run a `halted` copy."""
    with (
        engine.snapshot(source) as reader,
        engine.explained(target),
        engine.connect(target).begin() as writer,
    ):
        if engine.stored_format(writer):
            raise ConflictError(f"{engine.shown(target)} already holds a catalogue")
        engine.upgrade(writer, target, create=True)
        engine.upgrade(reader, source, create=False)  # undone when the reader closes
        if checked:
            View(reader).check_whole()
        for table in SCHEMA.sorted_tables:
            at_once = _STRIPES_AT_ONCE if table is STRIPES else _ROWS_AT_ONCE
            rows = reader.execute(select(table).execution_options(yield_per=at_once))
            for some in rows.partitions():
                insert_rows(writer, table, [tuple(row) for row in some])
                if (
                    checked and table is not TERMS
                ):  # a damaged catalogue must not replace a sound snapshot
                    list(map(unsealed, some))
        if halted:
            _halt(writer, halted)
        return View(reader).position() if checked else Position(0, 0)


def retire(address: str, reason: str) -> None:
    """Keep a catalogue, but let no master serve from it."""
    with engine.explained(address), engine.connect(address).begin() as writer:
        engine.upgrade(writer, address, create=False)
        _halt(writer, reason)


def _halt(writer: Connection, reason: str) -> None:
    edit = Edit(View(writer), {}, int)
    edit.settings["halted"] = reason
    edit.flush()
