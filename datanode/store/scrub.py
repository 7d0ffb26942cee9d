"""Reads every copy on a volume once a period, to find damage before a reader does."""

from itertools import islice
from math import inf

from msgspec.structs import replace

from datanode.format.records import ScrubProgress
from datanode.format.rows import IndexRow
from datanode.power.pace import Pace
from datanode.store.volume import VolumeStore
from tiger import disk
from tiger.wire import blocks

_STEP_BLOCKS = 64


class Scrubber:
    """A pass starts at its deadline, or a little sooner if the volume is awake.

    It is paced only while others want the volume. Otherwise it hurries, so that it can sleep.
    """

    def __init__(self, volume: VolumeStore, lead_share: float) -> None:
        self._volume, self._clock, self._store = (
            volume,
            volume.spindle.clock,
            volume.spindle.site.store,
        )
        self.progress = ScrubProgress(
            self._clock.model_s(), lead_s=lead_share * self._store.scrub_period_s
        )

    def demand(self, asked_s: float) -> int | None:
        """Make sure of a pass that begins at or after this time. Gives its steps, until it ends."""
        progress = self.progress
        if progress.finished and progress.scrubbed_s >= asked_s:
            return None
        if progress.began_s is not None and progress.began_s < asked_s:
            progress = self.progress = replace(progress, began_s=None, after_blob=-1)
        progress.asked_s = asked_s if progress.asked_s is None else max(asked_s, progress.asked_s)
        self._volume.spindle.changed = True
        return progress.steps

    @property
    def due(self) -> bool:
        volume, progress, spec = self._volume, self.progress, self._volume.spindle.spec
        awake = volume.spindle.wanted
        if progress.asked_s is not None or (progress.began_s is not None and awake):
            return self._may_run()
        age_s = self._clock.model_s() - progress.scrubbed_s + progress.lead_s
        takes_s = spec.spin_up_s + volume.index.model_bytes / spec.transfer_bytes_s
        return (
            disk.scrub_is_due(age_s, takes_s, self._store.scrub_period_s, awake) and self._may_run()
        )

    async def scrub(self) -> None:
        """Go on from where the pass last stopped, until it ends or the volume gets hot."""
        volume, progress = self._volume, self.progress
        if progress.began_s is None:
            # After a restart, this clock may be a little behind the time that the master heard.
            asked_s = -inf if progress.asked_s is None else progress.asked_s
            progress.began_s = max(self._clock.model_s(), asked_s)
        with volume.spindle.held("it is being scrubbed"):
            while step := self._next_step(progress.after_blob):
                if not self._may_run() or progress is not self.progress:
                    return
                await self.verify(step, "scrub")
                progress.after_blob, volume.spindle.changed = step[-1].blob, True
        if progress is self.progress:
            self.progress, volume.spindle.changed = ScrubProgress(progress.began_s, True), True

    async def verify(self, copies: list[IndexRow], cause: str) -> bool:
        """Quarantine those that are bad, and say if none is. Only the first may pass a step."""
        volume = self._volume
        counts = [blocks.block_count(row.size_bytes) for row in copies]
        for first in range(0, counts[0] or 1, _STEP_BLOCKS):
            parts = [range(first, min(first + _STEP_BLOCKS, count)) for count in counts]
            share = len(parts[0]) / counts[0] if counts[0] else 1
            model_bytes = share * sum(row.model_bytes for row in copies)
            async with volume.using(cause, 0, model_bytes) as reach:
                pace = Pace(volume.spindle.clock, self._store.scrub_bytes_s)
                sound = await volume.run(list[bool], map(volume.folder.verify, copies, parts))
                if bad := [row for row, ok in zip(copies, sound, strict=True) if not ok]:
                    await volume.blame(bad)
                    volume.require_readable()
                await reach(1)
            self.progress.steps += cause == "scrub"
            if cause == "scrub" and self._shared():
                await pace.spend(model_bytes)
            if bad:
                return False
        return True

    def _shared(self) -> bool:
        spindle = self._volume.spindle
        quiet_s = spindle.clock.model_s() - self._volume.requested_s
        return spindle.kept or quiet_s < spindle.site.power.idle_timeout_s

    def _may_run(self) -> bool:
        return not self._volume.hot and self._volume.health[0] == "ok"

    def _next_step(self, after_blob: int) -> list[IndexRow]:
        """One long copy, or short ones that fit in a step and take about a second at most."""
        step: list[IndexRow] = []
        size_bytes = model_bytes = 0
        model_bytes_max = self._store.scrub_bytes_s * self._clock.speed
        for row in islice(self._volume.index.table.after(after_blob), 4 * _STEP_BLOCKS):
            size_bytes, model_bytes = size_bytes + row.size_bytes, model_bytes + row.model_bytes
            fits = (
                size_bytes <= _STEP_BLOCKS * blocks.BLOCK_BYTES and model_bytes <= model_bytes_max
            )
            if step and not fits:
                break
            step.append(row)
        return step
