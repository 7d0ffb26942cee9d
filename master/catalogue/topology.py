"""The topology in the catalogue: a row for each node with its volumes, and the rest in settings."""

from dataclasses import replace

from master.catalogue.edit import Edit
from master.catalogue.view import View
from tiger.topology.model import Topology
from tiger.topology.records import node_record, topology_from_record, topology_record


def stored_topology(view: View) -> tuple[Topology | None, Topology | None]:
    """The topology, and what the site file said when it was last applied."""
    settings = view.settings()
    if "topology" not in settings:
        return None, None
    topology = topology_from_record(settings["topology"] | {"nodes": view.node_records()})
    return topology, settings.get("described") and topology_from_record(settings["described"])


def store_topology(edit: Edit, new: Topology, old: Topology | None) -> None:
    known = old.by_id if old else {}
    edit.put_nodes({node.id: node_record(node) for node in new.nodes if node != known.get(node.id)})
    edit.settings["topology"] = topology_record(replace(new, nodes=()))
    for node in new.nodes:
        if node.retired and node != known.get(node.id):
            edit.view.execute("DELETE FROM errands WHERE node = ?", node.id)
