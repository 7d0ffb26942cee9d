"""Drives the controller: feeds it what the monitors saw, replans when it says, and acts on that."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from master.background import Background
from master.catalogue.store import Catalogue
from master.membership.authority import Authority
from master.membership.capacity import Capacity
from master.membership.members import Members
from master.steering.folders import wake_folders
from master.steering.migration import MigrationRun
from master.steering.planning import BlobDecision, replan
from master.steering.rates import FileRates
from master.steering.routed import Routed
from master.worker import Worker
from monitor.control.controller import Controller
from monitor.control.decision import Decision, Request
from monitor.control.feedback import ColdTally, Reads
from monitor.control.triggers import Trigger
from tiger.arrays import Ints
from tiger.clock import SteadyClock
from tiger.errors import ConflictError, InputError, unknown
from tiger.placement.problem import NOWHERE, Files, Plan
from tiger.policies import policy_names
from tiger.progress import Progress
from tiger.site.model import Site
from tiger.wire.messages import Activity

log = logging.getLogger(__name__)

_FINISH_S = 10.0
_PLANNING_S = 3600.0
_POLL_S = 0.05
_NO_FILES = Files(np.zeros(0, np.int64), np.zeros(0))


def chosen_policy(catalogue: Catalogue, site: Site) -> str | None:
    """A policy chosen by command holds until the site file names another."""
    chosen, over = catalogue.settings.get("policy", (None, None))
    return chosen if over == site.spec.placement.policy else None


class Steering:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        capacity: Capacity,
        controller: Controller,
        rates: FileRates,
        worker: Worker,
        clock: SteadyClock,
        background: Background,
        new_migration: Callable[[Site, BlobDecision], MigrationRun],
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._capacity, self.controller, self._rates = capacity, controller, rates
        self._worker, self._clock, self._background = worker, clock, background
        self._new_migration = new_migration
        self._planning = asyncio.Lock()
        self._activity: list[Activity] = []
        self._routed = Routed()
        """Of the last tick, since the datanodes report a read after its lookup."""
        self._held_awake = controller.keep_awake.copy()
        self.migration: MigrationRun | None = None
        self.last_plan: dict[str, Any] | None = None
        self.replans: Counter[str] = Counter()
        self._restore()

    def hear(self, activity: Activity) -> None:
        if activity.keys:
            self._rates.read(activity, self._clock.model_s())
            self._activity.append(activity)

    async def observe(self, routed: Routed, writes: int) -> None:
        """One tick: report to the controller, and pass its wishes to the nodes."""
        controller, now_s = self.controller, self._clock.model_s()
        before, self._routed = self._routed, routed
        # The last tick's too, since their rates may have been forgotten before their reads came.
        self._rates.coded([*before.coded.values(), *routed.coded.values()], now_s)
        activity, self._activity = self._activity, []
        keys = np.array([key for one in activity for key in one.keys], np.int64)
        reads = np.array([reads for one in activity for reads in one.reads], float)
        busy_s = np.array([service_s for one in activity for service_s in one.service_s], float)
        members = self._members
        (is_new, *new), (_, *old) = (
            one.find(keys, members.volume_at, members.site.spec.copies) for one in (routed, before)
        )
        held, served = np.where(is_new[:, None], new, old)
        copies = np.vstack([held, np.full(held.shape[1], NOWHERE)])
        controller.observe(now_s, copies, np.append(reads, writes), np.append(busy_s, 0))
        controller.count_reads(now_s, self._tally(routed), Reads(keys, served, reads, busy_s))
        if controller.wake_folders and routed.cold:
            parts = self._catalogue, self._authority, self._members
            self._background.spawn(wake_folders(*parts, [name for name, _ in routed.cold]))
        if self.migration:
            controller.moved(self.migration.moves_over)
        self._members.set_crowded(controller.crowded)
        await self._pass_on_awake()

    async def replan_if_due(self) -> None:
        count = self._catalogue.settings["usage"][""][0]
        trigger = self.controller.due(self._clock.model_s(), count)
        moving = self.migration is not None and not self.migration.finished
        if trigger and not self._planning.locked() and not (moving and trigger is Trigger.SHARE):
            await self._replan(trigger)

    async def policy(self, name: str | None) -> dict[str, Any]:
        if name is not None:
            await self._authority.ready()
            await self._switch(name)
        return {"policy": self.controller.policy, "policies": policy_names(self._members.site)}

    async def migrate(self, policy: str | None, progress: Progress) -> dict[str, Any]:
        if (migration := await self._replan(Trigger.MANUAL, policy)) is None:
            raise ConflictError("the policy or the topology changed while this plan was made")
        summary = self.last_plan or {}
        while not migration.finished:
            progress(migration.moved_bytes / max(migration.total_bytes, 1))
            await asyncio.sleep(_POLL_S)
        return summary | {
            "moved_files": migration.moved_files,
            "moved_bytes": migration.moved_bytes,
            "skipped_moves": migration.total_copies - migration.moved_copies,
        }

    async def preview(self, policy: str | None, _: Progress) -> dict[str, Any]:
        known = policy_names(self._members.site)
        if policy not in (None, self.controller.policy, *known):
            raise InputError(unknown("policy", policy or "", known))
        await self._authority.tell_all("beat")
        conditions = self._capacity.conditions(self._clock.model_s())
        request = self.controller.preview(Trigger.MANUAL, _NO_FILES, conditions)
        outcome = await self._plan(replace(request, policy=policy or request.policy))
        return _summary(outcome.decision) | {
            "moved_files": len(np.unique(outcome.move_keys)),
            "moved_bytes": outcome.decision.move_bytes,
        }

    async def save(self, **settings: Any) -> None:
        """Keep what a restarted master needs to go on steering as this one does."""
        rates = await asyncio.to_thread(self._rates.dump, self._clock.model_s())
        await self._catalogue.set(rates=rates, **settings)

    async def _switch(self, policy: str) -> None:
        """Only names that the master already knows, so that no request can make it run a file."""
        site = self._members.site
        known = [*policy_names(site), site.spec.placement.policy]
        if policy not in known:
            raise InputError(unknown("policy", policy, known))
        self.controller.switch(policy)
        await self._catalogue.set(policy=[policy, site.spec.placement.policy])

    async def _replan(self, trigger: Trigger, policy: str | None = None) -> MigrationRun | None:
        """Plan, and start the moves. None if the plan was not worth it, or is out of date."""
        controller = self.controller
        async with self._planning:
            if policy:
                await self._switch(policy)
            if trigger is not Trigger.SHARE:
                await self._stop_moving()
            await self._authority.tell_all("beat")
            conditions = self._capacity.conditions(self._clock.model_s())
            outcome = await self._plan(controller.request(trigger, _NO_FILES, conditions))
            decision, now_s = outcome.decision, self._clock.model_s()
            if not controller.adopt(decision, now_s):
                return None
            trigger, site = decision.trigger, self._members.site
            log.info("%s trigger: %s makes %d moves", trigger, decision.policy, len(decision.moves))
            if self.migration:
                self.migration.stopped = True
            self.replans[trigger] += 1
            self.last_plan = _summary(decision) | {"time_s": now_s}
            self._capacity.load.expect(decision.utilization, afresh=True)
            self.migration = migration = self._new_migration(site, outcome)
            self._moving = self._background.spawn(migration.run())
            await self.save(plan=self._plan_record(decision, site.volumes.place))
            await self._pass_on_awake()
        return migration

    def _plan_record(self, decision: Decision, places: Ints) -> dict[str, Any]:
        masks = {"keep_awake": decision.keep_awake, "open": decision.open}
        return {
            "summary": self.last_plan,
            "steer_reads": decision.steer_reads,
            "wake_folders": decision.wake_folders,
            "hold_if_repaid": decision.hold_if_repaid,
            "utilization": dict(zip(places.tolist(), decision.utilization.tolist(), strict=True)),
        } | {key: None if mask is None else places[mask].tolist() for key, mask in masks.items()}

    def _restore(self) -> None:
        settings, controller, places = (
            self._catalogue.settings,
            self.controller,
            self._members.places,
        )
        if "rates" in settings:
            self._rates.restore(settings["rates"])
        if not (saved := settings.get("plan")):
            return
        if saved["summary"]["policy"] != controller.policy:
            controller.triggers.pending = Trigger.POLICY
            return
        self.last_plan = saved["summary"]
        awake, opened = (
            None if saved[key] is None else np.isin(places, saved[key])
            for key in ("keep_awake", "open")
        )
        flags = {key: saved.get(key, False) for key in ("wake_folders", "hold_if_repaid")}
        plan = Plan(np.zeros((0, 0), int), saved["steer_reads"], awake, opened, **flags)
        load = np.array([saved["utilization"].get(place, 0.0) for place in places])
        self._capacity.load.expect(load, afresh=True)
        controller.assume(plan, load, self._clock.model_s())
        controller.triggers.planned_s = saved["summary"]["time_s"]

    async def _plan(self, request: Request) -> BlobDecision:
        rates = await asyncio.to_thread(self._rates.rates, self._clock.model_s())
        with self._catalogue.noting_damage():
            task = (
                self._catalogue.address,
                request,
                rates,
                (self._clock.wall_s(), self._clock.speed),
            )
            return await self._worker.run(replan, *task, limit_s=_PLANNING_S)

    async def _stop_moving(self) -> None:
        """Moves that have begun go on; the new plan replaces the rest."""
        if self.migration and not self.migration.finished:
            self.migration.stopped = True
            await asyncio.wait([self._moving], timeout=_FINISH_S)

    async def _pass_on_awake(self) -> None:
        if not np.array_equal(self.controller.keep_awake, self._held_awake):
            self._held_awake = self.controller.keep_awake.copy()
            await self._authority.tell_all("beat")

    def _tally(self, routed: Routed) -> ColdTally:
        held = self._members.site.volumes.place[self.controller.keep_awake]
        sent, cold = routed.sent, [place for _, place in routed.cold]
        unheld = (int(np.isin(places, held, invert=True).sum()) for places in (sent, cold))
        return ColdTally(len(sent), len(cold), *unheld)


def _summary(decision: Decision) -> dict[str, Any]:
    return {
        "policy": decision.policy,
        "trigger": str(decision.trigger),
        "share": float(decision.share),
        "load": float(decision.load),
        "load_change": decision.load_change and float(decision.load_change),
        "planned_moves": len(decision.moves),
        "planned_bytes": decision.move_bytes,
        "fallback": decision.fallback,
        "reasons": list(decision.reasons),
    }
