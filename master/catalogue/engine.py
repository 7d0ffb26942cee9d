"""Opens either database, at the present format. All that differs between the two is here."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import cycle
from pathlib import Path
from typing import Any

from msgspec import DecodeError
from sqlalchemy import (
    Column,
    Connection,
    Engine,
    MetaData,
    NullPool,
    String,
    Table,
    create_engine,
    event,
    inspect,
    make_url,
    text,
)
from sqlalchemy.exc import DBAPIError

from master.catalogue.records import SCHEMA, DamageError
from tiger.durable import exclusive
from tiger.errors import InputError, TigerError, UnavailableError, check_format, require_extra

FORMAT = 2
SILENCE_S = 4
"""PostgreSQL ends the session of a leader that has been silent this long, which frees its lock."""

_VERSION = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))
_LEADER_LOCK = int.from_bytes(b"TIGER")
_WATCHED = "tiger master"
_END_STALLED = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = '{_WATCHED}'
        AND state = 'active' AND wait_event_type = 'Client'
        AND state_change < now() - make_interval(secs => :silence_s)
"""
"""A leader that froze inside a statement is not idle, so no timeout ends its session."""
_DAMAGED = "SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002"
_FULL = "SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100"

sqlite3.register_adapter(bytes, bytes)  # or the driver searches for an adapter at each value


class DatabaseError(UnavailableError):
    """The database failed, or is another master's, so this connection is of no more use."""


class NoRoomError(UnavailableError):
    """A transaction was undone for lack of space. Later ones may succeed."""


def is_postgres(address: str) -> bool:
    return address.startswith(("postgresql://", "postgres://"))


def shown(address: str) -> str:
    """The address without its password."""
    if not is_postgres(address):
        return address
    given = defaultdict(str, _libpq_parameters(address))
    hosts = [f"[{host}]" if ":" in host else host for host in given["host"].split(",")]
    servers = zip(hosts, cycle(given["port"].split(",")))  # one port may serve every host
    listed = ",".join(f"{host}:{port}" if port else host for host, port in servers)
    return f"postgresql://{given['user']}{'@' * bool(given['user'])}{listed}/{given['dbname']}"


def _libpq_parameters(address: str) -> dict[str, str]:
    require_extra("psycopg", "postgres")
    from psycopg import ProgrammingError, conninfo

    try:
        return {key: str(value) for key, value in conninfo.conninfo_to_dict(address).items()}
    except ProgrammingError:  # its message may quote the password
        raise InputError("the catalogue's address is not a URL that libpq accepts") from None


@lru_cache(maxsize=4)  # an engine holds no connection, only its compiled statements
def connect(address: str) -> Engine:
    """`address` is the path of a SQLite file, or a `postgresql://` URL."""
    if is_postgres(address):
        given = _libpq_parameters(address)
        required = {
            "options": f"{given.get('options', '')} -c synchronous_commit=on",
            "target_session_attrs": "read-write",  # of several hosts, pass over the replicas
            "connect_timeout": SILENCE_S,
            "tcp_user_timeout": 2000 * SILENCE_S,
        }
        driver, parameters = "postgresql+psycopg://", given | required
        return create_engine(
            driver, poolclass=NullPool, paramstyle="format", connect_args=parameters
        )
    engine = create_engine(
        make_url("sqlite://").set(database=address),
        poolclass=NullPool,
        connect_args={"check_same_thread": False, "isolation_level": None},
    )
    event.listen(engine, "connect", _configure_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.text_factory = lambda data: data.decode("utf-8", "replace")  # fails its checksum
    for pragma in (
        "journal_mode = WAL",
        "synchronous = FULL",
        "cache_size = -65536",
        "cell_size_check = ON",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    """Python's driver would begin only at the first write, and never for a change of schema."""
    if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        connection.exec_driver_sql("BEGIN")


@contextmanager
def explained(address: str) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        code = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", "")
        if (code or "").startswith(_DAMAGED):
            raise DamageError(f"{shown(address)} gave: {cause[:200]}") from None
        kind = NoRoomError if code in _FULL else DatabaseError
        raise kind(f"the catalogue {shown(address)} failed: {cause}") from None
    except (DecodeError, UnicodeDecodeError) as error:
        raise DamageError(f"a row of {shown(address)} cannot be read: {error}") from None


@contextmanager
def snapshot(address: str) -> Iterator[Connection]:
    """A connection that sees one moment of the catalogue, while the master goes on writing."""
    level = "REPEATABLE READ" if is_postgres(address) else "SERIALIZABLE"
    with explained(address), connect(address).connect() as connection:
        yield connection.execution_options(isolation_level=level)


def take_lead(connection: Connection, address: str, held: ExitStack, watched: bool = True) -> bool:
    """Become the one writer, until `connection` and `held` close. False if another master is."""
    if not is_postgres(address):
        lock_file(address, held)
        return True
    if watched:
        for limit in ("idle_session_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(text(f"SET {limit} = '{SILENCE_S}s'"))
        connection.execute(text(f"SET application_name = '{_WATCHED}'"))
    if not (won := connection.scalar(text(f"SELECT pg_try_advisory_lock({_LEADER_LOCK})"))):
        connection.execute(text(_END_STALLED), {"silence_s": SILENCE_S})
    connection.commit()
    return bool(won)


def lock_file(address: str, held: ExitStack) -> None:
    path = Path(address)
    held.enter_context(exclusive(path.parent, f"{path.name}.lock"))


def stored_format(connection: Connection) -> int:
    """0 for an empty database."""
    if not inspect(connection).has_table("alembic_version"):
        return 0
    found = connection.scalar(text("SELECT version_num FROM alembic_version")) or "0"
    if not (isinstance(found, str) and found.isdecimal()):
        raise DamageError("its format version is no number")
    return int(found)


def upgrade(connection: Connection, address: str, create: bool) -> None:
    found = stored_format(connection)
    check_format(found, FORMAT, shown(address))
    if not found and not create:
        raise absent(address)
    if not found:  # as each snapshot is, for which the migrations would take ten times as long
        SCHEMA.create_all(connection, checkfirst=False)
        _VERSION.create(connection, checkfirst=True)
        connection.execute(_VERSION.insert().values(version_num=str(FORMAT)))
    elif found < FORMAT:
        migrate(connection, FORMAT)


def migrate(connection: Connection, to_format: int) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    command.upgrade(settings, str(to_format))


def absent(address: str) -> TigerError:
    return InputError(
        f"there is no catalogue at {shown(address)}: run `tiger recover` to rebuild it, "
        "or give --create for a new cluster"
    )
