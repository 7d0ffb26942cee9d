"""A local cluster whose one node has the operator's own folders for volumes."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from datanode.machine import folders
from datanode.machine.folders import NODE
from datanode.machine.parity import choose_parity, disk_sizes, explain_choice
from datanode.machine.settings import COPIES, change_settings, describe_disk, write_settings
from tiger.client.blocking import Client
from tiger.errors import ConflictError, InputError, TigerError
from tiger.launcher.folder import MACHINE_FILE, holds_data
from tiger.launcher.local import LocalCluster
from tiger.tables.site import load_site
from tiger.tables.toml import read_toml
from tiger.topology.model import Topology
from tiger.topology.records import topology_from_record
from tiger.wire.identity import Identity


class MachineStore(LocalCluster):
    """`paths` are the folders of a new store. Later they are added, found again or replaced.

    `overrides` are kept in the machine's file once the store has started with them.
    """

    def __init__(
        self, folder: Path, paths: Sequence[Path], overrides: Mapping[str, Any], **options: Any
    ) -> None:
        folder, self._overrides = folder.absolute(), overrides
        self._paths, self._file = [path.absolute() for path in paths], folder / MACHINE_FILE
        folders.check_apart(folder, self._paths)
        self._choice = ""
        if not (folder / Identity.FILE).exists():
            self._choice = _create(folder, self._paths, overrides)
        elif not self._file.exists():
            raise InputError(f"{folder} was made from a site file; name that, and give no --disk")
        super().__init__(self._file, folder, overrides=overrides, **options)

    def _prepare_folder(self) -> None:
        super()._prepare_folder()
        self._is_new = not holds_data(self.folder)
        self._indexes: dict[Path, int] = {}
        """Of the given folders that hold a volume."""
        self._disk_names: dict[Path, str] = {}
        """Of the blank ones, in `[disks]`."""
        known = list(folders.linked_paths(self.folder).values())
        for path in known * self._is_new:
            folders.check_new(self.folder, path, known)
        for path in self._paths:
            try:
                if not self._recognise(path):
                    self._note_blank(path, known + self._paths)
            except (OSError, TigerError) as error:
                # A failed disk must not keep the store from starting; a mistyped one should.
                if path.resolve() not in map(Path.resolve, known):
                    raise
                self.say(str(error))

    def _note_blank(self, path: Path, siblings: list[Path]) -> None:
        folders.check_new(self.folder, path, siblings)
        name, table = describe_disk(path, siblings)
        if name not in read_toml(self._file).get("disks", {}):
            change_settings(self._file, {f"disks.{name}": table})
        self._disk_names[path] = name

    def _recognise(self, path: Path) -> bool:
        """Whether it holds a volume. One that is mounted in a new place is linked there."""
        if (found := folders.marker_in(path)) is None:
            return False
        if (found.cluster_id, found.node) != (Identity.load(self.folder).cluster_id, NODE):
            raise ConflictError(f"{path} belongs to another store")
        self._indexes[path], linked = found.volume, None
        with suppress(OSError, ConflictError):
            linked = folders.marker_in(folders.volumes_folder(self.folder) / str(found.volume))
        if linked and (linked.cluster_id, linked.volume) != (found.cluster_id, found.volume):
            linked = None
        serial = folders.serial_of(self.folder, found.volume) or (linked or found).serial
        if found.serial != serial:
            self.say(f"{path} is not used: volume {found.volume} is now on another disk")
        elif linked is None or linked.serial != found.serial:
            folders.link(self.folder, found.volume, path)
        return True

    def _own_nodes(self, topology: Topology) -> list[int]:
        """Any other is another host."""
        return [node for node in super()._own_nodes(topology) if node == NODE]

    def _creates_volumes(self) -> bool:
        return self._is_new

    def _finish_starting(self, client: Client) -> None:
        if self._choice:
            self.say(self._choice)
        for path in self._disk_names:
            if not folders.marker_in(path):  # those of a new store are volumes by now
                try:
                    self._take(client, path)
                except TigerError as error:
                    self.say(str(error))
        self._part_copies(client)
        topology = _topology(client)
        retired = {volume.index for volume in topology.node(NODE).volumes if volume.retired}
        for path, index in self._indexes.items():
            if index in retired:
                self.say(f"{path} is not used: it was retired. Empty it to add it again")
        if len(topology.domains("active", "draining")) < topology.copies:
            raise InputError(f"service.copies is {topology.copies}, but there are fewer disks")
        if self._disk_names and not self._is_new:
            self._suggest_parity(topology)
        if self._overrides:
            change_settings(self._file, self._overrides)

    def _suggest_parity(self, topology: Topology) -> None:
        """A change rewrites every stripe, so it is the operator's to make."""
        sizes: Counter[int] = Counter()
        for volume in topology.node(NODE).live_volumes:
            sizes[volume.disk_number] += volume.hardware.capacity_bytes
        lanes = choose_parity(list(sizes.values()), max(topology.copies, COPIES))
        if lanes and lanes != self.site.spec.lanes:
            self.say(
                f"these disks suit parity {lanes}; to convert, give --set service.parity={lanes}"
            )

    def _take(self, client: Client, path: Path) -> None:
        """A blank folder in the place of a volume replaces it. Any other is a new volume."""
        linked = folders.linked_paths(self.folder)
        disk = {"node": NODE, "path": str(path), "disk": self._disk_names[path]}
        disk["capacity_bytes"] = read_toml(self._file)["disks"][disk["disk"]]["capacity_bytes"]
        for volume in _topology(client).node(NODE).live_volumes:
            if volume.index in linked and linked[volume.index].resolve() == path.resolve():
                client.call("replace_volume", volume=volume.index, **disk)
                self.say(f"{path} was blank, and now replaces volume {volume.index}")
                return
        self.say(f"{path} is added as volume {client.call('add_volume', **disk)['volume']}")

    def _keep_up(self, client: Client, topology: Topology, stopping: threading.Event) -> None:
        super()._keep_up(client, topology, stopping)
        self._part_copies(client)

    def _part_copies(self, client: Client) -> None:
        """Tell the master which volumes share a disk, and keep two copies once there is room."""
        topology = _topology(client)
        if (node := topology.node(NODE)).retired:
            return
        groups = folders.shared_disks(node, folders.linked_paths(self.folder))
        client.call("share_disks", node=NODE, groups=groups)
        chosen = "copies" in read_toml(self._file).get("service", {})
        if node.live_volumes[1:] and not chosen and "service.copies" not in self._overrides:
            change_settings(self._file, {"service.copies": COPIES})
            for master in self.servers[:1]:  # none, if the store is stopping
                self.restart(master)
            self._wait_for_nodes(client, [NODE])
            self.say(f"each file now gets {COPIES} copies")


def _create(folder: Path, paths: list[Path], overrides: Mapping[str, Any]) -> str:
    """Returns what it chose by itself, and why."""
    if not paths:
        raise InputError(
            f"{folder} holds no store; give a SITE, or this machine's disks with --disk"
        )
    if used := next(filter(folders.marker_in, paths), None):
        raise ConflictError(
            f"{used} belongs to a store, but {folder} holds none. If its folder is lost, run "
            f"`tiger cluster init` with the same --dir and --disk, and then `tiger recover`"
        )
    if holds_data(folder):
        raise ConflictError(f"{folder} holds data that needs its {Identity.FILE}")
    for path in paths:
        folders.check_new(folder, path, paths)
    for index, path in enumerate(paths):
        folders.link(folder, index, path)
    write_settings(file := folder / MACHINE_FILE, paths, None)
    copies = load_site(file, overrides).spec.copies
    if "service.parity" in overrides or copies == 1:
        return ""
    lanes = choose_parity(sizes := disk_sizes(paths), copies)
    write_settings(file, paths, lanes)
    return explain_choice(lanes, len(sizes), copies)


def _topology(client: Client) -> Topology:
    return topology_from_record(client.call("topology"))
