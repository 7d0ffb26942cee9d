"""The master: its parts joined up, its methods, and its background loops."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from master.access import Access
from master.browsing import Browsing
from master.catalogue.store import Catalogue
from master.courier import Courier
from master.fleet import Fleet
from master.heat import Heat
from master.leftovers import Leftovers
from master.mover import Mover
from master.operations import Operations
from master.placer import Placer
from master.repair import Repair
from master.room import Room
from master.snapshots import Snapshots
from master.state import State
from master.status import Status
from master.steering import Steering
from master.survey import Survey
from master.worker import Worker
from master.writing import Writing
from monitor.control.controller import Controller
from monitor.sensors.poller import InletPoller
from tiger.clock import Clock
from tiger.errors import ConflictError, TigerError
from tiger.policies import load_policy
from tiger.site.model import Site
from tiger.wire.auth import Gate
from tiger.wire.messages import Directives, Heartbeat
from tiger.wire.service import Service
from tiger.wire.tickets import Tickets
from tiger.wire.transport import Transport

log = logging.getLogger(__name__)

_WARM_UP_S = 2.5
_LEAD_S = 1.0
_REPAIR_LANES = 4
_FIRST_SNAPSHOT_S = 60.0
_AUDIT_RETRY_S = 60.0


class Master:
    def __init__(
        self,
        site: Site,
        catalogue: Catalogue,
        *,
        gate: Gate,
        clock: Clock,
        transport: Transport,
        worker: Worker,
        poller: InletPoller,
        folder: Path,
        rng: random.Random,
    ) -> None:
        now_s, settings = clock.model_s(), catalogue.settings
        # A policy chosen by command holds until the site file names another.
        chosen, over = settings.get("policy", (None, None))
        controller = Controller(
            site, load_policy, chosen if over == site.spec.placement.policy else None, now_s=now_s
        )
        heat = Heat(site.spec.migration.half_life_s, now_s)
        self.state = state = State(
            site, clock, transport, rng, catalogue, Fleet(site, now_s), heat, controller
        )
        state.halted = settings.get("halted", "")
        self._worker = worker
        self.placer, self.mover, self.courier = Placer(state), Mover(state), Courier(state)
        self.repair = Repair(state, self.mover)
        self.survey = Survey(state, Leftovers(state, self.placer, self.mover), self.repair)
        self.browsing = Browsing(state)
        self.writing = Writing(state, self.placer, Tickets(gate), self.repair.consider)
        self.steering = Steering(state, worker, self.browsing, self.mover, self.repair)
        self.snapshots, self.room = Snapshots(state, worker, folder), Room(state, poller)
        self.access = Access(state, gate)
        self.operations = Operations(state, self.steering, self.survey, self.repair, self.snapshots)
        self.describe = Status(
            state, self.room, self.steering, self.mover, self.repair, self.survey
        )
        self.service = self._service(gate)
        self._surveyed: object = None
        self._audited_arrivals, self._audit_again_s = 0, inf

    async def run(self) -> None:
        """Serve until cancelled, or until the catalogue can no longer be written."""
        state = self.state
        state.spawn(self._work())
        state.spawn(self.room.poller.run())
        try:
            while True:
                await state.catalogue.keep_lead()
                await asyncio.sleep(_LEAD_S)
        finally:
            with suppress(TigerError):
                await self.steering.save()
            tasks = list(state.tasks)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._worker.close()

    async def heartbeat(self, beat: Heartbeat) -> Directives:
        state, fleet = self.state, self.state.fleet
        await self._check_history(beat)
        fleet.hear(beat)
        known = state.catalogue.settings.get("nodes", [])
        if any(report.node not in known for report in beat.nodes):
            await state.catalogue.set(nodes=sorted({*known, *fleet.members}))
        if not state.warm.is_set() and state.everyone_heard:
            state.warm.set()
        await self.access.merge_revoked(beat.revoked)
        if beat.damaged:
            await self.repair.condemn(beat.damaged)
        self.steering.hear(beat.activity)
        places = [volume.place for report in beat.nodes for volume in report.volumes]
        mine, volumes = np.array(places, int), [fleet.volume_at[place] for place in places]
        awake, hot = state.controller.keep_awake[volumes], fleet.hot[volumes]
        revoked = await self.access.revoked()
        return Directives(
            state.catalogue.position, mine[awake & ~hot].tolist(), mine[hot].tolist(), revoked
        )

    async def status(self, fresh: bool = False) -> dict[str, Any]:
        if fresh:
            await self.state.tell_all("beat")
            self.room.update()
        return self.describe()

    async def tick(self) -> None:
        """The work of one heartbeat period."""
        self.state.fleet.review()
        self.state.fleet.update_load(self.state.clock.model_s())
        self.room.update()
        await self.writing.abandon(self.placer.expired())
        for node in self.courier.due_nodes():
            self.state.spawn(self.courier.visit(node))
        writes, self.writing.writes = self.writing.writes, 0
        await self.steering.observe(writes)

    async def survey_if_changed(self) -> None:
        """Look for work when volumes are lost or drained, and when some return that could help.

        One that returns is audited too, since it may have come back empty.
        """
        fleet, repair = self.state.fleet, self.repair
        helpers = fleet.writable.tobytes() if repair.stuck else b""
        situation, arrivals = (fleet.lost, fleet.draining.tobytes(), helpers), fleet.arrivals
        now_s = asyncio.get_running_loop().time()
        audit = arrivals != self._audited_arrivals or now_s >= self._audit_again_s
        if audit or situation != self._surveyed or (repair.overflowed and not repair.pending):
            repair.overflowed = False
            findings = await self.survey.run(audit)
            self._surveyed = situation
            if audit:
                self._audited_arrivals = arrivals
                self._audit_again_s = now_s + (_AUDIT_RETRY_S if findings.unchecked else inf)

    def _service(self, gate: Gate) -> Service:
        service, browsing, writing = Service(gate), self.browsing, self.writing
        access, operations = self.access, self.operations
        service.bind(
            {
                "stat": browsing.stat,
                "lookup": browsing.lookup,
                "page": browsing.page,
                "pin": browsing.pin,
                "status": self.status,
                "allocate": writing.allocate,
                "ticket": writing.ticket,
                "renew": writing.renew,
                "abandon": writing.abandon,
                "commit": writing.commit,
                "begin": writing.begin,
                "delete": writing.delete,
                "annotate": writing.annotate,
                "compose": writing.compose,
                "outcome": operations.outcome,
                "migrate": operations.migrate,
                "policy": operations.policy,
                "drain": operations.drain,
                "fsck": operations.fsck,
                "wake": operations.wake,
                "backup": operations.backup,
                "saved_backup": self.snapshots.saved_backup,
                "add_key": access.add_key,
                "keys": access.keys,
                "revoke_key": access.revoke_key,
                "quotas": access.quotas,
                "set_quota": access.set_quota,
                "heartbeat": self.heartbeat,
                "revoked": access.revoked,
            }
        )
        return service

    async def _check_history(self, beat: Heartbeat) -> None:
        """A node that has seen further than this catalogue proves that it lacks commits."""
        state = self.state
        ahead = [report.node for report in beat.nodes if not state.catalogue.knows(report.seen)]
        if ahead and not state.halted:
            await state.halt(f"node {ahead[0]} has seen changes that this catalogue lacks")
        if state.halted:
            state.warm.set()
            raise ConflictError(state.halted)

    async def _work(self) -> None:
        state, store = self.state, self.state.site.spec.store
        with suppress(TimeoutError):
            await asyncio.wait_for(state.warm.wait(), _WARM_UP_S)
        state.warm.set()
        while not (state.fleet.members or state.halted):
            await asyncio.sleep(store.heartbeat_s / 4)
        self._every(store.heartbeat_s, self.tick)
        self._every(store.heartbeat_s, self.steering.replan_if_due)
        self._every(store.heartbeat_s, self.survey_if_changed)
        self._every(store.heartbeat_s / 2, self._repair_all)
        self._every(store.audit_period_s, lambda: self.survey.run(audit=True), store.audit_period_s)
        first_s = min(_FIRST_SNAPSHOT_S, store.snapshot_period_s)
        self._every(store.snapshot_period_s, self.snapshots.spread, first_s)

    async def _repair_all(self) -> None:
        async def lane() -> None:
            while await self.repair.step():
                await asyncio.sleep(0)

        if self.repair.pending or self.repair.stuck:
            await asyncio.gather(*(lane() for _ in range(_REPAIR_LANES)))

    def _every(
        self, period_s: float, step: Callable[[], Awaitable[object]], first_s: float = 0
    ) -> None:
        async def loop() -> None:
            await asyncio.sleep(first_s)
            # A step that fails as it is cancelled hides the cancellation.
            while not (self.state.halted or task.cancelling()):
                try:
                    await step()
                except TigerError as error:
                    log.warning("%s", error)
                except Exception:
                    log.exception("a background step failed, and will be tried again")
                await asyncio.sleep(period_s)

        task = self.state.spawn(loop())
