"""Stripes with their blobs' rows. Those lately read are kept, since each has thousands."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from master.catalogue.records import LOOSE, Blob, StripeRow
from tiger.wire.stripes import Extent, extents

_KEPT_BLOBS_MAX = 2**16


class Geometry:
    """Where a stripe's blobs lie in its lanes, which never changes."""

    def __init__(self, row: StripeRow) -> None:
        self._row, lanes = row, row.stripe.lanes
        self.lane_of = {one.blob: lane for lane, members in enumerate(lanes) for one in members}
        self.lane_of |= {blob: lane for lane, blob in enumerate(row.stripe.parity, len(lanes))}

    @cached_property
    def lanes(self) -> list[list[Extent]]:
        stripe, header, _ = self._row
        lanes: list[list[Extent]] = [[] for _ in (*stripe.lanes, *stripe.parity)]
        for lane, extent in extents(stripe, header):
            lanes[lane].append(extent)
        return lanes

    @cached_property
    def extents(self) -> dict[int, list[Extent]]:
        """By blob."""
        found: dict[int, list[Extent]] = {blob: [] for blob in self.lane_of}
        for lane in self.lanes:
            for extent in lane:
                found[extent.blob].append(extent)
        return found


class WholeStripe:
    """Of one moment. `blobs` lacks those whose rows are damaged or gone."""

    def __init__(self, row: StripeRow, geometry: Geometry, rows: Mapping[int, Blob]) -> None:
        self.row, self.geometry = row, geometry
        self.blobs = {blob: rows[blob] for blob in geometry.lane_of if blob in rows}

    @cached_property
    def alike(self) -> list[tuple[int, Blob | None, list[int]]]:
        """Blobs that are as safe as each other: their lane, the row of one, and their ids."""
        groups = defaultdict(list)
        for number, lane in self.geometry.lane_of.items():
            home = blob.home if (blob := self.blobs.get(number)) else LOOSE
            groups[lane, home, number * (home == LOOSE)].append(number)
        return [(lane, self.blobs.get(ids[0]), ids) for (lane, _, _), ids in groups.items()]


class KeptStripes:
    def __init__(self) -> None:
        self._kept: dict[int, WholeStripe] = {}
        """The last used comes last."""
        self._blobs = 0

    def get(self, stripe: int) -> WholeStripe | None:
        if whole := self._kept.pop(stripe, None):
            self._kept[stripe] = whole
        return whole

    def keep(self, whole: WholeStripe) -> WholeStripe:
        self.forget(whole.row.stripe.id)
        while self._kept and self._blobs + len(whole.blobs) > _KEPT_BLOBS_MAX:
            self.forget(next(iter(self._kept)))
        self._kept[whole.row.stripe.id] = whole
        self._blobs += len(whole.blobs)
        return whole

    def follow(self, stripe: int, row: StripeRow | None, blobs: Mapping[int, Blob]) -> None:
        """Take in a commit, with the stripe's row if that loaded or made all of it."""
        old = self._kept.get(stripe)
        if row:
            self.keep(WholeStripe(row, old.geometry if old else Geometry(row), blobs))
        elif old:
            changed = {blob: blobs[blob] for blob in old.blobs if blob in blobs}
            self.keep(WholeStripe(old.row, old.geometry, old.blobs | changed))

    def forget(self, stripe: int) -> None:
        if old := self._kept.pop(stripe, None):
            self._blobs -= len(old.blobs)
