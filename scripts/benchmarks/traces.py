"""Times the table and trace readers against plain polars, at the usual size and at ten times it.

Run: python scripts/benchmarks/traces.py [--requests N]
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import polars as pl
from _measure import peak_mib, table, timed

from tiger.tables.table import Integer, Number, Text, read_table, write_table
from workloads import Zipf, read_trace

FILES = 100_000
COLUMNS = [Number("time_s"), Text("op"), Text("name"), Integer("size_bytes")]


def workload(requests: int) -> Zipf:
    return Zipf(files=FILES, duration_s=requests / 10, rate_per_s=10, write_share=0.1)


def write_inputs(folder: Path, requests: int) -> None:
    frame = pl.concat(workload(requests).trace().frames())
    write_table(folder / "clean.csv", frame)
    write_table(folder / "clean.parquet", frame)
    frame.write_csv(folder / "european.csv", separator=";", decimal_comma=True, include_bom=True)
    ticks = (pl.col("time_s") * 1e7).cast(pl.Int64) + 128_166_372_000_000_000
    offset = pl.col("name").str.slice(1).cast(pl.Int64) * 65_536
    msr = frame.select(ticks, host=pl.lit("web"), disk=0, op="op", offset=offset, size=4096, wait=9)
    msr.write_csv(folder / "msr.csv", include_header=False)
    date = pl.from_epoch(pl.col("time_s").cast(int) + 10**9).dt.strftime("%d/%b/%Y:%T -0400")
    line = pl.format('host - - [{}] "GET /{} HTTP/1.0" 200 {}', date, "name", "size_bytes")
    frame.select(line).write_csv(folder / "web.log", include_header=False, quote_style="never")


JOBS = {
    "`polars.read_csv`": lambda folder, _: pl.read_csv(folder / "clean.csv"),
    "`read_table`": lambda folder, _: read_table(folder / "clean.csv", COLUMNS),
    "`read_table`, decimal commas": lambda folder, _: read_table(folder / "european.csv", COLUMNS),
    "`read_trace`, CSV": lambda folder, _: read_trace(folder / "clean.csv"),
    "`read_trace`, Parquet": lambda folder, _: read_trace(folder / "clean.parquet"),
    "`read_trace`, MSR": lambda folder, _: read_trace(folder / "msr.csv"),
    "`read_trace`, web log": lambda folder, _: read_trace(folder / "web.log"),
    "`Zipf.trace`": lambda _, requests: workload(requests).trace(),
}


def measure(job: str, folder: Path, requests: int) -> list[str]:
    elapsed_s, _ = timed(JOBS[job], folder, requests)
    return [f"{requests / elapsed_s / 1e6:.1f}", f"{peak_mib():.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    usual = parser.parse_args().requests
    rows = {job: [job] for job in JOBS}
    # A new process for each job, so that the peak memory is its own.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for requests in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                pool.submit(write_inputs, Path(folder), requests).result()
                for job, row in rows.items():
                    row += pool.submit(measure, job, Path(folder), requests).result()
    sizes = ([f"{n:,} rows: million a second", "Peak MiB"] for n in (usual, 10 * usual))
    table(["Call", *chain(*sizes)], rows.values())


if __name__ == "__main__":
    main()
