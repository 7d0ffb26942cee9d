"""Linear programmes. HiGHS is called directly, since importing SciPy outlasts most plans."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tiger.arrays import Floats

Entries = tuple[ArrayLike, ArrayLike, ArrayLike]
"""The rows, columns and values of part of a matrix. They are broadcast together."""


class Solution(NamedTuple):
    cost: float
    values: Floats
    prices: Floats
    """For each row, what one more of it would cost."""


def block(matrix: Floats, first_row: int, first_column: int) -> Entries:
    rows, columns = matrix.nonzero()
    return first_row + rows, first_column + columns, matrix[rows, columns]


def minimise(
    costs: Floats,
    limits: tuple[Floats, Floats],
    entries: Iterable[Entries],
    row_limits: tuple[Floats, Floats],
) -> Solution:
    """Solve a programme that has an optimum. Limits are the least and the most."""
    from highspy import Highs, HighsModelStatus

    parts = zip(*(np.broadcast_arrays(*part) for part in entries), strict=True)
    rows, columns, values = map(np.concatenate, parts)
    order = np.lexsort((rows, columns))
    starts = columns[order].searchsorted(np.arange(len(costs)))
    solver = Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    solver.addRows(len(row_limits[0]), *row_limits, 0, starts[:0], rows[:0], values[:0])
    solver.addCols(len(costs), costs, *limits, len(order), starts, rows[order], values[order])
    solver.run()
    assert solver.getModelStatus() == HighsModelStatus.kOptimal, solver.getModelStatus()
    found = solver.getSolution()
    return Solution(solver.getObjectiveValue(), np.array(found.col_value), np.array(found.row_dual))
