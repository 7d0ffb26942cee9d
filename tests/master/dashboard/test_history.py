import sqlite3

import numpy as np
import pytest

from master.service.dashboard.history import EVENTS_KEPT, Event, History
from tiger.units import DAY_S, YEAR_S


def test_a_bucket_folds_its_readings_and_leaves_out_unknown_ones(tmp_path):
    history = History(tmp_path / "h")
    for time_s, inlet_c in [(0, 20), (100, np.nan), (200, 26), (DAY_S, 30)]:
        history.record(time_s, {"inlet_c": inlet_c}, {})
    days = history.buckets(DAY_S, 0, DAY_S)
    assert days.low("inlet_c").tolist() == [20, 30]
    assert days.high("inlet_c").tolist() == [26, 30]
    assert days.mean("inlet_c").tolist() == [23, 30]
    assert np.isnan(days.mean("never read")).all()


def test_an_outage_is_a_gap(tmp_path):
    history = History(tmp_path / "h")
    for time_s in (0, 10, 20, 500, 510):
        history.record(time_s, {"w": 1}, {})
    recent = history.buckets(10, 0, 510, period_s=5)
    assert recent.start_s[np.isnan(recent.mean("w"))].tolist() == [30, 490]


def test_the_file_stops_growing(tmp_path):
    sizes = []
    for start_s in (0, 4 * YEAR_S):
        history = History(tmp_path / "h")
        for time_s in np.arange(start_s, start_s + 4 * YEAR_S, DAY_S):
            history.record(time_s, {"w": 1}, {"moves": [Event(time_s, *"abcde")]})
        assert len(history.events("moves")) == EVENTS_KEPT
        history.close()
        sizes.append((tmp_path / "h").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("damage", ["bytes", "version"])
def test_an_unreadable_file_is_set_aside(tmp_path, damage):
    path = tmp_path / "h.sqlite"
    if damage == "bytes":
        path.write_bytes(b"no database" * 100)
    else:
        sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    before = path.read_bytes()
    history = History(path)
    history.record(0, {"w": 2}, {})
    assert history.buckets(DAY_S, 0, 0).mean("w").tolist() == [2]
    assert path.with_suffix(".unreadable").read_bytes() == before
