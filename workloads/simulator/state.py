"""The simulated cluster, as arrays that the kernels change in place."""

from math import ceil, inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiger.arrays import Bools, Floats, Ints
from tiger.disk import STATES, Schedule, scrub_lead_share
from tiger.placement.problem import NOWHERE
from tiger.site.model import Site
from workloads.simulator.result import RESPONSE_EDGES_S, SIZE_EDGES_BYTES
from workloads.traces.trace import Trace

Records = NDArray[Any]

_SPANS_MAX = 1024
# Air and metal smooth out anything faster, so a shorter span would invent peaks of temperature.
_SPAN_MIN_S = 60.0
_SCRUB_STEPS = 4_000


def _records(count: int, floats: str, ints: str) -> Records:
    fields = [(name, "f8") for name in floats.split()] + [(name, "i8") for name in ints.split()]
    return np.zeros(count, np.dtype(fields, align=True))


class Disks(NamedTuple):
    specs: Floats
    schedules: Floats
    seconds: Floats
    joules: Floats
    """Like `seconds`, volumes x `STATES`, up to each volume's `settled_s`."""
    volumes: Records
    enclosures: Records
    spin_up_slots_s: Floats
    """For each enclosure, when each of the spin-ups that it allows at once is over."""


class StoredFiles(NamedTuple):
    copies: Ints
    """Files x copies in read order; `NOWHERE` for a file that does not exist."""
    extra: Ints
    """The volume of each file's extra copy, or `NOWHERE`."""
    size_bytes: Ints
    written_s: Floats
    moved_s: Floats
    coded: Bools
    dead_volume: Ints
    dead_s: Floats
    """With `dead_volume`: when and where a coded file was last deleted or replaced."""
    next_in_folder: Ints


class Meters(NamedTuple):
    """Running totals at the end of each span of the series, and the response times."""

    time_s: Floats
    node_j: Floats
    disk_s: Floats
    enclosure_off_s: Floats
    response_counts: Ints
    by_kind: Floats
    """Operations x sizes x 2: the requests, and the sum of their response times."""


class Simulation(NamedTuple):
    disks: Disks
    catalogue: StoredFiles
    meters: Meters
    run: Records
    """One record of settings, counters and cursors."""
    standings: Ints
    backlogs_s: Floats
    """With `standings`, room for each copy of one file."""


def scrub_step_s(site: Site) -> float:
    """How often the volumes are asked whether a scrub is due."""
    return site.spec.store.scrub_period_s / _SCRUB_STEPS


def new_catalogue(site: Site, trace: Trace) -> StoredFiles:
    count = trace.file_count
    written_s, following = np.full(count, -inf), np.full(count, NOWHERE, np.int32)
    if trace.modified_s is not None:
        written_s[: len(trace.modified_s)] = np.fmax(trace.modified_s, -inf)
    if (folder := trace.folder) is not None:
        order = trace.by_name[folder[trace.by_name].argsort(kind="stable")]
        following[order[:-1]] = np.where(np.diff(folder[order]), NOWHERE, order[1:])
    return StoredFiles(
        copies=np.full((count, site.spec.copies), NOWHERE, np.int32),
        extra=np.full(count, NOWHERE, np.int32),
        size_bytes=trace.size_bytes.copy(),
        written_s=written_s,
        moved_s=np.full(count, -inf),
        coded=np.zeros(count, bool),
        dead_volume=np.zeros(count, np.int32),
        dead_s=np.zeros(count),
        next_in_folder=following,
    )


