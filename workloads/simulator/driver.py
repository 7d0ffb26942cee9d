"""Plays the master's part: reports to the controller, and carries out what it decides."""

from dataclasses import replace
from math import inf
from operator import sub

import numpy as np

from monitor.control.controller import Controller
from monitor.control.decision import decide, preferred_files, read_utilization, with_capped_rates
from monitor.control.estimator import AccessMonitor, VolumeLoad, with_ranges
from monitor.control.feedback import ColdTally, Reads
from monitor.control.triggers import Trigger
from tiger.arrays import Bools, Floats, Ints
from tiger.disk import Schedule
from tiger.errors import FullError
from tiger.placement.extras import beside_extras, extra_bytes, with_extras_first
from tiger.placement.parity.coding import lay_down
from tiger.placement.parity.groups import reserve_bytes
from tiger.placement.problem import NOWHERE, Conditions, Files, PolicyLoader, policy_seed
from tiger.site.model import Site
from tiger.units import DAY_S
from workloads.simulator import volumes
from workloads.simulator.coding import Coding
from workloads.simulator.options import Options
from workloads.simulator.requests import serve
from workloads.simulator.result import Replan
from workloads.simulator.state import drop_extras, new_catalogue, new_state
from workloads.traces.trace import READ, WRITE, Requests, Trace

_FREE_S, _SLEEP_S, _DAY, _STARTS = map(
    Schedule._fields.index, ("free_s", "sleep_s", "day", "starts")
)


