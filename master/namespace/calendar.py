"""The time by which locks and lifecycle rules run out: the wall clock, less its jumps.

Only time that a master has watched pass is believed. So a stop counts as a jump, since nothing
tells it from one, and all that was waiting then waits that much longer.
"""

import asyncio
from typing import Any

from master.catalogue.edit import Edit
from master.catalogue.store import Catalogue
from tiger.clock import Clock

CALENDAR = "calendar"
SAVE_PERIOD_S = 300.0
"""A crash lengthens locks by up to this, beyond the stop itself."""

_JUMP_MIN_S = 0.5
_JUMPS_MAX = 200


class Calendar:
    def __init__(self, catalogue: Catalogue, clock: Clock) -> None:
        self._catalogue, self.wall_s = catalogue, clock.wall_s
        self._loop_s = asyncio.get_running_loop().time
        seen_s, jumps = catalogue.settings.get(CALENDAR, (self.wall_s(), ()))
        self._jumps: list[Any] = list(jumps)
        """Each with an id that was drawn after it."""
        self._offset_s: float = seen_s - self._loop_s()
        self.look()

    def look(self) -> float:
        """The wall time. A stamp drawn after this call is known to follow every jump so far."""
        wall_s = self.wall_s()
        if abs(jump_s := wall_s - self._loop_s() - self._offset_s) > _JUMP_MIN_S:
            self._offset_s += jump_s
            self._jumps.append((self._catalogue.next_id(), jump_s))
            if len(self._jumps) > _JUMPS_MAX:  # as one, which can only delay an expiry
                (_, first_s), (stamp, second_s) = self._jumps[:2]
                self._jumps[:2] = [(stamp, max(first_s, 0) + second_s)]
        return wall_s

    def now_s(self, since: int) -> float:
        """The time, for something that began at this stamp."""
        return self.look() - self.ahead_s(since)

    def ahead_s(self, since: int) -> float:
        """How far the clock has jumped ahead since this stamp, as of the last `look`."""
        return float(max(sum(jump_s for at, jump_s in self._jumps if at > since), 0))

    def keep(self, edit: Edit) -> None:
        edit.settings[CALENDAR] = self.look(), list(self._jumps)

    async def save(self) -> None:
        """A cluster with no versions and no rules has no calendar."""
        if CALENDAR in self._catalogue.settings:
            async with self._catalogue.editing() as edit:
                self.keep(edit)
