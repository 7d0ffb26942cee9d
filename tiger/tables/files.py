"""What a FILES table says of where its files belong: their folders and ages."""

from math import inf

import numpy as np
import polars as pl

from tiger.arrays import Ints
from tiger.tables.dates import Date

MODIFIED = Date("modified_s", minimum=-inf, unit_s=1.0, required=False, nullable=True)


def folders_of(names: pl.Series) -> Ints | None:
    """A number from 0 for all of each name before its last `/`. None if no name has one."""
    names = names.cast(pl.String)
    if not names.str.contains("/", literal=True).any():
        return None
    folders = names.str.replace(r"[^/]*$", "").cast(pl.Categorical(pl.Categories.random()))
    return folders.to_physical().to_numpy().view(np.int32)
