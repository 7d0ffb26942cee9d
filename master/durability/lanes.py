"""Stripes beside their blobs' rows: where each lane lies, what it lacks, and how to rebuild it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from master.catalogue.records import Blob
from master.catalogue.stripes import WholeStripe
from master.catalogue.view import View
from master.membership.members import Members
from tiger.redundancy import LaneGaps
from tiger.site.spec import Lanes
from tiger.wire.messages import Source
from tiger.wire.stripes import Extent, Window

Range = tuple[int, int, int]
"""Of a blob: its id, an offset and a size."""


class StripeLayout:
    """One stripe. A blob that `blobs` lacks counts as having no copy."""

    def __init__(self, whole: WholeStripe, members: Members) -> None:
        self.row, self.blobs, self._whole, self._members = whole.row, whole.blobs, whole, members
        self.width = Lanes(len(self.row.stripe.lanes), len(self.row.stripe.parity))
        self._gaps: dict[bool, LaneGaps] = {}

    def __iter__(self) -> Iterator[Blob]:
        return iter(self.blobs.values())

    def lane_of(self, blob: int) -> int:
        return self._whole.geometry.lane_of[blob]

    def where(self, holds: Callable[[Blob], object]) -> list[Blob]:
        """For a test that looks only at a blob's copies and how many it wants."""
        groups = (ids for _, blob, ids in self._whole.alike if blob and holds(blob))
        return [self.blobs[blob] for ids in groups for blob in ids]

    @cached_property
    def places(self) -> dict[int, set[int]]:
        """By lane, those that no other lane may share a domain with."""
        places = defaultdict(set)
        for lane, blob, _ in self._whole.alike:
            if blob and blob.coding and len(blob.replicas) < max(blob.coding.copies, 2):
                places[lane].update(blob.places[:1])
        return places

    def domains(self, places: Iterable[int]) -> set[int]:
        outlooks = self._members.outlooks
        return {outlooks[place].domain for place in places if place in outlooks}

    def closed_domains(self, blob: int) -> set[int]:
        """Those that other lanes have, unless a coded blob of this lane is there already."""
        own = self.lane_of(blob)
        others = (place for lane, places in self.places.items() if lane != own for place in places)
        return self.domains(others) - self.domains(self._coded_places[own])

    @cached_property
    def _coded_places(self) -> dict[int, set[int]]:
        """After a recovery, the first copy of a blob that is leaving may be anywhere."""
        places = defaultdict[int, set[int]](set)
        for lane, blob, _ in self._whole.alike:
            places[lane].update(blob.places if blob and blob.is_coded else ())
        return places

    @cached_property
    def is_apart(self) -> bool:
        """Whether the loss of a domain costs it one lane at most."""
        taken = [domain for places in self.places.values() for domain in self.domains(places)]
        return len(taken) == len(set(taken))

    def intruders(self) -> Iterator[Blob]:
        """Coded blobs in an earlier lane's domain, as after a change of the domains' level."""
        owners: dict[int, int] = {}
        for lane, blob, ids in self._whole.alike:
            for domain in self.domains(blob.places) if blob and blob.is_coded else ():
                if owners.setdefault(domain, lane) != lane:
                    yield from map(self.blobs.__getitem__, ids)

    def spares(self, blob: int, online: bool) -> list[tuple[int, int]]:
        """For each of a blob's ranges: how many more lanes may go there, and its size."""
        extents = self._whole.geometry.extents
        if online not in self._gaps:
            self._gaps[online] = LaneGaps(
                (extent.at_bytes, extent.at_bytes + extent.size_bytes)
                for _, one, ids in self._whole.alike
                if not (one and self._has_copy(one, online))
                for other in ids
                for extent in extents[other]
            )
        most, parity = self._gaps[online].most, self.width.parity
        return [(parity - most(at, at + size), size) for at, _, _, size, _, _ in extents[blob]]

    def _has_copy(self, blob: Blob, online: bool) -> bool:
        safety = self._members.safety(blob)
        return bool(safety.readable if online else safety.sound)