def new_state(
    site: Site, catalogue: StoredFiles, pieces: int, start_s: float, end_s: float
) -> Simulation:
    """A cluster that holds the catalogue, with nothing queued and nothing counted.

    A file is cut into `pieces` under `striped`, whose copies then stand for its lanes.
    """
    run = _records(
        1,
        "start_s due_s idle_timeout_s sleep_share spin_up_s planned_s move_s move_bytes_s "
        "scrub_period_s scrub_step_s scrub_bytes_s scrubbed_bytes cold_share_max "
        "first_byte_s read_s done_s enclosure_on_s piece_share",
        "read_rule enclosure_off reads cold_reads missing_reads writes deletes moved_bytes "
        "files move scrub span pieces whole_files wake_folders cold "
        "unheld_reads unheld_cold_reads coded_bytes served asked_bytes has_flash",
    )
    spec = site.spec
    run["start_s"], run["due_s"], run["move_s"], run["span"] = start_s, start_s, inf, 1
    run["idle_timeout_s"], run["enclosure_off"] = (
        spec.power.idle_timeout_s,
        spec.power.enclosure_off,
    )
    run["scrub_period_s"], run["scrub_bytes_s"] = (
        spec.store.scrub_period_s,
        spec.store.scrub_bytes_s,
    )
    run["pieces"], run["done_s"], run["enclosure_on_s"] = pieces, -inf, spec.power.enclosure_on_s
    run["move_bytes_s"], run["spin_up_s"] = spec.migration.bandwidth_bytes_s, site.spin_up_s
    run["cold_share_max"], run["piece_share"] = spec.service.cold_share_max, 1 / pieces
    run["files"] = np.count_nonzero(catalogue.copies[:, 0] != NOWHERE)
    run["has_flash"] = not site.volumes.spins.all()
    run["scrub_step_s"] = scrub_step_s(site)
    disks, meters = _new_disks(site, catalogue, pieces, start_s), _new_meters(site, start_s, end_s)
    standings, backlogs_s = np.zeros(spec.copies, np.int64), np.zeros(spec.copies)
    return Simulation(disks, catalogue, meters, run, standings, backlogs_s)


def drop_extras(state: Simulation, files: Ints) -> None:
    catalogue, stored_bytes = state.catalogue, state.disks.volumes["stored_bytes"]
    np.subtract.at(stored_bytes, catalogue.extra[files], catalogue.size_bytes[files])
    catalogue.extra[files] = NOWHERE


def _new_disks(site: Site, catalogue: StoredFiles, pieces: int, start_s: float) -> Disks:
    count = len(site.volumes)
    volumes = _records(
        count,
        "settled_s slept_s busy_s moving_until_s scrub_until_s scrub_left_s scrub_duty "
        "coding_left_s held_s timeout_s used_s scrubbed_s",
        "node enclosure members capacity_bytes stored_bytes held crowded starts peak_starts",
    )
    for key in ("node", "enclosure", "members", "capacity_bytes"):
        volumes[key] = getattr(site.volumes, key)
    volumes["settled_s"], volumes["timeout_s"] = start_s, site.spec.power.idle_timeout_s
    places = site.nodes.id[site.enclosures.node].tolist(), site.enclosures.index.tolist()
    leads = np.array(list(map(scrub_lead_share, *places)))[site.volumes.enclosure]
    volumes["scrubbed_s"] = start_s - leads * site.spec.store.scrub_period_s
    volumes["used_s"] = start_s
    size_bytes = -(-catalogue.size_bytes // pieces)
    for column in (*catalogue.copies.T, catalogue.extra):
        stored_bytes = np.bincount(column + 1, size_bytes, count + 1)[1:]
        volumes["stored_bytes"] += stored_bytes.astype(np.int64)
    enclosures = _records(len(site.enclosures), "settled_s off_s on_w off_w", "first end slots")
    enclosures["settled_s"] = start_s
    enclosures["on_w"], enclosures["off_w"] = site.enclosures.on_w, site.enclosures.off_w
    ids = np.arange(len(enclosures))
    enclosures["first"] = first = np.searchsorted(site.volumes.enclosure, ids)
    enclosures["end"] = end = np.searchsorted(site.volumes.enclosure, ids, side="right")
    allowed = site.spec.power.spin_ups_max // np.maximum.reduceat(site.volumes.members, first)
    enclosures["slots"] = slots = np.clip(allowed, 1, end - first)
    slots_s = np.full((len(enclosures), slots.max()), -inf)
    schedules = np.zeros((count, len(Schedule._fields)))
    seconds, joules = np.zeros((2, count, len(STATES)))
    return Disks(site.volumes.specs, schedules, seconds, joules, volumes, enclosures, slots_s)


def _new_meters(site: Site, start_s: float, end_s: float) -> Meters:
    spans = min(ceil((end_s - start_s) / _SPAN_MIN_S), _SPANS_MAX)
    return Meters(
        np.append(np.linspace(start_s, end_s, spans + 1), inf),
        np.zeros((spans + 1, len(site.nodes))),
        np.zeros((spans + 1, len(STATES))),
        np.zeros(spans + 1),
        np.zeros(len(RESPONSE_EDGES_S) - 1, np.int64),
        np.zeros((2, len(SIZE_EDGES_BYTES) + 1, 2)),
    )
