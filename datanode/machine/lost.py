"""Makes a machine's folder again from its disks, so that `tiger recover` can run."""

from collections.abc import Sequence
from pathlib import Path

from datanode.machine import folders
from datanode.machine.parity import stored_parity
from datanode.machine.settings import write_settings
from tiger.errors import ConflictError, InputError
from tiger.launcher.folder import MACHINE_FILE, check_unused, write_identity
from tiger.launcher.server import free_port
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener


def remake_folder(folder: Path, paths: Sequence[Path]) -> None:
    """The store keeps its id. Its secret was never on the disks, so every key is new."""
    folder, paths = folder.absolute(), [path.absolute() for path in paths]
    folders.check_apart(folder, paths)
    check_unused(folder)
    by_index: dict[int, Path] = {}
    stores, count = set(), 0
    for path in paths:
        if (found := folders.marker_in(path)) is None:
            raise InputError(f"{path} holds no volume; a new store starts with `tiger cluster up`")
        stores.add(found.cluster_id)
        if len(stores) > 1 or found.node != folders.NODE:
            raise ConflictError(f"{path} belongs to another store or node")
        if (first := by_index.setdefault(found.volume, path)) != path:
            raise ConflictError(
                f"{first} and {path} are both volume {found.volume}; give the newer"
            )
        count = max(count, found.node_volumes, found.volume + 1)
    # An absent volume keeps its number, and is taken to be like the first.
    folder.mkdir(parents=True, exist_ok=True)
    volumes = [by_index.get(at, paths[0]) for at in range(count)]
    write_settings(folder / MACHINE_FILE, volumes, stored_parity(paths))
    local = Listener()
    connection = Connection(local.url(free_port(local.host)))
    write_identity(folder, Identity.create(stores.pop()), connection, Connection.KEPT_FILE)
    for index, path in by_index.items():
        folders.link(folder, index, path)
