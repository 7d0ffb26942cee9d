"""Keeps the simulated stripes: codes what is due, rewrites what is dead, and charges for both."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.control.controller import Controller
from tiger.arrays import Bools, Ints
from tiger.errors import FullError
from tiger.placement.parity.groups import reserve_bytes
from tiger.placement.parity.rounds import Items, Limits, by_group, in_order, jobs_of, padded
from tiger.placement.parity.stripes import (
    Due,
    Stripes,
    bytes_on,
    old_enough,
    round_period_s,
    to_rewrite,
)
from tiger.placement.problem import NOWHERE, Conditions, Files
from tiger.site.model import Site
from tiger.wire.stripes import MEMBERS_MAX
from workloads.simulator.state import Simulation, StoredFiles, drop_extras
from workloads.simulator.volumes import add_coding

_INTERVALS_MIN = 60
_LIMITS = Limits(MEMBERS_MAX, label_bytes=0)
_DEAD = -1
"""The blob of a dead member, whose file's number may be in use again."""


class _Batch(NamedTuple):
    due: Due
    blobs: Ints
    offset_bytes: Ints
    """With `blobs`, the file and the start of each row of `due`."""
    stripes: Stripes


class Coding:
    def __init__(
        self,
        site: Site,
        catalogue: StoredFiles,
        folder: Ints | None,
        files: Ints,
        stripes: Stripes,
        now_s: float,
    ) -> None:
        """`stripes` cover all of `files`, and name them by position there."""
        self.site, self.catalogue, self.ran_s = site, catalogue, now_s
        self._folder = np.zeros(len(catalogue.coded), np.int32) if folder is None else folder
        members = stripes.members._replace(blob=files[stripes.members.blob])
        self.stripes = replace(stripes, members=members)
        self._dead_since_s = np.full(len(stripes), np.inf)
        catalogue.coded[files] = True

    def is_due(self, now_s: float, interval_s: float) -> bool:
        """A round looks at every file, so it waits for many control intervals."""
        return now_s - self.ran_s >= max(round_period_s(self.site), _INTERVALS_MIN * interval_s)

    def overhead_bytes(self) -> Ints:
        """What each volume holds beside live copies."""
        self._find_dead()
        return self._overhead_bytes(self.stripes)

    def run(self, state: Simulation, controller: Controller, at: Callable[[], Conditions]) -> None:
        """The catalogue changes at once, as for a move, and the volumes then do the work."""
        catalogue, conditions = self.catalogue, at()
        self.ran_s, stale = conditions.now_s, self._stale(conditions)
        files = np.flatnonzero(~catalogue.coded & (catalogue.copies[:, 0] != NOWHERE))
        age_s = self.ran_s - catalogue.written_s[files]
        files = files[old_enough(self.site, age_s, self._folder[files])]
        freed = self._code(state, controller, at, files, stale)
        if len(freed):
            files = np.append(freed, files[~catalogue.coded[files]])
            self._code(state, controller, at, files, np.zeros(len(self.stripes), bool))

    def _code(
        self,
        state: Simulation,
        controller: Controller,
        at: Callable[[], Conditions],
        files: Ints,
        stale: Bools,
    ) -> Ints:
        """As in the cluster: first what needs no move. Return the files that left parity."""
        made, freed, old = list[Stripes](), files[:0], self.stripes.members
        for some, again, may_move in self._batches(files, np.flatnonzero(stale[old.stripe])):
            batch = self._plan(controller, at(), some, again, may_move)
            uneven = self._uneven(batch)
            if len(uneven) and self._dissolve(state, controller, at(), uneven):
                freed = np.append(freed, uneven)
                batch = self._plan(controller, at(), some, again, may_move)
            due, home = batch.due, batch.stripes.homes(len(batch.blobs))
            stale[due.old_stripe[due.rewritten & (home == NOWHERE)]] = False
            made.append(self._commit(state, batch, home))
            # These bytes are now the new stripes', also if a later batch takes their file out.
            old.size_bytes[again[stale[old.stripe[again]] & (old.blob[again] != _DEAD)]] = 0
        state.disks.volumes["stored_bytes"] -= self._remove(stale)
        if count := sum(map(len, made)):
            self.stripes = Stripes.joined([self.stripes, *made], self.stripes.parity.shape[1])
            self._dead_since_s = np.append(self._dead_since_s, np.full(count, np.inf))
        if len(freed):
            self._find_dead()
        return freed

    def _batches(self, files: Ints, rows: Ints) -> Iterator[tuple[Ints, Ints, bool]]:
        """Each one's files, its rows of stale stripes' members, and whether the files may move."""
        catalogue, members = self.catalogue, self.stripes.members
        files = files[catalogue.written_s[files].argsort(kind="stable")]
        rows = rows[members.blob[rows] != _DEAD]
        _, first, stripe = np.unique(members.stripe[rows], return_index=True, return_inverse=True)
        count, sizes = len(first), catalogue.size_bytes[files]
        items = Items(
            catalogue.copies[np.append(members.blob[rows[first]], files), 0],
            np.append(bytes_on(stripe, members.size_bytes[rows], count), sizes),
            np.append(np.bincount(stripe), np.ones_like(sizes)),
            np.zeros(count + len(files), int),
            np.arange(count + len(files)) < count,
        )
        for batch in by_group(self.site, items, _LIMITS):
            yield files[batch[batch >= count] - count], rows[np.isin(stripe, batch)], False
        left = count + np.flatnonzero(~catalogue.coded[files])
        for batch in in_order(self.site, items, _LIMITS, left):
            yield files[batch - count], rows[:0], True

    def _plan(
        self,
        controller: Controller,
        conditions: Conditions,
        files: Ints,
        rows: Ints,
        may_move: bool,
    ) -> _Batch:
        catalogue, old = self.catalogue, self.stripes.members
        again = old.take(rows[old.blob[rows] != _DEAD])
        blobs, nothing = np.append(files, again.blob), np.zeros(len(files), int)
        size_bytes = np.append(catalogue.size_bytes[files], again.size_bytes)
        stripe, copies = np.append(nothing - 1, again.stripe), catalogue.copies[blobs]
        unread = np.zeros(len(blobs))
        due = Due(size_bytes, self._folder[blobs], copies, stripe >= 0, unread, stripe, may_move)
        if not len(again.blob):
            stored_bytes = conditions.stored_bytes + reserve_bytes(self.site) // 2
            conditions = replace(conditions, stored_bytes=stored_bytes)
        offset_bytes = np.append(nothing, again.offset_bytes)
        return _Batch(due, blobs, offset_bytes, controller.code(due, conditions))

    def _uneven(self, batch: _Batch) -> Ints:
        """The files whose rewritten stripes would be too much padding."""
        due, blobs, _, new = batch
        if not (len(new) and due.rewritten.any()):
            return blobs[:0]
        aside = padded(self.site, new, jobs_of(new, blobs, due.old_stripe))
        rows = new.members.blob[aside[new.members.stripe]]
        return np.unique(blobs[rows[due.rewritten[rows]]])

    def _dissolve(
        self, state: Simulation, controller: Controller, conditions: Conditions, files: Ints
    ) -> bool:
        """Take files out of parity by giving them copies, if there is room."""
        catalogue, volumes = self.catalogue, self.site.volumes
        size_bytes, held = catalogue.size_bytes[files], catalogue.copies[files]
        stored_bytes = conditions.stored_bytes + reserve_bytes(self.site)
        lacking = Files(size_bytes, np.zeros(len(files)), volumes=held)
        try:
            placed = controller.place(lacking, replace(conditions, stored_bytes=stored_bytes))
        except FullError:
            return False
        catalogue.copies[files], catalogue.coded[files] = placed, False
        drop_extras(state, files[(placed == catalogue.extra[files, None]).any(axis=1)])
        # Until its stripes go, which is now overdue, each is also a dead member and counts twice.
        catalogue.dead_volume[files], catalogue.dead_s[files] = held[:, 0], -np.inf
        self._find_dead()
        added_bytes = bytes_on(placed.ravel(), size_bytes.repeat(placed.shape[1]), len(volumes))
        state.disks.volumes["stored_bytes"] += added_bytes
        work_s = added_bytes / volumes["transfer_bytes_s"]
        add_coding(state, self.ran_s, work_s, work_s)
        return True

    def _commit(self, state: Simulation, batch: _Batch, home: Ints) -> Stripes:
        """Return the new stripes, in terms of files."""
        catalogue, (due, blobs, offset_bytes, new) = self.catalogue, batch
        self._charge(state, due, new, self.ran_s)
        stored_bytes, coded = (
            state.disks.volumes["stored_bytes"],
            ~due.rewritten & (home != NOWHERE),
        )
        files, home = blobs[coded], home[coded]
        np.subtract.at(stored_bytes, catalogue.copies[files], catalogue.size_bytes[files, None])
        np.add.at(stored_bytes, home, catalogue.size_bytes[files])
        catalogue.copies[files], catalogue.coded[files] = NOWHERE, True
        catalogue.copies[files, 0] = home
        drop_extras(state, files[home == catalogue.extra[files]])
        row, members = new.members.blob, new.members
        members = members._replace(
            blob=blobs[row], offset_bytes=members.offset_bytes + offset_bytes[row]
        )
        stored_bytes += new.parity_bytes(len(stored_bytes))
        return replace(new, members=members)

    def _remove(self, stale: Bools) -> Ints | int:
        """Return the bytes that each volume gains."""
        if not stale.any():
            return 0
        gone, self.stripes = self.stripes.take(stale), self.stripes.take(~stale)
        self._dead_since_s = self._dead_since_s[~stale]
        return self._overhead_bytes(gone)

    def _overhead_bytes(self, stripes: Stripes) -> Ints:
        dead = stripes.members.take(np.flatnonzero(stripes.members.blob == _DEAD))
        count = len(self.site.volumes)
        return stripes.parity_bytes(count) + bytes_on(dead.volume, dead.size_bytes, count)

    def _find_dead(self) -> None:
        members, catalogue = self.stripes.members, self.catalogue
        died = np.flatnonzero((members.blob != _DEAD) & ~catalogue.coded[members.blob])
        files = members.blob[died]
        np.minimum.at(self._dead_since_s, members.stripe[died], catalogue.dead_s[files])
        members.volume[died], members.blob[died] = catalogue.dead_volume[files], _DEAD

    def _stale(self, conditions: Conditions) -> Bools:
        self._find_dead()
        members, count = self.stripes.members, len(self.stripes)
        dead = members.blob == _DEAD
        dead_bytes = bytes_on(members.stripe[dead], members.size_bytes[dead], count)
        live_bytes = bytes_on(members.stripe, members.size_bytes, count) - dead_bytes
        dead_for_s = conditions.now_s - self._dead_since_s
        return to_rewrite(self.site, conditions, live_bytes, dead_bytes, dead_for_s)

    def _charge(self, state: Simulation, due: Due, new: Stripes, now_s: float) -> None:
        """Members are read, and parity and new copies are written and then read back.

        All the volumes of a stripe spin until the slowest is done.
        """
        volumes, members, count = self.site.volumes, new.members, len(self.site.volumes)
        copies = due.volumes[members.blob]
        moved = (copies != members.volume[:, None]).all(axis=1)
        lanes = np.arange(len(new)).repeat(new.parity.shape[1])
        source = np.where(moved, copies[:, 0], members.volume)
        volume = np.concatenate([source, members.volume[moved], new.parity.ravel()])
        stripe = np.concatenate([members.stripe, members.stripe[moved], lanes]).astype(np.int64)
        size_bytes = np.concatenate(
            [members.size_bytes, 2 * members.size_bytes[moved], 2 * new.lane_bytes[lanes]]
        )
        each_s = volumes["access_s"][volume] + size_bytes / volumes["transfer_bytes_s"][volume]
        pairs, pair = np.unique(stripe * count + volume, return_inverse=True)
        (stripe, volume), work_s = np.divmod(pairs, count), np.bincount(pair, each_s)
        longest_s = np.zeros(len(new))
        np.maximum.at(longest_s, stripe, work_s)
        totals_s = (
            np.bincount(volume, s, count).astype(float) for s in (work_s, longest_s[stripe])
        )
        add_coding(state, now_s, *totals_s)
        state.run["coded_bytes"] += members.size_bytes.sum()
        state.run["moved_bytes"] += members.size_bytes[moved].sum()
