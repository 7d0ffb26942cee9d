"""Decides, when a node starts, which node it is and which volumes are its own. It all blocks."""

import logging
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datanode.format import records
from datanode.format.filesystem import Filesystem
from datanode.format.journal import StateJournal
from datanode.format.marker import Marker, is_blank, read_marker, write_marker
from tiger.errors import ConflictError, CorruptError

log = logging.getLogger(__name__)


@dataclass
class NodeState:
    """All that a node remembers, apart from its indexes."""

    cluster_id: str
    node: int
    node_id: str = ""
    volume_ids: dict[int, str] = field(default_factory=dict)
    """An empty id stands for a volume that exists, but has not been seen since a rebuild."""
    seen: tuple[int, int] = (0, 0)
    revoked: list[str] = field(default_factory=list)
    counters: dict[str, Any] = field(default_factory=dict)


class NodeFolder:
    """A node's folder."""

    def __init__(self, filesystem: Filesystem, root: Path, cluster_id: str, node: int) -> None:
        self.filesystem, self.state_path = filesystem, state_folder(root, node)
        self.cluster = records.cluster_tag(cluster_id)
        self.state = NodeState(cluster_id, node)
        self._journal = self.journal("node")

    def volume_path(self, volume: int) -> Path:
        return self.state_path.parent / "volumes" / str(volume)

    def journal(self, name: str) -> StateJournal:
        return StateJournal(self.filesystem, self.state_path / name, self.cluster)

    def marker(self, volume: int, count: int) -> Marker:
        state, volume_id = self.state, self.state.volume_ids.get(volume, "")
        return Marker(state.cluster_id, state.node, state.node_id, volume, volume_id, count)

    def open(self, count: int, create: bool, replaced: Collection[int]) -> None:
        """Touches no volume that the state folder knows, unless it is said to be replaced."""
        self.filesystem.make_folder(self.state_path)
        self._load()
        state = self.state
        for volume in range(count):
            if not state.volume_ids.get(volume):
                self._recognise(volume)
        if not state.node_id and not create and not replaced:
            raise ConflictError(
                f"{self.state_path.parent} holds neither state nor volumes of node {state.node};"
                " mount its disks, or give --create if it is new"
            )
        # Saved before any marker, so that a crash cannot leave markers of two identities.
        state.node_id = state.node_id or secrets.token_hex(8)
        self.save(state)
        new = [
            at for at in range(count) if at in replaced or (create and at not in state.volume_ids)
        ]
        for volume in new:
            self._initialise(volume, count)
        if new:
            self.save(state)

    def save(self, state: NodeState) -> None:
        self._journal.rewrite([("node", vars(state))])

    def _load(self) -> None:
        try:
            events = list(self._journal.load())
        except FileNotFoundError:
            return
        except CorruptError:
            events = []
        if not events:
            log.error("%s is damaged; rebuilding it from the volumes", self._journal.path)
            return
        found, wanted = NodeState(**events[0][1]), self.state
        if (found.cluster_id, found.node) != (wanted.cluster_id, wanted.node):
            raise ConflictError(
                f"{self.state_path} belongs to node {found.node} of cluster {found.cluster_id},"
                f" not node {wanted.node} of {wanted.cluster_id}"
            )
        self.state = found

    def _recognise(self, volume: int) -> None:
        state = self.state
        with suppress(OSError, ConflictError):
            found = read_marker(self.filesystem, self.volume_path(volume))
            ours = state.cluster_id, state.node, state.node_id or found.node_id, volume
            if found[:4] == ours:
                if not state.node_id:
                    state.volume_ids |= dict.fromkeys(range(found.node_volumes), "")
                state.node_id, state.volume_ids[volume] = found.node_id, found.volume_id

    def _initialise(self, volume: int, count: int) -> None:
        path = self.volume_path(volume)
        try:
            if is_blank(self.filesystem, path):
                marker = self.marker(volume, count)._replace(volume_id=secrets.token_hex(8))
                # Forgotten first, so that after a crash the new marker is recognised.
                if self.state.volume_ids.pop(volume, None) is not None:
                    self.save(self.state)
                self.filesystem.make_folder(path)
                write_marker(self.filesystem, path, marker)
                self.state.volume_ids[volume] = marker.volume_id
            else:
                log.warning("%s is not blank, so it is left as it is", path)
        except OSError as error:
            log.error("%s could not be initialised: %s", path, error.strerror)


def state_folder(root: Path, node: int) -> Path:
    return root / "nodes" / str(node) / "state"
