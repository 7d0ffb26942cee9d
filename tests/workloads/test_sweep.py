import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.browser import open_page
from tests.support import tiger, tiger_error, tiger_json
from tiger.errors import FullError, InputError
from tiger.tables.site import load_site
from workloads.simulator.options import Options
from workloads.simulator.run import simulate
from workloads.sweep.report import write_sweep_report
from workloads.sweep.results import interval, run_sweep
from workloads.sweep.runs import runs_at
from workloads.sweep.spec import SHIPPED, Experiment, read_sweep
from workloads.traces.zipf import Zipf

SMALL = {"site": "small", "zipf.files": 100, "zipf.duration_s": "2h", "zipf.rate_per_s": 0.05}
SWEEP = """
policies = ["random", "mine.py"]
seeds = 3
set = { site = "small", zipf = { files = 100, duration_s = "2h", rate_per_s = 0.05 } }
vary.power.idle_timeout_s = [30, "10m"]
"""
POLICY = """
import contextlib, os, signal
from tiger.placement.paper import sortpart

def policy(problem):
    with contextlib.suppress(KeyError, FileExistsError):
        os.mkdir(os.environ["FIRST_TO_MAKE_THIS_DIES"])
        os.kill(os.getpid(), signal.SIGKILL)
    return sortpart(problem)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "grid").mkdir()
    (folder / "grid/sweep.toml").write_text(SWEEP)
    (folder / "grid/mine.py").write_text(POLICY)
    return folder


def written(folder, *options, **env):
    names = {"--out": "means.parquet", "--runs-out": "runs.csv", "--report": "page.html"}
    outputs = [word for pair in names.items() for word in pair]
    done = tiger("sweep", "grid/sweep.toml", *outputs, *options, cwd=folder, env=os.environ | env)
    return [done.stdout, *((folder / name).read_bytes() for name in names.values())]


@pytest.fixture(scope="module")
def alone(folder):
    return written(folder, "--workers", 1, PYTHONHASHSEED="1")


def test_any_worker_count_gives_the_same_bytes(folder, alone):
    assert written(folder, "--workers", 3, PYTHONHASHSEED="2") == alone


def test_dask_gives_the_same_bytes_and_survives_the_loss_of_a_worker(folder, alone, tmp_path):
    from distributed import Client, LocalCluster

    def start_worker(**env):
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        worker = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=os.environ | env))
        stack.callback(worker.kill)
        return worker

    with ExitStack() as stack:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        cluster = stack.enter_context(LocalCluster(n_workers=0, **loopback))
        workers = [start_worker(FIRST_TO_MAKE_THIS_DIES=str(tmp_path / "doom")) for _ in range(2)]
        stack.enter_context(Client(cluster)).wait_for_workers(2, timeout=120)
        assert written(folder, "--scheduler", cluster.scheduler_address) == alone
        assert {worker.poll() for worker in workers} == {-signal.SIGKILL, None}


def test_a_malformed_scheduler_address_is_refused():
    with pytest.raises(InputError, match="not the address of a Dask scheduler"):
        run_sweep([Experiment(set=SMALL)], scheduler="tpc://127.0.0.1:0")


def test_the_loss_of_a_local_worker_is_explained(folder, tmp_path):
    env = os.environ | {"FIRST_TO_MAKE_THIS_DIES": str(tmp_path / "doom")}
    options = {"cwd": folder, "env": env}
    assert "a worker died" in tiger_error("sweep", "grid/sweep.toml", "--workers=2", **options)


def test_the_interval_is_students():
    values = [3.0, 4.5, 4.0, 9.0]
    mean, half = interval(values)
    expected = stats.t.interval(0.95, 3, np.mean(values), stats.sem(values))
    assert (mean - half, mean + half) == pytest.approx(expected)
    assert interval([0.1] * 3)[1] == 0 and np.isnan(interval([1.0])[1])


def test_each_run_is_the_simulation_of_its_settings_and_seed():
    vary = {"power.idle_timeout_s": [30, 600], "warmup_s": [0, 600]}
    result = run_sweep([Experiment(set=SMALL, vary=vary, seeds=2)], workers=1)
    site = load_site("small", {"power.idle_timeout_s": 30})
    trace = Zipf(files=100, duration_s=7_200, rate_per_s=0.05, seed=1).trace()
    ours, base = (
        simulate(site, trace, name, Options(seed=1, warmup_s=600)).disk_energy_j
        for name in ("min-energy", "random")
    )
    where = {"power.idle_timeout_s": 30, "warmup_s": 600, "policy": "min-energy"}
    runs, (mean,) = result.runs().filter(**where), result.means().filter(**where).to_dicts()
    assert result.runs().height == 16
    assert runs.select("seed", "disk_energy_j", "disk_saved").row(1) == pytest.approx(
        (1, ours, 1 - ours / base)
    )
    assert (mean["disk_saved"], mean["disk_saved_ci"]) == interval(runs["disk_saved"].to_list())


async def test_a_point_with_no_room_is_reported_and_the_rest_are_kept(tmp_path):
    vary = {"zipf.mean_size_bytes": ["1MB", "1TB"]}
    result = run_sweep([Experiment(name="<img src=x>", set=SMALL, vary=vary, seeds=2)], workers=1)
    assert result.means()["seeds"].to_list() == [2, 2, 0, 0]
    assert result.runs()["fault"].is_null().to_list() == [True] * 4 + [False] * 4
    write_sweep_report(result, tmp_path / "page.html")
    async with open_page((tmp_path / "page.html").as_uri()) as page:
        assert await page.get_by_text("only 0 of 2 runs finished").count() == 2
        trade_off = page.locator(".card", has_text="Energy against response time")
        assert await trade_off.locator(".scatterlayer .point").count() == 2
    with pytest.raises(FullError, match="every run failed"):
        run_sweep([Experiment(set=SMALL | {"zipf.mean_size_bytes": "1TB"})], workers=1)


def test_options_alone_sweep_a_recorded_trace(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("time_s,op,name,size_bytes\n0,write,a,9\n5000,read,a,9\n")
    options = ["--set=site=small", f"--set=trace={trace}", "--vary=sleep=never, timer"]
    never, timer = tiger_json("sweep", *options, "--policy=random", "--workers=1")["results"]
    assert (never["requests"], never["cold_read_share"], timer["cold_read_share"]) == (2, 0, 1)


def test_a_changed_trace_is_read_again(tmp_path):
    trace = tmp_path / "trace.csv"
    experiment = Experiment(set={"site": "small", "trace": trace}, seeds=1, policies=["random"])
    for count in (2, 3):
        table = {"time_s": range(count), "op": "read", "name": "a", "size_bytes": 9}
        pl.DataFrame(table).write_csv(trace)
        assert run_sweep([experiment], workers=1).means()["requests"].item() == count


def test_an_option_replaces_what_the_file_varies_or_fixes():
    given = Experiment(set={"a": 1, "b": 2}, vary={"c": [3, 4]}, seeds=9)
    changed = given.changed(Experiment(set={"c": 5}, vary={"a": [6]}))
    assert (changed.set, changed.vary, changed.seeds) == ({"b": 2, "c": 5}, {"a": [6]}, 9)
    two_axes = Experiment(vary={"x": [1], "panel": [2]})
    assert list(two_axes.changed(Experiment(vary={"x": [3]})).vary) == ["x", "panel"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("polices = []", "did you mean 'policies'"),
        ("policies = ['tigre']", "did you mean 'tiger'"),
        ("set.warmup = '1h'", "did you mean 'warmup_s'"),
        ("set.idle_timeout_s = 1", "did you mean 'power.idle_timeout_s'"),
        ("set.zipf.skw = 1", "did you mean 'skew'"),
        ("set.zipf.files = 'many'", "files: should be"),
        ("vary.power.idle_timeout_s = [60, 'soon']", "'soon' is not a duration"),
        ("vary.sleep = []", "one or more values"),
        ("vary.sleep = 'never'", "vary.sleep: should be a valid list"),
        ("vary.seed = [1, 2]", "give the number of seeds"),
        ("set.trace = 't.csv'\nset.zipf.skew = 1", "not both"),
        ("seeds = 1_000_000", "at most 100,000 runs"),
        ("[[experiment]]\n[[experiment]]", "a name of its own"),
        ("[experiment]", r"\[\[experiment\]\]"),
        ("seeds = ", "line 2"),
    ],
)
def test_bad_sweeps_are_refused_before_any_run(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(f"set.site = 'small'\n{text}\n")
    with pytest.raises(InputError, match=message):
        run_sweep(tmp_path / "s.toml", progress=pytest.fail)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_every_point_of_a_shipped_sweep_is_valid(path):
    for experiment in read_sweep(path.stem):
        for point in experiment.points():
            assert next(runs_at(experiment, point)).site.spec.node_count


def test_the_papers_sweep_ranks_the_policies_as_the_docs_say():
    short = Experiment(set={"zipf.utilization": 0.3, "zipf.duration_s": "1h"}, seeds=1)
    means = run_sweep([read_sweep("paper")[0].changed(short)], workers=1).means()
    saved = dict(means.select("policy", "cooling_saved").rows())
    assert 0 < saved["tiger"] == saved["hybrid-tiger"] < 0.04
    assert saved["min-energy"] > saved["tiger"] > saved["coolest-inlet"]
