"""Says how many stripes may go back to copies at a time, or why none may."""

from collections import deque

import numpy as np

from master.catalogue.store import Catalogue
from master.durability.stripes.batches import Waiting
from master.membership.capacity import Capacity
from master.membership.members import Members
from tiger.arrays import Floats
from tiger.units import format_bytes

_ROOM_SHARE = 0.25
_MEMBERS_MAX = 50_000
"""Well within repair's queue."""


class Conversion:
    def __init__(self, catalogue: Catalogue, members: Members, capacity: Capacity) -> None:
        self._catalogue, self._members, self._capacity = catalogue, members, capacity

    @property
    def slice_bytes(self) -> float:
        return _ROOM_SHARE * self._copyable_bytes

    def take_slice(self, stripes: deque[Waiting]) -> list[int]:
        """At least one."""
        taken, left_bytes, members = list[int](), self.slice_bytes, 0
        while stripes and members < _MEMBERS_MAX:
            if taken and stripes[0].model_bytes > left_bytes:
                break
            taken.append((stripe := stripes.popleft()).id)
            left_bytes, members = left_bytes - stripe.model_bytes, members + stripe.members
        return taken

    def obstacle(self, stripe: Waiting) -> str | None:
        """A conversion that could only fill the cluster with copies does not go on."""
        site, totals = self._members.site, self._catalogue.totals
        if lanes := site.spec.lanes:
            if stripe.model_bytes < self._copyable_bytes:
                return None
            return (
                f"converting to {site.spec.service.parity} needs {lanes.total} "
                f"{site.topology.domain_level}s that take writes and have room for copies"
            )
        copies, open_bytes = site.spec.copies, self._open_bytes_by_domain().sum()
        more_bytes = totals.coded_bytes * (copies - 1) - totals.parity_bytes - totals.dead_bytes
        if more_bytes <= open_bytes:
            return None
        return (
            f"{copies} copies need {format_bytes(more_bytes)} more and "
            f"{format_bytes(open_bytes)} is free: add disks, or set service.parity"
        )

    @property
    def _copyable_bytes(self) -> float:
        """Room counts only as far as each domain that the blobs will need has some."""
        spec, open_bytes = self._members.site.spec, np.sort(self._open_bytes_by_domain())
        domains = spec.lanes.total if spec.lanes else spec.copies
        copies = max(spec.copies, spec.lanes.parity + 1 if spec.lanes else 0)
        least_bytes = open_bytes[-domains] if len(open_bytes) >= domains else 0
        return float(open_bytes.clip(max=least_bytes).sum() / copies)

    def _open_bytes_by_domain(self) -> Floats:
        open_bytes = self._capacity.open_bytes * self._members.writable
        return np.asarray(np.bincount(self._members.site.failure_domain, open_bytes), float)
