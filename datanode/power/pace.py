"""Waiting in model time."""

import asyncio

from tiger.clock import SteadyClock

_WAIT_MIN_S = 1e-4


async def wait_until(clock: SteadyClock, model_s: float) -> None:
    # The event loop rounds a sleep up to a millisecond, which at speed is many model seconds.
    if (wall_s := (model_s - clock.model_s()) / clock.speed) > _WAIT_MIN_S:
        await asyncio.sleep(wall_s)


class Pace:
    """Holds background work to a rate in model bytes."""

    def __init__(self, clock: SteadyClock, bytes_per_s: float) -> None:
        self._clock, self._bytes_per_s = clock, bytes_per_s
        self._due_s = clock.model_s()

    async def spend(self, model_bytes: float) -> None:
        self._due_s += model_bytes / self._bytes_per_s
        await wait_until(self._clock, self._due_s)
