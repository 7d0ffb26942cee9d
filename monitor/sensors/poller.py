"""Polls every inlet sensor of a site, and keeps the latest readings in memory."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import nan
from pathlib import Path

import numpy as np

from monitor.sensors import sources
from monitor.sensors.readout import SensorError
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
    temperature_c: float = nan
    taken_s: float = nan
    fault: str = ""


class InletPoller:
    def __init__(self, site: Site, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._settings, self._hosts = site.spec.sensors, site.hosts
        self._folder, self._clock = folder, clock
        self._feeds: dict[Sensor, _PolledSensor] = {}
        self.declared: Bools = np.zeros(len(self._hosts), bool)
        nodes = {host: node for node, host in enumerate(self._hosts)}
        for sensor in self._settings.inlets:
            for host in sensor.hosts or nodes:
                if host not in site.topology.by_host:
                    raise InputError(f"sensors.inlets: {unknown('host', host, nodes)}")
                if host in nodes:  # or else it is retired
                    self._feeds.setdefault(sensor.on(host), _PolledSensor([])).nodes.append(
                        nodes[host]
                    )
                    self.declared[nodes[host]] = True

    @property
    def faults(self) -> dict[str, str]:
        """Why the last poll failed, by host."""
        feeds = [feed for feed in self._feeds.values() if feed.fault]
        return {self._hosts[node]: feed.fault for feed in feeds for node in feed.nodes}

    def measured_c(self) -> Floats:
        """For each node, the hottest of its fresh readings; NaN if it has none."""
        measured_c, now_s = np.full(len(self._hosts), nan), self._clock()
        for feed in self._feeds.values():
            if now_s - feed.taken_s <= self._settings.stale_s:
                measured_c[feed.nodes] = np.fmax(measured_c[feed.nodes], feed.temperature_c)
        return measured_c

    def age_s(self) -> Floats:
        """For each node, the age of its latest reading, stale or not; NaN before the first."""
        age_s, now_s = np.full(len(self._hosts), nan), self._clock()
        for feed in self._feeds.values():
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

        await asyncio.gather(*(read_in_turn(*item) for item in self._feeds.items()))

    async def _read(self, sensor: Sensor, feed: _PolledSensor) -> None:
        try:
            readout = await sources.fetch(sensor, self._folder, self._settings.timeout_s)
            channel = readout.choose(sensor.name)
            feed.temperature_c = channel.temperature_c or nan
            feed.taken_s = self._clock() - channel.age_s
            channel.check_age(self._settings.stale_s)
            feed.fault = ""
        except SensorError as error:
            fault = f"{sensor.kind} sensor: {error}"
            if fault != feed.fault:
                log.warning("%s: %s", self._hosts[feed.nodes[0]], fault)
            feed.fault = fault
