"""From the meters of a finished run to its result."""

import numpy as np

from tiger.disk import STATES
from tiger.placement.problem import NOWHERE
from tiger.site.model import Site
from tiger.thermal.cooling import cool
from workloads.simulator.result import SIZES, Replan, Responses, Result, Series
from workloads.simulator.state import Simulation
from workloads.simulator.volumes import drain
from workloads.traces.trace import OPS, WRITE


def score(
    site: Site, state: Simulation, policy: str, replans: list[Replan], faults: list[str]
) -> Result:
    disks, run, meters = state.disks, state.run[0], state.meters
    series, overheated_s = _series(site, state)
    span_s, metered_j = float(series.length_s.sum()), disks.joules.sum()
    drain(disks, meters.time_s[-2])
    it_j, cooling_j = series.it_w @ series.length_s, series.cooling_w @ series.length_s
    drained_j = disks.joules.sum() - metered_j
    unscrubbed_s = disks.volumes["scrub_left_s"] - disks.volumes["coding_left_s"]
    unscrubbed_bytes = unscrubbed_s @ site.volumes["transfer_bytes_s"]
    served, catalogue = max(run["reads"] - run["missing_reads"], 1), state.catalogue
    counts, total_s = meters.by_kind[..., 0], meters.by_kind[..., 1]
    saving_w = site.volumes["idle_w"] - site.volumes["sleep_w"]
    return Result(
        policy=policy,
        span_s=span_s,
        **{key: int(run[key]) for key in _COUNTERS},
        mean_response_s=float(total_s.sum() / max(counts.sum(), 1)),
        mean_write_s=float(total_s[WRITE].sum() / max(counts[WRITE].sum(), 1)),
        responses=tuple(
            Responses(OPS[op], SIZES[at], int(count), float(total_s[op, at] / count))
            for (op, at), count in np.ndenumerate(counts)
            if count
        ),
        held_energy_j=float(disks.volumes["held_s"] @ saving_w),
        mean_first_byte_s=float(run["first_byte_s"] / served),
        mean_read_s=float(run["read_s"] / served),
        stored_bytes=int(catalogue.size_bytes[catalogue.copies[:, 0] != NOWHERE].sum()),
        raw_bytes=int(disks.volumes["stored_bytes"].sum()),
        response_counts=meters.response_counts,
        state_energy_j=dict(zip(STATES, disks.joules.sum(axis=0).clip(0).tolist(), strict=True)),
        it_energy_j=float(it_j + drained_j),
        cooling_energy_j=float(cooling_j + drained_j * cooling_j / max(it_j, 1e-9)),
        utilization=disks.volumes["busy_s"] / span_s,
        starts=disks.volumes["starts"].copy(),
        peak_starts_per_day=disks.volumes["peak_starts"].copy(),
        scrubbed_bytes=max(round(run["scrubbed_bytes"] - unscrubbed_bytes), 0),
        series=series,
        replans=tuple(replans),
        broken_limits=(*faults, *_broken_limits(site, state, span_s, overheated_s)),
    )


_ROUNDING_W = 1e-6
_COUNTERS = (
    "reads",
    "writes",
    "deletes",
    "cold_reads",
    "missing_reads",
    "moved_bytes",
    "coded_bytes",
)


def _series(site: Site, state: Simulation) -> tuple[Series, float]:
    """The series, and how long an inlet was over the redline."""
    meters = state.meters
    length_s = np.diff(meters.time_s[:-1])
    node_w = np.diff(meters.node_j, axis=0) / length_s[:, None]
    node_w += site.nodes.base_w + site.expected_compute_w
    climate = cool(site, node_w)
    series = Series(
        time_s=meters.time_s[:-2],
        length_s=length_s,
        disks=np.diff(meters.disk_s, axis=0) / length_s[:, None],
        enclosures_off=np.diff(meters.enclosure_off_s) / length_s,
        node_w=node_w,
        inlet_c=climate.inlet_c,
        it_w=climate.it_w,
        cooling_w=climate.cooling_w,
        supply_c=climate.supply_c,
        allowed_supply_c=climate.allowed_supply_c,
    )
    return series, float(length_s @ climate.overheated)


def _broken_limits(site: Site, state: Simulation, span_s: float, overheated_s: float) -> list[str]:
    run = state.run[0]
    figures = {
        "cold_read_share": run["cold_reads"] / max(run["reads"], 1),
        "max_utilization": state.disks.volumes["busy_s"].max() / span_s,
    }
    overheated = f"an inlet was over room.redline_c for {overheated_s / span_s:.1%} of the time"
    return [*site.spec.service.broken_by(figures).values(), *[overheated] * (overheated_s > 0)]


def payback_s(converted: Series, unconverted: Series) -> float | None:
    """When the converted cluster's IT plus cooling energy falls below the other's for good.

    A time past the end of the trace carries on the saving of its last quarter.
    """
    extra_w = converted.it_w + converted.cooling_w - unconverted.it_w - unconverted.cooling_w
    debt_j = np.append(0, np.cumsum(extra_w * converted.length_s))
    elapsed_s = np.append(0, np.cumsum(converted.length_s))
    if debt_j[-1] < 0:
        last = np.flatnonzero(debt_j >= 0)[-1]
        return float(elapsed_s[last] - debt_j[last] / extra_w[last])
    saving_w = -extra_w[len(extra_w) * 3 // 4 :].mean()
    return float(elapsed_s[-1] + debt_j[-1] / saving_w) if saving_w > _ROUNDING_W else None
