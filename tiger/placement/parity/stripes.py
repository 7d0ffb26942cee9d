"""What is to be coded, the stripes that result, their check, and when to rewrite one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.problem import NOWHERE, Conditions
from tiger.site.model import Site
from tiger.units import DAY_S

# A deleted folder is often just one lane of four, or two of eight, and rounding must not decide.
_DEAD_SHARE_MIN, _DEAD_SHARE_MAX = 0.01, 0.24
_SHORT_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Due:
    """Blobs to be coded, in order of arrival, and live members of stripes to be rewritten."""

    size_bytes: Ints
    folder: Ints
    volumes: Ints
    """Blobs x copies, in read order and padded with `NOWHERE`."""
    rewritten: Bools
    """Those that are members already. They may be ranges, so they stay where they are."""
    rate_per_s: Floats
    """Of reads."""
    stripe: Ints | None = None
    """For each of the `rewritten`, a number from 0 for its old stripe; -1 for the others."""
    may_move: bool = True
    """False where these are only some of what is due, so that those that must move go together."""

    @property
    def old_stripe(self) -> Ints:
        """Members that share one are coded together, or else none of them is."""
        alone = np.arange(len(self.rewritten))
        return np.where(self.rewritten, alone if self.stripe is None else self.stripe, -1)


class Members(NamedTuple):
    """Ranges of blobs. Those of one lane lie end to end, in the order given here."""

    blob: Ints
    offset_bytes: Ints
    size_bytes: Ints
    stripe: Ints
    lane: Ints
    volume: Ints
    """Where the blob stays. If it has no copy there, one is made before the others go."""

    def take(self, which: Ints | Bools) -> "Members":
        return Members(*(column[which] for column in self))


@dataclass(frozen=True, eq=False)
class Stripes:
    members: Members
    lane_bytes: Ints
    """For each stripe, the length of its parity lanes. A shorter data lane counts as padded."""
    parity: Ints
    """Stripes x parity lanes: their volumes."""

    def __len__(self) -> int:
        return len(self.lane_bytes)

    @staticmethod
    def joined(parts: Sequence["Stripes"], parity_lanes: int) -> "Stripes":
        none = np.zeros(0, np.int32)
        members, first = [Members(none, none, none, none, none, none)], 0
        for part in parts:
            members.append(part.members._replace(stripe=part.members.stripe + first))
            first += len(part)
        return Stripes(
            Members(*map(np.concatenate, zip(*members, strict=True))),
            np.concatenate([none, *(part.lane_bytes for part in parts)]),
            np.concatenate([none.reshape(0, parity_lanes), *(part.parity for part in parts)]),
        )

    def take(self, which: Bools) -> "Stripes":
        members = self.members.take(which[self.members.stripe])
        members = members._replace(stripe=(which.cumsum() - 1)[members.stripe])
        return Stripes(members, self.lane_bytes[which], self.parity[which])

    def parity_bytes(self, volume_count: int) -> Ints:
        lanes = self.lane_bytes.repeat(self.parity.shape[1])
        return bytes_on(self.parity.ravel(), lanes, volume_count)

    def homes(self, blob_count: int) -> Ints:
        """The volume of each blob's one copy, or `NOWHERE` for a blob that waits."""
        home = np.full(blob_count, NOWHERE, np.int32)
        home[self.members.blob] = self.members.volume
        return home


def bytes_on(where: Ints, size_bytes: Ints, count: int) -> Ints:
    """Summed as integers, since floats lose bytes from 9 PB up."""
    total = np.zeros(count, np.int64)
    np.add.at(total, where, size_bytes)
    return total


def find_stripe_fault(site: Site, due: Due, conditions: Conditions, stripes: Stripes) -> str | None:
    """What would leave a blob with less than its parity's protection, or overfill a volume."""
    assert site.spec.lanes
    (data, parity), members, count = site.spec.lanes, stripes.members, len(site.volumes)
    if stripes.parity.shape[1] != parity or ((members.lane < 0) | (members.lane >= data)).any():
        return f"a stripe does not have {data}+{parity} lanes"
    cell, domain = members.stripe * data + members.lane, site.failure_domain[members.volume]
    of_lane = np.tile(-1 - np.arange(data), len(stripes))
    of_lane[cell] = domain
    of_stripe = np.hstack([of_lane.reshape(-1, data), site.failure_domain[stripes.parity]])
    if (of_lane[cell] != domain).any() or not np.diff(np.sort(of_stripe)).all():
        return f"the lanes of a stripe are not each in a {site.topology.domain_level} of their own"
    if (bytes_on(cell, members.size_bytes, len(of_lane)) > stripes.lane_bytes.repeat(data)).any():
        return "a data lane is longer than its parity"
    home = stripes.homes(len(due.size_bytes))
    coded = home != NOWHERE
    covered_bytes = bytes_on(members.blob, members.size_bytes, len(home))
    if (covered_bytes != due.size_bytes * coded).any():
        return "a blob is not covered exactly once"
    if np.isin(due.old_stripe[coded & due.rewritten], due.old_stripe[~coded]).any():
        return "an old stripe is only partly rewritten"
    moved = coded & (due.volumes != home[:, None]).all(axis=1)
    if (home[members.blob] != members.volume).any() or (moved & due.rewritten).any():
        return "a blob would not lie whole on one volume"
    new_bytes = stripes.parity_bytes(count) + bytes_on(home[moved], due.size_bytes[moved], count)
    free_bytes = (site.volumes.capacity_bytes - conditions.stored_bytes) * conditions.writable
    if (new_bytes > free_bytes.clip(0)).any():
        return "a lane is given to a volume that is full or takes no writes"
    return None


def round_period_s(site: Site) -> float:
    """Rounds of coding are far apart, so that each wakes its volumes for much work."""
    return min(site.spec.store.code_after_s, DAY_S)


def old_enough(site: Site, age_s: Floats, folder: Ints) -> Bools:
    """Which uncoded blobs are due. They wait as long again for a folder that is still growing."""
    after_s = site.spec.store.code_after_s
    return (age_s >= after_s * (1 + np.isin(folder, folder[age_s < after_s]))).astype(bool)


def to_rewrite(
    site: Site, conditions: Conditions, live_bytes: Ints, dead_bytes: Ints, dead_for_s: Floats
) -> Bools:
    """For each stripe, given how long its first dead member has been so (or minus infinity)."""
    capacity_bytes = site.volumes.capacity_bytes
    free_bytes = (capacity_bytes - conditions.stored_bytes) @ conditions.writable
    short = free_bytes < _SHORT_SHARE * capacity_bytes.sum(dtype=float)
    share = dead_bytes / np.maximum(live_bytes + dead_bytes, 1)
    # When space is short, the deadest half go first: they free the most for what is read.
    least = max(np.median(share[share > 0]), _DEAD_SHARE_MIN) if short and share.any() else 1
    overdue = dead_for_s >= site.spec.store.reclaim_s
    return np.asarray((share >= min(least, _DEAD_SHARE_MAX)) | overdue)