class Driver:
    controller: Controller

    def __init__(
        self,
        site: Site,
        trace: Trace,
        options: Options,
        load_policy: PolicyLoader,
        now_s: float,
        hint_per_s: Floats,
        pieces: int,
    ) -> None:
        self.site, self.options, self.now_s = site, options, now_s
        self._start_s, self._load_policy = now_s, load_policy
        self.catalogue, self._trace, self._pieces = new_catalogue(site, trace), trace, pieces
        self._coding: Coding | None = None
        self.monitor = AccessMonitor(site.spec.migration.half_life_s)
        self.monitor.add(np.arange(trace.file_count), now_s, hint_per_s)
        self.rng = np.random.default_rng(np.random.SeedSequence(options.seed, spawn_key=[2]))
        self.replans: list[Replan] = []
        self.faults: list[str] = []
        self.watching = True
        """Whether the monitor and the controller hear of requests."""
        self.fixed = True
        """Whether the controller is kept from replanning."""
        self._ranged = False
        """Whether any read has taken only part of its file."""
        self._healthy = Conditions.empty(site)

    def lay_out(self, policy: str, files: Ints, exact: bool = False) -> None:
        """Place these files afresh, at no cost. Rates are `exact` if all are hints."""
        controller = Controller(
            self.site,
            self._load_policy,
            policy,
            now_s=self.now_s,
            seed=policy_seed(self.options.seed),
        )
        controller.watching_since_s = self._start_s
        if self.replans:
            controller.feedback.learn_from(self.controller.feedback)
        conditions = replace(self._healthy, now_s=self.now_s)
        unplaced = replace(self._files(files), volumes=None, moved_s=None, extra=None)
        problem = controller.preview(Trigger.MANUAL, unplaced, conditions).problem
        if exact:
            problem = replace(problem, conditions=replace(problem.conditions, watched_s=inf))
        plan = controller.plan(problem if exact else with_capped_rates(problem))
        if problem.coded:
            plan, stripes = lay_down(beside_extras(problem, plan.extra), plan)
            self._coding = Coding(
                self.site, self.catalogue, self._trace.folder, files, stripes, self.now_s
            )
            self.catalogue.copies[files] = NOWHERE
        self.planned_utilization = read_utilization(problem, plan)
        controller.assume(plan, self.planned_utilization, self.now_s)
        controller.feedback.planned(preferred_files(problem, plan))
        self.catalogue.copies[files, : problem.copies], self.controller = plan.volumes, controller
        self.catalogue.extra[files] = NOWHERE if plan.extra is None else plan.extra
        self.replans = [Replan(self.now_s, "layout", 0, 0, plan.reasons)]

    def power_on(self, end_s: float, asleep: Bools) -> None:
        """Start the meters from nothing, with no work queued. They are read until `end_s`."""
        self.state = new_state(self.site, self.catalogue, self._pieces, self.now_s, end_s)
        self.state.run["whole_files"] = self._trace.whole_files or self._trace.file_count
        if self._coding:
            self.state.disks.volumes["stored_bytes"] += self._coding.overhead_bytes()
        self.state.run["sleep_share"] = self.options.sleep_share
        self._held = self.controller.keep_awake
        self.state.disks.volumes["held"] = self._held
        volumes.power_on(self.state, self.now_s, asleep, self.rng.random(len(asleep)))
        self._tally = ColdTally()
        self._moves: Ints = np.zeros((0, 3), np.int64)
        self._load = VolumeLoad(len(asleep), self.monitor.half_life_s, self.now_s)
        self._load.expect(self.planned_utilization)
        self._obey()

    def stored(self) -> Ints:
        return np.flatnonzero(self.catalogue.copies[:, 0] != NOWHERE)

    def step(self, requests: Requests, until_s: float) -> None:
        """Serve the requests of one control interval, and let the controller act at its end."""
        writes = np.flatnonzero(requests.op == WRITE)
        created = writes[self.catalogue.copies[requests.file[writes], 0] == NOWHERE]
        try:
            placed = self._place(requests.take(writes), until_s - self.now_s)
        except FullError as error:
            if self._coding and self._coding.ran_s < self.now_s:
                self._code(self._coding)
                self.step(requests, until_s)
                return
            if not (half := len(requests.op) // 2):
                raise FullError(f"the write at {requests.time_s[0]:,.0f} s: {error}") from None
            # The earlier requests may free the room that the later ones need.
            self.step(requests.take(slice(half)), float(requests.time_s[half]))
            self.step(requests.take(slice(half, None)), until_s)
            return
        busy_s = self.rng.random(len(requests.op))
        served = np.full(len(busy_s), NOWHERE, np.int32)
        serve(self.state, self._moves, requests, busy_s, placed, served, until_s)
        began_s, self.now_s = self.now_s, until_s
        self.controller.moved(self.state.run[0]["move"])
        if self.watching:
            self._record(requests, busy_s, created, began_s)
        if self.watching and self.controller.steer_reads:
            self._count_reads(requests, busy_s, served)
        if not self.fixed and (trigger := self.controller.due(until_s, self.state.run[0]["files"])):
            self._replan(trigger)
        if self._coding and self._coding.is_due(until_s, min(self.options.interval_s or 60, 60)):
            self._code(self._coding)
        self._obey()

    def _record(self, requests: Requests, busy_s: Floats, created: Ints, began_s: float) -> None:
        reads, writes = (requests.op == READ) * 1.0, (requests.op == WRITE) * 1.0
        whole_bytes = self.catalogue.size_bytes[requests.file]
        self._ranged = self._ranged or bool(reads @ (requests.size_bytes < whole_bytes))
        if len(created):
            files, first = np.unique(requests.file[created], return_index=True)
            self.monitor.add_new(files, began_s)
            writes[created[first]] = busy_s[created[first]] = 0
        self.monitor.record(requests.file, self.now_s, reads, writes, busy_s)
        if not self.fixed:
            copies = self.catalogue.copies.take(requests.file, axis=0)
            copies = with_extras_first(copies, self._extra(requests.file))
            self.controller.observe(self.now_s, copies, reads + writes, busy_s * reads)

    def _count_reads(self, requests: Requests, busy_s: Floats, served: Ints) -> None:
        run, before = self.state.run[0], self._tally
        self._tally = ColdTally(*(int(run[key]) for key in ColdTally._fields))
        tally, ones = ColdTally(*map(sub, self._tally, before)), np.ones(len(served))
        reads = Reads(requests.file, served[:, None], ones, busy_s, self.now_s - requests.time_s)
        self.controller.count_reads(self.now_s, tally, reads)

    def _place(self, writes: Requests, span_s: float) -> Ints:
        if not len(writes.op):
            return self.catalogue.copies[:0]
        overwrites = self.catalogue.copies[writes.file, 0] != NOWHERE
        hint_per_s = None
        if overwrites.any():
            rates_per_s, _ = self.monitor.rates_per_s(writes.file, self.now_s)
            hint_per_s = np.where(overwrites, rates_per_s, np.nan)
        files = self.monitor.new_files(self._piece_bytes(writes.size_bytes), self.now_s, hint_per_s)
        if (folder := self._trace.folder) is not None:
            files = replace(files, folder=folder[writes.file], age_s=np.zeros(len(files)))
        conditions = self._present(reserve_bytes(self.site))
        placed = self.controller.place(files, replace(conditions, arrivals_s=span_s))
        self._load.placed(self.site, files, placed, ~overwrites, self.controller.steer_reads)
        self._obey()
        return np.ascontiguousarray(placed, np.int32)

    def _code(self, coding: Coding) -> None:
        coding.run(self.state, self.controller, self._present)

    def _present(self, kept_bytes: Ints | int = 0) -> Conditions:
        disks = self.state.disks
        queued_s = np.maximum(disks.schedules[:, _FREE_S] - self.now_s, 0)
        utilization = self._load.update(disks.volumes["busy_s"] - queued_s, self.now_s)
        return self._conditions((disks.volumes["stored_bytes"] + kept_bytes) * 1.0, utilization)

    def _piece_bytes(self, size_bytes: Ints) -> Ints:
        return size_bytes if self._pieces == 1 else -(-size_bytes // self._pieces)

    def _replan(self, trigger: Trigger) -> None:
        stored, nothing = self.stored(), self._healthy.stored_bytes
        volumes.settle_all(self.state.disks, self.now_s)
        energy_j = self.state.disks.joules.sum(axis=1)
        files, other_bytes = self._files(stored), nothing
        if self._coding:
            preferred = self.catalogue.copies[stored, 0]
            files = replace(files, volumes=preferred[:, None])
            own_bytes = np.bincount(preferred, files.size_bytes, len(nothing))
            other_bytes = self.state.disks.volumes["stored_bytes"] - own_bytes
            other_bytes = other_bytes - extra_bytes(files, files.extra, len(nothing))
        conditions = self._conditions(other_bytes, nothing)
        conditions = replace(conditions, energy_j=energy_j)
        try:
            request = self.controller.request(trigger, files, conditions)
            decision = decide(request, self._load_policy)
        except FullError as error:
            self.refused(error)
            return
        if not self.controller.adopt(decision, self.now_s):
            return
        self._load.expect(decision.utilization, afresh=True)
        moves, run = decision.moves, self.state.run[0]
        self.catalogue.copies[stored[decision.reordered]] = decision.read_order
        drop_extras(self.state, stored[decision.dropped_extras])
        self._moves = np.column_stack([stored[moves.file], moves.source, moves.target])
        run["planned_s"] = run["due_s"] = self.now_s
        run["move"], run["move_s"] = 0, self.now_s if len(moves) else inf
        replan = Replan(
            self.now_s, trigger.value, len(moves), decision.move_bytes, decision.reasons
        )
        self.replans.append(replan)

    def refused(self, error: FullError) -> None:
        if not self.faults:
            self.faults.append(f"no plan at {self.now_s:,.0f} s, so the layout stayed: {error}")

    def _obey(self) -> None:
        controller, state = self.controller, self.state
        if state.run[0]["read_rule"] != controller.read_rule:
            state.run["read_rule"], state.standings[:] = controller.read_rule, 0
        state.run["wake_folders"] = controller.wake_folders
        state.disks.volumes["crowded"] = controller.crowded
        if (keep_awake := controller.keep_awake).tobytes() != self._held.tobytes():
            self._held = keep_awake
            volumes.hold(state, self.now_s, np.array(keep_awake))

    def _files(self, files: Ints) -> Files:
        catalogue, folder = self.catalogue, self._trace.folder
        rate, write_rate = self.monitor.rates_per_s(files, self.now_s)
        whole = Files(
            self._piece_bytes(catalogue.size_bytes[files]),
            rate,
            write_rate if write_rate.any() else None,
            catalogue.copies.take(files, axis=0),
            catalogue.moved_s[files],
            None if folder is None else folder[files],
            (self.now_s - catalogue.written_s[files]).clip(0),
            extra=self._extra(files),
        )
        if not self._ranged:
            return whole
        return with_ranges(self.site, whole, self.monitor.service_s(files), whole.size_bytes)

    def _extra(self, files: Ints) -> Ints | None:
        return None if self.site.volumes.spins.all() else self.catalogue.extra[files]

    def _conditions(self, stored_bytes: Floats, utilization: Floats) -> Conditions:
        schedules, healthy = self.state.disks.schedules, self._healthy
        spent = schedules[:, _STARTS] * (schedules[:, _DAY] >= self.now_s // DAY_S)
        return Conditions(
            stored_bytes=stored_bytes,
            utilization=utilization,
            writable=healthy.writable,
            readable=healthy.readable,
            awake=self.now_s <= schedules[:, _SLEEP_S],
            starts_left=np.maximum(healthy.starts_left - spent, 0),
            now_s=self.now_s,
        )
