"""The room around the cluster: its modelled climate, its sensors, and which nodes are too hot."""

import asyncio
from math import inf

import numpy as np

from master.state import State
from monitor.availability import HeatWatch
from monitor.forecast.online import Forecaster, positions
from monitor.sensors.poller import InletPoller
from tiger.arrays import Bools
from tiger.thermal.cooling import cool, recommend, safe_supply_c
from tiger.thermal.plant.operation import Operation


class Room:
    def __init__(self, state: State, poller: InletPoller) -> None:
        self._state, self.poller, site = state, poller, state.site
        self.watch = HeatWatch(site)
        self.safe_supply_c = safe_supply_c(site)
        self.cooling_j = 0.0
        self._compute_w = site.expected_compute_w
        self._forecaster = Forecaster(len(site.nodes), positions(site))
        self.advice: Operation | None = None
        """The set-points that a plant should run at. Nothing commands it."""
        self._updated_s, self._recorded_s = state.clock.model_s(), -inf
        self._model()

    def update(self) -> None:
        """Follow the nodes' watts. Once each sensor period, add to the availability records."""
        now_s, wall_s = self._state.clock.model_s(), asyncio.get_running_loop().time()
        self._model()
        self.cooling_j += float(self.climate.cooling_w) * max(now_s - self._updated_s, 0)
        self._updated_s = now_s
        if wall_s - self._recorded_s >= self._state.site.spec.sensors.period_s:
            self._recorded_s = wall_s
            self._record()

    def _model(self) -> None:
        self.node_w = self._state.fleet.node_w + self._compute_w
        self.climate = cool(self._state.site, self.node_w)
        self.measured_c = self.poller.measured_c()
        self.inlet_c = self.watch.inlets(self.climate.inlet_c, self.measured_c)
        self._state.measured_inlet_c = None if np.isnan(self.measured_c).all() else self.inlet_c

    def _record(self) -> None:
        fleet = self._state.fleet
        readings = [report and report.temperature_c for report in fleet.reports]
        disk_c = np.where(fleet.online, np.array(readings, float), np.nan)
        self.watch.record(self.climate.inlet_c, self.measured_c, disk_c, ~fleet.awake)
        hot = self.watch.hot_volumes | self._about_to_overheat()[fleet.site.volumes.node]
        changed, fleet.hot = np.flatnonzero(fleet.hot != hot), hot
        fleet.rank(changed.tolist())
        self.advice = recommend(fleet.site, self.node_w)

    def _about_to_overheat(self) -> Bools:
        """Nodes within their limit now that the forecaster expects past it at the next reading."""
        forecaster, limit_c = self._forecaster, self.watch.nodes.limit_c
        forecaster.observe(self.measured_c, self.node_w)
        if forecaster.due and self._state.measured_inlet_c is not None:
            self._state.spawn(asyncio.to_thread(forecaster.retrain))
        return np.asarray(
            (self.measured_c <= limit_c) & (forecaster.predict(self.node_w) > limit_c)
        )
