"""The temperature of compute nodes: each approaches its inlet plus a rise linear in its power."""

from math import inf

import numpy as np
from numba import njit

from tiger.arrays import Floats
from tiger.scheduling.cluster import ComputeCluster


class NodeHeat:
    def __init__(self, cluster: ComputeCluster, inlet_c: Floats) -> None:
        """The nodes start as if they had always had this inlet and their present load."""
        site = cluster.site
        self._idle_rise_c = site.per_node("idle_rise_c")
        self._time_constant_s = site.per_node("time_constant_s")
        self._c_per_w = rise_c_per_w(cluster)
        self.node_c = self._steady_c(inlet_c, cluster.compute_w)

    def follow(self, inlet_c: Floats, compute_w: Floats, length_s: Floats) -> tuple[Floats, Floats]:
        """Pass through spans of steady load, a row each. Gives the last and mean temperatures."""
        steady_c = self._steady_c(inlet_c, compute_w)
        return _follow(self.node_c, steady_c, length_s, self._time_constant_s)

    def _steady_c(self, inlet_c: Floats, compute_w: Floats) -> Floats:
        return inlet_c + self._idle_rise_c + self._c_per_w * compute_w


def rise_c_per_w(cluster: ComputeCluster) -> Floats:
    """What a watt of its cores adds to each node's temperature, in the end."""
    full_w = cluster.cores * cluster.site.nodes.core_w
    full_w = np.where(full_w > 0, full_w, cluster.cores * cluster.costs.core_w.max(axis=0))
    return cluster.site.per_node("load_rise_c") / np.where(full_w > 0, full_w, inf)


@njit(cache=True)
def _follow(
    node_c: Floats, steady_c: Floats, length_s: Floats, time_constant_s: Floats
) -> tuple[Floats, Floats]:
    """Each node's temperature at the end of each span, and its mean there. Updates `node_c`."""
    end_c, mean_c = np.empty_like(steady_c), np.empty_like(steady_c)
    for span in range(len(length_s)):
        for node in range(len(node_c)):
            constants = length_s[span] / time_constant_s[node]
            change_c = (node_c[node] - steady_c[span, node]) * np.expm1(-constants)
            mean_c[span, node] = steady_c[span, node] - change_c / constants
            end_c[span, node] = node_c[node] = node_c[node] + change_c
    return end_c, mean_c
