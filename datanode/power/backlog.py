"""How long a volume needs for the work that it has accepted, by its disk model."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from tiger.clock import SteadyClock


class Backlog:
    """It drains at the disk's speed, so a slow client is no backlog, and ends with its work."""

    def __init__(self, clock: SteadyClock) -> None:
        self._clock = clock
        self._open_s, self._clear_s = 0.0, -inf

    @property
    def left_s(self) -> float:
        return max(self._clear_s - self._clock.model_s(), 0.0)

    @contextmanager
    def holding(self, work_s: float) -> Iterator[None]:
        self._open_s += work_s
        self._clear_s = max(self._clear_s, self._clock.model_s()) + work_s
        try:
            yield
        finally:
            self._open_s -= work_s
            self._clear_s = min(self._clear_s, self._clock.model_s() + self._open_s)
