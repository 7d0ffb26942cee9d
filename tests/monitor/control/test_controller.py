import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pytest

from monitor.control.controller import Controller
from monitor.control.decision import decide
from monitor.control.triggers import Trigger
from tiger.errors import InputError
from tiger.placement.problem import NOWHERE, Conditions, Files, Plan
from tiger.policies import load_policy
from tiger.tables.site import load_site
from tiger.units import DAY_S, HOUR_S

COUNT = 300


def small(**migration):
    return load_site("small", {f"migration.{key}": value for key, value in migration.items()})


def at(site, now_s):
    return replace(Conditions.empty(site), now_s=now_s)


def scattered(site, seed=0):
    """Files of 1 MB with Zipf rates, placed at random."""
    files = Files(np.full(COUNT, 10**6), 5 / np.arange(1.0, COUNT + 1))
    volumes = Controller(site, load_policy, "random", seed=seed).place(files, at(site, 0))
    return replace(files, volumes=volumes, moved_s=np.full(COUNT, -np.inf))


def replan(controller, trigger, files, now_s):
    return decide(controller.request(trigger, files, at(controller.site, now_s)), load_policy)


def layouts(files, decision):
    """The layout after the new read orders, and again after each move."""
    volumes, moves = files.volumes.copy(), decision.moves
    volumes[decision.reordered] = decision.read_order
    yield volumes
    for file, source, target in zip(moves.file, moves.source, moves.target, strict=True):
        (slot,) = np.flatnonzero(volumes[file] == source)
        volumes[file, slot] = target
        yield volumes


def use(controller, now_s, requests, copies=(0, 8), busy_s=0.0):
    controller.observe(now_s, np.array([copies]), np.array([requests]), np.array([busy_s]))


@pytest.mark.parametrize("policy", ["sortpart", "tiger", "pdc"])
@pytest.mark.parametrize("copies", [1, 2, 3])
def test_moves_reach_the_plan_and_never_bring_copies_together(policy, copies):
    site = load_site("small", {"service.copies": copies})
    files, controller = scattered(site), Controller(site, load_policy, policy)
    request = controller.request(Trigger.MANUAL, files, at(site, 0))
    decision = decide(request, load_policy)
    assert len(decision.moves) > COUNT / 2
    for volumes in layouts(files, decision):
        assert (np.diff(np.sort(site.failure_domain[volumes]), axis=1) > 0).all()
    assert (volumes == controller.plan(request.problem).volumes).all()


def test_a_missing_copy_is_left_to_repair():
    site = small()
    files = scattered(site)
    files.volumes[::2, 1] = NOWHERE
    decision = replan(Controller(site, load_policy, "sortpart"), Trigger.MANUAL, files, 0)
    *_, volumes = layouts(files, decision)
    assert ((volumes == NOWHERE) == (files.volumes == NOWHERE)).all()


@pytest.mark.parametrize("policy", ["min-energy", "sortpart", "random"])
def test_one_file_too_hot_for_any_volume_stops_no_plan(policy):
    site = small()
    files = scattered(site)
    files.rate_per_s[0] = 1_000
    decision = replan(Controller(site, load_policy, policy), Trigger.MANUAL, files, HOUR_S)
    assert decision.load > 16


def test_a_decision_can_be_made_in_another_process():
    site = small()
    request = Controller(site, load_policy, "tiger").request(
        Trigger.MANUAL, scattered(site), at(site, 0)
    )
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        remote = pool.submit(decide, request, load_policy).result()
    assert pickle.dumps(remote.moves.target) == pickle.dumps(
        decide(request, load_policy).moves.target
    )


def test_the_period_triggers_a_replan():
    site = small(period_s="2h")
    controller = Controller(site, load_policy, "tiger", now_s=100)
    assert controller.due(99 + 2 * HOUR_S, COUNT) is None
    assert controller.due(100 + 2 * HOUR_S, COUNT) is Trigger.PERIOD
    controller.request(Trigger.PERIOD, scattered(site), at(site, 100 + 2 * HOUR_S))
    assert controller.due(200 + 2 * HOUR_S, COUNT) is None
    assert Controller(small(period_s=0), load_policy, "tiger").due(9 * DAY_S, COUNT) is None


def test_a_trial_is_carried_out_only_if_it_moves_enough_files():
    site = small()
    files, controller = scattered(site), Controller(site, load_policy, "sortpart")
    assert controller.due(HOUR_S, COUNT) is None
    use(controller, HOUR_S, COUNT)
    assert controller.due(HOUR_S, COUNT) is Trigger.SHARE
    decision = replan(controller, Trigger.SHARE, files, HOUR_S)
    assert decision.share > 0.9
    assert controller.adopt(decision, HOUR_S)

    *_, volumes = layouts(files, decision)
    volumes[:30] = files.volumes[:30]
    again = replan(controller, Trigger.SHARE, replace(files, volumes=volumes), 2 * HOUR_S)
    assert 0 < again.share <= 0.1
    assert not controller.adopt(again, 2 * HOUR_S)


