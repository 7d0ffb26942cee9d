"""Short names for the arrays that the core passes around, and two ways to cut them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

CACHED_ROWS = 2**15
"""Long arrays go faster in parts that fit the processor's cache."""


def in_parts(count: int) -> Iterator[slice]:
    return (slice(start, start + CACHED_ROWS) for start in range(0, count, CACHED_ROWS))


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """For items that each have `counts` pieces: every piece's item, and its number within it."""
    item = np.arange(len(counts)).repeat(counts)
    return item, np.arange(len(item)) - (counts.cumsum() - counts)[item]
