"""The master's status, as the arrays and readings that the dashboard works from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from master.service.ledger import Ledger
from monitor.charts.figures import STATE_COLOURS
from tiger.arrays import Floats, Ints
from tiger.site.model import Site

STATES = tuple(STATE_COLOURS)
RESTING = "asleep", "off"
_STATE_INDEX = {state.replace(" ", "_"): at for at, state in enumerate(STATES)}


def period_s(speed: float) -> float:
    """The model time between snapshots: 5 s, but at least a real second."""
    return max(5.0, speed)


@dataclass(frozen=True)
class Snapshot:
    site: Site
    status: Mapping[str, Any]
    ledger: Ledger

    @property
    def time_s(self) -> float:
        return float(self.status["time_s"])

    @property
    def period_s(self) -> float:
        return period_s(self.status["speed"])

    def nodes(self, key: str) -> Floats:
        """NaN where the value is unknown."""
        return np.array([node[key] for node in self.status["nodes"]], float)

    def volumes(self, key: str) -> Floats:
        return np.array([volume[key] for volume in self.status["volumes"]], float)

    def states(self) -> Ints:
        """An index into `STATES` for each volume."""
        names = [volume["state"] for volume in self.status["volumes"]]
        return np.array([_STATE_INDEX.get(name, _STATE_INDEX["unknown"]) for name in names])

    def disks_by_state(self) -> dict[str, float]:
        counts = np.bincount(self.states(), self.site.volumes.members, len(STATES))
        return dict(zip(STATES, counts.tolist(), strict=True))

    def readings(self) -> dict[str, float]:
        """What the history keeps. A node that has never reported is not yet missed."""
        inlet_c, joined, risk = self.nodes("inlet_c"), self.nodes("joined"), self.status["risk"]
        available = self.nodes("available") * self.nodes("online") * joined
        return self.disks_by_state() | {
            "it_w": self.status["it_w"],
            "cooling_w": self.status["cooling_w"],
            "unreadable_files": risk["unreadable_files"],
            "short_files": risk["short_files"],
            "supply_c": self.status["supply_c"],
            "hottest_c": np.fmax.reduce(inlet_c),
            "coolest_c": np.fmin.reduce(inlet_c),
            "available_share": available.sum() / (joined.sum() or np.nan),
            "most_starts": np.fmax.reduce(self.volumes("starts_today")),
        }
