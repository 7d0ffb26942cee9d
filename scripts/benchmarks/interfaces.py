"""Times the commands and the public Python calls at a usual size and at ten times it.

Each runs in a process of its own, after one small run that fills the caches. Commands are timed
whole, and calls after their set-up. Give words to run only the rows that contain one.
"""

import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

# {n} is the row's size.
OFFLINE = [
    ("--help", 0, ""),
    ("trace zipf --count 10000 --duration {n} --out t{n}.csv", 300_000, "requests"),
    ("trace stats t{n}.csv", 300_000, "requests"),
    ("trace convert t{n}.csv --out t{n}.parquet", 300_000, "requests"),
    ("simulate archive t{n}.csv --policy random min-energy --report r.html", 300_000, "requests"),
    ("trace zipf --count {n} --duration 1m --out t.csv --files-out f{n}.csv", 100_000, "files"),
    ("plan archive f{n}.csv --out plan.csv", 100_000, "files"),
    ("sweep --set site=small --set zipf.rate_per_s=0.1 --seeds {n}", 4, "seeds"),
    ("jobs compute jobs{scale}.swf --policy fcfs --policy min-energy", 10_000, "jobs"),
    ("size --budget 94000 --space 84 --deadline 1d --tasks {n}", 200, "tasks"),
    ("cooling pod --weather weather{scale}.csv", 876, "hours"),
    ("calibrate paper room{scale}.csv --supply-c 15", 2_000, "readings"),
    ("forecast host{scale}.csv --temperature cpu_c --load watts", 2_000, "readings"),
    ("trace archive --count {n} --stored {n}GB --out a.csv --files-out af.csv", 100_000, "files"),
    ("trace stats audit{scale}.log --files listing{scale}.txt", 30_000, "files"),
    ("estimate audit{scale}.log --files listing{scale}.txt --report r.html", 30_000, "files"),
    ("profile pod runs{scale}.csv nodes{scale}.csv", 30_000, "readings"),
    ("sensor file --file reading.txt --stale 1d", 0, ""),
    ("disks --root empty", 0, ""),
]
LIVE = [
    ("put large{scale} large{scale}", 100, "MB"),
    ("get large{scale} copy", 100, "MB"),
    ("put -r tree{scale} tree{scale}", 1_000, "files"),
    ("get -r tree{scale} out{scale}", 1_000, "files"),
    ("ls tree{scale}/", 1_000, "files"),
    ("migrate --dry-run", 1_000, "files"),
    ("fsck", 1_000, "files"),
    ("backup backup.db", 1_000, "files"),
    ("drain 0", 1_000, "files"),
    ("extract cluster/nodes/4/volumes/0 rescued{scale}", 1_000, "files"),
    ("rm -r tree{scale} large{scale}", 1_000, "files"),
    ("replay replay{scale}.csv", 1_000, "requests"),
    *((command, 0, "") for command in ("status", "policy", "keys list", "quota", "wake")),
    *((command, 0, "") for command in ("savings", "node list", "volume list")),
]
SETUP = """
import numpy as np, tiger, workloads as w
site, rng, files = tiger.load_site("archive"), np.random.default_rng(7), dict()
"""
TRACE = "trace = w.Zipf(files=10_000, duration_s={n}).trace()"
RUNS = TRACE + "; runs = dict(a=w.simulate(site, trace))"
FILES = "files = dict(size_bytes=rng.integers(1, 10**9, {n}), rate_per_s=rng.random({n}) / {n})"
NAMES = "client = tiger.Client(); files = dict.fromkeys(map(str, range({n})), bytes(4096))"
CALLS = [
    ("tiger.load_site('archive')", "", 0, ""),
    ("tiger.cool(site, watts)", "watts = rng.uniform(100, 300, ({n}, 50))", 10_000, "loads"),
    ("tiger.plan(site, files)", FILES, 100_000, "files"),
    ("w.Zipf(files=10_000, duration_s={n}).trace()", "", 300_000, "requests"),
    ("w.read_trace('t{n}.csv')", "", 300_000, "requests"),
    ("w.Archive(files={n}).trace()", "", 100_000, "files"),
    ("w.write_report(site, runs, 'r.html')", RUNS, 300_000, "requests"),
    ("w.trace_stats(trace)", TRACE, 300_000, "requests"),
    ("w.simulate(site, trace)", TRACE, 300_000, "requests"),
    (
        "w.simulate_jobs(tiger.load_site('compute'), w.read_job_log('jobs{scale}.swf'), 'tash')",
        "",
        10_000,
        "jobs",
    ),
    ("w.size_fleet(w.read_machines(), w.read_profiles(), {n}, budget=94000)", "", 200, "tasks"),
    ("w.run_year(site, w.read_weather('weather{scale}.csv'), site.peak_node_w)", "", 876, "hours"),
]
LIVE_CALLS = [
    ("client.put_many(files)", NAMES, 10_000, "files"),
    ("client.get_many(files)", NAMES, 10_000, "files"),
    ("[client.get(name) for name in files]", NAMES, 300, "files"),
    ("[client.put(name, b'x') for name in files]", NAMES, 300, "files"),
    ("list(client.ls())", NAMES, 10_000, "files"),
    ("client.delete_many(files)", NAMES, 10_000, "files"),
]
TIMED = """
import re, time
for package, name in re.findall(r"\\b(tiger|w)\\.(\\w+)", {0!r}):
    getattr(globals()[package], name)
began_s = time.perf_counter()
{0}
print(time.perf_counter() - began_s)
"""


def write(path: str, header: str, rows: Iterator[tuple], separator: str = ",") -> None:
    with Path(path).open("w") as file:
        file.write(header + "\n")
        file.writelines(separator.join(map(str, row)) + "\n" for row in rows)


