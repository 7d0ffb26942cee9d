"""The master at scale: restart time, memory, listing, and lookups during a replan.

Stores real one-byte files, which takes a minute or two for a million.
"""

import argparse
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path

import psutil
from _measure import peak_mib, table

from tiger import Client, LocalCluster


def load(client: Client, start: int, end: int) -> None:
    for first in range(start, end, 50_000):
        client.put_many({f"data/{n:08d}": b"x" for n in range(first, min(first + 50_000, end))})


def page_ms(client: Client, count: int) -> float:
    times_s = []
    for _ in range(30):
        after, began_s = f"data/{random.randrange(count - 1000):08d}", time.perf_counter()
        client.page("data/", after=after)
        times_s.append(time.perf_counter() - began_s)
    return 1000 * statistics.median(times_s)


def lookup_ms(client: Client, count: int, done: threading.Event) -> tuple[float, float]:
    """The 99th percentile and the worst of lookups sent every 2 ms."""
    times_s = []
    while not done.wait(0.002):
        name, began_s = f"data/{random.randrange(count):08d}", time.perf_counter()
        client.locate(name)
        times_s.append(time.perf_counter() - began_s)
    return 1000 * statistics.quantiles(times_s, n=100)[-1], 1000 * max(times_s)


def idle_share(servers: list, seconds: float = 20) -> float:
    processes = [psutil.Process(server.process.pid) for server in servers]
    before_s = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(seconds)
    return (sum(sum(process.cpu_times()[:2]) for process in processes) - before_s) / seconds


def rows(folder: Path, count: int):
    with LocalCluster("small", folder / "idle") as cluster:
        time.sleep(5)
        yield (
            "CPU of an idle `small` cluster, all processes",
            f"{idle_share(cluster.servers):.1%} of a core",
        )
    cluster = LocalCluster("archive", folder / "large", backend="real", processes=2)
    with cluster, cluster.client() as client:
        master = cluster.servers[0]
        time.sleep(5)
        shares = idle_share([master]), idle_share(cluster.servers[1:])
        yield (
            "CPU of the idle `archive` master, and of the other servers",
            "{:.1%}, {:.1%}".format(*shares),
        )
        load(client, 0, 10_000)
        yield "A listing page among 10,000 files", f"{page_ms(client, 10_000):.1f} ms"
        load(client, 10_000, count)
        yield f"A listing page among {count:,}", f"{page_ms(client, count):.1f} ms"
        yield (
            "The master's peak memory after storing them",
            f"{peak_mib(master.process.pid):.0f} MiB",
        )
        size_bytes = sum(
            path.stat().st_size for path in (folder / "large/master").glob("catalogue*")
        )
        yield "The catalogue, for each file", f"{size_bytes / count:.0f} bytes"
        done = threading.Event()
        threading.Timer(5, done.set).start()
        yield (
            "Lookup p99 and worst, at rest",
            "{:.1f} ms, {:.0f} ms".format(*lookup_ms(client, count, done)),
        )
        done, began_s = threading.Event(), time.perf_counter()
        threading.Thread(target=lambda: (client.migrate(), done.set())).start()
        yield (
            "The same during a replan",
            "{:.1f} ms, {:.0f} ms".format(*lookup_ms(client, count, done)),
        )
        yield "The replan, with its moves", f"{time.perf_counter() - began_s:.1f} s"
        workers = psutil.Process(master.process.pid).children()
        peaks_mib = peak_mib(master.process.pid), max(peak_mib(one.pid) for one in workers)
        yield (
            "Peak memory of the master, and of its planner",
            "{:.0f} MiB, {:.0f} MiB".format(*peaks_mib),
        )
        began_s = time.perf_counter()
        cluster.restart(master)
        client.get("data/00000000")
        yield (
            "From `kill -9` of the master to a file read",
            f"{time.perf_counter() - began_s:.1f} s",
        )
        yield (
            "Peak memory of a datanode process",
            f"{max(peak_mib(s.process.pid) for s in cluster.servers if s.nodes):.0f} MiB",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000)
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as folder:
        table(["Measure", "Result"], rows(Path(folder), count))


if __name__ == "__main__":
    main()
