"""The topology that a site file describes, with nodes numbered by their position in it."""

from dataclasses import replace

from tiger.errors import InputError
from tiger.site.spec import COPIES_DEFAULT, SiteSpec
from tiger.topology.model import DomainLevel, Topology, TopologyNode


def describe(spec: SiteSpec) -> Topology:
    """Nodes of one group share their chassis and volumes, so a large site costs little."""
    hosts, room = spec.hosts, spec.room
    nodes: list[TopologyNode] = []
    for group in spec.nodes:
        chassis, volumes = group.chassis(), group.volumes(spec.disks)
        positions = range(len(nodes), len(nodes) + group.count)
        nodes += [TopologyNode(at, hosts[at], at, chassis, volumes) for at in positions]
    racks = room.rows * room.racks_per_row
    by_rack = Topology(1, "rack", spec.copies, racks, room.nodes_per_rack, tuple(nodes))
    level = spec.service.failure_domain or _level(spec, by_rack)
    return by_rack if level == "rack" else replace(by_rack, domain_level=level)


def default_copies(topology: Topology, described: Topology) -> int:
    """The default rises when the file gains nodes, as far as the domains allow. It never falls."""
    possible = min(described.copies, len(topology.domains("active")))
    return min(max(topology.copies, possible), COPIES_DEFAULT)


def check_whole(spec: SiteSpec, topology: Topology) -> None:
    """What a site file must agree with, once it is known what commands have added to it."""
    needs = {f"service.copies is {topology.copies}": topology.copies}
    if spec.lanes:
        needs[f"service.parity has {spec.lanes.total} lanes"] = spec.lanes.total
    level = topology.domain_level
    domains = len(topology.domains("active", "draining", enough=max(needs.values())))
    for need in (need for need, count in needs.items() if 0 < domains < count):
        lower = {"rack": "node", "node": "volume"}.get(level)
        hint = f'; to part copies by {lower}, set service.failure_domain = "{lower}"'
        raise InputError(f"{need}, but fewer {level}s hold disks" + (hint if lower else ""))
    if (spec.service.min_copies or 0) > topology.copies:
        raise InputError("service.min_copies is above service.copies")
    spec.power.check_against(topology.by_host)


def _level(spec: SiteSpec, by_rack: Topology) -> DomainLevel:
    needed = max(spec.copies, spec.lanes.total if spec.lanes else 0)
    if len(by_rack.domains("active", enough=needed)) >= needed:
        return "rack"
    return "volume" if spec.storage_node_count == 1 else "node"
