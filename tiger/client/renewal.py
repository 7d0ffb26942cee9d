"""Keeps telling the master which uploads, or which downloads, are still going on."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from tiger.errors import TigerError
from tiger.wire.limits import RENEWALS_MAX
from tiger.wire.masters import Masters


class Hold:
    """Lasts until `release`, which any thread may call, or to the end of a `with` block."""

    def __init__(self, held: set["Hold"], blobs: Sequence[int]) -> None:
        self._held, self.blobs = held, blobs
        held.add(self)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self._held.discard(self)


class Renewal:
    """One message a period names all that are held, so quick requests cost no message."""

    def __init__(self, masters: Masters, method: str, period_s: float) -> None:
        self._masters, self._method, self.period_s = masters, method, period_s
        self._held: set[Hold] = set()
        self._task: asyncio.Task[None] | None = None

    def holding(self, blobs: Sequence[int]) -> Hold:
        hold = Hold(self._held, blobs)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        return hold

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        while self._held:
            await asyncio.sleep(self.period_s)
            blobs = sorted({blob for hold in self._held.copy() for blob in hold.blobs})
            for start in range(0, len(blobs), RENEWALS_MAX):
                with suppress(TigerError):
                    await self._masters.call(
                        self._method, blobs=blobs[start : start + RENEWALS_MAX]
                    )
