"""Fits what a busy core of each kind adds to a reading, on the nodes of one machine model.

    reading = the node's own idle value + the sum over kinds of (cores felt) x (amount for one core)

Watts feel a core at once. A temperature feels it gradually, with a time constant for each kind.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from numba import njit

from tiger.arrays import Floats, Ints
from tiger.units import DAY_S

_AT_ONCE_S, _FIRST_GUESS_S = 1e-9, 200.0
_ROUNDS_MAX, _LOG_STEP_MAX, _LOG_NUDGE = 20, 0.7, 1e-4
_BLOCKS_MIN = 40
# Readings with no noise at all must still not vouch for kinds that cannot be told apart.
_NOISE_SHARE_MIN = 1e-4


@dataclass(frozen=True, eq=False)
class NodeHistory:
    """One node's readings, and each change in its busy cores, both in time order."""

    time_s: Floats
    reading: Floats
    change_s: Floats
    change_kind: Ints
    change_cores: Floats

    def felt(self, rise_s: Floats, shift_s: float = 0.0) -> Floats:
        """Readings x kinds."""
        changes = self.change_s, self.change_kind, self.change_cores
        return _felt(self.time_s + shift_s, *changes, rise_s)


@dataclass(frozen=True, eq=False)
class Estimate:
    value: Floats
    error: Floats
    """The standard error of each."""


def fit_watts(nodes: Sequence[NodeHistory], kinds: int) -> Estimate:
    return _regress(nodes, lambda node: node.felt(np.full(kinds, _AT_ONCE_S)))


def fit_curves(nodes: Sequence[NodeHistory], kinds: int) -> tuple[Estimate, Estimate]:
    """The rise and the time constant of each kind, by Gauss-Newton steps in the latter's log."""
    rise_s = np.full(kinds, _FIRST_GUESS_S)

    def with_slopes(node: NodeHistory) -> Floats:
        felt = node.felt(rise_s)
        return np.hstack([felt, (node.felt(rise_s * (1 + _LOG_NUDGE)) - felt) / _LOG_NUDGE])

    for _ in range(_ROUNDS_MAX):
        both = _regress(nodes, with_slopes)
        (rise_c, slope_c), (error_c, slope_error_c) = (
            both.value.reshape(2, -1),
            both.error.reshape(2, -1),
        )
        scale_c = np.maximum(rise_c, 1e-9)
        step = (slope_c / scale_c).clip(-_LOG_STEP_MAX, _LOG_STEP_MAX)
        rise_s = (rise_s * np.exp(step)).clip(1, DAY_S)
        if (abs(slope_c) <= 0.05 * slope_error_c).all():
            break
    unsettled = (abs(slope_c) + slope_error_c) / scale_c
    return Estimate(rise_c, error_c), Estimate(rise_s, rise_s * unsettled)


def explained_share(nodes: Sequence[NodeHistory], kinds: int, shift_s: float) -> float:
    """How much of the variance of watts the jobs explain, if the readings were that much later."""
    at_once_s = np.full(kinds, _AT_ONCE_S)
    x = np.vstack([_centred(node.felt(at_once_s, shift_s)) for node in nodes])
    y = np.concatenate([_centred(node.reading) for node in nodes])
    fitted = x @ np.linalg.lstsq(x.T @ x, x.T @ y)[0]
    return float(fitted @ y / max(y @ y, 1e-30))


def _regress(nodes: Sequence[NodeHistory], columns: Callable[[NodeHistory], Floats]) -> Estimate:
    """Least squares, a node at a time. Taking out each node's means takes out its idle value."""
    grams, moments, squares, rows = [], [], 0.0, 0
    for node in nodes:
        x, y = _centred(columns(node)), _centred(node.reading)
        squares, rows = squares + float(y @ y), rows + len(y) - 1
        for block in np.array_split(np.arange(len(y)), ceil(_BLOCKS_MIN / len(nodes))):
            grams.append(x[block].T @ x[block])
            moments.append(x[block].T @ y[block])
    gram, moment = np.sum(grams, axis=0), np.sum(moments, axis=0)
    inverse = np.linalg.inv(gram + np.eye(len(gram)) * 1e-13 * (1 + gram.trace()))
    value = inverse @ moment
    left = max(squares - value @ moment, _NOISE_SHARE_MIN**2 * squares, 1e-12)
    if rows <= len(gram):
        return Estimate(value, np.full(len(gram), np.inf))
    independent = left / (rows - len(gram)) * abs(inverse.diagonal())
    # Readings in a row repeat one job's quirks, so long blocks of them are judged as wholes too.
    pulls = (np.array(moments) - np.array(grams) @ value) @ inverse
    return Estimate(value, np.sqrt(np.maximum(independent, (pulls**2).sum(axis=0))))


def _centred(values: Floats) -> Floats:
    return np.asarray(values - values.mean(axis=0))


@njit(cache=True)
def _felt(time_s: Floats, change_s: Floats, kind: Ints, cores: Floats, rise_s: Floats) -> Floats:
    felt = np.empty((len(time_s), len(rise_s)))
    busy, unfelt, since_s = np.zeros((3, len(rise_s)))
    since_s[:], at = -np.inf, 0
    for row, now_s in enumerate(time_s):
        while at < len(change_s) and change_s[at] <= now_s:
            k = kind[at]
            unfelt[k] = unfelt[k] * np.exp((since_s[k] - change_s[at]) / rise_s[k]) + cores[at]
            busy[k] += cores[at]
            since_s[k], at = change_s[at], at + 1
        for k in range(len(rise_s)):
            felt[row, k] = busy[k] - unfelt[k] * np.exp((since_s[k] - now_s - 1e-6) / rise_s[k])
    return felt
