import numpy as np
import pytest

from monitor.control.estimator import (
    NEW_RATE_MIN_PER_S,
    AccessMonitor,
    VolumeLoad,
    decay,
    mean_service_s,
    rate_per_s,
)

HALF_LIFE_S = 3_600.0
NAN = np.nan


def read(monitor, files, now_s, reads=1.0, busy_s=0.0):
    ones = np.ones(len(files))
    monitor.record(np.array(files), now_s, reads * ones, 0 * ones, busy_s * ones)


def watching(count):
    monitor = AccessMonitor(HALF_LIFE_S)
    monitor.add(np.arange(count), 0.0)
    return monitor


def test_scalars_and_arrays_agree():
    assert decay(7_200.0, HALF_LIFE_S) == 0.25
    rates = rate_per_s(np.array([5.0, 0.0]), np.array([10.0, 0.0]), HALF_LIFE_S)
    assert rates.tolist() == [rate_per_s(5.0, 10.0, HALF_LIFE_S), 0]
    assert mean_service_s(np.array([3.0, 0.0]), np.array([6.0, 0.0])).tolist() == [0.5, 0]


@pytest.mark.parametrize("watched_s", [10, 600, 36_000])
def test_the_rate_is_unbiased_however_short_the_watch(watched_s):
    monitor, rng, files = watching(2_000), np.random.default_rng(0), np.arange(2_000)
    for now_s in np.linspace(0, watched_s, 501)[1:]:
        reads = rng.poisson(2.0 * watched_s / 500, len(files)).astype(float)
        monitor.record(files, now_s, reads, 0 * reads, 0.25 * reads)
    assert monitor.rates_per_s(files, watched_s)[0].mean() == pytest.approx(2.0, rel=0.02)
    assert monitor.service_s(files) == pytest.approx(0.25)


def test_a_file_that_falls_silent_halves_each_half_life():
    monitor, file = watching(1), np.array([0])
    read(monitor, [0, 0, 0], 100_000.0)
    before, after = (monitor.rates_per_s(file, at)[0] for at in (100_000.0, 103_600.0))
    assert before == pytest.approx(3 * np.log(2) / HALF_LIFE_S)
    assert after == pytest.approx(before / 2)


def test_writes_count_as_load():
    monitor, file = watching(1), np.array([0])
    monitor.record(file, 10.0, np.array([10.0]), np.array([30.0]), np.array([1.0]))
    assert np.ravel(monitor.rates_per_s(file, 10.0)) == pytest.approx([4, 3], rel=0.01)


def test_a_new_file_takes_its_hint_or_the_recent_mean_with_a_floor():
    monitor, sizes, first = AccessMonitor(HALF_LIFE_S), np.ones(3, int), np.arange(100)
    rates = monitor.new_files(sizes, 0.0, np.array([5.0, NAN, 0.0])).rate_per_s
    assert rates.tolist() == [5, NEW_RATE_MIN_PER_S, NEW_RATE_MIN_PER_S]
    monitor.add_new(first, 0.0)
    read(monitor, first, 100.0, reads=20.0)
    assert monitor.new_files(sizes, 100.0).rate_per_s == pytest.approx(0.2, rel=0.02)


def test_a_hint_gives_way_to_what_is_seen():
    monitor, file = AccessMonitor(HALF_LIFE_S), np.array([7])
    monitor.add_new(file, 0.0, np.array([5.0]))
    assert monitor.rates_per_s(file, 0.0)[0] == pytest.approx(5)
    assert monitor.rates_per_s(file, 10 * HALF_LIFE_S)[0] < 0.01


def test_a_reused_number_forgets_the_old_file():
    monitor, file = watching(1), np.array([0])
    read(monitor, [0], 10.0, reads=100.0)
    monitor.add(file, 20.0)
    assert monitor.rates_per_s(file, 30.0)[0] <= NEW_RATE_MIN_PER_S


def test_volume_load_sees_a_burst_and_remembers_the_usual_load():
    load = VolumeLoad(2, HALF_LIFE_S, 0.0)
    assert load.update(np.array([3_000.0, 0.0]), 10_000.0) == pytest.approx([0.3, 0])
    usual, burst = load.update(np.array([3_000.0, 60.0]), 10_060.0)
    assert (usual, burst) == pytest.approx([0.3, 0.5], rel=0.02)
