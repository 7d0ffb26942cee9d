"""Statements that go straight to the driver, since SQLAlchemy's part would cost more than they do.

They run in the connection's transaction, and fail as SQLAlchemy's own would.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from master.catalogue.records import Row


def run(connection: Connection, sql: str, values: Sequence[Any], each: bool = False) -> list[Row]:
    """The rows that it gives. With `each`, it runs once for each of `values`."""
    if not connection.in_transaction():
        connection.begin()
    try:
        cursor = connection.connection.cursor()
        (cursor.executemany if each else cursor.execute)(sql, values)
        return list(cursor.fetchall()) if cursor.description else []
    except connection.dialect.loaded_dbapi.Error as error:
        raise DBAPIError(sql, None, error) from None
