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

MACHINE_FILE = "machine.toml"
"""The site file of a store that was started with `--disk`."""


def create_folder(folder: Path, connection: Connection, name: str = Connection.FILE) -> None:
    check_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_identity(folder, Identity.create(), connection, name)


def check_unused(folder: Path) -> None:
    if (folder / Identity.FILE).exists() or holds_data(folder):
        raise ConflictError(
            f"{folder} already holds a cluster, or data that needs its {Identity.FILE}"
        )


def write_identity(folder: Path, identity: Identity, connection: Connection, name: str) -> None:
    """The first admin key goes in the file `name`."""
    replace(connection, **Gate(identity.secret).issue(Role.ADMIN)._asdict()).save(folder, name)
    identity.save(folder)


def holds_data(folder: Path) -> bool:
    return bool(nodes_with_data(folder))


def nodes_with_data(folder: Path) -> list[int]:
    """Those whose datanode has run here. An empty mount point is no sign of that."""
    return sorted(
        int(node.name)
        for node in folder.glob("nodes/*")
        if node.name.isdecimal()
        and (any(node.glob("state/node")) or any(node.glob("volumes/*/volume.json")))
    )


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
