"""Gives each different name a number, a batch at a time."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tiger.arrays import Bools, Ints

_EMPTY, _AT_ONCE = -1, 2**18
_SLOTS_MIN, _SLOTS_GROWN = 2, 3
"""For each name."""


class Names:
    """A hash table with linear probing. Polars' categories take four times as long, since they wait
    for memory at each name in turn."""

    def __init__(self) -> None:
        # Fetching is quick only from one piece of memory, and only the second is copied to grow.
        self._earlier, self._later = pl.Series(dtype=pl.String), pl.Series(dtype=pl.String)
        self._table = np.zeros(0, np.int32)

    def __len__(self) -> int:
        return len(self._earlier) + len(self._later)

    def known(self) -> pl.Series:
        """In the order of their numbers."""
        return pl.concat([self._earlier, self._later], rechunk=True)

    def numbers(self, names: pl.Series) -> NDArray[np.int32]:
        """New names take the next numbers, in the order in which they appear."""
        count, names = len(self), names.rechunk()
        if len(self._later) > len(self._earlier) // 4:
            self._earlier, self._later = self.known(), self._later.clear()
        if len(self._table) < _SLOTS_MIN * (count + len(names)):
            self._table = np.full(_SLOTS_GROWN * (count + len(names)), _EMPTY, np.int32)
            self._slots(self.known(), 0, self._later)
        slots = self._slots(names, count, pl.concat([self._later, names], rechunk=True))
        new = np.flatnonzero(self._table.take(slots) == np.arange(count, count + len(names)))
        self._table[slots[new]] = np.arange(count, count + len(new))
        # The sum is a copy, which does not keep the text of the whole batch in memory.
        added = names if len(new) == len(names) else names.gather(new) + ""
        self._later = pl.concat([self._later, added], rechunk=True)
        return self._table.take(slots)

    def _slots(self, names: pl.Series, first: int, later: pl.Series) -> NDArray[np.intp]:
        """Where each name is. One that is absent is entered as `first` plus its earliest row."""
        table = self._table
        slots: NDArray[np.intp] = (names.hash().to_numpy() % len(table)).view(np.intp)
        for start in range(0, len(names), _AT_ONCE):
            part = names.slice(start, _AT_ONCE)
            rows = np.arange(start, start + len(part))
            while len(rows):
                tried = slots.take(rows)
                # Of several that claim one slot, the last to be written keeps it.
                claims = np.flatnonzero(table.take(tried) == _EMPTY)[::-1]
                table[tried[claims]] = first + rows[claims]
                others = self._differ(part, table.take(tried), later)
                rows, part = rows.compress(others), part.filter(others)
                slots[rows] = (slots[rows] + 1) % len(table)
        return slots

    def _differ(self, names: pl.Series, numbers: Ints, later: pl.Series) -> Bools:
        differ, is_later = np.empty(len(names), bool), numbers >= len(self._earlier)
        pieces = (self._earlier, 0, ~is_later), (later, len(self._earlier), is_later)
        for known, first, which in pieces:
            found = known.gather((numbers.compress(which) - first).view(np.uint32))
            differ[which] = (found != names.filter(which)).to_numpy()
        return differ
