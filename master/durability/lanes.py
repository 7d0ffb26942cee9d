"""Stripes beside their blobs' rows: where each lane lies, what it lacks, and how to rebuild it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from master.catalogue.records import Blob, StripeRow
from master.catalogue.view import View
from master.membership.members import Members
from tiger.redundancy import LaneGaps
from tiger.site.spec import Lanes
from tiger.wire.stripes import Extent, Window, extents

Range = tuple[int, int, int]
"""Of a blob: its id, an offset and a size."""


class StripeLayout:
    """One stripe. A blob that `blobs` lacks counts as having no copy."""

    def __init__(self, row: StripeRow, blobs: Mapping[int, Blob], members: Members) -> None:
        self.row, self.blobs, self._members = row, blobs, members
        self.width = Lanes(len(row.stripe.lanes), len(row.stripe.parity))
        self.extents: dict[int, list[tuple[int, Extent]]] = defaultdict(list)
        """By blob, each with its lane."""
        for lane, extent in extents(row.stripe, row.header):
            self.extents[extent.blob].append((lane, extent))
        self._gaps: dict[bool, LaneGaps] = {}

    def __iter__(self) -> Iterator[Blob]:
        return (self.blobs[blob] for blob in self.extents if blob in self.blobs)

    def lane_of(self, blob: int) -> int:
        return self.extents[blob][0][0]

    @cached_property
    def places(self) -> dict[int, set[int]]:
        """By lane, those that no other lane may share a domain with."""
        places = defaultdict(set)
        for blob in self:
            if blob.coding and len(blob.replicas) < max(blob.coding.copies, 2):
                places[self.lane_of(blob.id)].update(blob.places[:1])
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
        for blob in self:
            places[self.lane_of(blob.id)].update(blob.places if blob.is_coded else ())
        return places

    @cached_property
    def is_apart(self) -> bool:
        """Whether the loss of a domain costs it one lane at most."""
        taken = [domain for places in self.places.values() for domain in self.domains(places)]
        return len(taken) == len(set(taken))

    def intruders(self) -> Iterator[Blob]:
        """Coded blobs in an earlier lane's domain, as after a change of the domains' level."""
        owners: dict[int, int] = {}
        for blob in self:
            for domain in self.domains(blob.places) if blob.is_coded else ():
                if owners.setdefault(domain, lane := self.lane_of(blob.id)) != lane:
                    yield blob

    def spares(self, blob: int, online: bool) -> Iterator[tuple[int, int]]:
        """For each of a blob's ranges: how many more lanes may go there, and its size."""
        if online not in self._gaps:
            self._gaps[online] = LaneGaps(
                (extent.at_bytes, extent.at_bytes + extent.size_bytes)
                for other, ranges in self.extents.items()
                if not self._has_copy(other, online)
                for _, extent in ranges
            )
        for _, extent in self.extents[blob]:
            lacking = self._gaps[online].most(extent.at_bytes, extent.at_bytes + extent.size_bytes)
            yield self.width.parity - lacking, extent.size_bytes

    def _has_copy(self, blob: int, online: bool) -> bool:
        if blob not in self.blobs:
            return False
        safety = self._members.safety(self.blobs[blob])
        return bool(safety.readable if online else safety.sound)


class StripeReader:
    """Loads each stripe once. It is of one moment, so do not keep it across an await."""

    def __init__(self, view: View, members: Members, bound: Mapping[int, int] = {}) -> None:
        """`bound` has the place that each blob is being copied to."""
        self._view, self._members, self._bound = view, members, bound
        self._loaded: dict[int, StripeLayout | None] = {}

    def get(self, stripe: int) -> StripeLayout | None:
        """None if it has gone, or its row is damaged."""
        if stripe not in self._loaded:
            view, self._loaded[stripe] = self._view, None
            for row in view.apart(view.stripes, [stripe])[0].values():
                blobs, _ = view.apart(view.blobs, row.stripe.blobs())
                self._loaded[stripe] = lanes = StripeLayout(row, blobs, self._members)
                for blob in self._bound.keys() & blobs.keys():
                    if blobs[blob].is_coded:
                        lanes.places[lanes.lane_of(blob)].add(self._bound[blob])
        return self._loaded[stripe]

    def of(self, blob: Blob) -> list[StripeLayout]:
        return list(filter(None, map(self.get, blob.coding.stripes if blob.coding else ())))

    def spare(self, blob: Blob, online: bool = False) -> int:
        """How many more domains may fail before parity cannot give this blob. -1 if it cannot now.

        After a recovery two stripes may cover a range, and the better one counts.
        """
        ranges = [one for lanes in self.of(blob) for one in lanes.spares(blob.id, online)]
        left_bytes = blob.size_bytes if blob.name else sum(size for _, size in ranges)
        for spare, size_bytes in sorted(ranges, reverse=True):
            if (left_bytes := left_bytes - size_bytes) <= 0:
                return max(spare, -1 if blob.size_bytes else 0)
        return -1

    def protection(self, blob: Blob) -> tuple[bool, bool]:
        """Whether it can be read now, and whether it has all of its redundancy."""
        copies = self._members.safety(blob).readable
        enough = not blob.is_coded and copies >= self._members.site.topology.copies
        if not (stripes := self.of(blob)):
            return copies > 0, enough
        spare = self.spare(blob, online=True)
        whole = all(lanes.is_apart and spare >= lanes.width.parity for lanes in stripes)
        return copies > 0 or spare >= 0, whole or enough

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
    rows = view.stripes({stripe for coding in codings for stripe in coding.stripes})
    found = (_window(view, members, rows[one], wanted) for one in sorted(rows, reverse=True))
    return [window for window in found if window]


def _window(
    view: View, members: Members, row: StripeRow, wanted: Mapping[int, list[tuple[int, int]]]
) -> Window | None:
    stripe, laid, edges = row.stripe, list(extents(row.stripe, row.header)), list[int]()
    for _, (at_bytes, blob, offset_bytes, size_bytes, _, _) in laid:
        for start, end in wanted.get(blob, ()):
            start, end = max(start - offset_bytes, 0), min(end - offset_bytes, size_bytes)
            if start < end or blob in stripe.parity:
                edges += at_bytes + start, at_bytes + max(start, end)
    if not edges:
        return None
    low, high, data_lanes = min(edges), max(edges), len(stripe.lanes)
    near = [
        (lane, extent)
        for lane, extent in laid
        if lane >= data_lanes or low - extent.size_bytes < extent.at_bytes < high
    ]
    blobs, _ = view.apart(view.blobs, {extent.blob for _, extent in near})
    lanes: list[list[Extent]] = [[] for _ in range(data_lanes + len(stripe.parity))]
    for lane, extent in near:
        held = blobs.get(extent.blob)
        lanes[lane].append(extent._replace(sources=members.sources(held) if held else []))
    header = row.header if wanted.keys() & stripe.parity else b""
    return Window(stripe.code, data_lanes, lanes, header)
