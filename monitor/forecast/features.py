"""What the forecaster sees. NaN is a missing value throughout."""

from dataclasses import dataclass

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.site.model import Site

LAGS = np.array([0, 1, 2, 3, 4, 6, 9, 12, 18, 36])
"""Steps before the last reading."""
_NEIGHBOURS = 6
# Assumed: a rack's width and height, and the pitch of the rows.
_RACK_WIDTH_M, _RACK_HEIGHT_M, _ROW_PITCH_M = 0.6, 2.0, 2.4


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The nodes nearest to each node, which are those that the thermal impact matrix keeps."""

    node: Ints
    distance: Floats

    @classmethod
    def nearest(cls, positions: Floats) -> "Neighbours":
        from scipy.spatial import KDTree

        ranks = np.arange(min(_NEIGHBOURS + 1, len(positions))) + 1
        distance, node = KDTree(positions).query(positions, ranks)
        return cls(np.asarray(node)[:, 1:], np.maximum(np.asarray(distance)[:, 1:], 1e-3))

    def impact(self, reading_c: Floats) -> Floats:
        """Equation 18 of Wang et al.: how much warmer each neighbour is, over its distance."""
        return (reading_c[..., self.node] - reading_c[..., None]) / self.distance


def positions(site: Site) -> Floats:
    """Each node's place in the room, in metres."""
    room = site.spec.room
    row, column = np.divmod(site.nodes.rack, room.racks_per_row)
    height_m = site.nodes.height * _RACK_HEIGHT_M / room.nodes_per_rack
    return np.stack([row * _ROW_PITCH_M, column * _RACK_WIDTH_M, height_m], axis=-1)


def features(
    past_c: Floats, past_load: Floats, coming_load: Floats, neighbours: Neighbours | None
) -> Floats:
    """The last reading and load, their changes over each lag, and the change of load to come.

    The past has `LAGS` on its first axis. Loads have their kinds on the last, after the nodes.
    """
    past = np.concatenate([past_c[..., None], past_load], axis=-1)
    parts = [past[0], *(past[0] - past[1:]), coming_load - past_load[0]]
    if neighbours:
        parts.append(neighbours.impact(past_c[0]))
    return np.concatenate(parts, axis=-1)


def examples(
    reading_c: Floats, load: Floats, neighbours: Neighbours | None = None
) -> tuple[Floats, Floats]:
    """For each step of a history but the first: the features, and the change that followed.

    A step's load is that of the interval which ends at its reading.
    """
    past = np.maximum(np.arange(len(reading_c) - 1) - LAGS[:, None], 0)
    return features(reading_c[past], load[past], load[1:], neighbours), np.diff(reading_c, axis=0)
