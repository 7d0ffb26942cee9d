"""Carries out one plan: its read orders at once, then its moves within the bandwidth limit."""

import asyncio
from collections.abc import Iterator
from math import inf

import numpy as np

from master.catalogue.store import Catalogue
from master.durability.mover import Mover, Transfer
from master.durability.repair import Repair
from master.steering.planning import BlobDecision
from tiger.arrays import Ints
from tiger.clock import SteadyClock
from tiger.placement.problem import NOWHERE
from tiger.site.model import Site

_LANES = 4
_BATCH_BLOBS = 128
_BATCH_S = 0.25
_YIELD_S = 0.05
_YIELD_MAX_S = 60.0
"""Repair may never run out of work, and a plan must still end."""


class MigrationRun:
    def __init__(
        self,
        catalogue: Catalogue,
        mover: Mover,
        repair: Repair,
        clock: SteadyClock,
        site: Site,
        outcome: BlobDecision,
    ) -> None:
        """`site` is of the plan's epoch. Moves go on by place if the topology changes."""
        self._catalogue, self._mover, self._repair, self._clock = catalogue, mover, repair, clock
        self._spec, self._places = site.spec, site.volumes.place.tolist()
        self._decision, self._keys = outcome.decision, outcome.move_keys
        self._moves, self._rows = outcome.decision.moves, outcome.move_rows
        self._done = np.zeros(len(self._moves), bool)
        self._paid_until_s = 0.0
        self._yielding_since_s = inf
        self.moved_bytes = self.moved_copies = 0
        self.total_bytes, self.total_copies = outcome.decision.move_bytes, len(self._moves)
        self.stopped = self.finished = False

    @property
    def moved_files(self) -> int:
        return len(np.unique(self._keys[self._done]))

    @property
    def moves_over(self) -> int:
        """How many of the policy's moves, counted from the first, need nothing more."""
        if self.finished or self._done.all():
            return int(self._rows.max(initial=-1)) + 1
        return int(self._rows[self._done.argmin()])

    async def run(self) -> None:
        """Moves that must wait for space or for their blob are tried again, while any succeed."""
        try:
            await self._drop_extras()
            await self._reorder()
            fruitless = 0
            while not (self.stopped or self._done.all() or fruitless == 2):
                before, batches = self.moved_copies, self._batches(np.flatnonzero(~self._done))
                await asyncio.gather(*(self._lane(batches) for _ in range(_LANES)))
                fruitless = 0 if self.moved_copies > before else fruitless + 1
                if fruitless == 1:  # the space that earlier moves left is free only once dropped
                    store = self._spec.store
                    await asyncio.sleep(store.drop_delay_s + 3 * store.heartbeat_s)
        finally:
            self.finished = True

    async def _drop_extras(self) -> None:
        blobs = self._decision.dropped_extras.tolist()
        for start in range(0, len(blobs), 4 * _BATCH_BLOBS):
            await self._mover.drop_extras(blobs[start : start + 4 * _BATCH_BLOBS])

    async def _reorder(self) -> None:
        blobs, orders = self._decision.reordered, self._decision.read_order
        volume_at = {place: volume for volume, place in enumerate(self._places)}
        for start in range(0, len(blobs), 4 * _BATCH_BLOBS):
            some = slice(start, start + 4 * _BATCH_BLOBS)
            wanted = dict(zip(blobs[some].tolist(), orders[some].tolist(), strict=True))
            async with self._catalogue.editing() as edit:
                edit.load_blobs(wanted)
                for blob in [blob for blob in edit.blobs.values() if blob.coding is None]:
                    rank = {volume: at for at, volume in enumerate(wanted[blob.id])}
                    ranks = [rank.get(volume_at.get(place), len(rank)) for place in blob.places]
                    replicas = [
                        replica for _, replica in sorted(zip(ranks, blob.replicas, strict=True))
                    ]
                    edit.blobs[blob.id] = blob._replace(replicas=replicas)

    def _batches(self, rows: Ints) -> Iterator[Ints]:
        """Runs of moves, short enough that the limit holds over any second. A blob appears once."""
        clock, bandwidth_bytes_s = (
            self._clock,
            self._spec.migration.bandwidth_bytes_s,
        )
        while len(rows):
            spent_bytes = np.cumsum(self._moves.size_bytes[rows[:_BATCH_BLOBS]])
            count = max(
                int(np.searchsorted(spent_bytes, bandwidth_bytes_s * clock.speed * _BATCH_S)), 1
            )
            batch, rows = rows[:count], rows[count:]
            while len(batch):
                _, first = np.unique(self._moves.file[batch], return_index=True)
                yield batch[first]
                batch = np.delete(batch, first)

    async def _lane(self, batches: Iterator[Ints]) -> None:
        for rows in batches:
            await self._wait_turn(rows)
            if self.stopped:
                return
            places, moves = self._places, self._moves[rows]
            columns = moves.file.tolist(), moves.source.tolist(), moves.target.tolist()
            changes = [
                Transfer(b, None, places[t], True)
                if s == NOWHERE
                else Transfer(b, places[s], places[t])
                for b, s, t in zip(*columns, strict=True)
            ]
            reason = f"{self._decision.policy}, {self._decision.trigger} trigger"
            made = await self._mover.carry(changes, "move", reason)
            self._repair.reconsider(copy.blob for copy in made)  # a survey may have passed
            self._done[rows[np.isin(moves.file, [copy.blob for copy in made])]] = True
            self.moved_copies += len(made)
            self.moved_bytes += sum(copy.model_bytes for copy in made)

    async def _wait_turn(self, rows: Ints) -> None:
        """Wait out the bytes of earlier batches, any repair, and other changes to these blobs."""
        clock, blobs = self._clock, self._moves.file[rows].tolist()
        start_s = max(self._paid_until_s, clock.model_s())
        size_bytes = int(self._moves.size_bytes[rows].sum())
        self._paid_until_s = start_s + size_bytes / self._spec.migration.bandwidth_bytes_s
        now_s = asyncio.get_running_loop().time
        while not self.stopped and (clock.model_s() < start_s or self._must_yield(blobs, now_s())):
            early_s = (start_s - clock.model_s()) / clock.speed
            await asyncio.sleep(min(early_s, 1.0) if early_s > 1e-3 else _YIELD_S)

    def _must_yield(self, blobs: list[int], now_s: float) -> bool:
        if not self._repair.pending and self._mover.busy.isdisjoint(blobs):
            self._yielding_since_s = inf
            return False
        self._yielding_since_s = min(self._yielding_since_s, now_s)
        return now_s - self._yielding_since_s < _YIELD_MAX_S
