"""What happens between requests: moves, scrubs and the reading of the meters."""

from math import inf

from tiger import disk
from tiger.arrays import Ints
from tiger.placement.problem import NOWHERE
from workloads.simulator.compiled import inner, outlined
from workloads.simulator.state import Simulation
from workloads.simulator.volumes import (
    retime,
    schedule_of,
    settle,
    settle_enclosure,
    settle_often,
    spec_of,
    standing,
    submit,
)

_MOVES_IN_SIGHT = 256
_ROUNDING_S = 1e-6


@outlined
def catch_up(state: Simulation, moves: Ints, now_s: float) -> None:
    """Do all that falls due by now, in time order. `moves` has rows of file, source and target."""
    run = state.run[0]
    while True:
        meter_s, scrub_s = state.meters.time_s[run.span], _next_scrub_s(state)
        run.due_s = min(meter_s, scrub_s, run.move_s)
        if run.due_s > now_s:
            return
        if run.due_s == meter_s:
            _read_meters(state, meter_s)
        elif run.due_s == scrub_s:
            _scrub(state, scrub_s)
        else:
            _advance(state, moves)


@outlined
def _advance(state: Simulation, moves: Ints) -> None:
    """Begin the first move in sight whose volumes have finished their last, or wait for one."""
    run, volumes = state.run[0], state.disks.volumes
    now_s, soonest_s = run.move_s, inf
    for at in range(run.move, min(run.move + _MOVES_IN_SIGHT, len(moves))):
        file, source, target = moves[at, 0], moves[at, 1], moves[at, 2]
        room_bytes = volumes[target].capacity_bytes - volumes[target].stored_bytes
        size_bytes = state.catalogue.size_bytes[file]
        if size_bytes > room_bytes or state.catalogue.written_s[file] >= run.planned_s:
            continue
        giver = _giver(state, file, source)
        if state.catalogue.coded[file] and state.catalogue.copies[file, 0] != giver:
            continue
        soonest_s = min(
            soonest_s, max(volumes[giver].moving_until_s, volumes[target].moving_until_s)
        )
        if soonest_s <= now_s:
            _move(state, file, source, target, now_s)
            run.move_s += size_bytes / run.move_bytes_s
            for column in range(3):
                moves[at, column] = moves[run.move, column]
            break
    if now_s < soonest_s < inf:
        run.move_s = soonest_s
        return
    # The first move has taken the place of the one that began, or none in sight is possible.
    run.move += 1
    if run.move == len(moves):
        run.move_s = inf


@outlined
def _move(state: Simulation, file: int, source: int, target: int, now_s: float) -> None:
    """The catalogue changes at once, since a read of the new copy would queue behind its write."""
    catalogue, disks = state.catalogue, state.disks
    copies, size_bytes = catalogue.copies[file], catalogue.size_bytes[file]
    giver = origin = _giver(state, file, source)
    for at in copies:
        if at == target:  # with parity, a plan knows only a file's first copy
            return
        if at != NOWHERE and standing(disks, at, now_s) < standing(disks, origin, now_s):
            origin = at
    if catalogue.extra[file] != NOWHERE:
        origin = catalogue.extra[file]
    for at, write in ((origin, False), (target, True)):
        work_s = disk.service_s(spec_of(disks, at), size_bytes, write)
        done_s = submit(state, at, now_s, work_s, 0.0).free_s
        disks.volumes[target if write else giver].moving_until_s = done_s
    _replace(state, file, source, target)
    catalogue.moved_s[file] = now_s
    state.run[0].moved_bytes += size_bytes


@inner
def _giver(state: Simulation, file: int, source: int) -> int:
    """An extra copy has no source, and is taken from the file's first."""
    return int(state.catalogue.copies[file, 0]) if source == NOWHERE else source


@inner
def _replace(state: Simulation, file: int, source: int, target: int) -> None:
    catalogue, volumes = state.catalogue, state.disks.volumes
    if source == NOWHERE or catalogue.extra[file] == target:
        drop_extra(state, file)
    volumes[target].stored_bytes += catalogue.size_bytes[file]
    if source == NOWHERE:
        catalogue.extra[file] = target
        return
    volumes[source].stored_bytes -= catalogue.size_bytes[file]
    for copy in range(catalogue.copies.shape[1]):
        if catalogue.copies[file, copy] == source:
            catalogue.copies[file, copy] = target


@inner
def drop_extra(state: Simulation, file: int) -> None:
    catalogue = state.catalogue
    if catalogue.extra[file] != NOWHERE:
        state.disks.volumes[catalogue.extra[file]].stored_bytes -= catalogue.size_bytes[file]
        catalogue.extra[file] = NOWHERE


@inner
def _next_scrub_s(state: Simulation) -> float:
    run = state.run[0]
    return float(run.start_s + run.scrub * run.scrub_step_s)


@outlined
def _scrub(state: Simulation, now_s: float) -> None:
    """Begin the passes that are due. A volume goes at full speed while nothing else wants it."""
    run, disks = state.run[0], state.disks
    first, run.scrub = run.scrub == 0, run.scrub + 1
    for at in range(len(disks.volumes)):
        volume, spec = disks.volumes[at], spec_of(disks, at)
        if volume.scrub_left_s > 0:
            settle(disks, at, now_s)
        shared = volume.held or now_s - volume.used_s < run.idle_timeout_s
        duty = min(run.scrub_bytes_s / spec.transfer_bytes_s, 1.0) if shared else 1.0
        if volume.scrub_left_s > volume.coding_left_s + _ROUNDING_S:
            volume.scrub_duty, volume.scrub_until_s = duty, now_s + volume.scrub_left_s / duty
            retime(state, at, now_s)
            continue
        age_s, whole_s = now_s - volume.scrubbed_s, volume.stored_bytes / spec.transfer_bytes_s
        awake = now_s <= schedule_of(disks, at).sleep_s
        due = disk.scrub_is_due(age_s, spec.spin_up_s + whole_s, run.scrub_period_s, awake)
        work_s = whole_s
        if first:
            # A pass ends at its volume's turn, so one that is late began before the run did.
            work_s = min(whole_s, run.scrub_period_s - age_s)
            due = work_s < whole_s
        if due:
            volume.scrubbed_s = now_s + work_s - whole_s
        if due and work_s > 0:
            settle(disks, at, now_s)
            volume.scrub_duty = duty
            volume.scrub_left_s += work_s
            volume.scrub_until_s = now_s + volume.scrub_left_s / duty
            run.scrubbed_bytes += work_s * spec.transfer_bytes_s
            submit(state, at, now_s, 0.0, 0.0)


@outlined
def _read_meters(state: Simulation, now_s: float) -> None:
    run, disks, meters = state.run[0], state.disks, state.meters
    for index in range(len(disks.enclosures)):
        enclosure = disks.enclosures[index]
        if run.enclosure_off:
            settle_enclosure(disks, index, now_s)
        on_s = now_s - run.start_s - enclosure.off_s
        joules = on_s * enclosure.on_w + enclosure.off_s * enclosure.off_w
        for at in range(enclosure.first, enclosure.end):
            settle_often(disks, at, now_s)
            for kind in range(disks.seconds.shape[1]):
                joules += disks.joules[at, kind]
                meters.disk_s[run.span, kind] += disks.seconds[at, kind] * disks.volumes[at].members
        meters.node_j[run.span, disks.volumes[enclosure.first].node] += joules
        meters.enclosure_off_s[run.span] += enclosure.off_s
    run.span += 1
