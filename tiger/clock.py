"""Wall time, and the model time that may run faster.

Disk timers, decay, triggers and budgets use model time. Heartbeats, leases and grace periods use
the event loop's clock, which never jumps.
"""

import asyncio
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
    """Model time that starts from the wall clock and then follows the event loop's.

    A wall clock that steps, back or forward, does not move it.
    """

    def __init__(self, clock: Clock, last_s: float = -inf) -> None:
        self.speed, self.wall_s = clock.speed, clock.wall_s
        self._loop_s = asyncio.get_running_loop().time
        self._began_loop_s, self._began_s = self._loop_s(), max(clock.model_s(), last_s)

    def model_s(self) -> float:
        return self._began_s + (self._loop_s() - self._began_loop_s) * self.speed

    def advance_to(self, model_s: float) -> None:
        self._began_s += max(model_s - self.model_s(), 0.0)
