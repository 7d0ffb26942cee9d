"""Observations in, actions out. The master and the simulator both drive this one controller.

It reads no clock and holds nothing for each file. A driver loops:

    controller.observe(...)                  as reads are reported
    controller.count_reads(...)              likewise
    controller.place(...)                    for each batch of writes
    if trigger := controller.due(...):
        decision = decide(controller.request(trigger, files, conditions), load)   in any process
        if controller.adopt(decision, now_s): apply its read orders, and start its moves
    controller.code(...)                     for blobs that are due, on a site with parity
    controller.moved(count)                  as they finish
    controller.carry_over(reindex)           when the topology has changed

and holds `keep_awake` spinning, and answers reads by the rules in `monitor.control.reads`.
"""

from dataclasses import replace

import numpy as np

from monitor.control.decision import Decision, Request
from monitor.control.estimator import exposure_s
from monitor.control.feedback import ColdTally, Feedback, Reads
from monitor.control.reads import ANY, AWAKE, FIRST
from monitor.control.relief import Relief
from monitor.control.triggers import Trigger, Triggers
from tiger.arrays import Bools, Floats, Ints
from tiger.placement.parity.coding import form_stripes, still_held
from tiger.placement.parity.groups import SMALL_BYTES
from tiger.placement.parity.stripes import Due, Stripes
from tiger.placement.problem import Conditions, Files, Plan, PolicyLoader, Problem
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.units import DAY_S