def make_inputs(scale: int) -> None:
    rng = random.Random(scale)
    jobs = (
        (n, 30 * n, 0, rng.randrange(60, 3000), cores, -1, -1, cores, *[-1] * 10)
        for n in range(10_000 * scale)
        for cores in [rng.choice([1, 4, 20, 40])]
    )
    write(f"jobs{scale}.swf", "; Version: 2.2", jobs, " ")
    hours = (time.strftime("%F %R", time.gmtime(3600 * n)) for n in range(876 * scale))
    write(f"weather{scale}.csv", "time,wet_bulb_c", ((hour, rng.randrange(24)) for hour in hours))
    watts = ((n, node, rng.randrange(60, 1030)) for n in range(2000 * scale) for node in range(50))
    room = (
        (600 * n, node, w, round(15 + w / 1000 + rng.gauss(0, 0.01), 3)) for n, node, w in watts
    )
    write(f"room{scale}.csv", "time_s,node,power_w,inlet_c", room)
    host = (
        (600 * n, w, 30 + w / 10 + rng.random())
        for n in range(2000 * scale)
        for w in [rng.randrange(300)]
    )
    write(f"host{scale}.csv", "time_s,watts,cpu_c", host)
    reads = ((n / 1e6, "read", f"r{rng.randrange(500)}", 4096) for n in range(1000 * scale))
    write(f"replay{scale}.csv", "time_s,op,name,size_bytes", reads)
    with Path(f"large{scale}").open("wb") as file:
        file.writelines(rng.randbytes(10**6) for _ in range(100 * scale))
    Path(f"tree{scale}").mkdir()
    for n in range(1000 * scale):
        Path(f"tree{scale}/{n}").write_bytes(rng.randbytes(rng.randrange(8192)))


def make_logs(scale: int) -> None:
    """Another store's listing and audit log, and a compute node's runs and readings."""
    rng, count, began_s = random.Random(scale), 30_000 * scale, 1_700_000_000
    files = [
        (rng.randrange(10**9), began_s - rng.randrange(10**8), f"b/{n // 100}/{n}")
        for n in range(count)
    ]
    Path(f"listing{scale}.txt").write_text("".join("{} {} {}\n".format(*file) for file in files))
    with Path(f"audit{scale}.log").open("w") as log:
        for n in range(count):
            size_bytes, _, name = rng.choice(files)
            api = {"name": "GetObject", "bucket": "b", "object": name[2:], "tx": size_bytes}
            at = time.strftime("%FT%TZ", time.gmtime(began_s + 20 * n // scale))
            print(json.dumps({"time": at, "api": api}), file=log)
    cores = [rng.randrange(1, 9) for _ in range(count // 30)]
    runs = (("solve", "node0", 1800 * n, 1800 * n + 900, busy) for n, busy in enumerate(cores))
    write(f"runs{scale}.csv", "kind,nodes,start_s,end_s,cores", runs)
    loads = ((n, cores[n // 30] * (n % 30 < 15) + rng.random()) for n in range(count))
    nodes = ((60 * n + 30, "node0", 100 + 20 * load, 20, 30 + load) for n, load in loads)
    write(f"nodes{scale}.csv", "time_s,node,power_w,inlet_c,outlet_c", nodes)


def run(*args: str) -> tuple[float, float, str]:
    """Seconds, peak MiB and output. This process stays small, as a child starts at its size."""
    began_s = time.perf_counter()
    child = subprocess.Popen([sys.executable, *args], stdout=subprocess.PIPE, text=True)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {shlex.join(args)}")
    return time.perf_counter() - began_s, usage.ru_maxrss / 1024, output


def measure(row: tuple, scale: int) -> str:
    sizes = {"n": row[-2] * scale, "scale": scale}
    if len(row) == 3:
        seconds, peak_mib, _ = run("-m", "tiger", *shlex.split(row[0].format(**sizes)))
    else:
        code = f"{SETUP}{row[1].format(**sizes)}{TIMED.format(row[0].format(**sizes))}"
        _, peak_mib, output = run("-c", code)
        seconds = float(output)
    return f"{seconds:.3g} s, {peak_mib:.0f} MiB"


def table(rows: list[tuple], warm: bool = False) -> None:
    rows = [row for row in rows if any(word in row[0] for word in sys.argv[1:] or [""])]
    for row in rows * warm:
        measure(row, 1)
    usual = [measure(row, 1) for row in rows]
    if rows and rows[0] in LIVE:
        run("-m", "tiger", "drain", "0", "--undo")
    for row, small in zip(rows, usual, strict=True):
        size, large = (f"{row[-2]:,} {row[-1]}", measure(row, 10)) if row[-2] else ("", "")
        name = "tiger " * (len(row) == 3) + row[0].format(n="N", scale="")
        print(f"| `{name}` | {size} | {small} | {large} |", flush=True)


def main() -> None:
    print("| Interface | N | At N | At 10 N |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for scale in (1, 10):
            make_inputs(scale)
            make_logs(scale)
        Path("reading.txt").write_text("21.5\n")
        Path("empty/sys/block").mkdir(parents=True)
        table(OFFLINE, warm=True)
        table(CALLS)
        os.environ["TIGER_CLUSTER"] = "cluster"
        up = [sys.executable, "-m", "tiger", "cluster", "up", "small", "--dir", "cluster"]
        with subprocess.Popen([*up, "--backend", "real"], stdout=subprocess.PIPE) as cluster:
            try:
                cluster.stdout.readline()
                table(LIVE)
                table(LIVE_CALLS)
            finally:
                cluster.terminate()


if __name__ == "__main__":
    main()
