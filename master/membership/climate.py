"""The room around the cluster: its modelled climate, its sensors, and which nodes are too hot."""

import asyncio
from collections.abc import Callable
from math import inf, nan

import numpy as np

from master.background import Background
from master.membership.capacity import Capacity
from master.membership.members import Members
from monitor.availability import HeatWatch
from monitor.forecast.online import Forecaster, positions
from monitor.sensors.poller import InletPoller
from tiger.arrays import Bools
from tiger.clock import SteadyClock
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.thermal.cooling import cool, recommend, safe_supply_c
from tiger.thermal.plant.operation import Operation


class RoomClimate:
    def __init__(
        self,
        members: Members,
        capacity: Capacity,
        make_poller: Callable[[Site], InletPoller],
        clock: SteadyClock,
        background: Background,
    ) -> None:
        self._members, self._capacity, self._make_poller = members, capacity, make_poller
        self._clock, self._background = clock, background
        self.watch = HeatWatch(members.site)
        self.cooling_j = 0.0
        self.advice: Operation | None = None
        """The set-points that a plant should run at. Nothing commands it."""
        self._updated_s, self._recorded_s = clock.model_s(), -inf
        self._fit(members.site)

    def carry_over(self, reindex: Reindex) -> None:
        self.watch.carry_over(reindex)
        self._fit(reindex.new)

    async def poll(self) -> None:
        await self.poller.poll()

    def update(self) -> None:
        """Follow the nodes' watts. Once each sensor period, add to the availability records."""
        now_s, wall_s = self._clock.model_s(), asyncio.get_running_loop().time()
        self._model()
        self.cooling_j += float(self.climate.cooling_w) * max(now_s - self._updated_s, 0)
        self._updated_s = now_s
        if wall_s - self._recorded_s >= self._site.spec.sensors.period_s:
            self._recorded_s = wall_s
            self._record()

    def _fit(self, site: Site) -> None:
        self._site, self.poller = site, self._make_poller(site)
        self.safe_supply_c = safe_supply_c(site)
        self._idle_w = site.node_w(site.volumes["idle_w"])
        self._forecaster = Forecaster(len(site.nodes), positions(site))
        self._model()

    def _model(self) -> None:
        site, reported_w = self._site, self._capacity.node_w
        node_w = np.array([reported_w.get(node, nan) for node in site.nodes.id.tolist()])
        self.node_w = np.where(np.isnan(node_w), self._idle_w, node_w) + site.expected_compute_w
        self.climate = cool(site, self.node_w)
        self.measured_c = self.poller.measured_c()
        self.inlet_c = self.watch.inlets(self.climate.inlet_c, self.measured_c)
        self._capacity.set_inlets(None if np.isnan(self.measured_c).all() else self.inlet_c)

    def _record(self) -> None:
        members = self._members
        reports = map(members.reports.get, members.places)
        readings = [report and report.temperature_c for report in reports]
        disk_c = np.where(members.online, np.array(readings, float), np.nan)
        self.watch.record(self.climate.inlet_c, self.measured_c, disk_c, ~members.awake)
        members.set_hot(self.watch.hot_volumes | self._about_to_overheat()[self._site.volumes.node])
        self.advice = recommend(self._site, self.node_w)

    def _about_to_overheat(self) -> Bools:
        """Nodes within their limit now that the forecaster expects past it at the next reading."""
        forecaster, limit_c = self._forecaster, self.watch.nodes.limit_c
        forecaster.observe(self.measured_c, self.node_w)
        if forecaster.due and not np.isnan(self.measured_c).all():
            self._background.spawn(asyncio.to_thread(forecaster.retrain))
        return np.asarray(
            (self.measured_c <= limit_c) & (forecaster.predict(self.node_w) > limit_c)
        )
