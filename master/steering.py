"""Drives the controller: feeds it what the monitors saw, replans when it says, and acts on that."""

import asyncio
import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from master.browsing import Browsing
from master.catalogue.records import Blob
from master.migration import Migration
from master.mover import Mover
from master.planning import Outcome, replan
from master.repair import Repair
from master.state import State
from master.worker import Worker
from monitor.control.decision import Decision, Request
from monitor.control.triggers import Trigger
from tiger.arrays import Ints
from tiger.errors import InputError, unknown
from tiger.placement.problem import NOWHERE, Files, Plan
from tiger.policies import policy_names
from tiger.wire.messages import Activity, file_key

log = logging.getLogger(__name__)

_FINISH_S = 10.0
_NO_FILES = Files(np.zeros(0, np.int64), np.zeros(0))


class Steering:
    def __init__(
        self, state: State, worker: Worker, browsing: Browsing, mover: Mover, repair: Repair
    ) -> None:
        self._state, self._worker, self._browsing = state, worker, browsing
        self._mover, self._repair = mover, repair
        self._planning = asyncio.Lock()
        self._activity: list[Activity] = []
        self._read_lately: dict[int, Blob] = {}
        self._held_awake = state.controller.keep_awake.copy()
        self.migration: Migration | None = None
        self.last_plan: dict[str, Any] | None = None
        self.replans: Counter[str] = Counter()
        self._restore()

    def hear(self, activity: Activity) -> None:
        if activity.keys:
            self._state.heat.read(activity, self._state.clock.model_s())
            self._activity.append(activity)

    async def observe(self, writes: int) -> None:
        """One tick: report to the controller, and pass its wishes to the nodes."""
        state, controller = self._state, self._state.controller
        reads = {file_key(name): blob for name, blob in self._browsing.looked_up.items()}
        blobs, self._read_lately = self._read_lately | reads, reads
        self._browsing.looked_up.clear()
        activity, self._activity = self._activity, []
        keys = [key for one in activity for key in one.keys]
        requests = [reads for one in activity for reads in one.reads]
        busy_s = [service_s for one in activity for service_s in one.service_s]
        copies = self._volumes([blobs.get(key) for key in keys] + [None])
        controller.observe(
            state.clock.model_s(), copies, np.array([*requests, writes]), np.array([*busy_s, 0.0])
        )
        if self.migration:
            controller.moved(self.migration.moves_over)
        changed = np.flatnonzero(state.fleet.crowded != controller.crowded)
        state.fleet.crowded = controller.crowded.copy()
        state.fleet.rank(changed.tolist())
        await self._pass_on_awake()

    async def replan_if_due(self) -> None:
        state = self._state
        count = state.catalogue.settings["usage"][""][0]
        trigger = state.controller.due(state.clock.model_s(), count)
        moving = self.migration is not None and not self.migration.finished
        if trigger and not self._planning.locked() and not (moving and trigger is Trigger.SHARE):
            await self.replan(trigger)

    async def switch(self, policy: str) -> None:
        """Only names that the master already knows, so that no request can make it run a file."""
        state = self._state
        known = [*policy_names(state.site), state.site.spec.placement.policy]
        if policy not in known:
            raise InputError(unknown("policy", policy, known))
        state.controller.switch(policy)
        await state.catalogue.set(policy=[policy, state.site.spec.placement.policy])

    async def preview(self, policy: str | None) -> dict[str, Any]:
        state = self._state
        if policy not in (None, state.controller.policy, *policy_names(state.site)):
            raise InputError(unknown("policy", policy or "", policy_names(state.site)))
        await state.tell_all("beat")
        request = state.controller.preview(Trigger.MANUAL, _NO_FILES, state.conditions())
        outcome = await self._plan(replace(request, policy=policy or request.policy))
        files = len(np.unique(outcome.move_keys))
        return _summary(outcome.decision) | {
            "moved_files": files,
            "moved_bytes": outcome.decision.move_bytes,
        }

    async def replan(self, trigger: Trigger, policy: str | None = None) -> Migration | None:
        """Plan, and start the moves. None if it was a trial that found too little to move."""
        state, controller = self._state, self._state.controller
        async with self._planning:
            if policy:
                await self.switch(policy)
            if trigger is not Trigger.SHARE:
                await self._stop_moving()
            await state.tell_all("beat")
            outcome = await self._plan(controller.request(trigger, _NO_FILES, state.conditions()))
            decision, now_s = outcome.decision, state.clock.model_s()
            if not controller.adopt(decision, now_s):
                return None
            log.info("%s trigger: %s makes %d moves", trigger, decision.policy, len(decision.moves))
            self.replans[trigger] += 1
            self.last_plan = _summary(decision) | {"time_s": now_s}
            state.fleet.expected_load = decision.utilization.copy()
            self.migration = migration = Migration(state, self._mover, self._repair, outcome)
            self._moving = state.spawn(migration.run())
            await self.save(decision)
            await self._pass_on_awake()
        return migration

    async def save(self, decision: Decision | None = None) -> None:
        """Keep what a restarted master needs to go on steering as this one does."""
        state, fleet = self._state, self._state.fleet
        settings: dict[str, Any] = {
            "heat": await asyncio.to_thread(state.heat.dump, state.clock.model_s())
        }
        if decision:
            masks = {"keep_awake": decision.keep_awake, "open": decision.open}
            settings["plan"] = {
                "summary": self.last_plan,
                "steer_reads": decision.steer_reads,
                "utilization": dict(zip(fleet.places, decision.utilization.tolist(), strict=True)),
            } | {
                k: None if m is None else np.array(fleet.places)[m].tolist()
                for k, m in masks.items()
            }
        await state.catalogue.set(**settings)

    def _restore(self) -> None:
        state, settings = self._state, self._state.catalogue.settings
        if "heat" in settings:
            state.heat.restore(settings["heat"])
        saved, places = settings.get("plan"), state.fleet.places
        if saved and saved["summary"]["policy"] == state.controller.policy:
            self.last_plan = saved["summary"]
            awake, opened = (
                None if saved[key] is None else np.isin(places, saved[key])
                for key in ("keep_awake", "open")
            )
            plan = Plan(np.zeros((0, 0), int), saved["steer_reads"], awake, opened)
            state.fleet.expected_load = np.array([saved["utilization"].get(p, 0.0) for p in places])
            state.controller.assume(plan, state.fleet.expected_load.copy(), state.clock.model_s())
            state.controller.triggers.planned_s = saved["summary"]["time_s"]

    async def _plan(self, request: Request) -> Outcome:
        state = self._state
        rates = await asyncio.to_thread(state.heat.rates, state.clock.model_s())
        return await self._worker.run(
            replan, state.catalogue.address, request, state.fleet.places, rates
        )

    async def _stop_moving(self) -> None:
        """Moves that have begun go on; the new plan replaces the rest."""
        if self.migration and not self.migration.finished:
            self.migration.stopped = True
            await asyncio.wait([self._moving], timeout=_FINISH_S)

    async def _pass_on_awake(self) -> None:
        if (self._state.controller.keep_awake != self._held_awake).any():
            self._held_awake = self._state.controller.keep_awake.copy()
            await self._state.tell_all("beat")

    def _volumes(self, blobs: list[Blob | None]) -> Ints:
        copies, volume_at = self._state.site.spec.copies, self._state.fleet.volume_at
        padding = [NOWHERE] * copies
        rows = [[volume_at.get(p, NOWHERE) for p in blob.places] if blob else [] for blob in blobs]
        return np.array([(row + padding)[:copies] for row in rows])


def _summary(decision: Decision) -> dict[str, Any]:
    return {
        "policy": decision.policy,
        "trigger": str(decision.trigger),
        "share": decision.share,
        "load": decision.load,
        "load_change": decision.load_change,
        "planned_moves": len(decision.moves),
        "planned_bytes": decision.move_bytes,
        "fallback": decision.fallback,
        "reasons": list(decision.reasons),
    }
