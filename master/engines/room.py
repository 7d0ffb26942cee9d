"""The room around an engine: which node each host is, which are hot, and what a plan saves."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monitor.availability import Availability
from monitor.sensors.poller import InletPoller
from tiger.arrays import Bools, Floats, Ints
from tiger.errors import InputError, unknown
from tiger.site.model import Site
from tiger.thermal.cooling import cool

ELSEWHERE = -1
"""The node of a host that the site does not name."""

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Forecast:
    """Modelled figures, each before and after a plan."""

    it_w: list[float]
    cooling_w: list[float]
    peak_inlet_c: list[float]
    allowed_supply_c: list[float]


class EngineRoom:
    def __init__(self, site: Site, folder: Path) -> None:
        self.site = site
        self.idle_w = site.node_w(site.volumes["idle_w"])
        self.measured_c = np.full(len(site.nodes), np.nan)
        self._poller, self._heat = InletPoller(site, folder), Availability.of_nodes(site)

    @property
    def hot(self) -> Bools:
        """By sensors alone: a mistake in the model must not take another engine's nodes away."""
        return ~self._heat.available

    async def sense(self, hot_hosts: Sequence[str]) -> None:
        """Read the sensors. Hosts that were hot stay so until a reading shows them well cooled."""
        await self._poller.poll()
        self.measured_c = self._poller.measured_c()
        self._heat.available &= ~np.isin(self.site.hosts, list(hot_hosts))
        self._heat.record(self.measured_c)

    def faults(self) -> list[str]:
        faults = self._poller.faults
        reason = next(iter(faults.values()), "")
        return [f"no inlet reading for {abridged(faults)}: {reason}"] if faults else []

    def locate(self, *namings: Sequence[str]) -> Ints:
        """The node of each host, by the first of its names that matches one of the site's."""
        hosts = self.site.hosts
        known = {host.lower(): node for node, host in enumerate(hosts)}
        short_count = Counter(map(_short, hosts))
        short = {_short(h): node for node, h in enumerate(hosts) if short_count[_short(h)] == 1}

        def node_of(names: Iterable[str]) -> int:
            for name in map(str.lower, names):
                # Only one side may lack its domain: a1.east and a1.west are different hosts.
                for node in (known.get(name), known.get(_short(name)), short.get(name)):
                    if node is not None:
                        return node
            return ELSEWHERE

        nodes = np.array([node_of(names) for names in zip(*namings, strict=True)], np.int64)
        if not len(nodes):
            raise InputError("the cluster has no running hosts")
        if (nodes == ELSEWHERE).all():
            fault = unknown("host", namings[0][0], hosts)
            raise InputError(f"list the cluster's hosts under hosts in [[nodes]]: {fault}")
        return nodes

    def usual_cores(self, nodes: Ints) -> float:
        """How many of these nodes' cores the site takes to be busy."""
        return float(self.site.nodes.cores[nodes] @ self.site.per_node("core_utilization")[nodes])

    def forecast(self, added_before_w: Floats, added_after_w: Floats) -> Forecast:
        """The room with these watts on top of each node's idle power."""
        climate = cool(self.site, self.idle_w + np.array([added_before_w, added_after_w]))
        return Forecast(
            climate.it_w.tolist(),
            climate.cooling_w.tolist(),
            climate.inlet_c.max(axis=1).tolist(),
            climate.allowed_supply_c.tolist(),
        )


def unlisted_note(hosts: Iterable[str], nodes: Ints) -> list[str]:
    """A note on the hosts that the site does not name, if there are any."""
    names = dict.fromkeys(h for h, node in zip(hosts, nodes, strict=True) if node == ELSEWHERE)
    return [f"not steered, as the site does not name them: {abridged(names)}"] if names else []


def abridged(names: Iterable[str]) -> str:
    listed = list(names)
    more = len(listed) - _NAMES_SHOWN
    return ", ".join(listed[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _short(host: str) -> str:
    name = host.lower().partition(".")[0]
    return host if name.isdigit() else name
