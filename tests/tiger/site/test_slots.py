"""A measured matrix stays with its slots, or its hosts, as nodes come and go."""

import numpy as np
import pytest

from tiger.errors import InputError
from tiger.site.recirculation import fraction_from_rise
from tiger.tables.site import load_site
from tiger.thermal.cooling import cool
from tiger.topology import changes

RISE = np.random.default_rng(0).random((6, 6)) / 1_000


def load(tmp_path, matrix, count, labels=None, hosts=None, whole=True, kind="rise", **source):
    rows = [" ".join(map(repr, row)) for row in matrix.tolist()]
    if labels:
        rows = [" ".join(labels), *map(" ".join, zip(labels, rows, strict=True))]
    (tmp_path / "m.txt").write_text("\n".join(rows))
    source |= {"file": str(tmp_path / "m.txt"), "kind": kind}
    keys = {"room.recirculation": source, "nodes.0.count": count, "nodes.0.hosts": hosts or []}
    return load_site("small", keys, whole=whole)


def among(*slots):
    return RISE[np.ix_(slots, slots)]


@pytest.mark.parametrize("count", [3, 5])
@pytest.mark.parametrize("labels", [None, "012345", "123456", "abcdef"])
def test_a_matrix_of_all_slots_serves_a_room_that_is_part_full(tmp_path, count, labels):
    site = load(tmp_path, RISE, count, labels)
    assert (site.rise_c_per_w == among(*range(count))).all()
    topology = changes.retire_node(site.topology, 1)
    site = site.with_topology(changes.add_node(topology, "new", topology.node(0), slot=5))
    assert (site.rise_c_per_w == among(0, *range(2, count), 5)).all()


def test_shares_of_outlet_heat_may_cover_all_slots_too(tmp_path):
    fraction = fraction_from_rise(RISE / 10, np.full(6, 0.2454))
    site = load(tmp_path, fraction, 4, kind="fraction")
    np.testing.assert_allclose(site.rise_c_per_w, among(0, 1, 2, 3) / 10)


def test_a_slot_that_was_not_measured_is_estimated_to_the_same_scale(tmp_path):
    estimated = load_site("small").rise_c_per_w
    site = load(tmp_path, 0.3 * estimated[:5, :5], 5)
    site = site.with_topology(changes.add_node(site.topology, None, site.topology.node(0)))
    np.testing.assert_allclose(site.rise_c_per_w, 0.3 * estimated)
    assert cool(site, site.peak_node_w).inlet_c.shape == (6,)


def test_a_smaller_matrix_must_be_declared_unless_the_cluster_is_running(tmp_path):
    with pytest.raises(InputError, match=r"4 x 4, .* 5 nodes; .* room\.recirculation\.slots"):
        load(tmp_path, RISE[:4, :4], 5)
    for keys in ({"slots": 4}, {"whole": False}):
        rise = load(tmp_path, RISE[:4, :4], 5, **keys).rise_c_per_w
        assert (rise[:4, :4] == RISE[:4, :4]).all() and (rise[4] > 0).all()


def test_rows_that_name_hosts_stay_with_them(tmp_path):
    site = load(tmp_path, RISE[:4, :4], 4, "abcd", list("dxba"), whole=False)
    assert (site.rise_c_per_w[np.ix_([0, 2, 3], [0, 2, 3])] == among(3, 1, 0)).all()


@pytest.mark.parametrize("model", ["crac", "plant"])
def test_cooling_goes_by_slot_and_not_by_id(model):
    site = load_site("small", {"cooling.model": model, "plant.racks_per_cooler": 1})
    topology = changes.retire_node(changes.retire_node(site.topology, 0), 1)
    emptied = site.with_topology(topology)
    assert cool(emptied, emptied.peak_node_w).inlet_c.shape == (4,)
    for slot in (1, 0):
        topology = changes.add_node(topology, None, topology.node(2), slot)
    refilled, node_w = site.with_topology(topology), np.linspace(100, 150, 6)
    before, after = cool(site, node_w), cool(refilled, node_w[refilled.nodes.slot])
    assert after.cooling_w == pytest.approx(before.cooling_w)
    assert after.inlet_c == pytest.approx(before.inlet_c[refilled.nodes.slot])
