"""The inner loop: each request in turn, on the volumes that hold its file."""

import numpy as np

from monitor.control import reads
from tiger import disk
from tiger.arrays import Floats, Ints
from tiger.placement.problem import NOWHERE
from workloads.simulator.background import catch_up, drop_extra
from workloads.simulator.compiled import inner, kernel, outlined, prefetch
from workloads.simulator.result import BIN_SHIFT, FIRST_BIN, SIZE_EDGES_BYTES
from workloads.simulator.state import Simulation
from workloads.simulator.volumes import backlog_s, enqueue, schedule_of, spec_of, standing, submit
from workloads.traces.trace import READ, WRITE, Requests

# With millions of files, a request would spend half of its time waiting for its file's row.
_REQUESTS_AHEAD = 8


@kernel
def serve(
    state: Simulation,
    moves: Ints,
    requests: Requests,
    draws: Floats,
    placed: Ints,
    served: Ints,
    until_s: float,
) -> None:
    """Run to `until_s`. `placed` has a row of volumes for each write.

    `draws` comes with a random number for each request, and leaves with its service time.
    `served` gets the volume of each read.
    The later blobs of a large file come just before its first, which answers for them all.
    """
    run, written = state.run[0], 0
    for at in range(len(requests.op)):
        now_s, file, size_bytes = requests.time_s[at], requests.file[at], requests.size_bytes[at]
        later = requests.file[min(at + _REQUESTS_AHEAD, len(draws) - 1)]
        prefetch(state.catalogue.copies[later].ctypes.data)
        if now_s >= run.due_s:
            catch_up(state, moves, now_s)
        if requests.op[at] == READ:
            draws[at] = _read(state, now_s, file, size_bytes, draws[at])
            served[at] = run.served
        elif requests.op[at] == WRITE:
            draws[at] = _write(state, now_s, file, size_bytes, draws[at], placed[written])
            written += 1
        else:
            _forget(state, now_s, file)
            run.deletes += file < run.whole_files
            draws[at] = 0.0
    catch_up(state, moves, until_s)


@inner
def _read(state: Simulation, now_s: float, file: int, size_bytes: int, draw: float) -> float:
    run, copies = state.run[0], state.catalogue.copies[file]
    whole = file < run.whole_files
    run.reads += whole
    if copies[0] == NOWHERE:
        run.missing_reads, run.served = run.missing_reads + whole, NOWHERE
        return 0.0
    first_s, work_s = now_s, 0.0
    run.asked_bytes += size_bytes
    for piece in range(run.pieces):
        at = copies[piece]
        if run.pieces == 1 and len(copies) > 1 and copies[-1] != NOWHERE:
            at = _choose(state, now_s, copies, draw)
        if run.has_flash and state.catalogue.extra[file] != NOWHERE:
            at = _extra_or(state, now_s, state.catalogue.extra[file], at)
        spec, volume = spec_of(state.disks, at), state.disks.volumes[at]
        work_s = disk.service_s(spec, size_bytes * run.piece_share, False)
        volume.busy_s, run.served = volume.busy_s + work_s, at
        schedule = enqueue(state, at, now_s, work_s, _another(draw))
        first_s = max(first_s, schedule.free_s - work_s + spec.access_s)
        run.done_s = max(run.done_s, schedule.free_s)
        run.unheld_reads += not volume.held
        if now_s < schedule.ready_s:
            run.cold = 1
            run.unheld_cold_reads += not volume.held
            if run.wake_folders:
                _wake_folder(state, now_s, file)
    if whole:
        run.cold_reads += run.cold
        run.cold = 0
        run.first_byte_s += first_s - now_s
        run.read_s += run.done_s - now_s
        _respond(state, now_s, READ)
    return work_s


@inner
def _choose(state: Simulation, now_s: float, copies: Ints, draw: float) -> int:
    run = state.run[0]
    if run.read_rule != reads.ANY:
        for copy in range(len(copies)):
            state.standings[copy] = standing(state.disks, copies[copy], now_s)
            state.backlogs_s[copy] = backlog_s(state.disks, copies[copy], now_s)
    may_wake = reads.may_go_cold(run.reads, run.cold_reads, run.cold_share_max)
    standings, backlogs_s = state.standings, state.backlogs_s
    copy = reads.choose_copy(standings, backlogs_s, run.spin_up_s, run.read_rule, may_wake, draw)  # type: ignore[arg-type]
    return int(copies[copy])


