"""Polls every inlet sensor and power meter of a site, and keeps the latest readings in memory."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import nan
from pathlib import Path

import numpy as np

from monitor.sensors import sources
from monitor.sensors.readout import SensorError, check_age
from tiger.arrays import Bools, Floats
from tiger.errors import InputError, unknown
from tiger.site.model import Site
from tiger.site.sensors import Sensor

_AT_ONCE_MAX = 64

log = logging.getLogger(__name__)


@dataclass
class _PolledSensor:
    """One sensor, the nodes that it stands for, and its last good reading."""

    nodes: list[int]
    is_meter: bool
    value: float = nan
    """In watts for a meter, and otherwise in °C."""
    taken_s: float = nan
    fault: str = ""


class InletPoller:
    def __init__(self, site: Site, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._settings, self._hosts = site.spec.sensors, site.hosts
        self._folder, self._clock = folder, clock
        self._inlets = _feeds(site, "inlets")
        self._meters = _feeds(site, "meters")
        self.declared: Bools = np.zeros(len(self._hosts), bool)
        for feed in self._inlets.values():
            self.declared[feed.nodes] = True

    @property
    def faults(self) -> dict[str, str]:
        """Why the last poll failed, by host."""
        feeds = [feed for feed in (*self._meters.values(), *self._inlets.values()) if feed.fault]
        return {self._hosts[node]: feed.fault for feed in feeds for node in feed.nodes}

    def measured_c(self) -> Floats:
        """For each node, the hottest of its fresh readings; NaN if it has none."""
        measured_c = np.full(len(self._hosts), nan)
        for feed in filter(self._is_fresh, self._inlets.values()):
            measured_c[feed.nodes] = np.fmax(measured_c[feed.nodes], feed.value)
        return measured_c

    def measured_w(self) -> list[tuple[list[int], float]]:
        """For each meter with a fresh reading, its nodes and their watts together."""
        return [(feed.nodes, feed.value) for feed in self._meters.values() if self._is_fresh(feed)]

    def age_s(self) -> Floats:
        """For each node, the age of its latest reading, stale or not; NaN before the first."""
        age_s, now_s = np.full(len(self._hosts), nan), self._clock()
        for feed in self._inlets.values():
            age_s[feed.nodes] = np.fmin(age_s[feed.nodes], now_s - feed.taken_s)
        return age_s

    async def run(self) -> None:
        while True:
            await asyncio.gather(self.poll(), asyncio.sleep(self._settings.period_s))

    async def poll(self) -> None:
        turn = asyncio.Semaphore(_AT_ONCE_MAX)

        async def read_in_turn(sensor: Sensor, feed: _PolledSensor) -> None:
            async with turn:
                await self._read(sensor, feed)

        feeds = [*self._inlets.items(), *self._meters.items()]
        await asyncio.gather(*(read_in_turn(*item) for item in feeds))

    def _is_fresh(self, feed: _PolledSensor) -> bool:
        return self._clock() - feed.taken_s <= self._settings.stale_s

    async def _read(self, sensor: Sensor, feed: _PolledSensor) -> None:
        request = sensor, self._folder, self._settings.timeout_s
        try:
            if feed.is_meter:
                feed.value, age_s = await sources.fetch_watts(*request)
            else:
                channel = (await sources.fetch(*request)).choose(sensor.name)
                feed.value, age_s = channel.temperature_c or nan, channel.age_s
            feed.taken_s = self._clock() - age_s
            check_age(age_s, self._settings.stale_s)
            feed.fault = ""
        except SensorError as error:
            fault = f"{sensor.kind} {'meter' if feed.is_meter else 'sensor'}: {error}"
            if fault != feed.fault:
                log.warning("%s: %s", self._hosts[feed.nodes[0]], fault)
            feed.fault = fault


def _feeds(site: Site, key: str) -> dict[Sensor, _PolledSensor]:
    feeds: dict[Sensor, _PolledSensor] = {}
    nodes = {host: node for node, host in enumerate(site.hosts)}
    for sensor in getattr(site.spec.sensors, key):
        for host in sensor.hosts or nodes:
            if host not in site.topology.by_host:
                raise InputError(f"sensors.{key}: {unknown('host', host, nodes)}")
            if host in nodes:  # or else it is retired
                feed = feeds.setdefault(sensor.on(host), _PolledSensor([], key == "meters"))
                feed.nodes += {nodes[host]}.difference(feed.nodes)
    return feeds
