"""Carries out runs here, in processes of this machine, or on a Dask cluster."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool

from tiger.errors import InputError, UnavailableError, require_extra
from tiger.processes import process_pool
from tiger.progress import Progress
from workloads.sweep.runs import Outcome, SweepRun, carry_out

_CONNECT_S = 15


def outcomes(
    runs: Sequence[SweepRun],
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
) -> list[Outcome]:
    """In the order of `runs`, wherever they ran."""
    done = []
    for outcome in _on_dask(runs, scheduler) if scheduler else _on_this_machine(runs, workers):
        done.append(outcome)
        progress(len(done) / len(runs))
    return done


def _on_this_machine(runs: Sequence[SweepRun], workers: int | None) -> Iterator[Outcome]:
    workers = min(workers or os.cpu_count() or 1, len(runs))
    if workers == 1 or not all(run.is_portable for run in runs):
        yield from map(carry_out, runs)
        return
    with process_pool(workers) as pool:
        try:
            yield from pool.map(carry_out, runs)
        except BrokenProcessPool:
            raise UnavailableError("a worker died; if memory ran out, use fewer workers") from None


def _on_dask(runs: Sequence[SweepRun], scheduler: str) -> Iterator[Outcome]:
    """The scheduler gives the runs of a lost worker to the others."""
    require_extra("distributed", "dask")
    from distributed import Client, KilledWorker
    from distributed.comm.addressing import get_address_host_port

    try:
        get_address_host_port(scheduler)
    except ValueError as error:
        raise InputError(f"{scheduler} is not the address of a Dask scheduler: {error}") from None
    with Client(scheduler, timeout=_CONNECT_S, set_as_default=False) as client:  # type: ignore[no-untyped-call]
        try:
            client.wait_for_workers(1, timeout=4 * _CONNECT_S)
            for future in client.map(carry_out, runs, pure=False):
                yield future.result()
        except (CancelledError, KilledWorker, TimeoutError) as error:
            raise UnavailableError(f"the Dask cluster at {scheduler} failed: {error}") from None
