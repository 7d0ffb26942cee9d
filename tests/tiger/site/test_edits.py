"""An edited site file applies or is refused, and never shifts identities."""

from contextlib import suppress

import numpy as np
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


def test_a_name_may_pass_to_another_node_before_the_file_follows():
    cluster = Edited(named("a"), named("b", base_w=9), service={"copies": 1})
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        cluster.do(changes.rename_node, old, new)
    swapped = cluster.topology
    assert cluster.edit(named("a"), named("b", base_w=9), service={"copies": 1}) == swapped
    assert cluster.edit(named("b"), named("a", base_w=9), service={"copies": 1}) == swapped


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


def identities(topology):
    nodes = {node.id: (node.slot, node.retired) for node in topology.nodes}
    places = {place_of(n.id, v.index): v.enclosure for n in topology.nodes for v in n.volumes}
    return nodes, places


def listed(description):
    return {(n.host, place_of(n.id, v.index)) for n in description.nodes for v in n.volumes}


@pytest.mark.parametrize("seed", range(40))
def test_no_run_of_commands_and_edits_shifts_an_identity(seed):
    rng, room = np.random.default_rng(seed), ROOM | {"racks_per_row": 30}
    file = {host: ["big", "ssd", "big"] for host in "abcd"}

    def groups(entries):
        return [named(host, disk=disks) for host, disks in entries.items()]

    def command(topology):
        node = rng.choice(topology.live_nodes)
        place = int(rng.choice(topology.places("active")))
        return rng.choice(
            [
                lambda: changes.add_node(topology, rng.choice(list("efgh")).item(), node),
                lambda: changes.add_volume(topology, node.id),
                lambda: changes.retire_volume(topology, place),
                lambda: changes.retire_node(topology, node.id),
                lambda: changes.rename_node(topology, node.id, rng.choice(list("abxy")).item()),
            ]
        )()

    def edit():
        edited, host = dict(file), rng.choice(list("abcdefxy")).item()
        disks = edited.pop(host, [])
        at = int(rng.integers(len(disks) + 1))
        choices = [[], [*disks, "ssd"], disks[:at] + disks[at + 1 :], disks[::-1]]
        if disks := choices[rng.integers(len(choices))]:
            edited[host] = disks
        return edited

    cluster = Edited(*groups(file), room=room, service={"copies": 1})
    for _ in range(60):
        with suppress(ConflictError):
            cluster.do(command)
        before = cluster.topology
        assert cluster.edit(*groups(file), room=room, service={"copies": 1}) == before
        described = listed(cluster.description)
        with suppress(ConflictError):
            if edited := edit():
                cluster.edit(*groups(edited), room=room, service={"copies": 1})
                file = edited
        after = cluster.topology
        for old, new in zip(identities(before), identities(after), strict=True):
            assert old.items() <= new.items()
        assert before.places("retired") == after.places("retired")
        still = {place for _, place in described & listed(cluster.description)}
        for place in still.intersection(before.places("active")):
            assert before.volume(place).hardware == after.volume(place).hardware
        live = after.live_nodes
        assert len({node.host for node in live}) == len({node.slot for node in live}) == len(live)
