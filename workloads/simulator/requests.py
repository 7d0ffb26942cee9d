"""The inner loop: each request in turn, on the volumes that hold its file."""

import numpy as np

from monitor.control import reads
from tiger import disk
from tiger.arrays import Floats, Ints
from tiger.placement.problem import NOWHERE
from workloads.simulator.background import catch_up
from workloads.simulator.compiled import inner, kernel, outlined
from workloads.simulator.result import BIN_SHIFT, FIRST_BIN
from workloads.simulator.state import Simulation
from workloads.simulator.volumes import backlog_s, spec_of, standing, submit
from workloads.traces.trace import READ, WRITE, Requests


@kernel
def serve(
    state: Simulation, moves: Ints, requests: Requests, draws: Floats, placed: Ints, until_s: float
) -> None:
    """Run to `until_s`. `placed` has a row of volumes for each write.

    `draws` comes with a random number for each request, and leaves with its service time.
    """
    run, written = state.run[0], 0
    for at in range(len(requests.op)):
        now_s, file, size_bytes = requests.time_s[at], requests.file[at], requests.size_bytes[at]
        if now_s >= run.due_s:
            catch_up(state, moves, now_s)
        if requests.op[at] == READ:
            draws[at] = _read(state, now_s, file, size_bytes, draws[at])
        elif requests.op[at] == WRITE:
            draws[at] = _write(state, now_s, file, size_bytes, draws[at], placed[written])
            written += 1
        else:
            _forget(state, now_s, file)
            run.deletes += 1
            draws[at] = 0.0
    catch_up(state, moves, until_s)


@inner
def _read(state: Simulation, now_s: float, file: int, size_bytes: int, draw: float) -> float:
    run, copies = state.run[0], state.catalogue.copies[file]
    run.reads += 1
    if copies[0] == NOWHERE:
        run.missing_reads += 1
        return 0.0
    if run.steer:
        for copy in range(len(copies)):
            state.standings[copy] = standing(state.disks, copies[copy], now_s)
    copy = reads.choose_copy(state.standings, run.steer, draw)  # type: ignore[arg-type]
    at = copies[copy]
    if run.avoids_jams:
        spin_up_s = spec_of(state.disks, at).spin_up_s
        if reads.is_jammed(state.standings[copy], backlog_s(state.disks, at, now_s), spin_up_s):
            at = _soonest(state, now_s, copies, copy)
    work_s = disk.service_s(spec_of(state.disks, at), size_bytes, False)
    state.disks.volumes[at].busy_s += work_s
    schedule = submit(state, at, now_s, work_s, _another(draw))
    run.cold_reads += now_s < schedule.ready_s
    _respond(state, schedule.free_s - now_s)
    return work_s


@outlined
def _soonest(state: Simulation, now_s: float, copies: Ints, chosen: int) -> int:
    """The slowest copy to start sets the price of a wake, since flash starts in no time."""
    run, spin_up_s = state.run[0], 0.0
    for copy in range(len(copies)):
        state.backlogs_s[copy] = backlog_s(state.disks, copies[copy], now_s)
        spin_up_s = max(spin_up_s, spec_of(state.disks, copies[copy]).spin_up_s)
    if not reads.is_jammed(state.standings[chosen], state.backlogs_s[chosen], spin_up_s):
        return int(copies[chosen])
    cold = reads.may_go_cold(run.reads, run.cold_reads, run.max_cold_read_share)
    copy = reads.soonest_copy(state.standings, state.backlogs_s, spin_up_s, cold)  # type: ignore[arg-type]
    return int(copies[copy])


@outlined
def _write(
    state: Simulation, now_s: float, file: int, size_bytes: int, draw: float, volumes: Ints
) -> float:
    """A write replaces the file, and is done when every copy is."""
    _forget(state, now_s, file)
    state.catalogue.size_bytes[file] = size_bytes
    done_s, work_s = now_s, 0.0
    for copy in range(len(volumes)):
        at = state.catalogue.copies[file, copy] = volumes[copy]
        work_s = disk.service_s(spec_of(state.disks, at), size_bytes, True)
        state.disks.volumes[at].busy_s += work_s
        state.disks.volumes[at].stored_bytes += size_bytes
        done_s = max(done_s, submit(state, at, now_s, work_s, draw).free_s)
    state.run[0].writes += 1
    state.run[0].files += 1
    _respond(state, done_s - now_s)
    return work_s


@outlined
def _forget(state: Simulation, now_s: float, file: int) -> None:
    """Dropping copies wakes no disk."""
    catalogue, copies = state.catalogue, state.catalogue.copies[file]
    catalogue.written_s[file] = now_s
    if copies[0] != NOWHERE:
        state.run[0].files -= 1
        for copy in range(len(copies)):
            state.disks.volumes[copies[copy]].stored_bytes -= catalogue.size_bytes[file]
            copies[copy] = NOWHERE


@inner
def _another(draw: float) -> float:
    """A second random number, from the low digits of the first."""
    return draw * 2.0**20 - int(draw * 2.0**20)


@inner
def _respond(state: Simulation, response_s: float) -> None:
    counts = state.meters.response_counts
    at = (np.float64(response_s).view(np.int64) >> BIN_SHIFT) - FIRST_BIN
    counts[min(max(at, 0), len(counts) - 1)] += 1
    state.run[0].response_s += response_s
