import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from threadpoolctl import threadpool_limits

from monitor.forecast.features import Neighbours, examples, positions
from monitor.forecast.logs import read_logs
from monitor.forecast.model import Saved
from monitor.forecast.online import Forecaster
from monitor.forecast.scoring import score
from monitor.forecast.training import train
from tests.support import shared, tiger, tiger_error, tiger_json
from tiger.errors import InputError
from tiger.tables.site import load_site

COLUMNS = "--temperature", "cpu_c", "--load", "watts"


def history(steps, nodes=3, heat=lambda watts: watts / 10, noise_c=0.02):
    """Each reading moves half way to 30 °C plus the heat of its load."""
    random = np.random.default_rng(0)
    watts, reading_c = random.uniform(0, 200, (steps, nodes)), np.full((steps, nodes), 40.0)
    for at in range(1, steps):
        reading_c[at] = (reading_c[at - 1] + 30 + heat(watts[at])) / 2
    return reading_c + random.normal(0, noise_c, watts.shape), watts


def trained(reading_c, watts, **options):
    return train(*examples(reading_c, watts[..., None]), **options)


def followed(reading_c, watts, forecaster=None):
    forecaster = forecaster or Forecaster(watts.shape[1])
    for step in zip(reading_c, watts, strict=True):
        forecaster.observe(*step)
        if forecaster.due:
            forecaster.retrain()
    return forecaster


def write_logs(folder, reading_c, watts, time=None):
    time = 600 * np.arange(len(watts)) if time is None else time
    paths = [folder / f"node{node}.csv" for node in range(watts.shape[1])]
    for node, path in enumerate(paths):
        columns = {"time_s": time, "cpu_c": reading_c[:, node], "watts": watts[:, node]}
        pl.DataFrame(columns).write_csv(path)
    return paths


def test_thermal_impact_by_hand():
    neighbours = Neighbours.nearest(np.array([[0, 0, 0], [0, 0, 2], [3, 4, 0]], float))
    assert_allclose(neighbours.impact(np.array([20.0, 26, 10]))[0], [6 / 2, -10 / 5])


def test_features_hold_nothing_from_the_future_but_the_coming_load():
    reading_c, watts = history(60)
    before, _ = examples(reading_c, watts[..., None])
    reading_c[50:], watts[51:] = 0, 0
    assert_array_equal(examples(reading_c, watts[..., None])[0][:50], before[:50])


def test_the_network_is_kept_only_where_it_validates_better():
    fans_cut_in = history(800, heat=lambda watts: np.abs(watts - 100) / 5)
    assert trained(*fans_cut_in).kind == "network"
    assert trained(*fans_cut_in, network=False).kind == "ridge"
    assert trained(*history(800, noise_c=0)).kind == "ridge"
    random = np.random.default_rng(1)
    wandering_c = random.normal(0, 1, (400, 3)).cumsum(axis=0)
    assert trained(wandering_c, random.random((400, 3))).kind == "last reading"


def test_neighbours_help_where_heat_drifts_between_them():
    reading_c, watts = history(400, nodes=2)
    reading_c[1:, 1] = reading_c[:-1, 0]
    alone = followed(reading_c[:-1], watts[:-1])
    placed = followed(reading_c[:-1], watts[:-1], Forecaster(2, np.array([[0, 0, 0], [0, 0, 1]])))
    errors_c = [abs(f.predict(watts[-1]) - reading_c[-1])[1] for f in (placed, alone)]
    assert errors_c[0] < 0.2 < errors_c[1]


def test_online_it_repeats_the_last_reading_and_then_learns():
    reading_c, watts = history(300)
    assert np.isnan(Forecaster(3).predict(watts[0])).all()
    assert_array_equal(followed(reading_c[:5], watts[:5]).predict(watts[5]), reading_c[4])
    forecaster, load = followed(reading_c, watts), np.array([0.0, 100, 200])
    assert_allclose(forecaster.predict(load), (reading_c[-1] + [30, 40, 50]) / 2, atol=0.2)
    assert_allclose(forecaster.predict(load, steps=20), [30, 40, 50], atol=0.5)


def test_online_and_offline_predict_alike():
    reading_c, watts = history(800, heat=np.sqrt)
    features, change_c = examples(reading_c, watts[..., None])
    model = train(features, change_c)
    online_c = followed(reading_c[:-1], watts[:-1], Forecaster(3, model=model)).predict(watts[-1])
    assert_allclose(online_c, reading_c[-2] + model.change_c(features[-1]))


def test_retraining_follows_a_room_that_changes():
    cool_c, watts = history(200, nodes=1_000)
    hot_c, _ = history(200, nodes=1_000, heat=lambda watts: watts / 5)
    forecaster = followed(hot_c[:-1], watts[:-1], followed(cool_c, watts))
    assert np.abs(forecaster.predict(watts[-1]) - hot_c[-1]).mean() < 0.3


def test_dead_sensors_and_gaps_spoil_no_other_node():
    reading_c, watts = history(300, nodes=6)
    reading_c[:, 0] = reading_c[100:120] = reading_c[::7, 1] = np.nan
    forecaster = Forecaster(6, positions(load_site("small")))
    predicted_c = followed(reading_c[:-1], watts[:-1], forecaster).predict(watts[-1])
    assert_allclose(predicted_c, reading_c[-1], atol=0.5)


@pytest.mark.parametrize("reading_c", [25.0, np.nan])
def test_a_room_that_never_changes_is_predicted_not_to(reading_c):
    forecaster = followed(np.full((100, 2), reading_c), np.full((100, 2), 0.1))
    assert_array_equal(forecaster.predict(np.full(2, 1e6)), [reading_c] * 2)


