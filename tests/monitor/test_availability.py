from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.availability import Availability, HeatWatch, corrected_inlets
from tiger.tables.site import load_site

SITE = load_site("small")


def after(*readings_c):
    record = Availability(np.array([29.0]), SITE.spec.protection, 1.0)
    for reading_c in readings_c:
        record.record(np.array([reading_c], float))
    return record


def rounds(watch, count, modelled_c=20.0, measured_c=nan, disk_c=nan, asleep=False):
    by_node = (np.broadcast_to(c, 6).astype(float) for c in (modelled_c, measured_c))
    readings = *by_node, np.broadcast_to(disk_c, 24), np.broadcast_to(asleep, 24)
    return [watch.record(*readings) for _ in range(count)][-1]


def test_twenty_of_thirty_at_the_threshold_pass_and_nineteen_do_not():
    assert Availability.of_nodes(SITE).limit_c[0] == 29
    assert after(*[29] * 30, *[29.1] * 10).available[0]
    withdrawn = after(*[29] * 30, *[29.1] * 11)
    assert not withdrawn.available[0]
    assert withdrawn.reliability[0] == pytest.approx(19 / 30)


def test_recovery_needs_twenty_good_readings_and_a_margin():
    assert not after(*[35] * 30, *[20] * 19).available[0]
    assert after(*[35] * 30, *[20] * 20).available[0]
    assert not after(*[35] * 30, *[28.5] * 40).available[0]
    assert after(*[35] * 30, *[28.5] * 40, 28).available[0]


def test_a_node_that_starts_hot_is_withdrawn_at_once():
    assert not after(35).available[0]


@given(st.lists(st.sampled_from([20.0, 35.0, nan]), max_size=90))
def test_the_rule_counts_the_last_thirty_known_readings(readings_c):
    known = [c for c in readings_c if not np.isnan(c)][-30:]
    record = after(*readings_c)
    assert record.available[0] == (3 * known.count(20.0) >= 2 * len(known))


def test_measured_inlets_correct_their_rack_and_then_the_room():
    measured_c = np.array([23, nan, 21, nan, nan, nan])
    inlet_c = corrected_inlets(SITE, np.array([20, 21, 20, 21, 20, 21.0]), measured_c)
    assert inlet_c.tolist() == [23, 24, 21, 22, 22, 23]


def test_a_site_with_no_sensors_works_from_the_model():
    watch = HeatWatch(SITE)
    rounds(watch, 30, modelled_c=[20, 31, 20, 20, 20, 20])
    assert np.flatnonzero(watch.hot_volumes).tolist() == [4, 5, 6, 7]
    rounds(watch, 20)
    assert not watch.hot_volumes.any()


def test_a_sensor_withdraws_only_its_own_node():
    watch = HeatWatch(SITE)
    rounds(watch, 30, measured_c=[40, nan, nan, nan, nan, nan])
    assert np.flatnonzero(~watch.nodes.available).tolist() == [0]


def test_a_sensor_that_falls_silent_never_cools_its_node():
    watch = HeatWatch(SITE)
    rounds(watch, 30, measured_c=[35, 20, 20, 20, 20, 20])
    rounds(watch, 1, measured_c=[27, 20, 20, 20, 20, 20])
    inlet_c = rounds(watch, 60, measured_c=[nan, 20, nan, nan, 20, 20])
    assert inlet_c[0] == 27
    assert watch.nodes.available.tolist() == [False, True, True, True, True, True]


def test_a_hot_disk_stays_withdrawn_while_unknown_but_cools_asleep():
    watch = HeatWatch(SITE)
    rounds(watch, 30, disk_c=[60] + [40] * 23)
    rounds(watch, 60)
    assert np.flatnonzero(watch.hot_volumes).tolist() == [0]
    rounds(watch, 20, asleep=True)
    assert not watch.hot_volumes.any()
