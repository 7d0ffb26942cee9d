import pytest

from monitor.control.reads import (
    ASLEEP,
    CROWDED,
    READY,
    UNREADABLE,
    WAKING,
    choose_copy,
    soonest_copy,
)


@pytest.mark.parametrize(
    ("standings", "steer", "taken"),
    [
        ([READY, READY, READY], True, {0}),
        ([ASLEEP, WAKING, READY], True, {2}),
        ([ASLEEP, WAKING, ASLEEP], True, {1}),
        ([UNREADABLE, ASLEEP, ASLEEP], True, {1}),
        ([READY, CROWDED], True, {0}),
        ([CROWDED, ASLEEP, READY], True, {0, 2}),
        ([CROWDED, WAKING, ASLEEP], True, {0}),
        ([ASLEEP, UNREADABLE, READY], False, {0, 2}),
        ([UNREADABLE, UNREADABLE], False, {0}),
    ],
)
def test_which_copies_a_read_may_take(standings, steer, taken):
    choices = [choose_copy(standings, steer, draw / 60) for draw in range(60)]
    assert {at: choices.count(at) for at in set(choices)} == dict.fromkeys(taken, 60 / len(taken))


@pytest.mark.parametrize(
    ("standings", "backlogs_s", "cold", "taken"),
    [
        ([READY, READY, CROWDED], [90, 40, 20], False, 2),
        ([READY, ASLEEP, ASLEEP], [31, 0, 0], True, 1),
        ([READY, ASLEEP, ASLEEP], [29, 0, 0], True, 0),
        ([READY, ASLEEP, WAKING], [90, 0, 5], True, 2),
        ([ASLEEP, READY, WAKING], [0, 90, 0], False, 1),
        ([UNREADABLE, READY], [0, 90], True, 1),
    ],
)
def test_which_copy_answers_soonest(standings, backlogs_s, cold, taken):
    assert soonest_copy(standings, backlogs_s, 15, cold) == taken
