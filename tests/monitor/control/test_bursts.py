import numpy as np
import pytest

from monitor.control.bursts import Bursts
from tiger.units import DAY_S, HOUR_S


def peak(rate_per_s, step_s=60):
    bursts, time_s = Bursts(), np.arange(0, DAY_S, step_s)
    for reads in np.random.default_rng(0).poisson(rate_per_s(time_s) * step_s).tolist():
        bursts.count(step_s, reads)
    return bursts.peak


@pytest.mark.parametrize("step_s", [5, 60, 600])
def test_reads_in_a_sixth_of_each_hour_peak_at_six_however_often_they_are_reported(step_s):
    assert peak(lambda at_s: 0.6 * (at_s % HOUR_S < 600), step_s) == pytest.approx(6, rel=0.03)


def test_neither_the_daily_swing_nor_one_pile_up_is_a_burst():
    assert peak(lambda at_s: 1 - np.cos(2 * np.pi * at_s / DAY_S) / 2) < 1.03
    assert peak(lambda at_s: 0.1 + 100 * (at_s == HOUR_S)) < 1.03
