"""Times the placement policies, and `tiger plan` beside Ceph's `crushtool` if it is installed."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from _measure import run, run_tiger, table, timed

from tiger import Conditions, Files, Problem, Site, load_site
from tiger.policies import BUILT_IN, load_policy

PAPER_POLICIES = ("sortpart", "coolest-inlet", "tiger", "hybrid-tiger")
LARGE_ROOM = {"room.rows": 10, "room.racks_per_row": 20, "nodes.0.count": 1000}
Row = tuple[str, str, str]


def best_s(action: Callable[[], object], repeats: int) -> float:
    return min(timed(action)[0] for _ in range(repeats))


def zipf_files(site: Site, count: int, fill: float, utilization: float) -> Files:
    """Popular files are small. `fill` is the share of the space that all their copies take."""
    rng, volumes = np.random.default_rng(0), site.volumes
    rank = rng.permutation(count) + 1.0
    size, rate = rank**0.8 * rng.lognormal(0, 0.3, count), rank**-0.8
    size *= fill * volumes.capacity_bytes.sum(dtype=float) / site.spec.copies / size.sum()
    service_s = volumes["access_s"].mean() + size / volumes["transfer_bytes_s"].mean()
    return Files(size.astype(np.int64), rate * utilization * len(volumes) / (rate @ service_s))


def policy_s(name: str, site: Site, files: Files, repeats: int, batch: bool = False) -> float:
    policy, conditions = load_policy(name, site), Conditions.empty(site)
    problem = Problem(site, files, conditions, site.spec.copies, batch=batch)
    if batch:
        opened = policy(problem)
        state = vars(conditions) | {"open": opened.open, "keep_awake": opened.keep_awake}
        problem = Problem(site, files, Conditions(**state), site.spec.copies, batch=True)
    return best_s(partial(policy, problem), repeats)


def paper_policies() -> Iterator[Row]:
    site = load_site("paper")
    few, many = zipf_files(site, 23_000, 0.03, 0.5), zipf_files(site, 10_000_000, 0.2, 0.5)
    sort_s = best_s(partial(np.argsort, many.size_bytes), 2)
    for name in PAPER_POLICIES:
        yield f"{name}, 23,000 files", f"{policy_s(name, site, few, 30) * 1e3:.2f} ms", "3 ms"
        took_s = policy_s(name, site, many, 2)
        yield f"{name}, 10 million", f"{took_s:.2f} s, {took_s / sort_s:.2f} argsorts", "3 argsorts"


def batches() -> Iterator[Row]:
    site = load_site("archive")
    for name in BUILT_IN:
        sizes = (Files(np.full(count, 10**6), np.full(count, 1e-4)) for count in (1, 1000))
        times_us = (f"{policy_s(name, site, files, 50, batch=True) * 1e6:.0f}" for files in sizes)
        yield f"{name}, a batch of 1 and of 1,000", " and ".join(times_us) + " µs", ""


def command(
    folder: Path, count: int, settings: dict[str, int]
) -> Callable[[], tuple[float, float]]:
    """`tiger plan` on the archive preset, 70% full, from one CSV file to another."""
    files = zipf_files(load_site("archive", settings), count, 0.7, 0.02)
    frame = pl.DataFrame({"size_bytes": files.size_bytes, "rate_per_s": files.rate_per_s})
    frame.with_columns(name=pl.format("f{}", pl.row_index())).write_csv(folder / "files.csv")
    sets = [f"--set={key}={value}" for key, value in settings.items()]
    plan = "plan", "archive", folder / "files.csv", "--out", folder / "plan.csv"
    return partial(run_tiger, *plan, "--policy", "min-energy", *sets)


def commands(folder: Path) -> Iterator[Row]:
    plan = command(folder, 1_000_000, {})
    ours_s, _ = min(plan() for _ in range(3))
    yield "`tiger plan`, 1 million files x 3", f"{ours_s:.2f} s", ""
    if shutil.which("crushtool"):
        layers = "host", "straw2", 24, "root", "straw2", 0
        run("crushtool", "-o", folder / "map", "--build", "--num_osds", 1200, *layers)
        test = "--test", "--rule", 0, "--num-rep", 3, "--min-x", 0, "--max-x", 999_999
        crush_s, _ = run("crushtool", "-i", folder / "map", *test)
        yield "`crushtool`, the same", f"{crush_s:.2f} s, {crush_s / ours_s:.1f} x ours", "4 x"
    took_s, peak_mib = command(folder, 10_000_000, LARGE_ROOM)()
    label = "`tiger plan`, 10 million files x 3 on 1,000 nodes"
    yield label, f"{took_s:.1f} s, {peak_mib / 1024:.2f} GiB", "30 s, 4 GiB"


def main() -> None:
    with TemporaryDirectory() as folder:
        rows = chain(commands(Path(folder)), paper_policies(), batches())
        table(["Case", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
