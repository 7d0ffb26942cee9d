"""A cluster's folder. A local one has a `cluster.json` only while the cluster is ready."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tiger.durable import exclusive
from tiger.errors import ConflictError
from tiger.wire.auth import Gate, Role
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity


def create_folder(folder: Path, connection: Connection, name: str = Connection.FILE) -> None:
    """Give a new cluster its identity, and its first admin key in the file `name`."""
    if (folder / Identity.FILE).exists() or holds_data(folder):
        raise ConflictError(
            f"{folder} already holds a cluster, or data that needs its {Identity.FILE}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    identity = Identity.create()
    replace(connection, **Gate(identity.secret).issue(Role.ADMIN)._asdict()).save(folder, name)
    identity.save(folder)


def holds_data(folder: Path) -> bool:
    """Whether a datanode has ever run here. An empty mount point is no sign of one."""
    return any(folder.glob("nodes/*/state")) or any(folder.glob("nodes/*/volumes/*/volume.json"))


def withdraw(folder: Path) -> None:
    """Take `cluster.json` away, and keep what it says."""
    with suppress(FileNotFoundError):
        (folder / Connection.FILE).replace(folder / Connection.KEPT_FILE)


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Hold the folder for a launcher. If that is killed, a shell withdraws `cluster.json`.

    The shell shares the lock, so it cannot withdraw the file of the next launcher.
    """
    script = f"read end; [ ! -e {Connection.FILE} ] || mv {Connection.FILE} {Connection.KEPT_FILE}"
    with exclusive(folder) as lock:
        withdraw(folder)
        with subprocess.Popen(
            ["/bin/sh", "-c", script],
            cwd=folder,
            stdin=subprocess.PIPE,
            pass_fds=[lock],
            start_new_session=True,
        ) as shell:
            try:
                yield
            finally:
                shell.kill()
