import numpy as np
import pytest

from monitor.control.controller import Controller
from monitor.control.feedback import ColdTally, Reads
from tiger import Plan, load_site
from tiger.policies import load_policy
from tiger.units import DAY_S, HOUR_S

PLANNED = np.arange(24) == 0


def steering(hold_if_repaid=False, **keys):
    site = load_site("small", {key.replace("__", "."): keys[key] for key in keys})
    controller = Controller(site, load_policy)
    plan = Plan(np.zeros((0, 2), int), True, PLANNED, hold_if_repaid=hold_if_repaid)
    controller.assume(plan, np.zeros(24), 0.0)
    return controller


def read(controller, now_s, volumes, cold=0, busy_s=0.1):
    """One report, a minute after a quiet one."""
    for at_s, some in ((now_s - 60, []), (now_s, volumes)):
        served, ones = np.array(some, int)[:, None], np.ones(len(some))
        keys, tally = int(now_s) + np.arange(len(some)), ColdTally(len(some), cold * bool(some))
        controller.count_reads(at_s, tally, Reads(keys, served, ones, ones * busy_s))


@pytest.mark.parametrize(
    ("gap_s", "price_j", "held"), [(700, 300, 1), (900, 300, 0), (900, 2e3, 1)]
)
def test_a_volume_is_held_only_while_its_sleep_would_not_repay_its_starts(gap_s, price_j, held):
    controller = steering(True, placement__cold_read_j=price_j)
    for turn in range(1, 20):
        read(controller, turn * gap_s, [0])
    assert controller.keep_awake.sum() == held
    read(controller, 20 * gap_s + 2 * HOUR_S, [])
    assert not controller.keep_awake.any()


def test_cold_reads_over_the_limit_are_named_and_hold_their_volumes_until_they_are_made_up_for():
    controller = steering(service__max_cold_read_share=0.01)
    for turn in range(1, 101):
        read(controller, turn * 900, [0] * 9 + [5], cold=1)
    assert "over service.max_cold_read_share (0.01)" in controller.broken_limits()[0]
    assert np.flatnonzero(controller.keep_awake).tolist() == [0, 5]
    for turn in range(200):
        read(controller, 2 * DAY_S + turn * 900, [0] * 99 + [5], busy_s=0.001)
    assert controller.broken_limits() == []
    assert np.flatnonzero(controller.keep_awake).tolist() == [0]


@pytest.mark.parametrize(("volumes", "slow"), [([0] * 24, True), (list(range(24)), False)])
def test_queues_that_an_even_spread_would_not_have_break_the_slowdown(volumes, slow):
    controller = steering()
    for turn in range(1, 100):
        read(controller, turn * 120, volumes, busy_s=4)
    assert any("max_slowdown" in why for why in controller.broken_limits()) == slow


def test_folders_spread_when_queues_recur_and_not_for_one_pile_up():
    def hours(first, last, volumes, busy_s):
        for turn in range(first * 6, last * 6):
            read(controller, 600 * (turn + 1), volumes, busy_s=busy_s)
        return controller.feedback.spreading.on

    controller, apart = steering(), list(range(24))
    assert not hours(0, 3, [0] * 24, 40) and not hours(3, 24, apart, 4)
    assert controller.broken_limits()
    assert hours(24, 72, [0] * 24, 4)
    assert not hours(72, 1200, apart, 4)
