"""Running totals of energy over time, from which those of any span can be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tiger.arrays import Floats
from tiger.units import DAY_S, HOUR_S

ACCOUNTS = "it_j", "cooling_j", "it_saved_j", "cooling_saved_j", "measured_j", "modelled_j"
"""The last two are of the nodes that have meters, while those had readings."""

_AGES_S = np.array([2 * HOUR_S, 2 * DAY_S, 35 * DAY_S])
_STEPS_S = np.array([60.0, 600.0, HOUR_S, DAY_S])
"""How far apart totals are kept, up to each age and beyond the last."""


@dataclass(frozen=True, eq=False)
class Ledger:
    time_s: Floats = field(default_factory=lambda: np.zeros(0))
    totals_j: Mapping[str, Floats] = field(
        default_factory=lambda: dict.fromkeys(ACCOUNTS, np.zeros(0))
    )

    @classmethod
    def from_record(cls, record: Mapping[str, list[float]]) -> "Ledger":
        return cls(np.array(record["time_s"]), {key: np.array(record[key]) for key in ACCOUNTS})

    def record(self) -> dict[str, list[float]]:
        return {key: one.tolist() for key, one in {"time_s": self.time_s, **self.totals_j}.items()}

    def at(self, account: str, time_s: ArrayLike) -> Floats:
        if not self.time_s.size:
            return np.zeros(np.shape(time_s))
        return np.asarray(np.interp(np.asarray(time_s), self.time_s, self.totals_j[account]))

    def between(self, edges_s: ArrayLike) -> dict[str, Floats]:
        """The joules from each edge to the next."""
        return {account: np.diff(self.at(account, edges_s)) for account in ACCOUNTS}

    def booked(self, from_s: float, to_s: float, **joules: float) -> "Ledger":
        """With these spread evenly over a span, which may overlap earlier ones."""
        time_s = _thinned(np.union1d(self.time_s, [from_s, to_s]))
        share = np.interp(time_s, [from_s, to_s], [0, 1])
        totals_j = {key: self.at(key, time_s) + share * joules.get(key, 0.0) for key in ACCOUNTS}
        return Ledger(time_s, totals_j)


def _thinned(time_s: Floats) -> Floats:
    """The first of each step, and the last before an outage, so that the outage stays flat."""
    step_s = _STEPS_S[np.searchsorted(_AGES_S, time_s[-1] - time_s)]
    begins = np.diff(time_s // step_s * step_s) != 0
    keep = np.r_[True, begins]
    keep[:-1] |= np.diff(time_s) > step_s[:-1] * 2
    keep[-1] = True
    return time_s[keep]
