"""Reports to the master, and adopts what it answers."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from itertools import islice

from datanode.service.activity import ReadTally
from datanode.service.admission import UploadAdmission
from datanode.service.node import NodeSetting, RunningNode
from datanode.service.nodes import RunningNodes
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
        self, setting: NodeSetting, nodes: RunningNodes, masters: Masters, gate: Gate
    ) -> None:
        self._setting, self._nodes, self._masters, self._gate = setting, nodes, masters, gate
        self._period_s = setting.spec.store.heartbeat_s
        self.reads = ReadTally(setting.spec.migration.half_life_s)
        self.admission = UploadAdmission(gate)
        self.url = ""
        self.answered = True
        self._term: int | None = None
        self._beats = Batcher(self._beat, BATCH_MAX)

    async def beat(self) -> None:
        """Returns once a report that was made after this call has been answered."""
        await self._beats(None)

    async def introduce(self) -> None:
        """Until a master has answered, nobody here knows which tickets are void."""
        if self._term is None:
            await self.beat()
            if self._term is None:
                raise UnavailableError("this datanode follows no master yet")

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
        """Admit an order. No crash can then make this node forget the order's term.

        A full state folder is no reason to refuse, since a node may lose that folder anyway.
        """
        self._require_term(position.term)
        for node in self._nodes:
            node.remember(position, set())
            if node.folder.state.seen[0] < position.term:
                with suppress(TigerError):
                    await node.save()
        self._require_term(position.term)

    async def stand_down(self) -> None:
        """For a recovery: a late order of the last master must not drop a copy that it counts."""
        self._term = None

    def _require_term(self, term: int) -> None:
        if term != self._term:
            known = "no master yet" if self._term is None else f"term {self._term}"
            raise ConflictError(f"the order is of term {term}, but this datanode follows {known}")

    async def _beat(self, callers: list[None]) -> list[None]:
        if not (nodes := list(self._nodes)):
            return callers
        self._gate.revoked.update(*(node.revoked for node in nodes))
        now_s = self._setting.clock.model_s()
        volumes = {one.volume.place: one.volume for node in nodes for one in node.volumes.values()}
        damaged = [one for v in volumes.values() for one in islice(sorted(v.damaged), _DAMAGED_MAX)]
        activity = self.reads.take(_FILES_MAX if self.answered else 0, now_s)
        reports = [node.report(now_s, self._nodes.changes.journals) for node in nodes]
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
        if directives.position.term < max((node.seen.term for node in self._nodes), default=0):
            return
        self._term = directives.position.term
        self.admission.adopt(directives)
        self._nodes.changes.forget(directives.changes_from)
        keep_awake, hot = set(directives.keep_awake), set(directives.hot)
        record_of = self._term, directives.epoch
        for node in self._nodes:
            if node.record_of != record_of:
                self._setting.tasks.start((node, "record"), partial(self._refresh, node, record_of))
            for upkeep in node.volumes.values():
                upkeep.volume.hot = upkeep.volume.place in hot
                upkeep.spindle.keep(upkeep.volume.place in keep_awake)

    async def _refresh(self, node: RunningNode, record_of: tuple[int, int]) -> None:
        before = node.described
        await self._nodes.refresh(node, record_of)
        if node.described != before:
            await self.beat()
