"""Forms stripes. A blob stays on its preferred copy's volume if its group can fill the lanes.

The other blobs are copied, a folder after another, into the lanes of a group that has room. What
is too little to fill the lanes waits, and keeps its copies.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.errors import FullError, TigerError
from tiger.placement.load import running
from tiger.placement.parity.groups import groups, lane_bytes_max, spread
from tiger.placement.parity.stripes import Due, Members, Stripes, find_stripe_fault
from tiger.placement.problem import NOWHERE, Conditions, Plan, Problem
from tiger.site.model import Site

# The least share of a stripe's data lanes that is not padding: as a rule, and in the last of a
# group's room, where waiting for more blobs would not help.
_FILL_MIN, _LAST_FILL_MIN = 0.95, 0.75
# Blobs that move may use this share of the utilisation that a volume has left.
_HEADROOM_SHARE = 0.5


def form_stripes(site: Site, due: Due, conditions: Conditions) -> Stripes:
    """Checked stripes, whose parity and new copies fit in the room that is free before any drop.

    A stripe that is being rewritten may go once all of its live members are in these.
    """
    coder = _Coder(site, due, conditions)
    rest = coder.keep_in_place()
    coder.pour(rest[due.folder[rest].argsort(kind="stable")], wait=True)
    return _checked(site, due, conditions, coder.stripes())


def lay_down(problem: Problem, plan: Plan) -> tuple[Plan, Stripes]:
    """Code all of a plan of single copies that are not stored yet. Nothing waits."""
    site, files, planned = problem.site, problem.files, plan.volumes[:, 0]
    nothing = np.zeros(len(files), bool)
    folder = np.zeros(len(files), int) if files.folder is None else files.folder
    due = Due(files.size_bytes, folder, plan.volumes, nothing, files.read_rate_per_s)
    coder = _Coder(site, due, problem.conditions, stored=False)
    rest = coder.keep_in_place()
    # What the policy put together stays together, and so does all that it holds awake.
    held = np.zeros(len(site.volumes), bool) if plan.keep_awake is None else plan.keep_awake
    rest = rest[np.lexsort((folder[rest], planned[rest], ~held[planned[rest]]))]
    if len(coder.pour(coder.pour(rest, wait=True), wait=False)):
        raise FullError("the cluster is full: the files do not fit with their parity")
    unstored = replace(due, volumes=np.full_like(plan.volumes, NOWHERE))
    stripes = _checked(site, unstored, problem.conditions, coder.stripes())
    home = stripes.homes(len(files))
    if plan.keep_awake is not None:
        plan = replace(plan, keep_awake=still_held(held, planned, home))
    return replace(plan, volumes=home[:, None]), stripes


def still_held(held: Bools, source: Ints, home: Ints) -> Bools:
    """The volumes that now have blobs which were on a volume that is held awake."""
    return np.bincount(home[held[source]], minlength=len(held)) > 0


def _checked(site: Site, due: Due, conditions: Conditions, stripes: Stripes) -> Stripes:
    if fault := find_stripe_fault(site, due, conditions, stripes):
        raise TigerError(f"the guard refused the stripes: {fault}")
    return stripes


class _Coder:
    def __init__(self, site: Site, due: Due, conditions: Conditions, stored: bool = True) -> None:
        assert site.spec.lanes
        self.site, self.due, self.lanes, self.stored = site, due, site.spec.lanes, stored
        self.groups, self.domain = groups(site, self.lanes.total), site.failure_domain
        self.usable = conditions.writable & conditions.readable
        free_bytes = site.volumes.capacity_bytes - conditions.stored_bytes
        self.free_bytes = (free_bytes.clip(0) * self.usable).astype(np.int64)
        self.headroom = site.spec.service.max_utilization - conditions.utilization
        held = conditions.keep_awake
        self.held = np.zeros_like(self.usable) if held is None else held
        # An empty blob takes a byte of its lane, so that it lies in one stripe.
        self.length_bytes = np.maximum(due.size_bytes, 1)
        volumes = site.volumes
        service_s = volumes["access_s"].mean() + due.size_bytes / volumes["transfer_bytes_s"].mean()
        self.load = due.rate_per_s * service_s
        self._made: list[Stripes] = []

    def stripes(self) -> Stripes:
        return Stripes.joined(self._made, self.lanes.parity)

    def keep_in_place(self) -> Ints:
        """Code what each group can without a move. Return the blobs that are left to move."""
        due, home = self.due, self.due.volumes[:, 0].copy()
        for column in due.volumes.T[1:]:
            home = np.where(self.usable[home] | (column == NOWHERE), home, column)
        rank = np.concatenate([g[self.domain[g].argsort(kind="stable")] for g in self.groups])
        key = rank.argsort().astype(np.min_scalar_type(len(rank)))[home]
        order = np.lexsort((~due.rewritten, key))
        order = order[self.usable[home[order]] | due.rewritten[order]]
        ends = key[order].searchsorted(np.cumsum([len(group) for group in self.groups]))
        left = ~due.rewritten
        for group, blobs in zip(self.groups, np.split(order, ends[:-1]), strict=True):
            blobs = blobs[self._level(blobs, home[blobs])] if len(blobs) else blobs
            fill_min = 0 if due.rewritten[blobs].any() else _FILL_MIN
            if self._seal(group, blobs, home[blobs], not self.stored, fill_min):
                left[blobs] = False
        return np.flatnonzero(left)

    def pour(self, queue: Ints, wait: bool) -> Ints:
        """Copy runs of the queue to new lanes, and return the blobs that are left."""
        length_bytes, data, large = self.length_bytes, self.lanes.data, queue[:0]
        while wait and (over := length_bytes[queue] > length_bytes[queue].sum() // data).any():
            large, queue = np.append(large, queue[over]), queue[~over]
        sizes, loads, start = running(length_bytes[queue]), running(self.load[queue]), 0
        for group in self._open_groups():
            while start < len(queue):
                targets = self._apart(group, self.lanes.total)
                if len(targets) < self.lanes.total:
                    break
                room_bytes = int(self.free_bytes[targets].min())
                targets = targets[np.lexsort((targets, ~self.held[targets]))][:data]
                even_bytes = -(-int(sizes[-1] - sizes[start]) // data)
                if not wait:
                    even_bytes = max(even_bytes, int(length_bytes[queue[start:]].max()))
                lane_bytes = min(room_bytes, even_bytes)
                ends = _cut(sizes, start, lane_bytes, data)
                most = _HEADROOM_SHARE * self.headroom[targets].clip(0)
                while wait and (np.diff(loads[ends]) > most).any():
                    ends = _cut(sizes, start, lane_bytes := lane_bytes // 2, data)
                fill_min = wait * (_FILL_MIN if lane_bytes == even_bytes else _LAST_FILL_MIN)
                blobs, home = queue[start : ends[-1]], targets.repeat(np.diff(ends))
                if self._seal(group, blobs, home, True, fill_min):
                    start = int(ends[-1])
                    if wait and lane_bytes < even_bytes and len(group) < len(self.domain):
                        break
                elif wait and lane_bytes == even_bytes:
                    return np.append(queue[start:], large)
                else:
                    break
        return np.append(queue[start:], large)

    def _open_groups(self) -> Iterator[Ints]:
        """Those that are mostly awake, then the roomiest, and in the end any volumes at all."""

        def merit(group: Ints) -> tuple[bool, int]:
            awake = 2 * int(self.held[group].sum()) >= self.lanes.data
            return not awake, -int(np.sort(self.free_bytes[group])[-self.lanes.total :].min())

        yield from sorted(self.groups, key=merit)
        yield np.arange(len(self.domain))

    def _apart(self, volumes: Ints, count: int) -> Ints:
        """The roomiest of these, no two in one domain."""
        volumes = volumes[(-self.free_bytes[volumes]).argsort(kind="stable")]
        return volumes[np.sort(np.unique(self.domain[volumes], return_index=True)[1])[:count]]

    def _runs(self, blobs: Ints, home: Ints) -> tuple[Ints, Ints, Ints]:
        """For blobs in order of domain: each one's run and start in it, and the runs' lengths."""
        first = np.diff(self.domain[home], prepend=-1) != 0
        sums, run = running(self.length_bytes[blobs]), first.cumsum() - 1
        starts = sums[:-1][first]
        return run, sums[:-1] - starts[run], np.diff(starts, append=sums[-1])

    def _level(self, blobs: Ints, home: Ints) -> Bools:
        """The blobs under the greatest height to which their runs can fill every data lane."""
        _, start, run_bytes = self._runs(blobs, home)
        heights = np.sort(run_bytes)
        # If the longest runs each fill a lane, the others must share the lanes that are left.
        lanes_left = self.lanes.data * (1 + _FILL_MIN) / 2 - np.arange(len(heights))[::-1]
        shared: Floats = (heights.cumsum() / lanes_left)[lanes_left > 0]
        height = shared.min() if len(heights) >= self.lanes.data else 0
        end, rewritten = start + self.length_bytes[blobs], self.due.rewritten[blobs]
        return np.asarray(end <= max(height, end[rewritten].max(initial=0)))

    def _seal(self, group: Ints, blobs: Ints, home: Ints, new: bool, fill_min: float) -> bool:
        """Make stripes of all these blobs, or of none. `new` says that their homes lack them.

        With more runs than lanes, the runs wrap from one lane into the next, as in McNaughton's
        rule. No run is longer than a lane, so none meets itself.
        """
        if not len(blobs):
            return False
        data, length_bytes = self.lanes.data, self.length_bytes[blobs]
        run, start, run_bytes = self._runs(blobs, home)
        height = max(int(run_bytes.max()), -(-int(run_bytes.sum()) // data))
        if run_bytes.sum() < fill_min * data * height:
            return False
        wraps = len(run_bytes) > data
        origin = running(run_bytes)[:-1] if wraps else np.arange(len(run_bytes)) * height
        edges = np.union1d(origin % height, np.arange(0, height, lane_bytes_max(self.site)))
        cuts = np.append((np.arange(data)[:, None] * height + edges).ravel(), data * height)
        start = start + origin[run]
        first = cuts.searchsorted(start, "right") - 1
        at, piece = spread(cuts.searchsorted(start + length_bytes) - first)
        cell, start = first[at] + piece, start[at]
        offset_bytes = np.maximum(cuts[cell] - start, 0)
        size_bytes = np.minimum(cuts[cell + 1] - start, self.due.size_bytes[blobs[at]])
        lane, stripe = np.divmod(cell.astype(np.int32), len(edges))
        members = Members(
            blobs[at], offset_bytes, size_bytes - offset_bytes, stripe, lane, home[at]
        )
        before, lane_bytes = self.free_bytes.copy(), np.diff(edges, append=height)
        if new:
            np.subtract.at(self.free_bytes, home, length_bytes)
        fits = self.free_bytes.min() >= 0
        parity = self._parity(group, members, lane_bytes) if fits else None
        if parity is None:
            self.free_bytes = before
            return False
        self.headroom = self.headroom - np.bincount(home, self.load[blobs], len(before))
        self._made.append(Stripes(members, lane_bytes, parity))
        return True

    def _parity(self, group: Ints, members: Members, lane_bytes: Ints) -> Ints | None:
        """Volumes of the group in the domains that each stripe leaves, or else any with room."""
        data = np.full((len(lane_bytes), self.lanes.data), NOWHERE)
        data[members.stripe, members.lane] = self.domain[members.volume]
        parity = np.zeros((len(lane_bytes), self.lanes.parity), np.int32)
        for stripe, size_bytes in enumerate(lane_bytes.tolist()):
            for among in (group, np.arange(len(self.domain))):
                free = (self.domain[among, None] != data[stripe]).all(axis=1)
                free &= self.free_bytes[among] >= size_bytes
                if len(chosen := self._apart(among[free], self.lanes.parity)) == self.lanes.parity:
                    break
            else:
                return None
            parity[stripe] = chosen
            self.free_bytes[chosen] -= size_bytes
        return parity


def _cut(sizes: Ints, start: int, lane_bytes: int, lanes: int) -> Ints:
    """Where each lane's run ends in a queue with these `running` sizes, after where they start."""
    ends = [start]
    for _ in range(lanes):
        ends.append(int(sizes.searchsorted(sizes[ends[-1]] + lane_bytes, "right")) - 1)
    return np.array(ends)
