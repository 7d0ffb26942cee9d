"""The `[store]` table: how the live cluster guards its data."""

from tiger.section import Bytes, Period, Positive, Seconds, Section
from tiger.units import DAY_S, HOUR_S


class Store(Section):
    # In model time.
    scrub_period_s: Period = 30 * DAY_S
    scrub_bytes_s: Positive = 50e6
    code_after_s: Seconds = DAY_S
    reclaim_s: Seconds = 30 * DAY_S

    # In wall time.
    heartbeat_s: Period = 2.0
    wake_deadline_s: Period = 45.0
    repair_after_s: Seconds = 60.0
    drop_delay_s: Seconds = 2.0
    upload_lease_s: Period = 20.0
    leftover_grace_s: Seconds = 7 * DAY_S
    audit_period_s: Period = HOUR_S
    snapshot_period_s: Period = HOUR_S

    access_log_bytes: Bytes = 0
