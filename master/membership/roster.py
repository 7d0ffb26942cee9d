"""Keeps the topology: applies the site file at the start, and commits each later change."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable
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

_ANSWERS_KEPT = 100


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
        if file.spec.lanes or catalogue.totals.stripes:
            edit.index_homes()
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

    async def change(self, step: Callable[[Topology], Topology]) -> Topology:
        """For a change that does no harm if it is made twice."""
        async with self._turn:
            if (new := step(self.site.topology)).nodes != self.site.topology.nodes:
                await self._commit(new, {}, ())
            return self.site.topology

    async def change_once(
        self,
        token: int,
        step: Callable[[Topology], Awaitable[tuple[Topology, int]]],
        emptied: Collection[int] = (),
    ) -> int:
        """`step` also gives the id of what it made, which a repeat of the command gets again."""
        async with self._turn:
            answers = self._catalogue.settings.get("answers", [])
            for known, made in answers:
                if token == known != 0:
                    return int(made)
            new, made = await step(self.site.topology)
            await self._commit(
                new, {"answers": [*answers[-_ANSWERS_KEPT:], [token, made]]}, emptied
            )
            return made

    async def _commit(
        self, new: Topology, settings: dict[str, Any], emptied: Collection[int]
    ) -> None:
        unscanned = set(self._catalogue.settings.get("unscanned", ()))
        async with self._catalogue.editing() as edit:
            store_topology(edit, new, self.site.topology)
            edit.settings |= settings
            if unscanned:  # no later recovery will find more on a disk that has gone
                edit.settings["unscanned"] = sorted(unscanned - {*emptied, *new.places("retired")})
        self.site = self.site.with_topology(new)
        log.info("the topology is at epoch %d", new.epoch)
        for follow in self.followers:
            follow(self.site)

    async def topology(self, known_epoch: int) -> dict[str, Any] | None:
        return None if known_epoch == self.site.epoch else topology_record(self.site.topology)

    async def node_record(self, node: int | str) -> dict[str, Any]:
        return node_record(self.site.topology.node(node))
