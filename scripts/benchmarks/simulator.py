"""The simulator's speed against SimPy, its time for an archive's week, and its memory.

python scripts/benchmarks/simulator.py [SITE TRACE FILES] [--policy P...] [--against TIGER]

With --against, it times only the README's quick start and the week, in turn with another
installation's `tiger` command. A first run of each, which compiles, is not counted.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import simpy
from _measure import run, run_tiger, table, timed

from tiger.placement.problem import Plan, Problem
from tiger.tables.site import load_site
from tiger.tables.table import write_table
from tiger.units import DAY_S
from workloads.simulator.options import Options
from workloads.simulator.run import simulate
from workloads.traces.trace import READ, Trace
from workloads.traces.zipf import Zipf

Row = tuple[str, ...]

DISKS, RATE_PER_S, IDLE_S, SPIN_UP_S = 1_200, 0.05, 30.0, 6.0
ACCESS_S, BYTES_S = 0.005, 55e6
ROUNDS = 5
QUICK_TRACE = "zipf --count 20000 --duration 2d --rate 1 --mean-size 1GB"
ARCHIVE_WEEK = Zipf(
    files=2_000_000,
    duration_s=7 * DAY_S,
    rate_per_s=5.05,
    skew=0.9,
    size_skew=0.4,
    mean_size_bytes=2_520_000_000,
    write_share=0.01,
    daily_swing=0.5,
    shift_period_s=DAY_S,
    shift_share=0.05,
)


def policy(problem: Problem) -> Plan:
    """The fixed layout: file n is on disk n."""
    return Plan(np.arange(len(problem.files))[:, None])


def poisson_trace(count: int) -> Trace:
    rng = np.random.default_rng(0)
    time_s = rng.exponential(1 / (DISKS * RATE_PER_S), count).cumsum()
    size_bytes = rng.integers(0.01 * BYTES_S, size=count)
    listed = np.full(DISKS, size_bytes.max())
    file = rng.integers(DISKS, size=count)
    return Trace.from_arrays(time_s, READ, file, size_bytes, file_size_bytes=listed)


def with_simpy(trace: Trace) -> tuple[float, int]:
    """No timers: each disk works out at an arrival whether it had gone to sleep."""
    env, waited_s, starts = simpy.Environment(), 0.0, 0
    queues = [simpy.Store(env) for _ in range(DISKS)]

    def disk(queue: simpy.Store) -> Iterator[simpy.Event]:
        nonlocal waited_s, starts
        while True:
            free_s = env.now
            arrived_s, work_s = yield queue.get()
            asleep = env.now - free_s > IDLE_S
            yield env.timeout(work_s + asleep * SPIN_UP_S)
            waited_s += env.now - arrived_s
            starts += asleep

    def arrivals() -> Iterator[simpy.Event]:
        for batch in trace.batches():
            for time_s, _, file, size in zip(*(column.tolist() for column in batch), strict=True):
                yield env.timeout(time_s - env.now)
                queues[file].put((time_s, ACCESS_S + size / BYTES_S))

    for process in (arrivals(), *map(disk, queues)):
        env.process(process)
    env.run()
    return waited_s / trace.requests, starts


def with_tiger(trace: Trace) -> tuple[float, int]:
    disk = {"access_s": ACCESS_S, "spin_up_s": SPIN_UP_S, "spin_down_s": 0}
    changes = {f"disks.15k.{key}": value for key, value in disk.items()}
    changes |= {"power.idle_timeout_s": IDLE_S, "power.starts_per_day": 10**6}
    site = load_site("paper", changes | {"store.scrub_period_s": "9999w"})
    result = simulate(site, trace, __file__, Options(replan=False, yardstick=False))
    return result.mean_response_s, int(result.starts.sum())


def speed() -> Iterator[Row]:
    short, long, simpy_per_s = poisson_trace(300_000), poisson_trace(10_000_000), 0.0
    with_tiger(short)
    cases = ("SimPy", with_simpy, short), ("TIGER", with_tiger, short), ("TIGER", with_tiger, long)
    for name, model, trace in cases:
        seconds, (response_s, starts) = min(timed(model, trace) for _ in range(3))
        per_s = trace.requests / seconds
        simpy_per_s = simpy_per_s or per_s
        rates = f"{per_s:,.0f}", f"{per_s / simpy_per_s:.0f}x"
        yield name, f"{trace.requests:,}", *rates, f"{response_s:.4f}", f"{starts:,}"


def command(*arguments: object) -> Row:
    seconds, peak_mib = run_tiger("simulate", *arguments)
    return f"{seconds:.1f}", f"{peak_mib:,.0f}"


def week_arguments(inputs: list[str], folder: Path) -> list[object]:
    site, trace, files = inputs or ("archive", folder / "week.csv", folder / "files.csv")
    if not inputs:
        write_table(trace, ARCHIVE_WEEK.trace().frames())
        write_table(files, ARCHIVE_WEEK.files_table().drop("rate_per_s"))
    return [site, trace, "--files", files, "--warmup", "1d", "--policy"]


def week(inputs: list[str], policies: list[str], folder: Path) -> Iterator[Row]:
    arguments = week_arguments(inputs, folder)
    for name in policies:
        yield name, *command(*arguments, name)


def side_by_side(other: str, inputs: list[str], folder: Path) -> Iterator[Row]:
    programs, trace = (Path(sys.executable).with_name("tiger"), other), folder / "trace.csv"
    run_tiger("trace", *QUICK_TRACE.split(), "--out", trace)
    quick = ["archive", trace, "--warmup", "1d", "--report", folder / "report.html", "--policy"]
    cases = {
        "The README's quick start": [*quick, "random", "min-energy"],
        "An archive's week": [*week_arguments(inputs, folder), "min-energy"],
    }
    for name, arguments in cases.items():
        rounds = [[run(p, "simulate", *arguments)[0] for p in programs] for _ in range(1 + ROUNDS)]
        ours_s, theirs_s = np.array(rounds[1:]).T
        ratios = theirs_s / ours_s
        medians = (f"{np.median(values):.2f}" for values in (ours_s, theirs_s, ratios))
        yield name, *medians, f"{ratios.min():.2f} to {ratios.max():.2f}"


def memory(folder: Path) -> Iterator[Row]:
    for days in (1, 10):
        trace = Zipf(duration_s=days * DAY_S, rate_per_s=15).trace()
        write_table(folder / "long.csv", trace.frames())
        cells = command("archive", folder / "long.csv", "--policy", "random")
        yield f"{trace.requests:,}", *cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="SITE TRACE FILES")
    parser.add_argument("--policy", nargs="+", default=["random", "min-energy"])
    parser.add_argument("--against", metavar="TIGER")
    args = parser.parse_args()
    if args.against:
        with tempfile.TemporaryDirectory() as folder:
            header = ["`tiger simulate`", "Seconds", "The other's", "Times as fast", "Range"]
            table(header, side_by_side(args.against, args.inputs, Path(folder)))
        return
    rates = "Requests a second", "Against SimPy"
    table(["Model", "Requests", *rates, "Mean response, s", "Starts"], speed())
    with tempfile.TemporaryDirectory() as folder:
        rows, costs = week(args.inputs, args.policy, Path(folder)), ("Seconds", "Peak MiB")
        table(["`tiger simulate`, an archive's week", *costs], rows)
        table(["`tiger simulate`, requests in a CSV", *costs], memory(Path(folder)))


if __name__ == "__main__":
    main()
