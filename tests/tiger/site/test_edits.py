"""An edited site file applies or is refused, and never shifts identities."""

import pytest

from tests.tiger.placement.builders import preset
from tiger.errors import ConflictError, InputError
from tiger.site.description import describe
from tiger.site.edits import apply_site
from tiger.site.model import Site
from tiger.site.spec import SiteSpec
from tiger.topology import changes
from tiger.topology.hardware import VolumeHardware
from tiger.topology.places import place_of

BIG = preset("small").spec.disks["nearline"].model_dump()
DISKS = {"big": BIG, "ssd": BIG | {"spins": False, "capacity_bytes": 10**9}}
ROOM = {"rows": 1, "racks_per_row": 4, "nodes_per_rack": 2}


def group(count=6, **keys):
    return {"count": count, "disk": ["big", "big"]} | keys


def named(*hosts, **keys):
    return group(len(hosts), hosts=hosts, **keys)


def site_file(*groups, **tables):
    return SiteSpec.model_validate({"room": ROOM, "nodes": groups, "disks": DISKS} | tables)


class Edited:
    def __init__(self, *groups, **tables):
        self.topology = self.description = describe(site_file(*groups, **tables))

    def do(self, change, *arguments):
        self.topology = change(self.topology, *arguments)

    def edit(self, *groups, **tables):
        """Applying a file a second time changes nothing."""
        spec = site_file(*groups, **tables)
        applied = apply_site(spec, self.topology, self.description)
        assert apply_site(spec, *applied) == applied
        self.topology, self.description = applied
        return self.topology

    def nodes(self):
        return [(node.id, node.host, node.slot) for node in self.topology.live_nodes]

    def disks(self, node=0):
        volumes = self.topology.node(node).live_volumes
        return [(v.index, "big" if v.hardware.disk.spins else "ssd") for v in volumes]


def test_the_same_file_keeps_the_epoch_and_new_numbers_apply():
    cluster = Edited(group())
    assert cluster.edit(group()).epoch == 1
    topology = cluster.edit(group(7, base_w=9), disks={"big": BIG | {"idle_w": 6}})
    assert (topology.epoch, topology.node(0).chassis.base_w, len(topology.nodes)) == (2, 9, 7)
    assert topology.volume(0).hardware.disk.idle_w == 6


def test_a_node_from_the_middle_leaves_once_the_others_are_named():
    cluster = Edited(group(4), service={"copies": 2})
    with pytest.raises(ConflictError, match="node3 has left the site file, but is not retired"):
        cluster.edit(group(3))
    cluster.do(changes.retire_node, 1)
    cluster.edit(group(4), service={"copies": 2})
    with pytest.raises(ConflictError, match="retired node1 instead, name the others with hosts"):
        cluster.edit(group(3))
    cluster.edit(named("new", "node3", "node2", "node0"), service={"copies": 2})
    assert cluster.nodes() == [(0, "node0", 0), (2, "node2", 2), (3, "node3", 3), (4, "new", 1)]


def test_a_group_that_grows_does_not_rename_the_next():
    cluster = Edited(group(3), group(3, base_w=9))
    for groups in ((group(4), group(3, base_w=9)), (group(3, base_w=9), group(3))):
        with pytest.raises(ConflictError, match="now falls in another group"):
            cluster.edit(*groups)
    assert len(cluster.edit(group(3), group(3, base_w=9), group(1)).nodes) == 7


def test_what_commands_did_stays_and_the_file_may_catch_up():
    cluster = Edited(named("a", "b", "c"))
    ssd = VolumeHardware(site_file(group()).disks["ssd"])
    cluster.do(changes.add_node, "d", cluster.topology.node("a"), 7)
    cluster.do(changes.add_volume, "a")
    cluster.do(changes.replace_volume, place_of(0, 0), ssd)
    cluster.do(changes.rename_node, "b", "bee")
    before = cluster.topology
    assert cluster.edit(named("a", "b", "c")) == before
    cluster.edit(named("a", disk=["big"] * 4), named("d", "bee", "c"))
    assert cluster.nodes() == [(0, "a", 0), (1, "bee", 1), (2, "c", 2), (3, "d", 7)]
    assert cluster.disks() == [(0, "ssd"), (1, "big"), (2, "big"), (3, "big")]


def test_disks_keep_their_indexes_and_enclosures():
    cluster = Edited(group(disk="big", enclosures=2))
    volumes = cluster.edit(group(disk="big", enclosures=2, disks_per_enclosure=2)).node(0).volumes
    assert [volume.enclosure for volume in volumes] == [0, 1, 0, 1]


def test_only_a_retired_disk_may_leave_a_list():
    cluster = Edited(named("a", disk=["big", "big", "ssd"]))
    with pytest.raises(ConflictError, match="1 fewer volumes in enclosure 0 of a, where 0"):
        cluster.edit(named("a", disk=["big", "ssd"]))
    cluster.do(changes.retire_volume, 0)
    for disks in (["big", "big"], ["ssd", "big", "big", "ssd"], ["big", "ssd", "big"]):
        with pytest.raises(ConflictError, match="now falls on another disk"):
            cluster.edit(named("a", disk=disks))
    cluster.edit(named("a", disk=["big", "ssd"]))
    cluster.edit(named("a", disk=["big", "ssd", "big"]))
    assert cluster.disks() == [(1, "big"), (2, "ssd"), (3, "big")]


def test_with_no_description_nothing_is_taken_away_or_revived():
    cluster = Edited(group())
    cluster.do(changes.retire_node, 0)
    cluster.do(changes.retire_volume, place_of(1, 0))
    before, cluster.description = cluster.topology, None
    assert cluster.edit(group(4)) == before


def test_neither_the_level_nor_the_copies_flip():
    cluster = Edited(named("a", "b", "c"))
    assert (cluster.topology.domain_level, cluster.topology.copies) == ("node", 3)
    cluster.do(changes.add_node, "d", cluster.topology.node("a"), 6)
    cluster.do(changes.retire_node, "a")
    topology = cluster.edit(named("b", "c"))
    assert (topology.domain_level, topology.copies) == ("node", 3)
    assert Site(site_file(named("b", "c"))).with_topology(topology).spec.copies == 3
    assert cluster.edit(named("b", "c"), service={"failure_domain": "rack"}).domain_level == "rack"
    with pytest.raises(InputError, match=r'fewer racks hold disks; .*failure_domain = "node"'):
        cluster.edit(named("b", "c", "e"), service={"copies": 4})


def test_one_machine_parts_copies_by_volume():
    assert describe(site_file(group(1))).copies == 1
    site = Site(site_file(group(1), service={"copies": 2}))
    assert (site.topology.domain_level, site.failure_domain.tolist()) == ("volume", [0, 1])


def test_taller_racks_keep_their_nodes():
    cluster = Edited(group())
    cluster.edit(group(7), room=ROOM | {"nodes_per_rack": 3})
    assert [slot for _, _, slot in cluster.nodes()] == [0, 1, 3, 4, 6, 7, 2]
    with pytest.raises(ConflictError, match="nodes_per_rack was 3 and is now 2"):
        cluster.edit(group(7))