class StripeReader:
    """Loads each stripe once. It is of one moment, so do not keep it across an await."""

    def __init__(self, view: View, members: Members, bound: Mapping[int, int] = {}) -> None:
        """`bound` has the place that each blob is being copied to."""
        self._view, self._members, self._bound = view, members, bound
        self._loaded: dict[int, StripeLayout | None] = {}
        self._of: dict[tuple[int, ...], list[StripeLayout]] = {}

    def get(self, stripe: int) -> StripeLayout | None:
        """None if it has gone, or its row is damaged."""
        if stripe not in self._loaded:
            self._loaded[stripe] = None
            if whole := self._view.whole_stripe(stripe):
                blobs = whole.blobs
                self._loaded[stripe] = lanes = StripeLayout(whole, self._members)
                for blob in self._bound.keys() & blobs.keys():
                    if blobs[blob].is_coded:
                        lanes.places[lanes.lane_of(blob)].add(self._bound[blob])
        return self._loaded[stripe]

    def of(self, blob: Blob) -> list[StripeLayout]:
        if (found := self._of.get(ids := blob.coding.stripes if blob.coding else ())) is None:
            found = self._of[ids] = list(filter(None, map(self.get, ids)))
        return found

    def spare(self, blob: Blob, online: bool = False) -> int:
        """How many more domains may fail before parity cannot give this blob. -1 if it cannot now.

        After a recovery two stripes may cover a range, and the better one counts.
        """
        ranges = []
        for lanes in self.of(blob):
            ranges += lanes.spares(blob.id, online)
        left_bytes = blob.size_bytes if blob.name else sum(size for _, size in ranges)
        for spare, size_bytes in sorted(ranges, reverse=True):
            if (left_bytes := left_bytes - size_bytes) <= 0:
                return max(spare, -1 if blob.size_bytes else 0)
        return -1

    def protection(self, blob: Blob) -> tuple[bool, bool]:
        """Whether it can be read now, and whether it has all of its redundancy."""
        safety = self._members.safety(blob)
        enough = not blob.is_coded and safety.readable >= self._members.site.topology.copies
        if not (stripes := self.of(blob)):
            return safety.has_source, enough
        spare, whole = self.spare(blob, online=True), True
        for lanes in stripes:
            whole &= spare >= lanes.width.parity and lanes.is_apart
        return safety.has_source or spare >= 0, whole or enough

    def closed_domains(self, blob: Blob) -> set[int]:
        return {domain for lanes in self.of(blob) for domain in lanes.closed_domains(blob.id)}

    def lane_places(self, blob: Blob) -> set[int]:
        return {at for lanes in self.of(blob) for at in lanes.places[lanes.lane_of(blob.id)]}

    def take(self, blob: Blob, place: int) -> None:
        """Note that the blob is bound for this place."""
        for lanes in self.of(blob):
            lanes.places[lanes.lane_of(blob.id)].add(place)


def windows(view: View, members: Members, ranges: Iterable[Range]) -> list[Window]:
    """What a datanode needs to rebuild these, the newest stripe first."""
    wanted = defaultdict(list)
    for blob, offset_bytes, size_bytes in ranges:
        wanted[blob].append((offset_bytes, offset_bytes + size_bytes))
    codings = [blob.coding for blob in view.blobs(wanted).values() if blob.coding]
    stripes = sorted({stripe for coding in set(codings) for stripe in coding.stripes}, reverse=True)
    wholes = filter(None, map(view.whole_stripe, stripes))
    return list(filter(None, (_window(members, whole, wanted) for whole in wholes)))


def _window(
    members: Members, whole: WholeStripe, wanted: Mapping[int, list[tuple[int, int]]]
) -> Window | None:
    (stripe, header, _), extents, edges = whole.row, whole.geometry.extents, list[int]()
    for blob in wanted.keys() & extents.keys():
        for at_bytes, _, offset_bytes, size_bytes, _, _ in extents[blob]:
            for start, end in wanted[blob]:
                start, end = max(start - offset_bytes, 0), min(end - offset_bytes, size_bytes)
                if start < end or blob in stripe.parity:
                    edges += at_bytes + start, at_bytes + max(start, end)
    if not edges:
        return None
    sources = dict[int, list[Source]]()
    for _, one, ids in whole.alike:
        sources |= dict.fromkeys(ids, members.sources(one) if one else [])
    low, high, data_lanes, lanes = min(edges), max(edges), len(stripe.lanes), []
    for lane, near in enumerate(whole.geometry.lanes):
        if lane < data_lanes:
            first = bisect_right(near, low, key=lambda one: one.at_bytes + one.size_bytes)
            near = near[first : bisect_left(near, high, key=lambda one: one.at_bytes)]
        lanes.append([Extent(*extent[:-1], sources[extent.blob]) for extent in near])
    return Window(stripe.code, data_lanes, lanes, header if wanted.keys() & stripe.parity else b"")
