"""When to replan: the three triggers of section 4.1.2, an overload and a change of policy."""

from enum import StrEnum

from tiger.site.migration import MigrationSettings

_LOAD_GAP_S = 120.0
_PERIOD_NEAR = 0.75
_IDLE_TRIAL_FACTOR, _DOUBLINGS_MAX = 4, 3


class Trigger(StrEnum):
    PERIOD = "period"
    SHARE = "share"
    """A trial plan, carried out only if it would move more than `trigger_share` of the files."""
    MANUAL = "manual"
    LOAD = "load"
    """A volume that the plan steers reads to is overloaded, and no other copy can help."""
    POLICY = "policy"
    ROOM = "room"
    """The policy asks to make room, as when flash fills."""


BY_OPERATOR = Trigger.MANUAL, Trigger.POLICY


class Triggers:
    def __init__(self, settings: MigrationSettings, now_s: float) -> None:
        self.settings = settings
        self.pending: Trigger | None = None
        """A replan that is owed, whatever the time."""
        self.planned_s = self.tried_s = now_s
        self.moving_until_s = now_s
        self.requests_since_trial = 0.0
        self.wants_room = False
        self._load_gap_s, self._idle_trials = _LOAD_GAP_S, 0

    def due(self, now_s: float, file_count: int, overloaded: bool) -> Trigger | None:
        self._rewind(now_s)
        if self.pending:
            return self.pending
        if 0 < self.settings.period_s <= now_s - self.planned_s:
            return Trigger.PERIOD
        if not self.settings.trial_period_s or now_s < self.moving_until_s:
            return None
        if self.wants_room and now_s - self.tried_s >= self.settings.trial_period_s:
            return Trigger.ROOM
        if overloaded and now_s - self.tried_s >= self._load_gap_s:
            return Trigger.LOAD
        return Trigger.SHARE if self._trial_is_due(now_s, file_count) else None

    def started(self, trigger: Trigger, now_s: float) -> Trigger:
        """Planning has begun. If it fails, the next try waits for the next trigger.

        Returns the trigger to plan by. An operator's order that came in since `due` goes first,
        since a trial or a damped plan would not carry it out.
        """
        self.wants_room = False
        if self.pending and self.pending in BY_OPERATOR and trigger not in BY_OPERATOR:
            trigger = self.pending
        self._rewind(now_s)
        self.pending = None
        self.tried_s, self.requests_since_trial = now_s, 0.0
        if trigger is not Trigger.SHARE:
            self.planned_s = now_s
        # An overload that plans do not cure must not keep the planner busy.
        self._load_gap_s = 2 * self._load_gap_s if trigger is Trigger.LOAD else _LOAD_GAP_S
        return trigger

    def tried(self, share: float) -> None:
        """A trial that would move far too few files doubles the wait for the next."""
        idle = share <= self.settings.trigger_share / _IDLE_TRIAL_FACTOR
        self._idle_trials = min(self._idle_trials + 1, _DOUBLINGS_MAX) * idle

    def adopted(self, now_s: float, move_bytes: float) -> None:
        self.planned_s = now_s
        self.moving_until_s = now_s + move_bytes / self.settings.bandwidth_bytes_s

    def _rewind(self, now_s: float) -> None:
        """After the clock has stepped back, count from now, and not from a time yet to come."""
        self.moving_until_s -= max(self.planned_s, self.tried_s, now_s) - now_s
        self.planned_s, self.tried_s = min(self.planned_s, now_s), min(self.tried_s, now_s)

    def _trial_is_due(self, now_s: float, file_count: int) -> bool:
        """A trial costs time for every file, so it waits until it could find something.

        There must have been as many requests as there are files that would have to move, and the
        periodic replan must not be near.
        """
        period_s = self.settings.period_s
        return (
            now_s - self.tried_s >= self.settings.trial_period_s * 2**self._idle_trials
            and not 0 < _PERIOD_NEAR * period_s < now_s - self.planned_s
            and self.requests_since_trial > self.settings.trigger_share * file_count
        )
