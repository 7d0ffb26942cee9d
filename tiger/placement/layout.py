"""A plan in the making, which pours files into volumes and never breaks a limit."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import combinations, pairwise
from math import inf

import numpy as np

from tiger.arrays import CACHED_ROWS, Bools, Floats, Ints, in_parts
from tiger.errors import FullError
from tiger.placement.load import (
    copy_load,
    cut,
    falling,
    read_shares,
    running,
    shuffled,
    totals,
    within,
)
from tiger.placement.problem import NOWHERE, Problem
from tiger.placement.shortage import shortage
from tiger.site.model import Site
from tiger.units import format_bytes

_ROUNDING = 1e-10
_WINDOW_FILES = 1024


@lru_cache(maxsize=4)
def domains(site: Site) -> Ints:
    """Each volume's failure domain, and a last entry that `NOWHERE` finds."""
    domain = np.append(site.failure_domain, NOWHERE)
    return domain.astype(np.int16 if domain.max() <= np.iinfo(np.int16).max else np.int32)


def held(problem: Problem) -> Ints:
    """Where the files are now, with a column for each copy due. Only copies apart count."""
    placed = np.full((len(problem.files), problem.copies), NOWHERE, np.int32)
    if (current := problem.files.volumes) is not None:
        placed[:, : current.shape[1]] = current[:, : problem.copies]
        domain = domains(problem.site).take(placed)
        for one, other in combinations(range(problem.copies), 2):
            placed[domain[:, one] == domain[:, other], other] = NOWHERE
    return placed


def pinned(problem: Problem) -> Ints:
    """The copies that no policy moves: all in a batch, and otherwise those on closed volumes."""
    if not problem.batch and problem.conditions.writable.all():
        return np.full((len(problem.files), problem.copies), NOWHERE, np.int32)
    placed = held(problem)
    if not problem.batch:
        placed[problem.conditions.writable[placed]] = NOWHERE
    return placed


