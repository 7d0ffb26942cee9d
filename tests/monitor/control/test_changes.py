"""The controller across a change of policy, of topology and of the clock."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.availability import HeatWatch
from monitor.control.controller import Controller
from monitor.control.decision import decide
from monitor.control.estimator import AccessMonitor, VolumeLoad, decay
from monitor.control.feedback import ColdTally, Reads
from monitor.control.triggers import Trigger
from tests.monitor.control.test_controller import COUNT, at, replan, scattered, small
from tiger.placement.problem import Plan
from tiger.policies import load_policy
from tiger.site.reindex import Reindex
from tiger.topology import changes
from tiger.units import DAY_S, HOUR_S, YEAR_S

SITE = small()
# Node 1 has left, so later volumes stand four places sooner, and a new node comes last.
_WITHOUT = changes.retire_node(SITE.topology, 1)
NEXT = Reindex(SITE, SITE.with_topology(changes.add_node(_WITHOUT, "new", _WITHOUT.node(0))))


def crowd(controller, start_s, copies):
    """Overload the first of these volumes for ten minutes."""
    for now_s in start_s + np.arange(60.0, 601, 60):
        controller.observe(now_s, np.array([copies]), np.ones(1), np.array([50.0]))


def steering(now_s, held):
    controller, volumes = Controller(SITE, load_policy, now_s=now_s), np.arange(24)
    plan = Plan(np.zeros((0, 2), int), True, np.isin(volumes, held), volumes == 9)
    controller.assume(plan, np.zeros(24), now_s)
    return controller


@pytest.mark.parametrize("trigger", [Trigger.SHARE, Trigger.PERIOD, Trigger.LOAD])
def test_a_switch_that_lands_as_a_replan_starts_is_carried_out(trigger):
    site = small(trigger_share=1)
    files = replace(scattered(site), moved_s=np.zeros(COUNT))
    controller = Controller(site, load_policy, "random")
    controller.switch("sortpart")
    decision = replan(controller, trigger, files, 1)
    assert (decision.policy, decision.trigger) == ("sortpart", Trigger.POLICY)
    assert len(decision.moves) and controller.adopt(decision, 2)
    assert controller.due(3, COUNT) is None


def test_a_switch_that_lands_during_a_replan_is_still_due():
    controller = Controller(SITE, load_policy, "random")
    decision = replan(controller, Trigger.PERIOD, scattered(SITE), 1)
    controller.switch("sortpart")
    assert not controller.adopt(decision, 2)
    assert controller.due(3, COUNT) is Trigger.POLICY


def test_a_decision_of_another_epoch_is_made_again():
    controller = Controller(SITE, load_policy, "random")
    controller.switch("sortpart")
    request = controller.request(Trigger.POLICY, scattered(SITE), at(SITE, 1))
    controller.carry_over(NEXT)
    decision = decide(request, load_policy)
    assert (request.epoch, decision.epoch, controller.site.epoch) == (1, 1, 3)
    assert not controller.adopt(decision, 2) and controller.due(3, COUNT) is Trigger.POLICY
    assert controller.adopt(replan(controller, Trigger.POLICY, scattered(NEXT.new), 3), 4)


def test_the_plan_and_its_relief_follow_their_volumes():
    controller = steering(0, held=[5, 8])
    crowd(controller, 0, (8, 16))
    assert np.flatnonzero(controller.keep_awake).tolist() == [5, 8, 16]
    controller.carry_over(NEXT)
    assert np.flatnonzero(controller.keep_awake).tolist() == [4, 12]
    assert (controller.crowded.argmax(), controller.open.argmax()) == (4, 5)
    crowd(controller, 600, (4, 12))
    assert np.flatnonzero(controller.keep_awake).tolist() == [4, 12]


def test_load_and_heat_follow_their_volumes_and_nodes():
    load, busy_s = VolumeLoad(24, HOUR_S, 0), np.arange(24.0)
    before = load.update(busy_s, 100)
    load.carry_over(NEXT)
    after = load.update(NEXT.volumes(busy_s), 100)
    assert after == pytest.approx([*before[:4], *before[8:], 0, 0, 0, 0])

    watch, air_c = HeatWatch(SITE), np.full(6, 20.0)
    inlet_c, disk_c = np.where(np.arange(6) == 2, 50, air_c), np.where(busy_s == 23, 70.0, 30)
    watch.record(air_c, inlet_c, disk_c, np.zeros(24, bool))
    watch.carry_over(NEXT)
    assert np.flatnonzero(watch.hot_volumes).tolist() == [4, 5, 6, 7, 19]
    assert watch.inlets(air_c, np.full(6, np.nan)).tolist() == [20, 50, 20, 20, 20, 20]


@pytest.mark.parametrize("step_s", [2 * HOUR_S, 50 * YEAR_S])
class TestAClockThatSteppedBack:
    def test_replans_come_as_before(self, step_s):
        controller = Controller(SITE, load_policy, now_s=step_s)
        controller.triggers.adopted(step_s, move_bytes=500e6 * 60)
        assert controller.due(0, COUNT) is None
        controller.triggers.requests_since_trial = COUNT
        assert controller.due(HOUR_S, COUNT) is Trigger.SHARE
        assert controller.due(DAY_S, COUNT) is Trigger.PERIOD

    @pytest.mark.parametrize("policy", ["min-energy", "sortpart"])
    def test_files_stay_no_longer_than_usual(self, step_s, policy):
        def moves(then_s):
            controller = Controller(SITE, load_policy, policy, now_s=then_s)
            files = replace(scattered(SITE), moved_s=np.full(COUNT, then_s))
            assert np.isfinite(replan(controller, Trigger.PERIOD, files, 0).utilization).all()
            controller.observe(0, files.volumes, np.ones(COUNT), np.zeros(COUNT))
            return len(replan(controller, Trigger.PERIOD, files, 2 * DAY_S).moves)

        assert moves(step_s) == moves(0) > 0

    def test_a_surge_is_relieved_and_ends(self, step_s):
        controller = steering(step_s, held=[8])
        crowd(controller, step_s, (8, 16, 20))
        assert controller.due(0, COUNT) is None
        controller.observe(HOUR_S, np.array([[8, 16]]), np.ones(1), np.zeros(1))
        controller.observe(1.5 * HOUR_S, np.array([[8, 16]]), np.ones(1), np.zeros(1))
        assert controller.keep_awake.sum() == 1
        crowd(controller, 0, (8, 16))
        assert controller.keep_awake[16]

    def test_rates_and_loads_hold(self, step_s):
        monitor, load = AccessMonitor(HOUR_S), VolumeLoad(1, HOUR_S, step_s)
        file, one = np.zeros(1, int), np.ones(1)
        monitor.add(file, step_s)
        times_s = np.arange(10.0, 3601, 10)
        for tick, now_s in enumerate([*(step_s + times_s), *times_s], 1):
            if tick > 100:
                assert monitor.rates_per_s(file, now_s)[0] == pytest.approx(0.1, rel=0.03)
            monitor.record(file, now_s, one, 0 * one, one)
            assert load.update(one * tick, now_s) == pytest.approx(0.1, rel=0.15)
        assert decay(-step_s, 1.0) == 1


def test_a_new_volume_has_slept_only_since_it_came():
    controller, one = steering(0.0, [0]), np.ones(1)
    controller.carry_over(NEXT)
    controller.count_reads(HOUR_S, ColdTally(1), Reads(np.array([0]), np.array([[23]]), one, one))
    assert 0 < controller.feedback.sleep_share(0)[23] < 1
