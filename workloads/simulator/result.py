"""What one simulation found. Every figure is modelled, and leaves out the warm-up."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tiger.arrays import Floats, Ints

# Response times are binned by the exponent and leading mantissa bits of their float.
BIN_SHIFT = 46
FIRST_BIN, _END_BIN = np.array([2.0**-20, 2.0**24]).view(np.int64) >> BIN_SHIFT
RESPONSE_EDGES_S: Floats = (np.arange(FIRST_BIN, _END_BIN + 1) << BIN_SHIFT).view(np.float64)
SIZE_EDGES_BYTES = 10**6, 10**8, 10**10
SIZES = "under 1 MB", "1 to 100 MB", "0.1 to 10 GB", "10 GB and over"


@dataclass(frozen=True)
class Responses:
    """The requests of one operation, in one of `SIZES`."""

    op: str
    size: str
    requests: int
    mean_response_s: float


@dataclass(frozen=True, eq=False)
class Series:
    """Means over at most 1,024 equal spans."""

    time_s: Floats
    """When each span starts, on the trace's clock."""
    length_s: Floats
    disks: Floats
    """Spans x `tiger.disk.STATES`: how many disks are in each state."""
    enclosures_off: Floats
    node_w: Floats
    """Spans x nodes."""
    inlet_c: Floats
    """Spans x nodes."""
    it_w: Floats
    cooling_w: Floats
    supply_c: Floats
    allowed_supply_c: Floats


@dataclass(frozen=True)
class Replan:
    time_s: float
    trigger: str
    moves: int
    move_bytes: int
    reasons: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Result:
    policy: str
    span_s: float
    reads: int
    writes: int
    deletes: int
    cold_reads: int
    missing_reads: int
    """Reads of a file that had been deleted. They reach no disk, and have no response time."""
    mean_response_s: float
    mean_first_byte_s: float
    mean_read_s: float
    """Reads alone, to the last byte. No network limits it."""
    mean_write_s: float
    responses: tuple[Responses, ...]
    response_counts: Ints
    """Reads and writes between each pair of `RESPONSE_EDGES_S`, which are under 1.6% apart."""
    state_energy_j: dict[str, float]
    """Disk energy by `tiger.disk.STATES`."""
    held_energy_j: float
    """The part that went on holding disks awake where the timer would have let them sleep."""
    it_energy_j: float
    """Disks, enclosures, chassis and processors."""
    cooling_energy_j: float
    utilization: Floats
    """For each volume, the time that requests needed of it, as a share of the span."""
    starts: Ints
    """For each volume, all of its starts."""
    peak_starts_per_day: Ints
    """For each volume, its most starts in one day."""
    moved_bytes: int
    scrubbed_bytes: int
    coded_bytes: int
    """What was read to make parity, for new stripes and for those rewritten."""
    stored_bytes: int
    raw_bytes: int
    """With `stored_bytes`, at the end. It counts copies, parity and dead members."""
    series: Series
    replans: tuple[Replan, ...]
    broken_limits: tuple[str, ...]
    """One sentence for each limit of the site that the run broke."""
    slowdown: float | None = None
    """The mean response over that of `random`: an even spread under the same timer."""
    payback_s: float | None = None
    """With `start_from`: when the conversion has repaid its energy. None if it never does."""

    @property
    def requests(self) -> int:
        return self.reads + self.writes + self.deletes

    @property
    def disk_energy_j(self) -> float:
        return sum(self.state_energy_j.values())

    @property
    def cold_read_share(self) -> float:
        return self.cold_reads / max(self.reads, 1)

    def response_s(self, quantile: float) -> float:
        """The response time that this share of requests met, to within 0.8%."""
        total = np.cumsum(self.response_counts)
        if not total[-1]:
            return 0.0
        at = int(np.searchsorted(total, max(quantile * total[-1], 1)))
        return float(RESPONSE_EDGES_S[at : at + 2].mean())

    def summary(self) -> dict[str, Any]:
        return {
            "requests": self.requests,
            "reads": self.reads,
            "writes": self.writes,
            "missing_reads": self.missing_reads,
            "span_s": self.span_s,
            "disk_energy_j": self.disk_energy_j,
            "it_energy_j": self.it_energy_j,
            "cooling_energy_j": self.cooling_energy_j,
            "peak_inlet_c": float(self.series.inlet_c.max()),
            "mean_response_s": self.mean_response_s,
            "mean_first_byte_s": self.mean_first_byte_s,
            "mean_read_s": self.mean_read_s,
            "mean_write_s": self.mean_write_s,
            "slowdown": self.slowdown,
            "responses": [asdict(kind) for kind in self.responses],
            "held_energy_j": self.held_energy_j,
            "p50_response_s": self.response_s(0.5),
            "p99_response_s": self.response_s(0.99),
            "cold_read_share": self.cold_read_share,
            "starts": int(self.starts.sum()),
            "max_starts_per_day": int(self.peak_starts_per_day.max()),
            "moved_bytes": self.moved_bytes,
            "scrubbed_bytes": self.scrubbed_bytes,
            "coded_bytes": self.coded_bytes,
            "stored_bytes": self.stored_bytes,
            "raw_bytes": self.raw_bytes,
            "payback_s": self.payback_s,
            "broken_limits": list(self.broken_limits),
        }
