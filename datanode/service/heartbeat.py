"""Reports to the master, and adopts what it answers."""

import asyncio
import logging
from itertools import islice

from datanode.service.activity import ReadTally
from datanode.service.node import RunningNode
from tiger.clock import Clock
from tiger.errors import ConflictError, TigerError, UnavailableError
from tiger.wire.auth import Gate
from tiger.wire.batching import Batcher
from tiger.wire.limits import BATCH_MAX
from tiger.wire.masters import Masters
from tiger.wire.messages import Directives, Heartbeat, Position

_RETRY_S = 0.25
_TIMEOUT_S = 15.0
_FILES_MAX = 200_000
_DAMAGED_MAX = 1000
"""For each volume."""

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self, nodes: list[RunningNode], masters: Masters, gate: Gate, clock: Clock
    ) -> None:
        self._nodes, self._masters, self._gate, self._clock = nodes, masters, gate, clock
        self._period_s = nodes[0].site.spec.store.heartbeat_s
        self.reads = ReadTally(nodes[0].site.spec.migration.half_life_s)
        self.url = ""
        self.answered = True
        self._term: int | None = None
        self._beats = Batcher(self._beat, BATCH_MAX)

    async def beat(self) -> None:
        """Returns once a report that was made after this call has been answered."""
        await self._beats(None)

    async def run(self) -> None:
        fault = ""
        while True:
            try:
                await self.beat()
                fault = ""
            except TigerError as error:
                if str(error) != fault:
                    log.warning("the heartbeat failed: %s", fault := str(error))
            await asyncio.sleep(min(_RETRY_S, self._period_s) if fault else self._period_s)

    async def obey(self, position: Position) -> None:
        """Admit an order. No crash can then make this node forget the order's term."""
        self._require_term(position.term)
        for node in self._nodes:
            node.remember(position, set())
            if node.folder.state.seen[0] < position.term:
                await node.save()
        self._require_term(position.term)

    def _require_term(self, term: int) -> None:
        if term != self._term:
            known = "no master yet" if self._term is None else f"term {self._term}"
            raise ConflictError(f"the order is of term {term}, but this datanode follows {known}")

    async def _beat(self, callers: list[None]) -> list[None]:
        now_s = self._clock.model_s()
        volumes = {
            upkeep.volume.place: upkeep.volume for node in self._nodes for upkeep in node.volumes
        }
        damaged = [one for v in volumes.values() for one in islice(sorted(v.damaged), _DAMAGED_MAX)]
        activity = self.reads.take(_FILES_MAX if self.answered else 0, now_s)
        reports = [node.report(now_s) for node in self._nodes]
        beat = Heartbeat(self.url, now_s, reports, activity, damaged, sorted(self._gate.revoked))
        try:
            reply = await self._call(beat)
        except TigerError:
            self.answered = False
            self.reads.give_back(activity, now_s)
            raise
        self.answered = True
        for one in damaged:
            volumes[one.place].damaged.discard(one)
        self._adopt(reply)
        return callers

    async def _call(self, beat: Heartbeat) -> Directives:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                directives: Directives = await self._masters.call("heartbeat", beat=beat)
                return directives
        except TimeoutError:
            raise UnavailableError(f"the master did not answer in {_TIMEOUT_S:g} s") from None

    def _adopt(self, directives: Directives) -> None:
        """A master of an earlier term than one already seen has been deposed, or restored."""
        self._gate.revoked.update(directives.revoked)
        for node in self._nodes:
            node.remember(directives.position, self._gate.revoked)
        if directives.position.term < max(node.seen.term for node in self._nodes):
            return
        self._term = directives.position.term
        keep_awake, hot = set(directives.keep_awake), set(directives.hot)
        for node in self._nodes:
            for upkeep in node.volumes:
                upkeep.volume.hot = upkeep.volume.place in hot
                upkeep.spindle.keep(upkeep.volume.place in keep_awake)
