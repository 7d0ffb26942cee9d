"""What TIGER would save for a store, against the same disks as they run today."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from tiger.errors import InputError
from tiger.placement.striped import STRIPED
from tiger.progress import Progress, unwatched
from tiger.site.model import Site
from tiger.tables.site import load_site
from tiger.units import DAY_S, format_bytes, format_duration
from workloads.report.metrics import OURS, Results
from workloads.simulator.options import Options
from workloads.simulator.run import simulate
from workloads.traces.trace import Trace

TODAY = "today"
_HARDWARE = "cold"
_FULL = 0.7
_ONE_NODE_DISKS_MAX = 60
_NODE_DISKS_MAX = 100
_BAY_W = 2.0
_UNLISTED_MAX = 0.05


@dataclass(frozen=True)
class Estimate:
    site: Site
    results: Results
    assumptions: list[str]


def redundancy(today: str) -> dict[str, Any]:
    """The `[service]` keys for `8+2`, or for `3` copies."""
    if "+" in today:
        return {"service.parity": today}
    if not (copies := re.fullmatch(r"(?i)\s*(\d{1,2})\s*(x|cop(y|ies))?\s*", today)):
        raise InputError(f"--today {today}: expected erasure coding, as 8+2, or copies, as 3")
    return {"service.parity": None, "service.copies": int(copies[1])}


def site_for(
    trace: Trace,
    changes: Mapping[str, Any],
    disks: int | None = None,
    disk_bytes: int | None = None,
    nodes: int | None = None,
) -> Site:
    """A preset's disks and servers: as many as are given, or as the files need."""
    wanted = {"service": {"parity": "8+2"}, "nodes.0.count": 32, "room.nodes_per_rack": 3}
    spec = load_site(_HARDWARE, wanted | dict(changes)).spec
    width = spec.lanes.total if spec.lanes else spec.copies
    raw_bytes = trace.size_bytes.sum(dtype=float) * width / (spec.lanes.data if spec.lanes else 1)
    disk_bytes = disk_bytes or spec.disks["nearline"].capacity_bytes
    disks = disks or max(ceil(raw_bytes / _FULL / disk_bytes), width)
    if disks < width:
        raise InputError(f"each file needs {width} disks, but --disks is {disks}")
    nodes = nodes or (
        1 if disks <= _ONE_NODE_DISKS_MAX else max(width, ceil(disks / _NODE_DISKS_MAX))
    )
    each = ceil(disks / nodes)
    sized = {
        "room": {"rows": 2, "racks_per_row": ceil(nodes / 4), "nodes_per_rack": 2},
        "service": {"parity": "8+2", "failure_domain": "node" if nodes >= width else "volume"},
        "disks.nearline.capacity_bytes": disk_bytes,
    }
    shape = {
        "count": nodes,
        "enclosures": 1,
        "disks_per_enclosure": each,
        "enclosure_w": _BAY_W * each,
    }
    shape["enclosure_off_w"] = min(5, shape["enclosure_w"])
    return load_site(
        _HARDWARE, sized | {f"nodes.0.{k}": v for k, v in shape.items()} | dict(changes)
    )


def estimate(site: Site, trace: Trace, seed: int = 0, progress: Progress = unwatched) -> Estimate:
    """The site's parity, or else its copies, are today's and TIGER's alike."""
    ours = Options(seed=seed, warmup_s=min(DAY_S, trace.span_s / 4))
    runs = {TODAY: (STRIPED, ours)}
    if not site.spec.lanes:
        runs = {TODAY: ("random", ours.model_copy(update={"sleep": "never"}))}
        runs["idle timer"] = "random", ours
    runs[OURS] = OURS, ours
    results = {}
    for done, (name, (policy, options)) in enumerate(runs.items()):
        results[name] = simulate(
            site,
            trace,
            policy,
            options,
            lambda share: progress((done + share) / len(runs)),  # noqa: B023
        )
    return Estimate(site, results, _assumptions(site, trace, ours.warmup_s))


def _assumptions(site: Site, trace: Trace, warmup_s: float) -> list[str]:
    spec, volumes = site.spec, site.volumes
    kept = f"erasure coding {spec.service.parity}" if spec.lanes else f"{spec.copies} copies"
    disks = volumes.members.sum()
    lines = [
        f"Today is taken to be {kept}, always spinning, on {disks:,} disks that hold "
        f"{format_bytes(volumes.capacity_bytes.sum())} and idle at "
        f"{volumes['idle_w'].sum() / disks:.3g} W each. TIGER gets the same disks and redundancy, "
        f"and watches for {format_duration(warmup_s)} first. Moving the files in is not counted."
    ]
    unlisted = int(trace.existing[trace.listed_files :].sum())
    if not trace.listed_files:
        lines.append(
            f"There is no listing, so the store holds only the {trace.file_count:,} files that the "
            "log names. That misleads if it has others: give a listing with --files."
        )
    elif unlisted > _UNLISTED_MAX * _used_files(trace):
        lines.append(
            f"{unlisted:,} files that the log reads or deletes are not in the listing, and were "
            "added to it. Check that the two are of the same buckets."
        )
    return lines


def _used_files(trace: Trace) -> int:
    used = np.zeros(trace.file_count, bool)
    for requests in trace.batches():
        used[requests.file] = True
    return int(used.sum())
