"""Carries arrays from one epoch's positions to another's, by place and by node id."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tiger.arrays import Ints
from tiger.site.model import Site


class Reindex:
    """Rows of what has retired are dropped. New rows take `fill`: a value, or one for each row."""

    def __init__(self, old: Site, new: Site) -> None:
        self.old, self.new = old, new
        self._volumes = _shared(old.volumes.place, new.volumes.place)
        self._nodes = _shared(old.nodes.id, new.nodes.id)

    def volumes(self, array: NDArray[Any], fill: ArrayLike = 0) -> NDArray[Any]:
        return _carried(array, *self._volumes, len(self.new.volumes), fill)

    def nodes(self, array: NDArray[Any], fill: ArrayLike = 0) -> NDArray[Any]:
        return _carried(array, *self._nodes, len(self.new.nodes), fill)

    def volume_positions(self, positions: Ints) -> Ints:
        """Where these volumes now stand. Those that have retired, and -1, give -1."""
        now = np.full(len(self.old.volumes) + 1, -1)
        now[self._volumes[0]] = self._volumes[1]
        return now[positions]


def _shared(old_ids: Ints, new_ids: Ints) -> tuple[Ints, Ints]:
    _, old, new = np.intersect1d(old_ids, new_ids, assume_unique=True, return_indices=True)
    return old, new


def _carried(
    array: NDArray[Any], old: Ints, new: Ints, count: int, fill: ArrayLike
) -> NDArray[Any]:
    carried = np.full((count, *array.shape[1:]), fill, array.dtype)
    carried[new] = array[old]
    return carried
