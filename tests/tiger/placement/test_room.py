from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from tests.tiger.placement.builders import preset
from tiger.errors import FullError
from tiger.placement.room import Switchables, choose, spread
from tiger.thermal.cooling import cool

SMALL = preset("small", cooling__supply_c="follow")
ONES = np.ones(6)


def test_load_evens_out_the_inlets():
    """Each node heats only its own inlet, so the best shares go inversely with that heating."""
    heating = np.array([1, 1, 2, 2, 4, 4]) * 1e-3
    site = replace(SMALL, given_rise_c_per_w=np.diag(heating))
    assert spread(site, 0 * ONES, 100 * ONES, 9 * ONES, 14) == pytest.approx([4, 4, 2, 2, 1, 1])
    assert spread(site, 0 * ONES, 100 * ONES, 3 * ONES, 18) == pytest.approx(3 * ONES)
    with pytest.raises(FullError):
        spread(site, 0 * ONES, 100 * ONES, 3 * ONES, 19)


def test_thrifty_nodes_win_where_the_air_is_alike():
    site = replace(SMALL, given_rise_c_per_w=np.full((6, 6), 1e-3))
    unit_w = np.array([9, 5, 9, 9, 6, 9.0])
    assert spread(site, 100 * ONES, unit_w, ONES, 1.5) == pytest.approx([0, 1, 0, 0, 0.5, 0])


@pytest.mark.parametrize("seed", range(5))
def test_whole_choices_come_close_to_trying_them_all(seed):
    site = replace(SMALL, given_rise_c_per_w=np.random.default_rng(seed).random((6, 6)) * 4e-3)
    node = np.arange(6).repeat(2)
    options = Switchables(node, np.full(12, 150.0), np.ones(12), np.zeros(12, int), np.zeros(12))
    chosen = choose(site, 100 * ONES, options, np.array([5]))
    picks = [np.flatnonzero(chosen), *map(list, combinations(range(12), 5))]
    node_w = np.array([100 + 150 * np.bincount(node[pick], minlength=6) for pick in picks])
    cooling_w = cool(site, node_w).cooling_w
    assert chosen.sum() == 5
    assert cooling_w[0] <= 1.005 * cooling_w.min()


def test_a_large_room_minds_every_inlet():
    site = preset("paper", room__rows=4, room__racks_per_row=10, nodes__0__count=200)
    heating = np.random.default_rng(0).uniform(1e-3, 4e-3, 200)
    site, ones = replace(site, given_rise_c_per_w=np.diag(heating)), np.ones(200)
    rise_c = heating * 100 * spread(site, 0 * ones, 100 * ones, 1e3 * ones, 2_000)
    assert rise_c == pytest.approx(rise_c.mean(), abs=1e-3)
