"""Gives each different name a number, a batch at a time."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_EMPTY = -1
_SLOTS_MIN, _SLOTS_GROWN = 2, 3
"""For each name."""
_COPIES_A_FETCH = 32
"""Fetching a name from a column in pieces takes as long as copying this many into one piece."""


class Names:
    """A hash table with linear probing. Polars' categories take four times as long, since they wait
    for memory at each name in turn."""

    def __init__(self) -> None:
        self.known = pl.Series(dtype=pl.String)
        """In the order of their numbers."""
        self._table = np.zeros(0, np.int32)

    def numbers(self, names: pl.Series) -> NDArray[np.int32]:
        """New names take the next numbers, in the order in which they appear."""
        count, names = len(self.known), names.rechunk()
        if len(self._table) < _SLOTS_MIN * (count + len(names)):
            self._table = np.full(_SLOTS_GROWN * (count + len(names)), _EMPTY, np.int32)
            self.known = self.known.rechunk()
            self._slots(self.known, 0, self.known)
        numbered = pl.concat([self.known, names], rechunk=count < _COPIES_A_FETCH * len(names))
        slots = self._slots(names, count, numbered)
        new = np.flatnonzero(self._table.take(slots) == np.arange(count, count + len(names)))
        if len(new):
            self._table[slots[new]] = np.arange(count, count + len(new))
            # The sum is a copy, which does not keep the text of the whole batch in memory.
            self.known.append(names.gather(new) + "")
        return self._table.take(slots)

    def _slots(self, names: pl.Series, first: int, numbered: pl.Series) -> NDArray[np.intp]:
        """Where each name is. One that is absent is entered as `first` plus its earliest row."""
        table, rows = self._table, np.arange(len(names), dtype=np.int32)
        slots: NDArray[np.intp] = (names.hash().to_numpy() % len(table)).view(np.intp)
        while len(rows):
            tried = slots.take(rows)
            # Of several that claim one slot, the last to be written keeps it.
            claims = np.flatnonzero(table.take(tried) == _EMPTY)[::-1]
            table[tried[claims]] = first + rows[claims]
            others = numbered.gather(table.take(tried).view(np.uint32)) != names
            rows, names = rows[others.to_numpy()], names.filter(others)
            slots[rows] = (slots[rows] + 1) % len(table)
        return slots
