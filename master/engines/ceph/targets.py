"""The load that a placement policy would give each node, if load could go anywhere."""

from dataclasses import replace

import numpy as np

from master.engines.ceph.layout import GroupLayout
from master.engines.room import EngineRoom
from tiger.arrays import Bools, Floats
from tiger.placement.load import totals
from tiger.placement.problem import Conditions, Files, Problem
from tiger.placement.room import spread
from tiger.policies import load_policy
from tiger.site.model import Site

_SLICES_PER_VOLUME = 50


def load_limit(site: Site, load: float) -> float:
    """The load at which a queue answers `max_slowdown` times slower than at this one."""
    service = site.spec.service
    return min(1 - (1 - load) / service.max_slowdown, service.max_utilization)


def node_targets(room: EngineRoom, layout: GroupLayout, policy: str | None) -> Floats:
    """Sums of OSD loads. Hot nodes get none."""
    site, nodes = room.site, len(room.site.nodes)
    osds, load = layout.osds, np.array(layout.load)
    count = osds.by_node(osds.steered, nodes)
    total, limit = load[osds.steered].sum(), load_limit(site, load[osds.steered].mean())
    most = count * limit * ~room.hot
    if total >= most.sum() or total == 0:
        return np.asarray(most * total / (most.sum() or 1))
    if (policy or site.spec.placement.policy) == "min-energy":
        # With nothing to put to sleep, this programme is all that is left of the policy.
        busy_w = osds.by_node(osds.busy_w, nodes) / count.clip(1)
        least = np.minimum(osds.by_node(layout.write_load, nodes), most)
        fixed_w = room.idle_w + busy_w * least
        return least + spread(site, fixed_w, busy_w, most - least, total - least.sum())
    share = _placed_load(room, most > 0, total / count[most > 0].sum(), policy) * count
    return np.asarray(share * total / share.sum())


def _placed_load(room: EngineRoom, usable: Bools, mean_load: float, policy: str | None) -> Floats:
    """Have the policy place the load as many like files. Gives each node's mean utilisation."""
    site, volumes = room.site, room.site.volumes
    writable = usable[volumes.node]
    slices = _SLICES_PER_VOLUME * int(writable.sum())
    request_s = (volumes["access_s"] + 1 / volumes["transfer_bytes_s"])[writable].mean()
    rate_per_s = np.full(slices, mean_load / _SLICES_PER_VOLUME / request_s)
    conditions = replace(Conditions.empty(site), writable=writable, inlet_c=room.measured_c)
    problem = Problem(site, Files(np.ones(slices, np.int64), rate_per_s), conditions, copies=1)
    load, _ = totals(problem, load_policy(policy, site)(problem).volumes, True)
    count = np.bincount(volumes.node, minlength=len(site.nodes))
    return np.asarray(np.bincount(volumes.node, load, len(count)) / count.clip(1))
