"""Which nodes and disks are too hot for work. Synchronous: one call for each round of readings.

A temperature of NaN is unknown. It never enters a record, so it cannot clear a hot one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.site.sensors import Protection

_ABOVE_REDLINE_C = 4.0


class Availability:
    """The recent readings of many things, each against its own limit.

    One is withdrawn when fewer than `readings_min` of its last `readings` were at or below its
    limit. It returns when enough were, and the latest is `hysteresis_c` below the limit.
    """

    def __init__(self, limit_c: Floats, rule: Protection, hysteresis_c: float) -> None:
        self.limit_c, self._rule, self._hysteresis_c = limit_c, rule, hysteresis_c
        self.available: Bools = np.ones(len(limit_c), bool)
        self._over = np.zeros((len(limit_c), rule.readings), bool)
        self._count = np.zeros(len(limit_c), np.int64)

    @classmethod
    def of_nodes(cls, site: Site) -> "Availability":
        rule = site.spec.protection
        default_c = site.spec.room.redline_c + _ABOVE_REDLINE_C
        limit_c = default_c if rule.inlet_max_c is None else rule.inlet_max_c
        return cls(np.full(len(site.nodes), limit_c), rule, rule.hysteresis_c)

    @classmethod
    def of_volumes(cls, site: Site) -> "Availability":
        rule = site.spec.protection
        return cls(site.volumes.temperature_max_c, rule, rule.disk_hysteresis_c)

    def inherit(self, old: "Availability", carry: Callable[..., Any]) -> "Availability":
        """Take on the readings of an earlier epoch, through a method of `Reindex`."""
        self.available = carry(old.available, True)
        self._over, self._count = carry(old._over), carry(old._count)
        return self

    @property
    def reliability(self) -> Floats:
        """The share of the recorded readings at or below the limit; 1 before the first."""
        return np.asarray(1 - self._over.sum(axis=1) / np.maximum(self._recorded, 1))

    def record(self, temperature_c: Floats) -> Bools:
        """Add one reading for each, and return `available`."""
        rule, known = self._rule, np.flatnonzero(~np.isnan(temperature_c))
        over = temperature_c[known] > self.limit_c[known]
        self._over[known, self._count[known] % rule.readings] = over
        self._count[known] += 1
        # Whole numbers, so that exactly 20 of 30 passes. A short record is held to the same share.
        within = self._recorded - self._over.sum(axis=1)
        enough = within * rule.readings >= rule.readings_min * self._recorded
        cooled = temperature_c <= self.limit_c - self._hysteresis_c
        self.available = enough & (self.available | cooled)
        return np.asarray(self.available)

    @property
    def _recorded(self) -> Ints:
        return np.minimum(self._count, self._rule.readings)


def corrected_inlets(site: Site, modelled_c: Floats, measured_c: Floats) -> Floats:
    """Measured inlets, and elsewhere the model shifted by its error in that rack, or the room."""
    known = ~np.isnan(measured_c)
    if not known.any():
        return modelled_c
    rack, error_c = site.nodes.rack, (measured_c - modelled_c)[known]
    sensors = np.bincount(rack[known], minlength=rack.max() + 1)
    rack_error_c = np.bincount(rack[known], error_c, len(sensors)) / np.maximum(sensors, 1)
    shift_c = np.where(sensors > 0, rack_error_c, np.median(error_c))
    return np.where(known, measured_c, modelled_c + shift_c[rack])


class HeatWatch:
    """A site's best estimate of its inlets, and the availability of its nodes and volumes."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.nodes = Availability.of_nodes(site)
        self.volumes = Availability.of_volumes(site)
        self._last_measured_c = np.full(len(site.nodes), np.nan)

    def carry_over(self, reindex: Reindex) -> None:
        self._site = site = reindex.new
        self.nodes = Availability.of_nodes(site).inherit(self.nodes, reindex.nodes)
        self.volumes = Availability.of_volumes(site).inherit(self.volumes, reindex.volumes)
        self._last_measured_c = reindex.nodes(self._last_measured_c, np.nan)

    @property
    def hot_volumes(self) -> Bools:
        """Those that take no new data or background work, and are read last."""
        return ~(self.volumes.available & self.nodes.available[self._site.volumes.node])

    def inlets(self, modelled_c: Floats, measured_c: Floats) -> Floats:
        """The corrected model. A sensor that falls silent cannot make its node look cooler."""
        inlet_c = corrected_inlets(self._site, modelled_c, measured_c)
        return np.where(np.isnan(measured_c), np.fmax(inlet_c, self._last_measured_c), inlet_c)

    def record(
        self, modelled_c: Floats, measured_c: Floats, disk_c: Floats, asleep: Bools
    ) -> Floats:
        """Take one round of readings by node (inlets) and by volume. Returns `inlets`."""
        inlet_c = self.inlets(modelled_c, measured_c)
        silent = np.isnan(measured_c) & ~np.isnan(self._last_measured_c)
        self._last_measured_c = np.where(silent, self._last_measured_c, measured_c)
        # One failed fan must not withdraw the neighbours that have no sensor of their own.
        own_c = np.where(np.isnan(self._last_measured_c), np.minimum(inlet_c, modelled_c), inlet_c)
        self.nodes.record(np.where(silent & (own_c <= self.nodes.limit_c), np.nan, own_c))
        # A stopped disk cannot be asked, but it makes little heat and settles to its air.
        air_c = inlet_c[self._site.volumes.node]
        self.volumes.record(np.where(asleep & np.isnan(disk_c), air_c, disk_c))
        return inlet_c
