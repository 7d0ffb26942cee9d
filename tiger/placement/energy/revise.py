"""Improves the present layout: first by choosing which copy is read, and only then by moving.

The *serving* volumes are the few that should hold every popular file. Reads are steered there. Each
other volume that cannot sleep then has its popular files moved there, if its sleep repays that.
"""

from dataclasses import replace

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.energy.candidates import Candidates, awake_w, shelf_w
from tiger.placement.energy.demand import Demand
from tiger.placement.energy.settle import hold
from tiger.placement.layout import Layout
from tiger.placement.load import falling, running, within
from tiger.placement.problem import NOWHERE, Problem
from tiger.placement.steady import busy, second_moment, steady, traffic_on
from tiger.site.model import Site

# Files move only into room that is free already, so the serving volumes need some to spare.
_SERVING_FILL = 0.97
# Beyond the cost of its moves, a volume's popular data is worth this share of its idle watts. It
# keeps slight changes in the rates from changing the serving volumes.
_STAYING_SHARE = 0.1


def move_j_per_byte(site: Site) -> float:
    """One volume reads and another writes, and both might have slept."""
    volumes = site.volumes
    return float(
        2 * ((volumes["active_w"] - volumes["sleep_w"]) / volumes["transfer_bytes_s"]).mean()
    )


def staying_w(problem: Problem, popular: Bools, preferred: Ints) -> Floats:
    """What it is worth to go on serving from each volume, for the popular files that it holds."""
    site, size_bytes = problem.site, (problem.files.size_bytes + 1) * popular
    popular_bytes = np.bincount(preferred, size_bytes, len(site.volumes))
    worth_w: Floats = popular_bytes * move_j_per_byte(site) / site.spec.placement.payback_s
    worth_w += _STAYING_SHARE * awake_w(site) * popular_bytes / max(popular_bytes.max(), 1)
    return worth_w


def settled(problem: Problem) -> Bools:
    """The files that have stayed long enough to move again."""
    if problem.files.moved_s is None:
        return np.ones(len(problem.files), bool)
    stayed_s = problem.conditions.now_s - problem.files.moved_s
    return stayed_s >= problem.site.spec.migration.stay_min_s


def reordered(placed: Ints, rank: Ints | Bools) -> Ints:
    """Give each file its copy of highest rank first. A tie leaves the order as it is."""
    placed = placed.copy()
    for slot in range(1, placed.shape[1]):
        _prefer(placed, np.flatnonzero(rank[placed[:, slot]] > rank[placed[:, 0]]), slot)
    return placed


def _prefer(placed: Ints, files: Ints, slot: int) -> None:
    placed[files, 0], placed[files, slot] = placed[files, slot], placed[files, 0]


