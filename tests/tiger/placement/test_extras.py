"""Which files get an extra copy on flash, and when it goes."""

import numpy as np
import pytest

from tests.tiger.placement.builders import GB, place, problem_of
from tests.tiger.placement.test_mixed import one_machine
from tiger.placement.extras import extra_bytes
from tiger.placement.guard import find_fault
from tiger.placement.problem import NOWHERE, Files, Plan
from tiger.placement.score import plan_steady
from tiger.units import DAY_S, HOUR_S

SITE = one_machine(["ssd", *["nearline"] * 3])
WATCHED_S, TENTH = 8 * HOUR_S, GB // 10


def measured(reads, extra=NOWHERE, size_bytes=TENTH, stored_bytes=0, **columns):
    """Files on two of the disks, each with its count of recent reads."""
    count = len(reads)
    files = Files(
        np.broadcast_to(size_bytes, count).astype(np.int64),
        np.array(reads) / WATCHED_S,
        volumes=np.tile([1, 2], (count, 1)),
        extra=np.broadcast_to(extra, count).copy(),
        **columns,
    )
    return problem_of(SITE, files, watched_s=WATCHED_S, stored_bytes=np.zeros(4) + stored_bytes)


def with_extra(problem):
    return np.flatnonzero(place("min-energy", problem).extra != NOWHERE).tolist()


def test_only_reads_that_are_more_than_chance_earn_one_and_no_copy_moves():
    problem = measured([0, 2, 3, 100])
    assert with_extra(problem) == [2, 3]
    assert (np.sort(place("min-energy", problem).volumes) == [1, 2]).all()


def test_a_plans_score_gives_an_extra_copy_its_files_reads():
    problem = measured([2, 100])
    plan = Plan(problem.files.volumes, steer_reads=True, extra=np.array([NOWHERE, 0]))
    assert plan_steady(problem, plan).reads_per_s * WATCHED_S == pytest.approx([100, 2, 0, 0])


def test_it_stays_while_one_more_read_is_expected():
    reads = np.array([0.5, 2]) * WATCHED_S / (7 * DAY_S)
    assert with_extra(measured(reads, extra=0)) == [1]


def test_a_file_that_is_written_as_often_as_read_gets_none():
    writes_per_s = np.array([50, 1]) / WATCHED_S
    assert with_extra(measured([100, 100], write_rate_per_s=writes_per_s)) == [1]


def test_half_of_the_flash_goes_to_the_most_reads_a_byte():
    assert with_extra(measured([10, 20, 30, 40, 50, 60, 70])) == [2, 3, 4, 5, 6]
    assert with_extra(measured([9000, 10], size_bytes=[6 * TENTH, TENTH])) == [1]


def test_they_give_way_to_new_files_on_flash_and_to_full_disks():
    reads = [10, 20, 30, 40]
    assert with_extra(measured(reads, 0, stored_bytes=[4.5 * TENTH, 0, 0, 0])) == [2, 3]
    full_bytes = np.array([0, 16, 16, 18.5]) * TENTH
    assert with_extra(measured(reads, 0, stored_bytes=full_bytes)) == [3]


@pytest.mark.parametrize("seed", range(30))
def test_they_never_take_over_half_of_a_volume_or_fill_it(seed):
    rng = np.random.default_rng(seed)
    sizes, stored_bytes = rng.integers(1, TENTH // 2, 40), rng.uniform(0, GB) * np.eye(4)[0]
    problem = measured(rng.pareto(0.8, 40), rng.choice([NOWHERE, 0], 40), sizes, stored_bytes)
    taken_bytes = extra_bytes(problem.files, place("min-energy", problem).extra, 4)
    assert taken_bytes[0] == taken_bytes.sum() <= np.clip(0.7 * GB - stored_bytes[0], 0, GB / 2)


@pytest.mark.parametrize(
    ("volumes", "extra", "stored_bytes", "message"),
    [
        ([1, 2], [0, 0], 0, "array of 1 signed"),
        ([1, 2], [3], 0, "does not spin"),
        ([0, 2], [0], 0, "on a volume that has another"),
        ([1, 2], [0], GB, "full or takes no writes"),
    ],
)
def test_the_guard_checks_them(volumes, extra, stored_bytes, message):
    plan = Plan(np.array([volumes]), extra=np.array(extra))
    assert message in find_fault(measured([1], stored_bytes=stored_bytes), plan)
