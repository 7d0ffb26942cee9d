"""The `[migration]` table: when files move, and how fast."""

from tiger.section import Bytes, Period, Positive, Seconds, Section, Share
from tiger.units import DAY_S, HOUR_S


class MigrationSettings(Section):
    period_s: Seconds = DAY_S
    """Time between replans; 0 turns this trigger off."""
    trial_period_s: Seconds = HOUR_S
    """The least time between trial plans; 0 turns off these, and replans on overload."""
    trigger_share: Share = 0.2
    """A trial plan is carried out if it would move more than this share of the files."""
    half_life_s: Period = 6 * HOUR_S
    stay_min_s: Seconds = DAY_S
    bandwidth_bytes_s: Positive = 500e6
    bytes_per_day: Bytes | None = None
