"""Forms stripes. A blob stays on its preferred copy's volume if its group can fill the lanes.

The other blobs are copied, a folder after another, into the lanes of a group that has room. What
is too little to fill the lanes waits, and keeps its copies.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from tiger.arrays import Bools, Ints, spread
from tiger.errors import FullError, TigerError
from tiger.placement.load import falling, running
from tiger.placement.parity.groups import (
    SMALL_BYTES,
    group_numbers,
    groups,
    lane_bytes_max,
    reserve_bytes,
    takes_lanes,
)
from tiger.placement.parity.stripes import Due, Members, Stripes, find_stripe_fault
from tiger.placement.problem import NOWHERE, Conditions, Plan, Problem
from tiger.site.model import Site

# The least share of a stripe's data lanes that is not padding: as a rule, and in the last of a
# group's room, where waiting for more blobs would not help.
_FILL_MIN, _LAST_FILL_MIN = 0.95, 0.75
# The last blobs may be padded until they take this much more room than full lanes would.
_EXTRA_RAW_SHARE = 0.04
_HEIGHTS = 9
_FLASH_FULL_SHARE = 0.95
# This share of the bytes that are due may wait with no further effort to code them.
_WAITING_SHARE = 0.01
# Blobs that move may use this share of the utilisation that a volume has left, or of the least.
_HEADROOM_SHARE, _HEADROOM_MIN = 0.5, 0.1


def form_stripes(
    site: Site, due: Due, conditions: Conditions, small_bytes: int = SMALL_BYTES
) -> Stripes:
    """Checked stripes, whose parity and new copies fit in the room that is free before any drop.

    A stripe that is being rewritten has all of its live members in these, or none.
    """
    coder = _Coder(site, due, conditions)
    readable = np.append(conditions.readable, False)[due.volumes].any(axis=1)
    # Small files keep their copies on flash for as long as it has room.
    full = conditions.stored_bytes > _FLASH_FULL_SHARE * site.volumes.capacity_bytes
    stays = np.append(~(takes_lanes(site) | full), True)[due.volumes].all(axis=1)
    stays &= due.size_bytes <= small_bytes
    new = np.flatnonzero(~due.rewritten & readable & ~stays)
    if len(np.unique(coder.domain[coder.usable])) < coder.lanes.total:
        return coder.stripes()
    old = np.flatnonzero(due.rewritten)
    rest = coder.keep_in_place(np.append(old, new))
    if coder.is_cramped(rest):
        # Moves would use up the room that parity needs, so any copy may be the one that stays.
        # Those go first whose spare copies free the fullest volumes.
        least_bytes = np.append(coder.free_bytes, inf)[due.volumes[rest]].min(axis=1)
        left = coder.keep_in_place(rest[least_bytes.argsort(kind="stable")], any_copy=True)
        rest = left if len(left) == len(rest) and len(rest) == len(new) else left[:0]
    unmoved = coder.stripes()
    left = coder.pour(_by_folder(due, rest), wait=True)
    if len(rest) < len(new) and _bytes(due, left) > _WAITING_SHARE * _bytes(due, new):
        # A few blobs, or large ones, fill the lanes only if all of the others move with them.
        other = _Coder(site, due, conditions)
        other.keep_in_place(old)
        rewrites = other.stripes()
        if 2 * _bytes(due, other.pour(_by_folder(due, new), wait=True)) < _bytes(due, left):
            coder, unmoved = other, rewrites
    return _checked(site, due, conditions, coder.stripes() if due.may_move else unmoved)


def _by_folder(due: Due, blobs: Ints) -> Ints:
    return blobs[due.folder[blobs].argsort(kind="stable")]


def _bytes(due: Due, blobs: Ints) -> int:
    return int(due.size_bytes[blobs].sum()) + len(blobs)


def lay_down(problem: Problem, plan: Plan) -> tuple[Plan, Stripes]:
    """Code all of a plan of single copies that are not stored yet. Nothing waits."""
    site, files, planned = problem.site, problem.files, plan.volumes[:, 0]
    nothing = np.zeros(len(files), bool)
    folder = np.zeros(len(files), int) if files.folder is None else files.folder
    due = Due(files.size_bytes, folder, plan.volumes, nothing, files.read_rate_per_s)
    coder = _Coder(site, due, problem.conditions, stored=False)
    rest = coder.keep_in_place(np.arange(len(files)))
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
    if plan.extra is not None:
        plan = replace(plan, extra=np.where(plan.extra == home, NOWHERE, plan.extra))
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
        self.usable = conditions.writable & conditions.readable & takes_lanes(site)
        free_bytes = site.volumes.capacity_bytes - conditions.stored_bytes
        self.free_bytes = (free_bytes.clip(0) * self.usable).astype(np.int64)
        self.headroom = site.spec.service.max_utilization - conditions.utilization
        held = conditions.keep_awake
        self.held = np.zeros_like(self.usable) if held is None else held
        # An empty blob takes a byte of its lane, so that it lies in one stripe.
        self.length_bytes: Ints = np.maximum(due.size_bytes, 1)
        volumes = site.volumes
        service_s = volumes["access_s"].mean() + due.size_bytes / volumes["transfer_bytes_s"].mean()
        self.load = due.rate_per_s * service_s
        self.old_stripe = due.old_stripe
        self._made: list[Stripes] = []

    def stripes(self) -> Stripes:
        return Stripes.joined(self._made, self.lanes.parity)

    def is_cramped(self, blobs: Ints) -> bool:
        """Whether too few domains have the room to take these blobs and keep their reserve."""
        spare_bytes = (self.free_bytes - reserve_bytes(self.site)).clip(0)
        room_bytes = np.sort(np.bincount(self.domain, spare_bytes))[-self.lanes.total]
        return bool(room_bytes * self.lanes.data < self.length_bytes[blobs].sum())

    def keep_in_place(self, blobs: Ints, any_copy: bool = False) -> Ints:
        """Code what each group can without a move. Return the new blobs that are left to move."""
        due, home, old = self.due, self._homes(any_copy), self.old_stripe
        left = np.zeros(len(home), bool)
        left[blobs] = ~due.rewritten[blobs]
        blobs = blobs[(home[blobs] != NOWHERE) & (self.usable[home[blobs]] | due.rewritten[blobs])]
        number, again = group_numbers(self.site)[home[blobs]], np.flatnonzero(due.rewritten[blobs])
        # An old stripe keeps to one group, even if the groups have changed since it was made.
        _, first, same = np.unique(old[blobs[again]], return_index=True, return_inverse=True)
        number[again] = number[again[first]][same]
        key = (number * (self.domain.max() + 1) + self.domain[home[blobs]]) * 2
        key += ~due.rewritten[blobs]
        order = key.astype(np.min_scalar_type(key.max(initial=0))).argsort(kind="stable")
        numbers, starts = np.unique(number[order], return_index=True)
        for at, some in zip(numbers, np.split(blobs[order], starts)[1:], strict=True):
            left[self._seal_lowest(self.groups[at], some, home)] = False
        return np.flatnonzero(left)

    def _homes(self, any_copy: bool) -> Ints:
        """Each blob's first usable copy: in read order, or else starting from each copy in turn."""
        copies, usable = self.due.volumes, np.append(self.usable, False)
        if any_copy:
            turns = np.add.outer(np.arange(len(copies)), np.arange(copies.shape[1]))
            copies = np.take_along_axis(copies, turns % copies.shape[1], axis=1)
        home = copies[:, 0]
        for column in copies.T[1:]:
            home = np.where(usable[home] | ~usable[column] | self.due.rewritten, home, column)
        return home

    def _seal_lowest(self, group: Ints, blobs: Ints, home: Ints) -> Ints:
        """Code the blobs that are level, or fewer if their parity does not fit. Return them."""
        ceiling_bytes = inf
        while len(blobs):
            _, start, run_bytes = self._runs(blobs, home[blobs])
            end, old = start + self.length_bytes[blobs], self.old_stripe[blobs]
            old_bytes = end[old >= 0].max(initial=0)
            height = max(min(_level(run_bytes, self.lanes.data), ceiling_bytes), old_bytes)
            blobs, old = blobs[end <= height], old[end <= height]
            if self._seal(group, blobs, home[blobs], not self.stored, _FILL_MIN * (not old_bytes)):
                break
            if (ceiling_bytes := height / 2) < old_bytes:
                stripes = np.unique(old[old >= 0])
                blobs = blobs[old < stripes[len(stripes) // 2]]
        return blobs

    def pour(self, queue: Ints, wait: bool) -> Ints:
        """Copy runs of the queue to new lanes, and return the blobs that are left."""
        length_bytes, (data, parity), large = self.length_bytes, self.lanes, queue[:0]
        last_fill_min = parity / (parity + _EXTRA_RAW_SHARE * (data + parity))
        while (
            wait
            and (
                over := length_bytes[queue] * data * last_fill_min > length_bytes[queue].sum()
            ).any()
        ):
            large, queue = np.append(large, queue[over]), queue[~over]
        sizes, loads, start = running(length_bytes[queue]), running(self.load[queue]), 0
        for group in self._open_groups() if len(queue) else ():
            while start < len(queue):
                targets = self._apart(group[self.usable[group]], self.lanes.total)
                if len(targets) < self.lanes.total:
                    break
                room_bytes = int(self.free_bytes[targets].min())
                targets = targets[np.lexsort((targets, ~self.held[targets]))]
                even_bytes = -(-int(sizes[-1] - sizes[start]) // data)
                if not wait:
                    even_bytes = max(even_bytes, int(length_bytes[queue[start:]].max()))
                lane_bytes = min(room_bytes, even_bytes)
                ends = _cut(sizes, start, lane_bytes, data)
                most = _HEADROOM_SHARE * self.headroom[targets[:data]].clip(_HEADROOM_MIN)
                while wait and (np.diff(loads[ends]) > most).any():
                    ends = _cut(sizes, start, lane_bytes := lane_bytes // 2, data)
                last = lane_bytes == even_bytes
                if last and sizes[-1] - sizes[ends[-1]] > _WAITING_SHARE * data * even_bytes:
                    most_bytes = min(room_bytes, int(even_bytes / last_fill_min))
                    if self._seal_all(group, queue[start:], targets, even_bytes, most_bytes):
                        return large
                fill_min = wait * (last_fill_min if last else _LAST_FILL_MIN)
                blobs, home = queue[start : ends[-1]], targets[:data].repeat(np.diff(ends))
                if self._seal(group, blobs, home, True, fill_min):
                    start = int(ends[-1])
                    if wait and not last and len(group) < len(self.domain):
                        break
                elif wait and last:
                    return np.append(queue[start:], large)
                else:
                    break
        return np.append(queue[start:], large)

    def _seal_all(
        self, group: Ints, blobs: Ints, targets: Ints, least_bytes: int, most_bytes: int
    ) -> bool:
        """Pack awkward blobs as low as they go, on the volumes of the parity lanes too."""
        for lane_bytes in np.linspace(least_bytes, most_bytes, _HEIGHTS).astype(int).tolist():
            if (lane := _packed(self.length_bytes[blobs], lane_bytes, len(targets))) is not None:
                order = lane.argsort(kind="stable")
                return self._seal(group, blobs[order], targets[lane[order]], True, 0)
        return False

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
        first: Ints = np.unique(self.domain[volumes], return_index=True)[1]
        return np.asarray(volumes[np.sort(first)[:count]])

    def _runs(self, blobs: Ints, home: Ints) -> tuple[Ints, Ints, Ints]:
        """For blobs in order of domain: each one's run and start in it, and the runs' lengths."""
        first = np.diff(self.domain[home], prepend=-1) != 0
        sums, run = running(self.length_bytes[blobs]), first.cumsum() - 1
        starts = sums[:-1][first]
        return run, sums[:-1] - starts[run], np.diff(starts, append=sums[-1])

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


def _level(run_bytes: Ints, lanes: int) -> float:
    """The greatest height to which these runs can fill every lane."""
    if len(run_bytes) < lanes:
        return 0
    # If the longest runs each fill a lane, the others must share the lanes that are left.
    lanes_left = lanes * (1 + _FILL_MIN) / 2 - np.arange(len(run_bytes))[::-1]
    usable = lanes_left > 0
    return float((np.sort(run_bytes).cumsum()[usable] / lanes_left[usable]).min())


def _packed(length_bytes: Ints, lane_bytes: int, lanes: int) -> Ints | None:
    """Each blob's lane, if all fit: the largest first, and then the rest in their order."""
    lane, room_bytes = np.zeros(len(length_bytes), int), np.full(lanes, lane_bytes)
    is_large = length_bytes * 2 * lanes > lane_bytes
    large, small = np.flatnonzero(is_large), np.flatnonzero(~is_large)
    for blob in large[falling(length_bytes[large])].tolist():
        lane[blob] = (room_bytes >= length_bytes[blob]).argmax()
        room_bytes[lane[blob]] -= length_bytes[blob]
    if room_bytes.min() < 0:
        return None
    sizes, start = running(length_bytes[small]), 0
    for at in range(lanes):
        end = int(sizes.searchsorted(sizes[start] + room_bytes[at], "right")) - 1
        lane[small[start:end]], start = at, end
    return lane if start == len(small) else None


def _cut(sizes: Ints, start: int, lane_bytes: int, lanes: int) -> Ints:
    """Where each lane's run ends in a queue with these `running` sizes, after where they start."""
    ends = [start]
    for _ in range(lanes):
        ends.append(int(sizes.searchsorted(sizes[ends[-1]] + lane_bytes, "right")) - 1)
    return np.array(ends)
