"""The simulator against models that share no code with it."""

import runpy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import simpy

from tests.support import shared
from tests.workloads.simulator.rooms import IN_TURN, MB, poisson_reads, shelf
from tiger.placement.problem import Conditions, Files, Problem
from tiger.policies import load_policy
from tiger.tables.site import load_site
from workloads.simulator.options import Options
from workloads.simulator.run import simulate


class SimPyDisk:
    """The disk of `shelf` as a process with an explicit idle timer."""

    def __init__(self, env, starts_per_day):
        self.env, self.queue, self.starts_per_day = env, simpy.Store(env), starts_per_day
        self.starts, self.responses_s, self.spells = Counter(), [], []
        env.process(self.run())

    def draw(self, watts, event):
        self.spells.append((self.env.now, watts))
        return event

    def run(self):
        env = self.env
        while True:
            arrival = self.queue.get()
            yield self.draw(5, arrival | env.timeout(60))
            if not arrival.triggered and self.starts[env.now // 86_400] >= self.starts_per_day:
                yield arrival | env.timeout(86_400 - env.now % 86_400)
            if not arrival.triggered:
                yield self.draw(12 / 4, env.timeout(4))
                yield self.draw(1, arrival)
                self.starts[env.now // 86_400] += 1
                yield self.draw(200 / 10, env.timeout(10))
            arrived_s, work_s = arrival.value
            yield self.draw(10, env.timeout(work_s))
            self.responses_s.append(env.now - arrived_s)

    def joules(self, end_s):
        began_s, watts = np.array(self.spells).T
        return np.diff(np.minimum(began_s, end_s), append=end_s) @ watts


@pytest.mark.parametrize("starts_per_day", [27, 10_000])
def test_a_simpy_model_gives_the_same_energy_starts_and_response_times(starts_per_day):
    size_bytes = np.random.default_rng(1).integers(MB, 6 * MB, 16)
    trace = poisson_reads(size_bytes, np.geomspace(0.0002, 0.02, 16), 2 * 86_400)
    env = simpy.Environment()
    disks = [SimPyDisk(env, starts_per_day) for _ in range(4)]

    def arrivals(requests):
        for time_s, _, file, size in zip(*requests, strict=True):
            yield env.timeout(time_s - env.now)
            disks[file % 4].queue.put((time_s, size / MB))

    env.process(arrivals(next(trace.batches())))
    env.run(trace.end_s + 50)
    responses_s = np.concatenate([disk.responses_s for disk in disks])

    result = simulate(shelf(4, power__starts_per_day=starts_per_day), trace, IN_TURN)
    assert result.starts.tolist() == [disk.starts.total() for disk in disks]
    assert result.mean_response_s == pytest.approx(responses_s.mean())
    assert result.response_s(0.99) == pytest.approx(np.quantile(responses_s, 0.99), rel=0.01)
    metered_j = (result.series.it_w - 120) @ result.series.length_s
    assert metered_j == pytest.approx(sum(disk.joules(trace.end_s) for disk in disks))


@pytest.mark.parametrize(
    ("policy", "load", "hours", "changes"),
    [
        ("sortpart", 0.3, 24, {}),
        ("tiger", 0.4, 24, {}),
        ("min-energy", 0.3, 24, {"enclosure_off": True}),
        ("sortpart", 0.003, 300, {"starts_per_day": 10_000}),
    ],
)
def test_the_referees_closed_form_agrees_within_2_percent(policy, load, hours, changes):
    referee, path = runpy.run_path(shared("tools/referee.py")), shared("sites/paper.toml")
    room = referee["Site"](path)
    room.toml["power"] |= changes
    size_bytes, rate = referee["zipf_files"](room, load, 23_000, 0.8, 0)
    site = load_site(path, {f"power.{key}": value for key, value in changes.items()})
    files = Files(size_bytes.astype(np.int64), rate)
    plan = load_policy(policy, site)(Problem(site, files, Conditions.empty(site), 1))
    expected = referee["score"](room, size_bytes, rate, plan.volumes[:, 0])

    # Whole days: a busy disk spends its starts early each day, where the referee's never sleeps.
    trace = replace(poisson_reads(files.size_bytes, rate, hours * 3_600), hint_per_s=rate)
    result = simulate(site, trace, policy, Options(replan=False))
    found = {
        "it_w": result.it_energy_j / result.span_s,
        "cooling_w": result.cooling_energy_j / result.span_s,
        "mean_response_s": result.mean_response_s,
    }
    assert found == pytest.approx({key: expected[key] for key in found}, rel=0.02)
    assert result.cold_read_share == pytest.approx(expected["cold_read_share"], abs=0.01)