class Controller:
    def __init__(
        self,
        site: Site,
        load_policy: PolicyLoader,
        policy: str | None = None,
        *,
        now_s: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.site, self.seed, self._load_policy = site, seed, load_policy
        self.policy = policy or site.spec.placement.policy
        self.watching_since_s = now_s
        """When the `AccessMonitor` began, which tells a policy how far to trust its rates."""
        self.triggers = Triggers(site.spec.migration, now_s)
        self.steer_reads = False
        self.planned_awake: Bools = np.zeros(len(site.volumes), bool)
        self.open: Bools | None = None
        self.wake_folders = self._hold_if_repaid = False
        self.feedback = Feedback(site, now_s)
        self.reasons: tuple[str, ...] = ()
        self.plan = load_policy(self.policy, site)
        self._relief: Relief | None = None
        self._last_move: Ints | None = None
        self._moves_done = 0
        self._planned_load: float | None = None
        self._batches = 0
        self._uncoded_bytes_max = SMALL_BYTES
        self._budget_day, self._spent_bytes = now_s // DAY_S, 0

    @property
    def keep_awake(self) -> Bools:
        """Volumes to wake and hold spinning. The rest follow the idle timer."""
        held = self._planned_holds() | self.feedback.held
        if self._relief and not self._hold_if_repaid:
            held |= self._relief.woken
        return held if self._last_move is None else held | (self._last_move >= self._moves_done)

    @property
    def crowded(self) -> Bools:
        """Volumes with more reads than the plan gave them, which other copies should share."""
        return self._relief.crowded if self._relief else np.zeros_like(self.planned_awake)

    @property
    def read_rule(self) -> int:
        """For `choose_copy`."""
        return FIRST if self.steer_reads else AWAKE if self.site.spec.placement.read_awake else ANY

    def switch(self, policy: str) -> None:
        """Use another policy from now on. A replan falls due at once."""
        self.plan, self.policy = self._load_policy(policy, self.site), policy
        self.triggers.pending = Trigger.POLICY

    def carry_over(self, reindex: Reindex) -> None:
        """Go on with the present plan in a new epoch. New volumes follow the idle timer."""
        self.site = reindex.new
        self.planned_awake = reindex.volumes(self.planned_awake)
        self.feedback.carry_over(reindex)
        if self.open is not None:
            self.open = reindex.volumes(self.open)
        if self._last_move is not None:
            self._last_move = reindex.volumes(self._last_move, -1)
        if self._relief:
            self._relief.carry_over(reindex)

    def place(self, files: Files, conditions: Conditions, copies: int | None = None) -> Ints:
        """Choose volumes for a batch from `AccessMonitor.new_files`, around what is stored."""
        self._batches += 1
        conditions = replace(conditions, open=self.open, keep_awake=self._held())
        seed = (self.seed << 32) + self._batches
        copies = copies or self.site.spec.copies
        plan = self.plan(Problem(self.site, files, conditions, copies, seed, batch=True))
        self._follow(plan)
        self.triggers.wants_room |= plan.replan
        return plan.volumes

    def code(self, due: Due, conditions: Conditions) -> Stripes:
        """Form stripes. A volume that takes blobs from one that is held awake is held too."""
        conditions = replace(conditions, keep_awake=self._held())
        if self.feedback.spreading.on and (lanes := self.site.spec.lanes):
            # Lanes are filled a folder at a time, so each now takes one file in so many.
            due = replace(due, folder=np.arange(len(due.folder)) % lanes.data)
        stripes = form_stripes(self.site, due, conditions, self._uncoded_bytes_max)
        source, home = due.volumes[stripes.members.blob, 0], stripes.members.volume
        taking = still_held(self.planned_awake, source, home) & ~self.planned_awake
        self.planned_awake = self.planned_awake | taking
        self.feedback.refilled(taking)
        return stripes

    def observe(self, now_s: float, copies: Ints, requests: Floats, read_busy_s: Floats) -> None:
        """Take one report. Each row is a file that was used: its volumes in read order, its
        requests since the last report, and the seconds that disks spent reading it."""
        self.watching_since_s = min(self.watching_since_s, now_s)
        self.triggers.requests_since_trial += float(requests.sum())
        if self._relief:
            rows = np.flatnonzero(copies[:, 0] >= 0)
            report = copies.take(rows, axis=0), requests[rows], read_busy_s[rows]
            self._relief.observe(now_s, *report, self.planned_awake)

    def count_reads(self, now_s: float, tally: ColdTally, reads: Reads) -> None:
        """Take a report's reads, so that the limits can be held."""
        self.feedback.observe(now_s, tally, reads)
        if self._relief or self._hold_if_repaid:
            self.feedback.review(self._planned_holds)

    def broken_limits(self) -> list[str]:
        return list(self.site.spec.service.broken_by(self.feedback.figures()).values())

    def due(self, now_s: float, file_count: int) -> Trigger | None:
        overloaded = self._relief is not None and self._relief.overloaded(now_s)
        return self.triggers.due(now_s, file_count, overloaded)

    def moved(self, count: int) -> None:
        """The first `count` moves of the last decision are over, whether done or skipped."""
        self._moves_done = count

    def preview(self, trigger: Trigger, files: Files, conditions: Conditions) -> Request:
        """A request that changes nothing here, for a dry run."""
        budget_bytes = min(conditions.move_budget_bytes, self.move_budget_bytes(conditions.now_s))
        # The burst that sets off a replan says nothing of how long the disks sleep.
        doubt_s = self.site.spec.migration.half_life_s * (trigger is Trigger.LOAD)
        watched_s = conditions.now_s - self.watching_since_s
        conditions = replace(
            conditions,
            open=self.open,
            keep_awake=self._held(),
            move_budget_bytes=budget_bytes,
            sleep_share=self.feedback.sleep_share(doubt_s),
            cold_share=self.feedback.cold_share,
            spread_folders=self.feedback.spreading.on,
            peak=self.feedback.bursts.peak,
            watched_s=exposure_s(watched_s, self.site.spec.migration.half_life_s),
        )
        coded = self.site.spec.lanes is not None
        copies = 1 if coded else self.site.spec.copies
        problem = Problem(self.site, files, conditions, copies, self.seed, coded=coded)
        return Request(problem, self.policy, trigger, self._planned_load)

    def request(self, trigger: Trigger, files: Files, conditions: Conditions) -> Request:
        """Begin a replan of every file. Pass the result to `monitor.control.decision.decide`."""
        return self.preview(self.triggers.started(trigger, conditions.now_s), files, conditions)

    def adopt(self, decision: Decision, now_s: float) -> bool:
        """Whether to carry the decision out. If so, its moves replace any that have not begun.

        One made for another epoch names the wrong volumes, so its replan falls due again.
        """
        self.triggers.tried(decision.share)
        if not decision.accepted or decision.policy != self.policy:
            return False
        if decision.epoch != self.site.epoch:
            self.triggers.pending = self.triggers.pending or decision.trigger
            return False
        self.triggers.adopted(now_s, decision.move_bytes)
        self._spent_bytes = self._spent_today_bytes(now_s) + decision.move_bytes
        self._budget_day = now_s // DAY_S
        self.assume(decision, decision.utilization, now_s)
        self.feedback.planned(decision.preferred_files)
        if decision.keep_awake is not None and len(decision.moves):
            self._last_move, self._moves_done = decision.last_move, 0
        return True

    def assume(self, plan: Plan | Decision, utilization: Floats, now_s: float) -> None:
        """Run by a plan whose layout is already in place, as after a restart."""
        self.planned_awake, self.open = np.zeros_like(self.planned_awake), None
        self._last_move, self.wake_folders = None, plan.wake_folders
        self._follow(plan)
        self.reasons, self._planned_load = plan.reasons, float(utilization.sum())
        relieves = plan.steer_reads and plan.keep_awake is not None
        self._relief = Relief(self.site, utilization, now_s) if relieves else None
        self.feedback.held &= relieves

    def move_budget_bytes(self, now_s: float) -> float:
        """What a plan may move now: the rest of today's bytes, and at most a day's bandwidth."""
        settings = self.site.spec.migration
        budget_bytes = settings.bandwidth_bytes_s * DAY_S
        if settings.bytes_per_day is None:
            return budget_bytes
        return min(budget_bytes, max(settings.bytes_per_day - self._spent_today_bytes(now_s), 0))

    def _planned_holds(self) -> Bools:
        if self._hold_if_repaid:
            return self.planned_awake & self.feedback.repays()
        return self.planned_awake

    def _held(self) -> Bools | None:
        return self.planned_awake if self.planned_awake.any() else None

    def _spent_today_bytes(self, now_s: float) -> int:
        return self._spent_bytes if now_s // DAY_S == self._budget_day else 0

    def _follow(self, plan: Plan | Decision) -> None:
        """A batch's plan leaves a set of volumes as it is by answering None."""
        self.steer_reads = plan.steer_reads
        self._hold_if_repaid = plan.hold_if_repaid
        if plan.keep_awake is not None:
            self.planned_awake = plan.keep_awake
        if plan.uncoded_bytes_max is not None:
            self._uncoded_bytes_max = plan.uncoded_bytes_max
        if plan.open is not None:
            self.open = plan.open
