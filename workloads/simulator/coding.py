"""Keeps the simulated stripes: codes what is due, rewrites what is dead, and charges for both."""

from dataclasses import replace

import numpy as np

from monitor.control.controller import Controller
from monitor.control.estimator import AccessMonitor
from tiger.arrays import Bools, Ints
from tiger.placement.parity.groups import reserve_bytes
from tiger.placement.parity.stripes import (
    Due,
    Stripes,
    bytes_on,
    old_enough,
    round_period_s,
    to_rewrite,
)
from tiger.placement.problem import NOWHERE, Conditions
from tiger.site.model import Site
from workloads.simulator.state import Simulation, StoredFiles
from workloads.simulator.volumes import add_coding

_INTERVALS_MIN = 60
_DEAD = -1
"""The blob of a dead member, whose file's number may be in use again."""


class Coding:
    def __init__(
        self, site: Site, catalogue: StoredFiles, files: Ints, stripes: Stripes, now_s: float
    ) -> None:
        """`stripes` cover all of `files`, and name them by position there."""
        self.site, self.catalogue, self.ran_s = site, catalogue, now_s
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

    def run(
        self,
        state: Simulation,
        controller: Controller,
        monitor: AccessMonitor,
        folder: Ints | None,
        conditions: Conditions,
    ) -> None:
        """The catalogue changes at once, as for a move, and the volumes then do the work."""
        catalogue, now_s, old = self.catalogue, conditions.now_s, self.stripes.members
        self.ran_s, stale = now_s, self._stale(conditions)
        folder = np.zeros(len(catalogue.coded), int) if folder is None else folder
        files = np.flatnonzero(~catalogue.coded & (catalogue.copies[:, 0] != NOWHERE))
        files = files[old_enough(self.site, now_s - catalogue.written_s[files], folder[files])]
        files = files[catalogue.written_s[files].argsort(kind="stable")]
        again = old.take(np.flatnonzero(stale[old.stripe] & (old.blob != _DEAD)))
        blobs = np.append(files, again.blob)
        size_bytes = np.append(catalogue.size_bytes[files], again.size_bytes)
        stripe = np.append(np.full(len(files), -1), again.stripe)
        rewritten, copies = stripe >= 0, catalogue.copies[blobs]
        rate_per_s = np.subtract(*monitor.rates_per_s(blobs, now_s)) * ~rewritten
        due = Due(size_bytes, folder[blobs], copies, rewritten, rate_per_s, stripe)
        if not rewritten.any():
            stored_bytes = conditions.stored_bytes + reserve_bytes(self.site) // 2
            conditions = replace(conditions, stored_bytes=stored_bytes)
        new = controller.code(due, conditions)
        home = new.homes(len(blobs))
        stale[again.stripe[home[rewritten] == NOWHERE]] = False
        self._charge(state, due, new, now_s)
        stored_bytes, coded = state.disks.volumes["stored_bytes"], home[~rewritten] != NOWHERE
        files, home = files[coded], home[~rewritten][coded]
        np.subtract.at(stored_bytes, catalogue.copies[files], catalogue.size_bytes[files, None])
        np.add.at(stored_bytes, home, catalogue.size_bytes[files])
        catalogue.copies[files], catalogue.coded[files] = NOWHERE, True
        catalogue.copies[files, 0] = home
        offset_bytes = np.append(np.zeros(len(coded), int), again.offset_bytes)
        row, members = new.members.blob, new.members
        members = members._replace(
            blob=blobs[row], offset_bytes=members.offset_bytes + offset_bytes[row]
        )
        stored_bytes += self._replace(stale, replace(new, members=members))

    def _replace(self, stale: Bools, new: Stripes) -> Ints:
        """Return the change in each volume's overhead."""
        kept, change_bytes = self.stripes, self._overhead_bytes(new)
        if stale.any():
            change_bytes -= self._overhead_bytes(kept.take(stale))
            kept = kept.take(~stale)
        self.stripes = Stripes.joined([kept, new], new.parity.shape[1]) if len(new) else kept
        self._dead_since_s = np.append(self._dead_since_s[~stale], np.full(len(new), np.inf))
        return change_bytes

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
