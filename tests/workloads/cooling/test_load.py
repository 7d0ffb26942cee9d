import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tiger.errors import InputError
from tiger.tables.site import load_site
from workloads.cooling.load import at_utilization, hourly, read_load, spread
from workloads.cooling.weather import Weather

SITE = load_site("pod", {"nodes.0.count": 2})
WEATHER = Weather(np.arange("2001-01-01T00", "2001-01-01T05", dtype="datetime64[h]"), np.zeros(5))


def read(tmp_path, text, policy=None):
    (tmp_path / "load.csv").write_text(text)
    return read_load(tmp_path / "load.csv", SITE, WEATHER, policy)


def test_steady_loads():
    assert at_utilization(SITE, 0.5).tolist() == [594, 594]
    assert spread(SITE, np.array([600, 1_200])).tolist() == [[300, 300], [600, 600]]


def test_a_series_is_averaged_by_the_hour_and_repeated(tmp_path):
    node_w = read(tmp_path, "time_s,it_w\n0,1000\n1800,1200\n3600,1400\n")
    assert_allclose(node_w.sum(axis=1), [1100, 1200, 1300, 1100, 1200])


def test_dated_rows_keep_their_time_of_year(tmp_path):
    text = "time,power_kw\n2024-01-01 02:00,1.1\n2024-01-01 03:00,1.2\n2024-01-01 01:00,1.0\n"
    assert_allclose(read(tmp_path, text).sum(axis=1), [1200, 1000, 1100, 1200, 1000])


def test_a_simulation_gives_each_node_its_own_watts(tmp_path):
    rows = "a,0,3600,3,1,2\nb,0,3600,1200,500,700\nb,3600,7200,1050,600,450\n"
    node_w = read(tmp_path, f"policy,time_s,length_s,it_w,node0,node1\n{rows}", "b")
    assert_allclose(node_w[:4], [[500, 700], [600, 450], [600, 450], [500, 700]])


@pytest.mark.parametrize(
    ("text", "policy", "message"),
    [
        ("policy,time_s,it_w\na,0,1\nb,0,1\n", None, "choose one of its policies"),
        ("policy,time_s,it_w\ntiger,0,1\n", "tigre", "did you mean 'tiger'"),
        ("time_s,it_w\n0,1\n0,2\n", None, "row 3: an earlier row has the same time_s"),
        ("time_s,it_w,node0\n0,1,1\n", None, "but not node1"),
        ("time_s,it_w,node0,node1,node2\n0,3,1,1,1\n", None, "another site"),
        ("time_s,watts\n0,1\n", None, "no column it_w"),
        ("step,it_w\n0,1\n", None, "no column time_s"),
        ("time_s,it_w\n0,-1\n", None, "it_w is negative"),
    ],
)
def test_bad_series(tmp_path, text, policy, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, policy)


@given(
    st.lists(st.tuples(st.integers(1, 200), st.integers(0, 999)), min_size=1), st.integers(-99, 99)
)
def test_hourly_means_match_a_count_by_the_minute(rows, start):
    minutes, watts = np.array(rows).T
    by_minute = np.resize(np.roll(np.repeat(watts, minutes), start), 6 * 60)
    edges_s = 60.0 * (start + np.append(0, minutes.cumsum()))
    means = hourly(edges_s, watts[:, None], 6)[:, 0]
    assert_allclose(means, by_minute.reshape(6, 60).mean(axis=1), atol=1e-6)
