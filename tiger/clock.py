"""Wall time, and the model time that may run faster.

Disk timers, decay, triggers and budgets use model time. Heartbeats, leases and grace periods use
the event loop's clock, which never jumps.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Clock:
    epoch_wall_s: float = 0.0
    epoch_model_s: float = 0.0
    speed: float = 1.0
    wall_s: Callable[[], float] = time.time

    def model_s(self) -> float:
        return self.epoch_model_s + (self.wall_s() - self.epoch_wall_s) * self.speed


class SteadyClock:
    """Model time that never runs backwards, whatever the wall clock does."""

    def __init__(self, clock: Clock, last_s: float = -inf) -> None:
        self.speed = clock.speed
        self._clock, self._last_s, self._skew_s = clock, last_s, 0.0

    def model_s(self) -> float:
        return self.at(self._clock.model_s())

    def at(self, true_s: float) -> float:
        """For a reading of the true clock that has just been taken."""
        self._skew_s = max(self._skew_s, self._last_s - true_s)
        self._last_s = max(self._last_s, true_s + self._skew_s)
        return self._last_s