class Revision:
    def __init__(
        self,
        problem: Problem,
        candidates: Candidates,
        demand: Demand,
        popular: Bools,
        present: Ints,
        spinning: Bools,
    ) -> None:
        self.problem, self.demand, self.popular = problem, demand, popular
        self.budget_bytes, self.movable = problem.conditions.move_budget_bytes, settled(problem)
        self.waiting_bytes = 0.0
        self.level = self._level(candidates)
        self.serving = self._choose_serving(candidates, present[:, 0])
        self.placed = self._steered(present, spinning)

    def shed(self) -> None:
        """If reads are too slow, unload the volumes that are over the level."""
        problem, serving = self.problem, self.serving
        _, state = hold(problem, self.demand, self.placed[:, 0])
        if self.demand.excess(state) == 0:
            return
        preferred, load = self.placed[:, 0], state.utilization.copy()
        file_load = busy(problem.site.volumes.specs.mean(axis=0), self.demand.moments)
        excess = load - max(self.level, load.sum() / serving.sum())
        files = np.flatnonzero((file_load <= excess[preferred]) & self.demand.singled_out)
        files = files[falling(file_load[files] / (problem.files.size_bytes[files] + 1))]
        files = files[within(preferred[files], file_load[files], excess)]
        files = self._read_elsewhere(files, file_load, np.where(serving, -excess, 0))
        files = self._move_to_serving(files)
        spare = np.where(problem.conditions.readable & ~serving, -excess, 0)
        self._read_elsewhere(files, file_load, spare)

    def evacuate(self, spinning: Bools) -> None:
        """Free the other volumes that mostly spin, those that repay soonest first."""
        problem, site, preferred = self.problem, self.problem.site, self.placed[:, 0]
        misplaced = np.flatnonzero(self.popular & (spinning & ~self.serving)[preferred])
        misplaced_bytes = np.bincount(
            preferred[misplaced], problem.files.size_bytes[misplaced], len(spinning)
        )
        cost_j = misplaced_bytes * move_j_per_byte(site) + site.volumes["spin_up_j"]
        repaid = self._saving_w() * site.spec.placement.payback_s / np.maximum(cost_j, 1e-9)
        repaid[preferred[misplaced[~self.movable[misplaced]]]] = 0
        misplaced = misplaced[repaid[preferred[misplaced]] > 1]
        turn = (-repaid).argsort(kind="stable").argsort()
        misplaced = misplaced[turn[preferred[misplaced]].argsort(kind="stable")]
        self.waiting_bytes = problem.files.size_bytes[self._move_to_serving(misplaced)].sum(
            dtype=float
        )

    def make_room(self) -> None:
        """Move off the serving volumes what need not be there, for the next plan to fill."""
        problem, placed = self.problem, self.placed
        layout = Layout(problem, placed, steer_reads=True)
        wanted_bytes = min(self.waiting_bytes, problem.conditions.move_budget_bytes)
        # The end of each volume is too short for a file.
        end_bytes = problem.files.size_bytes @ self.popular / np.count_nonzero(self.popular)
        wanted_bytes -= (layout.free_bytes[self.serving] - end_bytes).clip(0).sum()
        away = np.flatnonzero(~self.serving)
        for slot in reversed(range(problem.copies)):
            idle = self.serving[placed[:, slot]] & self.movable & (~self.popular | (slot > 0))
            files = self._affordable(np.flatnonzero(idle), min(wanted_bytes, self.budget_bytes))
            was = placed[files, slot]
            placed[files, slot] = NOWHERE
            layout.pour(slot, files.copy(), away)
            stuck = placed[files, slot] == NOWHERE
            placed[files[stuck], slot] = was[stuck]
            wanted_bytes -= self._spend(files[~stuck])

    def _level(self, candidates: Candidates) -> float:
        """The utilisation at which volumes that hold a mix of the popular files meet the limit."""
        traffic = self.demand.moments @ self.popular
        load = float(busy(candidates.mean_spec, traffic))
        if not load:
            return 1.0
        spread = float(traffic[0] * second_moment(candidates.mean_spec, traffic)) / load**2
        per_load = self.demand.volumes_per_load(
            load + (self.demand.queued_max - load) / spread, load
        )
        return float(min(1 / per_load, candidates.headroom[candidates.volumes].mean()))

    def _choose_serving(self, candidates: Candidates, preferred: Ints) -> Bools:
        site, volumes = self.problem.site, candidates.volumes
        size_bytes = self.problem.files.size_bytes * self.popular
        load = busy(site.volumes.specs[volumes], self.demand.moments @ self.popular)
        needed = np.maximum(
            load / self.level,
            size_bytes.sum(dtype=float) / _SERVING_FILL / candidates.free_bytes[volumes],
        )
        count = running(1 / np.maximum(needed, 1e-9)).searchsorted(1 - 1e-9)
        worth_w = staying_w(self.problem, self.popular, preferred)
        group = volumes[:count], site.volumes["idle_w"][volumes[:count]]
        serving = np.zeros(len(site.volumes), bool)
        serving[candidates.stand_ins([group], -worth_w)[0]] = True
        return serving

    def _steered(self, present: Ints, spinning: Bools) -> Ints:
        """Steer reads to the serving volumes, or else into few domains, so others can sleep.

        Volumes that sleep well as they are get no more reads, unless they are to serve.
        """
        conditions, domain = self.problem.conditions, self.problem.site.failure_domain
        rank = np.lexsort((domain, np.bincount(domain, self.serving)[domain])).argsort()
        rank = np.where(self.serving, len(rank), np.where(spinning & conditions.readable, rank, -1))
        placed, away = present.copy(), np.flatnonzero(~self.serving[present[:, 0]])
        misplaced = away[self.popular[away] & spinning[present[away, 0]]]
        placed[misplaced] = reordered(placed[misplaced], rank)
        placed[away] = reordered(placed[away], self.serving)
        return placed

    def _saving_w(self) -> Floats:
        """What each volume would save by keeping only its cold files."""
        site, cold = self.problem.site, np.flatnonzero(~self.popular)
        traffic = traffic_on(self.placed[cold, 0], self.demand.moments[:, cold], len(self.serving))
        timed, spinning = (
            steady(site.volumes.specs, site.spec.power.idle_timeout_s, traffic, held).watts
            for held in (False, True)
        )
        return np.asarray(spinning - timed + shelf_w(site) * (traffic[0] == 0))

    def _read_elsewhere(self, files: Ints, file_load: Floats, room: Floats) -> Ints:
        """Prefer another copy where its volume has `room` for the load. Return the other files."""
        for slot in range(1, self.problem.copies):
            volume = self.placed[files, slot]
            fits = within(volume, file_load[files], room) & (room[volume] > 0)
            room = room - np.bincount(volume, file_load[files] * fits, len(room))
            _prefer(self.placed, files[fits], slot)
            files = files[~fits]
        return files

    def _move_to_serving(self, files: Ints) -> Ints:
        """Move one copy of each file, as far as the budget goes. Return the other files.

        Only space that is free before any move is used, so the moves can run in any order.
        """
        problem, placed = self.problem, self.placed
        queue = self._affordable(files[self.movable[files]], self.budget_bytes)
        if not len(queue):
            return files
        queue = queue[falling(problem.files.size_bytes[queue])]
        # The level goes by the believed rates, and the guard by those measured.
        part = 1 if problem.files.part is None else problem.files.part
        rate_per_s = np.maximum(problem.files.rate_per_s, self.demand.rate_per_s * part)
        cautious = replace(problem, files=replace(problem.files, rate_per_s=rate_per_s))
        layout = Layout(cautious, placed, steer_reads=True)
        targets = np.flatnonzero(self.serving)
        targets = targets[(layout.load[targets] == 0).argsort(kind="stable")]
        moved = np.zeros(len(placed), bool)
        # Another copy has to be the one that moves, if it shares a domain with the serving volumes.
        for slot in range(problem.copies):
            tried = queue[~moved[queue] & problem.conditions.writable[placed[queue, slot]]]
            was = placed[tried]
            _prefer(placed, tried, slot)
            placed[tried, 0] = NOWHERE
            layout.pour(0, tried.copy(), targets, self.level)
            moved[tried] = placed[tried, 0] != NOWHERE
            placed[tried[~moved[tried]]] = was[~moved[tried]]
        self._spend(moved.nonzero()[0])
        return files[~moved[files]]

    def _affordable(self, files: Ints, budget_bytes: float) -> Ints:
        return files[self.problem.files.size_bytes[files].cumsum() <= budget_bytes]

    def _spend(self, files: Ints) -> float:
        size_bytes = float(self.problem.files.size_bytes[files].sum())
        self.movable[files] = False
        self.budget_bytes -= size_bytes
        return size_bytes