def test_a_replan_by_hand_shows_the_change_in_load():
    site = small()
    files, controller = scattered(site), Controller(site, load_policy, "tiger")
    first = replan(controller, Trigger.MANUAL, files, 0)
    assert first.load_change is None
    assert first.load == pytest.approx(files.rate_per_s.sum() * 0.016)
    controller.adopt(first, 0)
    busier = replace(files, rate_per_s=1.5 * files.rate_per_s)
    assert replan(controller, Trigger.MANUAL, busier, 60).load_change == pytest.approx(0.5)


def test_the_daily_budget_goes_to_the_busiest_files_and_comes_back_next_day():
    site = small(bytes_per_day="10MB")
    files, controller = scattered(site), Controller(site, load_policy, "sortpart")
    decision = replan(controller, Trigger.MANUAL, files, 0)
    assert decision.move_bytes == 10**7
    assert decision.moves.file.max() < 10
    assert "today's budget is 10 MB" in decision.reasons[-1]
    controller.adopt(decision, 0)
    assert replan(controller, Trigger.MANUAL, files, HOUR_S).move_bytes == 0
    assert replan(controller, Trigger.MANUAL, files, DAY_S).move_bytes == 10**7


def test_a_file_that_moved_lately_stays():
    site = small()
    files = scattered(site)
    files.moved_s[:100] = HOUR_S
    controller = Controller(site, load_policy, "sortpart")
    assert replan(controller, Trigger.PERIOD, files, DAY_S).moves.file.min() >= 100
    assert replan(controller, Trigger.PERIOD, files, DAY_S + HOUR_S).moves.file.min() < 100


def test_switching_policy_replans_and_drops_a_decision_in_flight():
    site = small()
    controller = Controller(site, load_policy, "random")
    stale = replan(controller, Trigger.MANUAL, scattered(site), 0)
    with pytest.raises(InputError, match="did you mean 'tiger'"):
        controller.switch("tigre")
    assert controller.due(1, COUNT) is None
    controller.switch("tiger")
    assert controller.due(1, COUNT) is Trigger.POLICY
    assert not controller.adopt(stale, 1)


def holding_volume_0(site):
    controller, held = Controller(site, load_policy, "random"), np.arange(len(site.volumes)) == 0
    controller.assume(Plan(np.zeros((0, 2), int), True, held), 0.1 * held, 0)
    return controller


def test_a_surge_wakes_another_copy_until_it_is_over():
    controller = holding_volume_0(small())
    for load, held in ((0.1, [0]), (0.5, [0, 8]), (0.1, [0])):
        began_s = controller._relief._updated_s
        for minute in range(1, 31):
            use(controller, began_s + 60 * minute, 10, (0, 8), 60 * load)
        assert np.flatnonzero(controller.keep_awake).tolist() == held
        assert controller.crowded[0] == (len(held) > 1)


def test_a_few_long_reads_crowd_their_volume_but_wake_no_other():
    controller = holding_volume_0(small())
    for minute in range(1, 4):
        use(controller, 60 * minute, 1, (0, 8), 60.0)
    assert controller.crowded[0] and controller.keep_awake.sum() == 1


def test_an_overload_that_no_copy_can_relieve_replans_ever_less_often():
    site = load_site("small", {"service.copies": 1})
    controller, files, replans_s = holding_volume_0(site), scattered(site), []
    for now_s in range(60, 3_000, 60):
        use(controller, now_s, 1, (0,), 600.0)
        if trigger := controller.due(now_s, COUNT):
            assert trigger is Trigger.LOAD
            controller.request(trigger, files, at(site, now_s))
            replans_s.append(now_s)
    assert replans_s == [120, 360, 840, 1_800]


def test_a_preferred_copy_stays_awake_until_it_has_moved(tmp_path):
    (tmp_path / "last.py").write_text(
        "import numpy as np\n"
        "from tiger.placement.problem import Plan\n"
        "def policy(problem):\n"
        "    return Plan(np.tile([23, 8], (len(problem.files), 1)), True, np.arange(24) == 23)\n"
    )
    files = Files(np.array([10]), np.array([1.0]), volumes=np.array([[0, 8]]))
    controller = Controller(small(), load_policy, str(tmp_path / "last.py"))
    assert controller.adopt(replan(controller, Trigger.MANUAL, files, 0), 0)
    assert np.flatnonzero(controller.keep_awake).tolist() == [0, 23]
    controller.moved(1)
    assert np.flatnonzero(controller.keep_awake).tolist() == [23]
