import pytest

from monitor.control.reads import (
    ANY,
    ASLEEP,
    AWAKE,
    CROWDED,
    FIRST,
    READY,
    UNREADABLE,
    WAKING,
    choose_copy,
)


@pytest.mark.parametrize(
    ("standings", "rule", "taken"),
    [
        ([READY, READY, READY], FIRST, {0}),
        ([ASLEEP, WAKING, READY], FIRST, {2}),
        ([ASLEEP, WAKING, ASLEEP], FIRST, {1}),
        ([UNREADABLE, ASLEEP, ASLEEP], FIRST, {1}),
        ([READY, CROWDED], FIRST, {0}),
        ([CROWDED, WAKING, ASLEEP], FIRST, {0}),
        ([READY, ASLEEP, READY], AWAKE, {0, 2}),
        ([ASLEEP, WAKING, ASLEEP], AWAKE, {1}),
        ([ASLEEP, UNREADABLE, READY], ANY, {0, 2}),
        ([UNREADABLE, UNREADABLE], ANY, {0}),
    ],
)
def test_which_copies_a_read_may_take(standings, rule, taken):
    choices = [choose_copy(standings, [0] * 3, 15, rule, True, draw / 60) for draw in range(60)]
    assert {at: choices.count(at) for at in set(choices)} == dict.fromkeys(taken, 60 / len(taken))


@pytest.mark.parametrize(
    ("standings", "backlogs_s", "may_wake", "taken"),
    [
        ([READY, READY, CROWDED], [90, 40, 20], False, 2),
        ([READY, READY], [14, 0], False, 0),
        ([CROWDED, READY], [1, 0], False, 1),
        ([READY, ASLEEP, ASLEEP], [31, 0, 0], True, 1),
        ([READY, ASLEEP, ASLEEP], [29, 0, 0], True, 0),
        ([READY, ASLEEP, WAKING], [90, 0, 5], True, 2),
        ([ASLEEP, READY, WAKING], [0, 90, 0], False, 1),
        ([UNREADABLE, READY], [0, 90], True, 1),
    ],
)
def test_a_read_leaves_a_long_queue(standings, backlogs_s, may_wake, taken):
    assert choose_copy(standings, backlogs_s, 15, FIRST, may_wake, 0.0) == taken
