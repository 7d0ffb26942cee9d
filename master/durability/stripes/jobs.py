"""Asks the controller for stripes, and parts its answer into jobs that each commit as one."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from master.catalogue.records import Blob
from master.membership.members import Members
from monitor.control.controller import Controller
from tiger.placement.parity.rounds import jobs_of, padded
from tiger.placement.parity.stripes import Due, Stripes
from tiger.placement.problem import NOWHERE, Conditions, folder_numbers
from tiger.wire.stripes import Member

NEW = -1
"""The old stripe of a blob that has none."""


class Candidate(NamedTuple):
    """A blob that is due, or a live range of a stripe that is to be rewritten."""

    blob: Blob
    member: Member
    stripe: int = NEW

    @classmethod
    def whole(cls, blob: Blob) -> "Candidate":
        return cls(blob, Member(blob.id, 0, blob.size_bytes, blob.size_bytes, blob.model_bytes))

    def part(self, offset_model_bytes: int, model_bytes: int) -> Member:
        """Stripes are formed in model bytes, of which a replay's files have more than real ones."""
        if model_bytes == self.member.model_bytes and not offset_model_bytes and model_bytes:
            return self.member
        member, whole_bytes = self.member, max(self.member.model_bytes, 1)
        start, end = (
            at * member.size_bytes // whole_bytes
            for at in (offset_model_bytes, offset_model_bytes + model_bytes)
        )
        sizes = end - start, member.blob_bytes, member.blob_model_bytes
        return Member(member.blob, member.offset_bytes + start, *sizes)


class Planned(NamedTuple):
    lanes: list[list[Member]]
    parity_places: list[int]
    lane_model_bytes: int

    def of_only(self, blobs: Container[int]) -> "Planned":
        return self._replace(lanes=[[m for m in lane if m.blob in blobs] for lane in self.lanes])


@dataclass
class Job:
    stripes: list[Planned] = field(default_factory=list)
    homes: dict[int, int] = field(default_factory=dict)
    """By blob, the place of the copy that it keeps."""
    replaced: set[int] = field(default_factory=set)
    """Old stripes, all of whose live members are in the new ones."""
    is_padded: bool = False


def plan_jobs(
    candidates: Sequence[Candidate],
    members: Members,
    controller: Controller,
    at: Conditions,
    may_move: bool,
) -> list[Job]:
    """An old stripe is rewritten whole or not at all. Blobs that no job has must wait."""
    candidates = sorted(candidates, key=_ranges_in_order)
    while candidates:
        stripes = controller.code(_due(candidates, members, may_move), at)
        homes = zip(candidates, stripes.homes(len(candidates)).tolist(), strict=True)
        stuck = sorted({one.stripe for one, home in homes if home == NOWHERE} - {NEW})
        if not stuck:
            return list(_jobs(candidates, stripes, members))
        # There was no room for all of their new parity, so half of them try again.
        left_out = set(stuck[::2])
        candidates = [one for one in candidates if one.stripe not in left_out]
    return []


def _ranges_in_order(one: Candidate) -> tuple[int, ...]:
    return () if one.stripe == NEW else (one.blob.id, one.member.offset_bytes)


def _extend(lane: list[Member], member: Member) -> None:
    """Ranges that meet are joined, or each rewrite would leave a blob in more pieces."""
    last = lane[-1] if lane and lane[-1].blob == member.blob else None
    if last and last.offset_bytes + last.size_bytes == member.offset_bytes:
        member = replace(lane.pop(), size_bytes=last.size_bytes + member.size_bytes)
    lane.append(member)


def _due(candidates: Sequence[Candidate], members: Members, may_move: bool) -> Due:
    held = [members.safety(one.blob).staying for one in candidates]
    counts = np.array(list(map(len, held)))
    volumes = np.full((len(held), counts.max()), NOWHERE, np.int32)
    listed = [members.volume_at[place] for places in held for place in places]
    volumes[np.arange(counts.max()) < counts[:, None]] = listed
    old = np.array([one.stripe for one in candidates])
    return Due(
        size_bytes=np.array([one.member.model_bytes for one in candidates], np.int64),
        folder=folder_numbers([one.blob.name for one in candidates]),
        volumes=volumes,
        rewritten=old != NEW,
        rate_per_s=np.zeros(len(held)),
        stripe=np.where(old == NEW, NEW, np.unique(old, return_inverse=True)[1]),
        may_move=may_move,
    )


def _jobs(candidates: Sequence[Candidate], stripes: Stripes, members: Members) -> Iterator[Job]:
    """New stripes are in one job if they share a blob, or the members of an old stripe."""
    assert members.site.spec.lanes
    laid, count = stripes.members, len(stripes)
    if not count:
        return
    blob, old_stripe = np.array([(one.blob.id, one.stripe) for one in candidates]).T
    numbers = jobs_of(stripes, blob, old_stripe)
    job_of, is_padded = numbers.tolist(), padded(members.site, stripes, numbers).tolist()
    jobs, planned = defaultdict[int, Job](Job), []
    for stripe, (size_bytes, parity) in enumerate(
        zip(stripes.lane_bytes.tolist(), stripes.parity.tolist(), strict=True)
    ):
        lanes: list[list[Member]] = [[] for _ in range(members.site.spec.lanes.data)]
        planned.append(Planned(lanes, [members.places[volume] for volume in parity], size_bytes))
        jobs[job_of[stripe]].stripes.append(planned[-1])
        jobs[job_of[stripe]].is_padded = is_padded[stripe]
    for row, offset, size, stripe, lane, volume in zip(*(c.tolist() for c in laid), strict=True):
        one, job = candidates[row], jobs[job_of[stripe]]
        _extend(planned[stripe].lanes[lane], one.part(offset, size))
        job.homes[one.blob.id] = members.places[volume]
        if one.stripe != NEW:
            job.replaced.add(one.stripe)
    yield from jobs.values()
