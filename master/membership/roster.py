"""Keeps the topology: applies the site file at the start, and commits each later change."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from master.catalogue.store import Catalogue
from master.catalogue.topology import store_topology, stored_topology
from tiger.errors import ConflictError
from tiger.site.edits import apply_site
from tiger.site.model import Site
from tiger.topology import changes
from tiger.topology.model import Topology
from tiger.topology.places import index_of, node_of
from tiger.topology.records import node_record, topology_record

log = logging.getLogger(__name__)


async def open_site(catalogue: Catalogue, file: Site) -> Site:
    """The site as it is, with any edit of its file applied. A refused edit changes nothing."""
    async with catalogue.editing() as edit:
        stored, described = stored_topology(edit.view)
        try:
            topology, described = apply_site(
                file.spec, stored or first_topology(file, catalogue.settings), described
            )
        except ConflictError as error:
            raise ConflictError(f"the site file does not fit the cluster: {error}") from None
        store_topology(edit, topology, stored)
        edit.settings["described"] = topology_record(described)
    return file.with_topology(topology)


def first_topology(file: Site, settings: dict[str, Any]) -> Topology:
    """For a new catalogue, or one of format 1, in which a node was its position in the file."""
    topology = with_nodes(file.topology, settings.get("nodes", ()))
    live = set(topology.places("active"))
    return changes.set_state(topology, live.intersection(settings.get("draining", ())), "draining")


def with_nodes(topology: Topology, nodes: Iterable[int]) -> Topology:
    """Take in nodes that may hold data though the topology lacks them."""
    for node in sorted(set(nodes) - topology.by_id.keys()):
        like = next(other for other in reversed(topology.nodes) if other.volumes)
        host = f"node{node}" + "-found" * (f"node{node}" in topology.by_host)
        topology = changes.add_node(topology, host, like, node_id=node)
    return topology


def with_places(topology: Topology, places: Iterable[int]) -> Topology:
    """Take in volumes that hold data though the topology lacks them."""
    for place in sorted(set(places).difference(topology.places("active", "draining", "retired"))):
        if (node := topology.by_id.get(node_of(place))) and not node.retired:
            topology = changes.add_volume(topology, node.id, index=index_of(place))
    return topology


class Roster:
    def __init__(self, catalogue: Catalogue, site: Site) -> None:
        self._catalogue, self.site = catalogue, site
        self.followers: list[Callable[[Site], None]] = []
        """Each is moved to a new epoch's site, in order and with no wait between."""
        self._turn = asyncio.Lock()

    async def change(
        self,
        step: Callable[[Topology], Topology],
        prepare: Callable[[Topology], Awaitable[None]] | None = None,
    ) -> Topology:
        """`prepare` gets the new topology before it is committed, and may refuse it."""
        async with self._turn:
            old = self.site.topology
            if (new := step(old)).nodes == old.nodes and not prepare:
                return old
            if prepare:
                await prepare(new)
            async with self._catalogue.editing() as edit:
                store_topology(edit, new, old)
            self.site = self.site.with_topology(new)
            log.info("the topology is at epoch %d", new.epoch)
            for follow in self.followers:
                follow(self.site)
            return new

    async def topology(self, known_epoch: int) -> dict[str, Any] | None:
        return None if known_epoch == self.site.epoch else topology_record(self.site.topology)

    async def node_record(self, node: int | str) -> dict[str, Any]:
        return node_record(self.site.topology.node(node))
