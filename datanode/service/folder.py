"""A node's folder: which node it is, and which volumes are its own. It all blocks."""

import logging
import secrets
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from datanode.format import envelope
from datanode.format.filesystem import Filesystem, explain
from datanode.format.journal import StateJournal
from datanode.format.marker import Marker, check_marker, read_marker, write_marker
from datanode.format.records import NodeState, StoredVolume
from datanode.store.blank import check_blank, check_mounted, is_mounted
from tiger.errors import ConflictError, CorruptError, TigerError

log = logging.getLogger(__name__)


class NodeFolder:
    def __init__(self, filesystem: Filesystem, root: Path, cluster_id: str, node: int) -> None:
        self.filesystem, self.state_path = filesystem, state_folder(root, node)
        self.cluster = envelope.cluster_tag(cluster_id)
        self.state = NodeState(cluster_id, node)
        self.state_journal = self.journal("node")
        self.system_devices: set[int] = set()
        """The filesystems on which a mount point without its disk would lie."""
        self._volumes_path = self.state_path.parent / "volumes"

    def volume_path(self, volume: int) -> Path:
        return self._volumes_path / str(volume)

    def journal(self, name: str) -> StateJournal:
        return StateJournal(self.filesystem, self.state_path / name, self.cluster)

    def index_journal(self, volume: int) -> StateJournal:
        return self.journal(f"index-{volume}")

    def remove_index(self, volume: int) -> None:
        with suppress(OSError):  # it is tried again at the next start
            self.filesystem.remove(self.index_journal(volume).path)

    def marker(self, volume: int, serial: str) -> Marker:
        state, count = self.state, max([volume, *self.state.volumes]) + 1
        node = state.cluster_id, state.node, state.serial
        return Marker(envelope.FORMAT, *node, volume, serial, count)

    def load(self) -> None:
        self.system_devices = set(map(self.filesystem.device, (Path("/"), self.state_path)))
        try:
            found = list(self.state_journal.load())
        except FileNotFoundError:
            return
        except CorruptError:
            found = []
        if not found:
            log.error("%s is damaged; rebuilding it from the volumes", self.state_journal.path)
            return
        state, wanted = found[0], self.state
        if (state.cluster_id, state.node) != (wanted.cluster_id, wanted.node):
            raise ConflictError(
                f"{self.state_path} belongs to node {state.node} of cluster {state.cluster_id},"
                f" not node {wanted.node} of {wanted.cluster_id}"
            )
        self.state = state

    def recognise(self) -> None:
        """Learn what the markers say. It touches no volume that the state folder knows."""
        rebuilding = not self.state.serial
        for volume in self._listed():
            if not self.state.volumes.get(volume, StoredVolume()).serial:
                with suppress(OSError, ConflictError):
                    found = read_marker(self.filesystem, self.volume_path(volume))
                    self._learn(volume, found, rebuilding)

    def claim(self, may_be_new: bool) -> None:
        """Settle the node's identity, and save it in this format if there is room."""
        if not self.state.serial and not may_be_new:
            raise ConflictError(
                f"{self.state_path.parent} holds neither state nor volumes of node"
                f" {self.state.node}; mount its disks, or give --create if it is new"
            )
        self.state.serial = self.state.serial or secrets.token_hex(8)
        with suppress(TigerError):
            self.save(self.state)

    def save(self, state: NodeState) -> None:
        self.state_journal.rewrite([state])

    def holds(self, volume: int, path: Path) -> bool:
        """Whether a folder already is this volume."""
        if serial := self.state.volumes.get(volume, StoredVolume()).serial:
            with suppress(OSError, ConflictError):
                check_marker(read_marker(self.filesystem, path), self.marker(volume, serial), path)
                return True
        return False

    def check_new(self, volume: int, target: Path | None, siblings: Collection[int]) -> None:
        """Refuse a folder that must not become this volume. `target` is to be linked to."""
        path = target or self.volume_path(volume)
        with _explained(path):
            self.filesystem.make_folder(self._volumes_path)
            if target or volume in self._listed():
                check_blank(self.filesystem, path)
            if any(map(self._was_mounted, {volume, *siblings})):
                check_mounted(self.filesystem, path, self.system_devices)

    def link(self, volume: int, target: Path) -> None:
        with _explained(f"{self.volume_path(volume)} cannot become a link to {target}"):
            self.filesystem.link(self.volume_path(volume), target)

    def initialise(self, volume: int) -> None:
        """Make a checked folder this volume. A disk that it had before is refused from now on."""
        path, volumes = self.volume_path(volume), self.state.volumes
        power = volumes.get(volume, StoredVolume()).power
        # Saved first, so that after a crash the new marker is recognised, and is of this node.
        others = {at: known for at, known in volumes.items() if at != volume}
        self.save(replace(self.state, volumes=others))
        with _explained(path):
            self.filesystem.make_folder(path)
            write_marker(self.filesystem, path, self.marker(volume, serial := secrets.token_hex(8)))
        mounted = is_mounted(self.filesystem, path, self.system_devices)
        self.state.volumes = others | {volume: StoredVolume(serial, mounted, power=power)}
        self.save(self.state)

    def _was_mounted(self, volume: int) -> bool:
        known, path = self.state.volumes.get(volume, StoredVolume()), self.volume_path(volume)
        return known.mounted or is_mounted(self.filesystem, path, self.system_devices)

    def _listed(self) -> list[int]:
        with suppress(FileNotFoundError):
            names = self.filesystem.names(self._volumes_path)
            return sorted(int(name) for name in names if name.isdecimal())
        return []

    def _learn(self, volume: int, found: Marker, rebuilding: bool) -> None:
        state = self.state
        ours = state.cluster_id, state.node, state.serial or found.node_serial, volume
        if (found.cluster_id, found.node, found.node_serial, found.volume) == ours:
            if rebuilding:
                state.volumes = {
                    at: StoredVolume() for at in range(found.node_volumes)
                } | state.volumes
            state.serial = found.node_serial
            state.volumes.setdefault(volume, StoredVolume()).serial = found.serial


def state_folder(root: Path, node: int) -> Path:
    return root / "nodes" / str(node) / "state"


def cached_records(filesystem: Filesystem, root: Path, cluster_id: str) -> list[dict[str, Any]]:
    """Of all the nodes under a cluster's folder. It only reads, since others may be running."""
    records, names = [], []
    with suppress(FileNotFoundError):
        names = filesystem.names(root / "nodes")
    for name in sorted(filter(str.isdecimal, names)):
        path = state_folder(root, int(name)) / "node"
        with suppress(OSError), closing(filesystem.open(path)) as file:
            found = envelope.record_at(file.read, 0, path)
            state = found and found.payload
            if state and state.record and (state.cluster_id, state.node) == (cluster_id, int(name)):
                records.append(state.record)
    return records


@contextmanager
def _explained(where: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, where) from None
