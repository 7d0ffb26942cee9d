"""The `[jobs]` table."""

from typing import Annotated, Literal

from pydantic import Field

from tiger.section import Count, Seconds, Section, Share
from tiger.units import DAY_S

LongPeriod = Annotated[Seconds, Field(ge=1)]


class Scheduling(Section):
    order: Literal["fifo", "fair"] = "fifo"
    whole_nodes: bool = False
    backfill: bool = False
    backfill_depth: Count = 100
    tasa_redline_c: float = 65.0
    tasa_cooling_off_s: Seconds = 600.0
    tasa_interval_s: LongPeriod = 300.0
    tasa_network: bool = False
    grid_request_s: LongPeriod = 7 * DAY_S
    balance_cpu_weight: Share = 0.7
    wait_max_s: LongPeriod = DAY_S
