"""Commands change a topology, and arrays follow it."""

import json

import numpy as np
import pytest

from tests.tiger.placement.builders import preset
from tiger.errors import ConflictError, InputError
from tiger.topology import changes
from tiger.topology.hardware import VolumeHardware
from tiger.topology.places import place_of
from tiger.topology.records import (
    node_from_record,
    node_record,
    topology_from_record,
    topology_record,
)

SITE = preset("small")
SMALL = SITE.topology
BIG = VolumeHardware(SITE.spec.disks["nearline"].model_copy(update={"capacity_bytes": 5 * 10**9}))


def test_a_retired_node_leaves_the_arrays_and_keeps_its_id():
    topology = changes.retire_node(SMALL, "node2")
    site = SITE.with_topology(topology)
    assert (site.epoch, site.nodes.id.tolist()) == (2, [0, 1, 3, 4, 5])
    assert site.hosts[2] == "node3" and site.nodes.rack.tolist() == [0, 0, 1, 2, 2]
    assert site.volumes.place[8] == place_of(3, 0) and site.volumes.node[8] == 2
    assert site.peak_node_w.sum() == pytest.approx(SITE.peak_node_w.sum() * 5 / 6)
    again = changes.add_node(topology, "node2", topology.node(0))
    assert (again.node("node2").id, again.node("node2").slot, again.node("2").retired) == (
        6,
        2,
        True,
    )


def test_an_index_is_never_used_again():
    topology = changes.add_volume(changes.retire_volume(SMALL, place_of(1, 3)), 1, BIG)
    volumes = SITE.with_topology(topology).volumes
    assert volumes.index[volumes.node == 1].tolist() == [0, 1, 2, 4]
    assert volumes.capacity_bytes[volumes.position[place_of(1, 4)]] == 5 * 10**9


def test_an_enclosure_keeps_its_volumes_together_and_goes_with_the_last():
    site = preset("small", nodes__0__enclosures=2, nodes__0__disks_per_enclosure=1)
    topology = changes.add_volume(site.topology, 0, enclosure=0)
    site = site.with_topology(changes.retire_volume(topology, place_of(1, 0)))
    assert site.volumes.index[:4].tolist() == [0, 2, 1, 1]
    assert site.volumes.enclosure[:4].tolist() == [0, 0, 1, 2]
    assert site.enclosures.index[:3].tolist() == [0, 1, 1]


def test_what_already_holds_data_keeps_its_numbers_even_in_a_full_room():
    topology = changes.add_node(SMALL, None, SMALL.node(0), node_id=9)
    topology = changes.add_volume(topology, 9, index=7)
    assert (topology.node(9).host, topology.node(9).slot) == ("node9", 6)
    assert topology.volume(place_of(9, 7)).hardware == SMALL.volume(0).hardware
    assert SITE.with_topology(topology).rise_c_per_w.shape == (7, 7)


def test_the_last_domains_cannot_retire_even_while_others_drain():
    topology = changes.retire_node(changes.retire_node(SMALL, 0), 2)
    topology = changes.set_state(topology, [place_of(1, at) for at in range(4)], "draining")
    with pytest.raises(ConflictError, match="2 copies need as many racks, and without node3 1"):
        changes.retire_node(topology, 3)
    assert changes.retire_node(topology, 1).places("draining") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.node("nod1"), "did you mean 'node1'"),
        (lambda t: t.node(17), "there is no node 17"),
        (lambda t: changes.add_node(t, "new", t.node(0)), "room is full; give slot 6"),
        (lambda t: changes.add_node(t, "new", t.node(0), 3), "slot 3 holds node3"),
        (lambda t: changes.add_node(t, "new", t.node(0), 8), "there is no slot 8"),
        (lambda t: changes.add_node(t, "node1", t.node(0), 6), "already named node1"),
        (lambda t: changes.add_node(t, "new", t.node(0), node_id=5), "id 5 is not free"),
        (lambda t: changes.rename_node(t, 0, "a\nb"), "not a host name"),
        (lambda t: changes.add_volume(t, 0, index=3), "volume 3 of node0 is not free"),
        (lambda t: changes.add_volume(t, 0, enclosure=2), "enclosure must be"),
        (lambda t: changes.replace_volume(t, place_of(0, 4)), "node0 has no volume 4"),
        (lambda t: changes.set_state(changes.retire_volume(t, 1), [1], "active"), "is retired"),
        (lambda t: changes.hold_node(changes.retire_node(t, 1), 1, 5), "node1 is retired"),
        (lambda t: changes.hold_node(t, 1, np.inf), "must end"),
    ],
)
def test_a_refusal_names_its_cause(change, message):
    with pytest.raises((InputError, ConflictError), match=message):
        change(SMALL)


def test_records_survive_json():
    topology = changes.hold_node(changes.replace_volume(SMALL, 1, BIG), "node0", 12.5)
    topology = changes.retire_node(changes.set_state(topology, [2], "draining"), 5)
    assert topology_from_record(json.loads(json.dumps(topology_record(topology)))) == topology


def test_the_keys_of_a_record_are_a_stored_format():
    record = node_record(SMALL.node(1))
    volume = record["volumes"][0]
    assert " ".join(record) == "id host slot retired held_until_s chassis volumes"
    assert " ".join(volume) == (
        "index enclosure state set_by_command same_disk_as layout disks_per_volume disk"
    )
    assert (record["chassis"]["base_w"], volume["disk"]["capacity_bytes"]) == (70, 2 * 10**9)


@pytest.mark.parametrize(
    "damage", [{"volumes": [{}]}, {"chassis": {"base_w": -1}}, {"chassis": 3}, {"slot": None}]
)
def test_a_damaged_record_is_an_input_error(damage):
    with pytest.raises(InputError, match="the record of a node"):
        node_from_record(node_record(SMALL.node(1)) | damage)


def test_volumes_on_one_disk_are_one_domain_unless_there_is_no_other():
    one_node = preset("small", nodes__0__count=1)

    def domains(*groups):
        topology = changes.share_disks(one_node.topology, 0, groups)
        assert topology_from_record(topology_record(topology)) == topology
        return one_node.with_topology(topology).failure_domain.tolist(), topology.on_one_disk

    assert domains() == ([0, 1, 2, 3], False)
    assert domains([1, 3]) == ([0, 1, 2, 1], False)
    assert domains([0, 1, 2, 3]) == ([0, 1, 2, 3], True)
