import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tiger
import workloads
from tiger.tables.site import load_site


def test_every_public_name_imports():
    assert all(getattr(workloads, name) is not None for name in dir(workloads))
    assert not hasattr(workloads, "absent")


def test_importing_the_package_loads_no_heavy_library():
    check = "import sys, workloads; sys.exit(bool({'numpy', 'polars', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_simulation_whose_kernels_are_compiled_imports_no_compiler():
    run = "import sys, workloads as w; w.simulate('small', w.Zipf(50, duration_s='1h').trace())"
    subprocess.run([sys.executable, "-c", run], check=True)
    check = f"{run}; sys.exit(bool({{'numba', 'scipy'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_function_a_presets_name_a_trace_and_text_durations_work_everywhere():
    def piled(problem):
        volume = problem.site.spec.placement.options.get("volume", 0)
        return tiger.Plan(np.tile([volume, 23], (len(problem.files), 1)), steer_reads=True)

    trace = workloads.Zipf(files=50, duration_s="1h", mean_size_bytes="1kB").trace()
    result = workloads.simulate("small", trace, piled)
    assert (result.policy, np.flatnonzero(result.utilization).tolist()) == ("piled", [0])
    assert tiger.plan("small", trace, piled).policy == "piled"
    experiment = workloads.Experiment(
        policies=["random", piled],
        seeds=1,
        set={"site": "small", "trace": trace},
        vary={"placement.options.volume": [0, 23]},
    )
    with pytest.raises(tiger.InputError, match="piled: file 0 has two copies"):
        workloads.run_sweep([experiment])
    experiment.vary["placement.options.volume"] = [0]
    means = workloads.run_sweep([experiment]).means()
    assert means["policy"].to_list() == ["random", "piled"]
    assert means["disk_energy_j"][1] == result.disk_energy_j


def test_a_policys_seed_does_not_give_away_the_traces_popularity():
    def guess(problem):
        guesses.append(np.random.default_rng(problem.seed).permutation(len(problem.files)))
        return tiger.Plan(np.tile([0, 23], (len(problem.files), 1)))

    guesses, zipf = [], workloads.Zipf(files=1000, duration_s=60, mean_size_bytes=1, seed=3)
    tiger.plan("small", zipf, guess, seed=3)
    workloads.simulate("small", zipf.trace(), guess, workloads.Options(seed=3))
    truth = np.random.default_rng([3, 0]).permutation(1000)
    assert guesses and all((truth == one).mean() < 0.05 for one in guesses)


def test_rooms_that_differ_only_in_their_matrix_share_no_result():
    site, zipf = load_site("small"), workloads.Zipf(50, duration_s="1h")
    worse, trace = replace(site, given_rise_c_per_w=3 * site.rise_c_per_w), zipf.trace()
    first = workloads.simulate(site, trace, "random")
    second, alone = (workloads.simulate(worse, each, "random") for each in (trace, zipf.trace()))
    assert second.cooling_energy_j == alone.cooling_energy_j > first.cooling_energy_j
