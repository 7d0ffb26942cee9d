"""Makes a cluster's folder."""

from dataclasses import replace
from pathlib import Path

from tiger.errors import ConflictError
from tiger.wire.auth import Gate, Role
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity


def create_folder(folder: Path, connection: Connection) -> None:
    """Give a new cluster its identity, and its first admin key."""
    if (folder / Identity.FILE).exists() or any((folder / "nodes").glob("*")):
        raise ConflictError(
            f"{folder} already holds a cluster, or data that needs its {Identity.FILE}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    identity = Identity.create()
    replace(connection, **Gate(identity.secret).issue(Role.ADMIN)._asdict()).save(folder)
    identity.save(folder)
