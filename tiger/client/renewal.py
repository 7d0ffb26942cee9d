"""Keeps telling the master which uploads, or which downloads, are still going on."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count

from tiger.errors import TigerError
from tiger.wire.limits import RENEWALS_MAX
from tiger.wire.masters import Masters


class Renewal:
    """One message a period names all that are held, so quick requests cost no message."""

    def __init__(self, masters: Masters, method: str, period_s: float) -> None:
        self._masters, self._method, self.period_s = masters, method, period_s
        self._held: dict[int, Sequence[int]] = {}
        self._keys = count()
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def holding(self, blobs: Sequence[int]) -> Iterator[None]:
        """Each is the first blob of a file."""
        self._held[key := next(self._keys)] = blobs
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            yield
        finally:
            del self._held[key]

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        while self._held:
            await asyncio.sleep(self.period_s)
            blobs = sorted({blob for some in self._held.values() for blob in some})
            for start in range(0, len(blobs), RENEWALS_MAX):
                with suppress(TigerError):
                    await self._masters.call(
                        self._method, blobs=blobs[start : start + RENEWALS_MAX]
                    )
