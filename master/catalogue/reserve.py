"""Space set aside beside a SQLite catalogue, so that deletes still fit once its disk is full."""

import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

_BYTES_MAX = 32 * 2**20
_SHARE_MAX = 1 / 16
_LOW_SHARE = 1 / 16
"""Of the reserve's size. With less free than this, the next transaction may not fit."""
_LOG_PAGES, _LOG_PAGES_WHEN_SPENT = 1000, 1


class Reserve:
    def __init__(self, catalogue: Path) -> None:
        self._folder, self._path = catalogue.parent, catalogue.with_name("reserve")
        total_bytes = shutil.disk_usage(self._folder).total
        self._size_bytes = int(min(_BYTES_MAX, _SHARE_MAX * total_bytes))

    def review(self, writer: Connection) -> str:
        """Spend the reserve or restore it. While it is spent, gives the reason."""
        if self._free_bytes() < _LOW_SHARE * self._size_bytes:
            self.spend(writer)
        elif not self._path.exists() and self._free_bytes() > 2 * self._size_bytes:
            self._restore(writer)
        return "" if self._path.exists() else f"the catalogue's folder {self._folder} is full"

    def spend_if_needed(self) -> None:
        """Before the catalogue is opened, which itself takes space."""
        if self._free_bytes() < _LOW_SHARE * self._size_bytes:
            self._path.unlink(missing_ok=True)

    def spend(self, writer: Connection) -> None:
        """From now on the log is emptied at each commit, so that it need not grow."""
        self._path.unlink(missing_ok=True)
        _pragma(writer, f"wal_autocheckpoint = {_LOG_PAGES_WHEN_SPENT}")
        _pragma(writer, "wal_checkpoint(PASSIVE)")

    def _restore(self, writer: Connection) -> None:
        try:
            with self._path.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, self._size_bytes)
        except OSError:
            self._path.unlink(missing_ok=True)
        else:
            _pragma(writer, f"wal_autocheckpoint = {_LOG_PAGES}")

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free


def _pragma(writer: Connection, pragma: str) -> None:
    """Through the driver, since SQLAlchemy would begin a transaction."""
    driver: Any = writer.connection.driver_connection
    with suppress(sqlite3.OperationalError):
        driver.execute(f"PRAGMA {pragma}").fetchall()
