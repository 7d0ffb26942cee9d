"""Where the reads of one tick were sent. It is a log of numbers, since each read adds to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from master.catalogue.records import Blob
from tiger.arrays import Bools, Ints
from tiger.placement.problem import NOWHERE


@dataclass
class Routed:
    """The first three have an entry a read, and speak of its file's first blob."""

    keys: list[int] = field(default_factory=list)
    sent: list[int] = field(default_factory=list)
    """The place that it went to."""
    layout: list[int] = field(default_factory=list)
    layouts: dict[tuple[int, ...], int] = field(default_factory=dict)
    """A number for each list of the places of copies, which many files share."""
    coded: dict[int, Blob] = field(default_factory=dict)
    cold: list[tuple[str, int]] = field(default_factory=list)
    """The name and place of each that had to wait."""

    def find(
        self, keys: Ints, volume_at: Mapping[int, int], copies: int
    ) -> tuple[Bools, Ints, Ints]:
        """For each key: whether it was read, its copies' volumes, and those of its first reads."""
        known, layout, sent = self._by_key
        start, stop = known.searchsorted(keys), known.searchsorted(keys, "right")
        rows = [[volume_at[at] for at in row[:copies] if at in volume_at] for row in self.layouts]
        held = np.array([(row + [NOWHERE] * copies)[:copies] for row in [*rows, []]])
        places, which = np.unique(sent, return_inverse=True)
        volumes = np.array([volume_at.get(place, NOWHERE) for place in places.tolist()])[which]
        reads = start[:, None] + np.arange(copies)
        served = volumes[np.where(reads < stop[:, None], reads, -1)]
        gaps_last = (served == NOWHERE).argsort(kind="stable")  # a volume may have been retired
        served = np.take_along_axis(served, gaps_last, 1)
        return start < stop, held[layout[np.where(start < stop, stop - 1, -1)]], served

    @cached_property
    def _by_key(self) -> tuple[Ints, Ints, Ints]:
        """The last two end with an entry for no read."""
        keys, layout, sent = (
            np.array(one, np.int64) for one in (self.keys, self.layout, self.sent)
        )
        order = keys.argsort(kind="stable")
        return keys[order], np.append(layout[order], -1), np.append(sent[order], -1)