@outlined
def _extra_or(state: Simulation, now_s: float, extra: int, other: int) -> int:
    run, disks = state.run[0], state.disks
    standings = standing(disks, extra, now_s), standing(disks, other, now_s)
    backlogs_s = backlog_s(disks, extra, now_s), backlog_s(disks, other, now_s)
    may_wake = reads.may_go_cold(run.reads, run.cold_reads, run.cold_share_max)
    return extra if reads.takes_extra(standings, backlogs_s, run.spin_up_s, may_wake) else other


@outlined
def _wake_folder(state: Simulation, now_s: float, file: int) -> None:
    catalogue, disks = state.catalogue, state.disks
    spec = spec_of(disks, catalogue.copies[file, 0])
    ahead_s = disk.service_s(spec, catalogue.size_bytes[file], False)
    later = catalogue.next_in_folder[file]
    for _ in range(reads.FILES_AHEAD):
        if later == NOWHERE:
            return
        at = catalogue.copies[later, 0]
        asleep = at != NOWHERE and catalogue.extra[later] == NOWHERE
        for other in catalogue.copies[later]:
            asleep &= other == NOWHERE or standing(disks, other, now_s) == reads.ASLEEP
        if asleep:
            left = disk.starts_left(spec_of(disks, at), schedule_of(disks, at), now_s)
            if reads.worth_waking(ahead_s, state.run[0].idle_timeout_s, left):
                submit(state, at, now_s, 0.0, 0.0)
        ahead_s += disk.service_s(spec, catalogue.size_bytes[later], False)
        later = catalogue.next_in_folder[later]


@outlined
def _write(
    state: Simulation, now_s: float, file: int, size_bytes: int, draw: float, volumes: Ints
) -> float:
    """A write replaces the file, and is done when every copy is."""
    _forget(state, now_s, file)
    state.catalogue.size_bytes[file] = size_bytes
    run, work_s = state.run[0], 0.0
    run.asked_bytes += size_bytes
    size_bytes = -(-size_bytes // run.pieces)
    for copy in range(len(volumes)):
        at = state.catalogue.copies[file, copy] = volumes[copy]
        work_s = disk.service_s(spec_of(state.disks, at), size_bytes, True)
        state.disks.volumes[at].busy_s += work_s
        state.disks.volumes[at].stored_bytes += size_bytes
        run.done_s = max(run.done_s, submit(state, at, now_s, work_s, draw).free_s)
    run.files += 1
    if file < run.whole_files:
        run.writes += 1
        _respond(state, now_s, WRITE)
    return work_s


@outlined
def _forget(state: Simulation, now_s: float, file: int) -> None:
    """Dropping copies wakes no disk. A coded file keeps its room until its stripe is rewritten."""
    catalogue, copies = state.catalogue, state.catalogue.copies[file]
    catalogue.written_s[file] = now_s
    if copies[0] == NOWHERE:
        return
    state.run[0].files -= 1
    if state.run[0].has_flash:
        drop_extra(state, file)
    if catalogue.coded[file]:
        catalogue.coded[file] = False
        catalogue.dead_volume[file], catalogue.dead_s[file] = copies[0], now_s
        copies[0] = NOWHERE
        return
    size_bytes = -(-catalogue.size_bytes[file] // state.run[0].pieces)
    for copy in range(len(copies)):
        state.disks.volumes[copies[copy]].stored_bytes -= size_bytes
        copies[copy] = NOWHERE


@inner
def _another(draw: float) -> float:
    """A second random number, from the low digits of the first."""
    return draw * 2.0**20 - int(draw * 2.0**20)


@inner
def _respond(state: Simulation, now_s: float, op: int) -> None:
    counts, response_s = state.meters.response_counts, state.run[0].done_s - now_s
    size_bytes = state.run[0].asked_bytes
    state.run[0].done_s, state.run[0].asked_bytes = -np.inf, 0
    at = (np.float64(response_s).view(np.int64) >> BIN_SHIFT) - FIRST_BIN
    counts[min(max(at, 0), len(counts) - 1)] += 1
    small, middling, large = SIZE_EDGES_BYTES
    size = int(size_bytes >= small) + int(size_bytes >= middling) + int(size_bytes >= large)
    state.meters.by_kind[op, size, 0] += 1
    state.meters.by_kind[op, size, 1] += response_s
