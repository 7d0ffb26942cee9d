"""The two forms of the recirculation matrix, and an estimate for rooms that have neither."""

import numpy as np

from tiger.arrays import Bools, Floats, Ints

AIR_DENSITY_KG_M3 = 1.19
AIR_HEAT_J_KG_K = 1005.0

# The estimate's shape. These are assumed, to give the pattern and size of published matrices.
_FLOOR_GAIN, _CEILING_GAIN = 1.0, 0.15
_FLOOR_EXPOSURE = 0.02
_REACH_RACKS = 4.0
_AISLE_RACKS = 2.0


def air_w_per_k(airflow_m3_s: Floats) -> Floats:
    return AIR_DENSITY_KG_M3 * AIR_HEAT_J_KG_K * airflow_m3_s


def rise_from_fraction(fraction: Floats, airflow_m3_s: Floats) -> Floats:
    """Equation 3.5: (K - A'K)^-1 - K^-1, where row i of A shares out node i's outlet heat."""
    k = air_w_per_k(airflow_m3_s)
    return np.asarray(np.linalg.inv(np.diag(k) - fraction.T * k) - np.diag(1 / k))


def fraction_from_rise(rise_c_per_w: Floats, airflow_m3_s: Floats) -> Floats:
    """The inverse of `rise_from_fraction`. Measured matrices give some small negative entries."""
    k = air_w_per_k(airflow_m3_s)
    return np.asarray(np.eye(len(k)) - np.linalg.inv(rise_c_per_w + np.diag(1 / k)) / k).T


def extend(measured: Floats, covered: Bools, estimated: Floats) -> Floats:
    """Add nodes that a measured matrix does not cover, from an estimate for all of them.

    The estimate is scaled so that it has the measurement's sum over the covered nodes.
    """
    block = np.ix_(covered, covered)
    rise_c_per_w = estimated * (measured.sum() / estimated[block].sum() if covered.any() else 1)
    rise_c_per_w[block] = measured
    return np.asarray(rise_c_per_w)


def estimate(row: Ints, column: Ints, height: Floats, airflow_m3_s: Floats) -> Floats:
    """A rise matrix from positions: low nodes recirculate most, and high inlets nearby take it.

    `height` runs from 0 at the floor to 1 at the top of a rack.
    """
    distance_racks = np.hypot(column[:, None] - column, _AISLE_RACKS * (row[:, None] - row))
    share = (_FLOOR_EXPOSURE + height[:, None] ** 2.5) * np.exp(-distance_racks / _REACH_RACKS)
    gain = _FLOOR_GAIN - (_FLOOR_GAIN - _CEILING_GAIN) * height**2
    return np.asarray(share * gain / share.sum(axis=0) / air_w_per_k(airflow_m3_s)[:, None])
