import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.support import shared
from tiger.site.recirculation import air_w_per_k, fraction_from_rise, rise_from_fraction
from tiger.tables.site import load_site

# Airflows that carry 100 W/K and 200 W/K.
AIRFLOW = np.array([100.0, 200.0]) / (1.19 * 1005)


def test_one_way_recirculation_by_hand():
    # A fifth of node 0's air, 1 K warmer for each 100 W, is a tenth of what node 1 takes in.
    rise = rise_from_fraction(np.array([[0, 0.2], [0, 0]]), AIRFLOW)
    assert_allclose(rise, [[0, 0], [0.001, 0]], atol=1e-15)


def test_a_node_that_breathes_its_own_exhaust_by_hand():
    # inlet = 0.2 (inlet + 1 K), so the inlet rises by 0.25 K for each 100 W.
    rise = rise_from_fraction(np.array([[0.2, 0], [0, 0]]), AIRFLOW)
    assert_allclose(rise, [[0.0025, 0], [0, 0]], atol=1e-15)


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_equation_3_5_balances_every_inlet_and_inverts(seed, count):
    random = np.random.default_rng(seed)
    fraction = random.uniform(0, 0.9 / count, (count, count))
    airflow, node_w = random.uniform(0.05, 0.5, count), random.uniform(0, 900, count)
    rise = rise_from_fraction(fraction, airflow)
    inlet_w = air_w_per_k(airflow) * (rise @ node_w)
    assert_allclose(inlet_w, fraction.T @ (inlet_w + node_w))
    assert_allclose(fraction_from_rise(rise, airflow), fraction, atol=1e-9)


@pytest.mark.parametrize(("kind", "text"), [("fraction", "0 0.2\n0 0"), ("rise", "0 0\n0.001 0")])
def test_both_kinds_of_file_give_the_same_site(tmp_path, kind, text):
    (tmp_path / "matrix.txt").write_text(text)
    (tmp_path / "site.toml").write_text(
        "[room]\nrows = 1\nracks_per_row = 1\nnodes_per_rack = 2\n"
        f'recirculation = {{ file = "matrix.txt", kind = "{kind}" }}\n'
        + "".join(f"[[nodes]]\ncount = 1\nairflow_m3_s = {flow}\n" for flow in AIRFLOW)
    )
    site = load_site(tmp_path / "site.toml")
    assert_allclose(site.rise_c_per_w, [[0, 0], [0.001, 0]], atol=1e-15)
    assert_allclose(site.recirculated_share, [0.2, 0], atol=1e-12)


def test_the_estimate_has_low_nodes_heat_high_inlets_nearby():
    rise = load_site("paper").rise_c_per_w
    assert (rise > 0).all()
    assert (np.diff(rise.sum(axis=1).reshape(10, 5)) > 0).all()
    assert (np.diff(rise.sum(axis=0).reshape(10, 5)) < 0).all()
    assert (np.diff(rise[4:25:5, 0]) < 0).all()


def test_the_estimate_resembles_the_public_matrix():
    public = np.loadtxt(shared("data/matrix/D15.txt"))
    estimate = load_site("paper").rise_c_per_w
    for axis in (0, 1):
        assert np.corrcoef(public.sum(axis), estimate.sum(axis))[0, 1] > 0.7
    assert estimate.sum() == pytest.approx(public.sum(), rel=0.3)