class Layout:
    def __init__(self, problem: Problem, placed: Ints, steer_reads: bool = False) -> None:
        self.problem, self.placed, self.steer_reads = problem, placed, steer_reads
        self.shares = read_shares(problem.copies, steer_reads)
        self.load_max = problem.site.spec.service.max_utilization - _ROUNDING
        self._blank = placed.max(initial=NOWHERE) == NOWHERE
        self._domain, conditions = domains(problem.site), problem.conditions
        load, stored_bytes = conditions.utilization, conditions.stored_bytes
        if not self._blank:
            load, stored_bytes = totals(problem, placed, steer_reads)
        self.load = load.astype(float)
        self.free_bytes = (problem.site.volumes.capacity_bytes - stored_bytes).astype(np.int64)

    def missing(self, slot: int, order: Ints) -> Ints:
        """The files of `order` that still lack this copy."""
        if self._blank:
            return order.copy()
        return order.compress((self.placed[:, slot] == NOWHERE).take(order))

    def _apart(self, files: Ints, volume: Ints | int) -> Bools:
        """Which files have no copy yet in the failure domain of the volume offered to them."""
        others, domain = self._domain.take(self.placed.take(files, axis=0)), self._domain[volume]
        return np.asarray(np.logical_and.reduce(np.not_equal(others.T, domain, order="C")))

    def offer(self, slot: int, files: Ints, volume: Ints) -> None:
        """Put each file on the volume given for it, if no limit forbids."""
        if len(files) > CACHED_ROWS:
            for part in in_parts(len(files)):
                self.offer(slot, files[part], volume[part])
            return
        problem, count = self.problem, len(self.load)
        size_bytes = problem.files.size_bytes[files]
        like = 0 if len(problem.site.volumes.kinds) == 1 else volume
        load = copy_load(problem.site, problem.files, files, like, self.shares[slot])
        put = np.ones(len(files), bool) if self._blank else self._apart(files, volume)
        put &= within(volume, size_bytes * put, self.free_bytes)
        put &= within(volume, load * put, self.load_max - self.load)
        self.load += np.bincount(volume, load * put, count)
        self.free_bytes -= np.bincount(volume, size_bytes * put, count).astype(np.int64)
        self.placed[:, slot][files[put]] = volume[put]
        self._blank = False

    def pour_all(self, order: Ints, volumes: Ints, target: Floats | float = inf) -> bool:
        """Pour every missing copy, and say whether that completed the files."""
        slots = range(self.problem.copies)
        return not sum(len(self.pour(s, self.missing(s, order), volumes, target)) for s in slots)

    def pour(self, slot: int, queue: Ints, volumes: Ints, target: Floats | float = inf) -> Ints:
        """Give files in turn to volumes in turn, and return those left. `queue` is used up.

        A volume takes files until one carries its load to `target`, or the next would break a
        limit. Files pass over volumes that share a failure domain with their other copies.
        """
        if not len(queue):
            return queue
        target = np.zeros(len(self.load)) + target
        if slot and self._filling_late is not None:
            late = np.append(volumes[self._filling_late[volumes]], self._filling_late.nonzero()[0])
            late = late[np.sort(np.unique(late, return_index=True)[1])]
            volumes = np.append(late, volumes[~self._filling_late[volumes]])
        roomy = self.load[volumes] < np.minimum(target[volumes], self.load_max)
        volumes = volumes[roomy & self.problem.conditions.writable[volumes]]
        for run in self._runs(volumes):
            window = _WINDOW_FILES + len(queue) * len(run) // len(volumes)
            queue = self._pour_run(slot, queue, run, target, window)
            if not len(queue):
                break
        return queue

    def finish(self, order: Ints, volumes: Ints) -> Ints:
        """Place whatever is missing wherever it fits, and return the whole placement."""
        if self.pour_all(order, volumes):
            return self.placed
        if why := shortage(self.problem, pinned(self.problem), self.steer_reads):
            raise FullError(why)
        if self._place_rest(order, volumes):
            return self.placed
        return _repack(self.problem, self.steer_reads)

    @cached_property
    def _filling_late(self) -> Bools | None:
        """Domains with so much of the free space that it strands unless each new file uses it."""
        problem, domain = self.problem, self.problem.site.failure_domain
        if not problem.batch:
            return None
        free_bytes = np.bincount(domain, self.free_bytes * problem.conditions.writable)
        late = free_bytes * problem.copies > free_bytes.sum()
        return late[domain] if late.any() else None

    def _runs(self, volumes: Ints) -> Iterable[Ints]:
        """Cut a list of volumes wherever the hardware or the failure domain changes."""
        if len(volumes) < 2:
            return [volumes] * len(volumes)
        site, changes = self.problem.site, np.zeros(len(volumes) - 1, bool)
        if len(site.volumes.kinds) > 1:
            kind = site.volumes.kind[volumes]
            changes |= kind[1:] != kind[:-1]
        if self.problem.copies > 1:
            domain = site.failure_domain[volumes]
            changes |= domain[1:] != domain[:-1]
        cuts = [0, *(changes.nonzero()[0] + 1).tolist(), len(volumes)]
        return (volumes[start:end] for start, end in pairwise(cuts))

    def _pour_run(self, slot: int, queue: Ints, run: Ints, target: Floats, window: int) -> Ints:
        """Look only at the front of the queue, so that the work does not grow with the runs."""
        end, left = 0, [queue[:0]]
        while len(front := queue[end : end + min(window, CACHED_ROWS)]):
            allowed = self._allowed(front, int(run[0]))
            files = front if allowed is None else front.compress(allowed)
            taken, passed = self._take(slot, files, run, target)
            if allowed is not None and taken < len(files):
                allowed[allowed.nonzero()[0][taken] :] = False
            left.append(front[taken:] if allowed is None else front.compress(~allowed))
            end, run, window = end + len(front), run[passed:], 2 * window
            if taken < len(files):
                break
        start = end - sum(map(len, left))
        queue[start:end] = np.concatenate(left)
        return queue[start:]

    def _allowed(self, files: Ints, volume: int) -> Bools | None:
        """Which files have no copy in this volume's failure domain; None stands for all."""
        if self.problem.copies == 1 or self._blank:
            return None
        apart = self._apart(files, volume)
        return None if np.count_nonzero(apart) == len(apart) else apart

    def _take(self, slot: int, files: Ints, run: Ints, target: Floats) -> tuple[int, int]:
        """Place a prefix of `files` on like volumes. Return its length, and the volumes filled."""
        if not len(files):
            return 0, 0
        problem = self.problem
        load = running(
            copy_load(problem.site, problem.files, files, int(run[0]), self.shares[slot])
        )
        size_bytes = running(problem.files.size_bytes[files])
        now = self.load[run]
        ends = cut(load, size_bytes, target[run] - now, self.load_max - now, self.free_bytes[run])
        used, starts, ends = run[: len(ends) - 1], ends[:-1], ends[1:]
        self.load[used] += load[ends] - load[starts]
        self.free_bytes[used] -= size_bytes[ends] - size_bytes[starts]
        self.placed[:, slot][files[: ends[-1]]] = used.repeat(ends - starts)
        self._blank = False
        return int(ends[-1]), len(used) - 1

    def _place_rest(self, order: Ints, volumes: Ints) -> bool:
        """Place the files that a plain pour left, a window at a time. Stop at the first failure."""
        volumes = volumes[self.problem.conditions.writable[volumes]]
        for slot in range(self.problem.copies):
            queue = self.missing(slot, order)
            for start in range(0, len(queue), _WINDOW_FILES):
                left = self.pour(slot, queue[start : start + _WINDOW_FILES].copy(), volumes)
                if len(left) and not self._offer_fitting(slot, left, volumes):
                    return False
        return True

    def _offer_fitting(self, slot: int, queue: Ints, volumes: Ints) -> bool:
        """Offer each volume the files that fit it, so that one that does not holds up no other."""
        site, files, unlimited = self.problem.site, self.problem.files, np.full(len(self.load), inf)
        volumes = volumes[self.free_bytes[volumes] >= files.size_bytes[queue].min()]
        for volume in volumes.tolist():
            offered = queue
            while len(offered):
                load = copy_load(site, files, offered, volume, self.shares[slot])
                fits = files.size_bytes[offered] <= self.free_bytes[volume]
                offered = offered[fits & (load <= self.load_max - self.load[volume])]
                left = self._pour_run(slot, offered, np.array([volume]), unlimited, len(offered))
                offered = left if len(left) < len(offered) else left[:0]
            if not len(queue := self.missing(slot, queue)):
                return True
        return False


def _repack(problem: Problem, steer_reads: bool) -> Ints:
    """Start again with fitting as the only aim: one domain after another, the roomiest first.

    A file's copies then fall a whole pass of the list apart, and so in different domains.
    """
    domain, by_size = problem.site.failure_domain, falling(problem.files.size_bytes)
    # Shuffled, every stretch of the list has the same ratio of load to bytes.
    for order in (by_size, shuffled(by_size)):
        layout = Layout(problem, pinned(problem), steer_reads)
        free_bytes = layout.free_bytes.clip(0) * problem.conditions.writable
        volumes = np.lexsort((-free_bytes, domain, -np.bincount(domain, free_bytes)[domain]))
        if layout.pour_all(order, volumes) or layout._place_rest(order, volumes):
            return layout.placed
    raise FullError(
        f"the cluster is full: with copies apart, {problem.copies} of each file do not fit in the "
        f"{format_bytes(free_bytes.sum(dtype=float))} that is free, within service.max_utilization"
    )