def test_a_load_unlike_any_before_gives_a_bounded_change():
    reading_c, watts = history(200)
    predicted_c = followed(reading_c, watts).predict(np.full(3, 1e9))
    assert (
        predicted_c - reading_c[-1] <= 2 * np.abs(np.diff(reading_c, axis=0)).max() + 1e-9
    ).all()


def test_the_scored_part_is_never_trained_on(tmp_path):
    reading_c, watts = history(100)
    first = score(read_logs(write_logs(tmp_path, reading_c, watts), "cpu_c", ["watts"]))
    reading_c[70:] *= 2
    second = score(read_logs(write_logs(tmp_path, reading_c, watts), "cpu_c", ["watts"]))
    assert_array_equal(first.model.weights, second.model.weights)
    assert first.summary()["readings"] == 90


def test_rows_are_sorted_and_a_gap_is_not_scored(tmp_path):
    reading_c, watts = history(100, nodes=1)
    time = 600 * np.arange(100) + 9_000 * (np.arange(100) >= 80)
    paths = write_logs(tmp_path, reading_c[::-1], watts[::-1], time[::-1])
    summary = score(read_logs(paths, "cpu_c", ["watts"])).summary()
    changes_c = np.delete(np.diff(reading_c[69:, 0]), 10)
    assert summary["readings"] == 29
    assert summary["persistence_rmse_c"] == approx(np.sqrt(np.mean(changes_c**2)))


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (np.arange(10), "cpu_c has 10 values; it needs 20"),
        (np.arange(100) // 2, "give each host its own file"),
        (np.append(np.arange(99), 10**9), "look for a wrong date"),
    ],
)
def test_bad_logs(tmp_path, time, message):
    with pytest.raises(InputError, match=message):
        read_logs(write_logs(tmp_path, *history(len(time)), time), "cpu_c", ["watts"])


def test_one_load_option_takes_several_columns(tmp_path):
    (path,) = write_logs(tmp_path, *history(100, nodes=1))
    pl.read_csv(path).with_columns(fans=1).write_csv(path)
    summary = tiger_json("forecast", path, "--temperature", "cpu_c", "--load", "fans", "watts")
    assert summary["rmse_c"] < summary["persistence_rmse_c"] / 4


def test_a_saved_model_scores_the_same_and_serves_a_new_host(tmp_path):
    paths, model = write_logs(tmp_path, *history(600, heat=np.sqrt)), tmp_path / "model.npz"
    first = tiger_json("forecast", *paths, *COLUMNS, "--save", model, "--out", tmp_path / "out.csv")
    assert first["rmse_c"] < first["persistence_rmse_c"] / 4
    out = pl.read_csv(tmp_path / "out.csv")
    assert ((out["reading_c"] - out["predicted_c"]) ** 2).mean() == approx(first["rmse_c"] ** 2)
    new = paths[0].rename(tmp_path / "new.csv")
    again = tiger_json("forecast", paths[2], new, *COLUMNS, "--model", model)["hosts"]
    assert again[0] == approx(first["hosts"][2])
    assert again[1]["rmse_c"] < again[1]["persistence_rmse_c"] / 4


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", pickle.dumps([1])])
def test_only_a_saved_model_loads(tmp_path, content):
    (tmp_path / "model.npz").write_bytes(content)
    with pytest.raises(InputError, match="is not a model"):
        Saved.load(tmp_path / "model.npz")


def test_a_site_gives_positions_to_logs_named_after_its_hosts(tmp_path):
    reading_c, watts = history(200, nodes=2)
    reading_c[1:, 1] = reading_c[:-1, 0]
    paths = write_logs(tmp_path, reading_c, watts)
    table = tiger("forecast", *paths, *COLUMNS, "--site", "small").stdout
    assert float(table.splitlines()[3].split()[2]) < 0.2
    stranger = paths[1].rename(tmp_path / "nod1.csv")
    assert "did you mean 'node1'" in tiger_error("forecast", stranger, *COLUMNS, "--site", "small")


def test_it_halves_the_error_of_the_last_reading_on_real_hosts():
    paths = sorted(shared("data/node-thermal").glob("*.csv.gz"))
    logs = read_logs(paths, "CPU1_Temperature", ["CPU_Load", "Power"])
    summary = score(logs).summary()
    assert summary["rmse_c"] <= summary["persistence_rmse_c"] / 2
    assert summary["rmse_c"] < score(logs, network=False).summary()["rmse_c"]


def test_a_grafana_export_with_units_reads_as_bare_numbers(tmp_path):
    cells = ["39.8 °C,781 W", "45.0 °C,1.21 kW", "122 °F,1 kW"] * 8
    rows = [f"{1_748_736_000_000 + 600_000 * at},{row}" for at, row in enumerate(cells)]
    (tmp_path / "a.csv").write_text("\n".join(['"Time","CPU","Power"', *rows]))
    logs = read_logs([tmp_path / "a.csv"], "CPU", ["Power"])
    assert logs.reading_c[:, 0].tolist() == [39.8, 45, 50] * 8
    assert logs.load[:, 0, 0].tolist() == [781, 1_210, 1_000] * 8


def test_a_model_is_the_same_on_any_number_of_cores():
    features = np.random.default_rng(0).normal(size=(2_000, 2, 25))
    change_c, weights = features[..., 0] + features[..., 1], []
    for threads in (1, 2):
        with threadpool_limits(threads):
            weights.append(train(features[..., 1:], change_c, network=False).weights)
    assert_array_equal(*weights)
