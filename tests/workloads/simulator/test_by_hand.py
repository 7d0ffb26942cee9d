"""Cases small enough to work out on paper, on the disk that `shelf` describes."""

import numpy as np
import pytest

from tests.workloads.simulator.rooms import IN_TURN, MB, shelf
from tiger.errors import FullError
from tiger.tables.site import load_site
from tiger.thermal.cooling import crac_cop
from tiger.units import DAY_S
from workloads.simulator.options import Options
from workloads.simulator.run import simulate
from workloads.traces.trace import DELETE, READ, WRITE, Trace


def run(site, time_s, file=0, op=READ, size_bytes=2 * MB, policy=IN_TURN, **options):
    trace = Trace.from_arrays(time_s, op, file, size_bytes)
    return simulate(site, trace, policy, Options(**options))


def test_one_disk():
    # Active to 2, idle to 62, down to 66, asleep to 100, up to 110, and active to 112.
    result = run(shelf(), [0, 100])
    assert list(result.state_energy_j.values()) == pytest.approx([40, 300, 12, 34, 200])
    assert result.it_energy_j == pytest.approx(586 + 120 * 100)
    cop = crac_cop(result.series.supply_c[0])
    assert result.cooling_energy_j == pytest.approx(result.it_energy_j / cop)
    assert (result.mean_response_s, result.cold_read_share) == (7, 0.5)
    assert result.response_s(0.99) == pytest.approx(12, rel=0.008)


def test_every_cycle_costs_its_transitions():
    result = run(shelf(), 100 * np.arange(21))
    assert result.state_energy_j["spinning_up"] == pytest.approx(20 * 200)
    assert result.state_energy_j["spinning_down"] == pytest.approx(20 * 12)


def test_a_read_just_after_every_timeout_stays_within_the_budget():
    result = run(shelf(), np.arange(0, 3 * DAY_S, 80))
    assert (result.starts[0], result.peak_starts_per_day[0]) == (3 * 27, 27)
    assert result.response_counts.sum() == result.requests == 3_240


def test_an_enclosure_starts_only_so_many_disks_at_once():
    time_s, file = [*[100] * 6, 200], [*range(6), 0]
    result = run(shelf(6, power__spin_ups_max=2), time_s, file)
    assert result.mean_response_s * 7 == pytest.approx(2 * (12 + 22 + 32) + 12)
    # Asleep from 64, until each pair's turn; and again 64 s after each pair's reads.
    assert result.state_energy_j["asleep"] == pytest.approx(2 * (36 + 46 + 56 + 24 + 14 + 4))


def test_an_enclosure_is_off_while_all_its_disks_sleep():
    # The second disk stops at 64 and the first at 66, so all is off from 66 to 1,000.
    on, off = (run(shelf(2, power__enclosure_off=flag), [0, 1_000]) for flag in (False, True))
    # It then takes 30 s to return, and starts the second disk too.
    assert on.it_energy_j - off.it_energy_j == pytest.approx(934 * (45 + 2) - 30 * 2 - 200)
    assert off.series.enclosures_off @ off.series.length_s == pytest.approx(934)


def test_a_raid_array_wakes_and_draws_as_all_its_members():
    result = run(shelf(3, nodes__0__layout="raid5"), [0, 100])
    assert list(result.state_energy_j.values()) == pytest.approx([60, 900, 36, 105, 600])
    assert result.series.disks.sum(axis=1) == pytest.approx(3)


@pytest.mark.parametrize(
    ("sleep", "joules"),
    [("never", 40 + 98 * 5), ("instant", 40 + 98 + 212), ("instant-free", 40 + 98)],
)
def test_the_papers_cases(sleep, joules):
    result = run(shelf(), [0, 100], sleep=sleep)
    assert (result.disk_energy_j, result.mean_response_s) == pytest.approx((joules, 2))


def test_the_sleep_percentage():
    result = run(shelf(), 10 * np.arange(5_000), sleep="instant-free", sleep_share=0.25)
    assert result.disk_energy_j / 50_000 == pytest.approx(2 + 0.8 * (0.25 + 0.75 * 5), rel=0.01)


def test_a_scrub_reads_everything_once_a_period():
    site = shelf(store__scrub_period_s="1d")
    result = run(site, [0, 3 * DAY_S], size_bytes=100 * MB)
    assert result.scrubbed_bytes == 3 * 100 * MB
    assert result.state_energy_j["active"] == pytest.approx((2 + 3) * 100 * 10)
    assert result.starts[0] == 1 + 3


def test_a_write_waits_for_every_copy_and_a_delete_wakes_none():
    site = load_site("small")
    result = run(site, [1_000, 5_000, 6_000], op=[WRITE, DELETE, READ], size_bytes=250 * MB)
    assert result.mean_response_s == pytest.approx(15 + 1.012)
    assert (result.starts.sum(), result.requests, result.missing_reads) == (2, 3, 1)


def test_an_overwrite_frees_its_space_and_a_full_cluster_is_an_error():
    time_s, large = 10_000 * np.arange(9), 900 * MB
    assert run(shelf(), time_s, 0, WRITE, large, "random").writes == 9
    assert run(shelf(), np.arange(9), 0, WRITE, large, "random").writes == 9
    with pytest.raises(FullError, match="the write at 20,000 s"):
        run(shelf(), time_s, np.arange(9), WRITE, large, "random")


def test_a_move_costs_a_read_and_a_write(tmp_path):
    (tmp_path / "second.py").write_text(
        "import numpy as np\n"
        "from tiger.placement.problem import Plan\n"
        "policy = lambda problem: Plan(np.ones((len(problem.files), 1), int))\n"
    )
    policy = str(tmp_path / "second.py")
    result = run(shelf(2), [0, 9_000], policy=policy, start_from=IN_TURN, sleep="never")
    assert result.moved_bytes == 2 * MB
    assert result.state_energy_j["active"] == pytest.approx(4 * 20)
    assert result.utilization * 9_000 == pytest.approx([2, 2])
    assert result.payback_s is None
