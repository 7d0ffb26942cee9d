"""The forecaster of a running room: readings in, the next readings out."""

from collections import deque

import numpy as np

from monitor.forecast.features import LAGS, Neighbours, examples, features, positions
from monitor.forecast.model import Model
from monitor.forecast.training import train
from tiger.arrays import Floats

__all__ = ["Forecaster", "positions"]

_STEPS_MIN = 24
_WINDOW_READINGS = 100_000
_WINDOW_STEPS_MIN, _WINDOW_STEPS_MAX = 64, 4_000


class Forecaster:
    """Call `observe` at equal intervals, and `retrain` whenever it is `due`.

    A load has one value for each node, or a row of several kinds. NaN is a missing value.
    """

    def __init__(
        self,
        nodes: int,
        positions: Floats | None = None,
        *,
        model: Model | None = None,
        seed: int = 0,
    ) -> None:
        self.model = model
        self._nodes, self._seed = nodes, seed
        self._neighbours = None if positions is None else Neighbours.nearest(positions)
        self._window = min(max(_WINDOW_READINGS // nodes, _WINDOW_STEPS_MIN), _WINDOW_STEPS_MAX)
        self._history: deque[Floats] = deque(maxlen=self._window)
        self._steps = 0
        # A model that was handed in stays until there is a history fit to replace it.
        self._due_step = self._window if model else _STEPS_MIN

    def observe(self, reading_c: Floats, load: Floats) -> None:
        """Record a reading of every node, with the load over the interval that it ends."""
        self._history.append(self._step(reading_c, load))
        self._steps += 1

    def predict(self, coming_load: Floats, steps: int = 1) -> Floats:
        """The readings after that many intervals of this load; NaN where the last is missing."""
        return np.asarray(self._path(coming_load, steps)[-1])

    def path(self, coming_load: Floats, steps: int) -> Floats:
        """A row of readings for each of that many intervals."""
        return self._path(coming_load, steps)[1:]

    def _path(self, coming_load: Floats, steps: int) -> Floats:
        """The last reading, and then those to come."""
        model = self.model
        last_c = self._history[-1][:, 0] if self._history else np.full(self._nodes, np.nan)
        if model is None or not self._history:
            return np.tile(last_c, (1 + steps, 1))
        load = np.reshape(coming_load, (self._nodes, -1))
        ahead: list[Floats] = []
        for _ in range(steps):
            past = np.array([self._back(lag, ahead) for lag in LAGS.tolist()])
            seen = features(past[..., 0], past[..., 1:], load, self._neighbours)
            ahead.append(self._step(past[0, :, 0] + model.change_c(seen), load))
        return np.array([last_c, *(step[:, 0] for step in ahead)])

    @property
    def due(self) -> bool:
        """True each time that the history has grown, or turned over, by half."""
        return self._steps >= self._due_step

    def retrain(self, network: bool = False) -> None:
        """Fit to the recent history. It may run in a thread while the other methods are used."""
        steps = list(self._history)
        self._due_step = self._steps + max(len(steps) // 2, _STEPS_MIN)
        if len(steps) > 1:
            history = np.array(steps)
            seen, change_c = examples(history[..., 0], history[..., 1:], self._neighbours)
            self.model = train(seen, change_c, network=network, seed=self._seed)

    def _step(self, reading_c: Floats, load: Floats) -> Floats:
        return np.column_stack([reading_c, np.reshape(load, (self._nodes, -1))]).astype(float)

    def _back(self, lag: int, ahead: list[Floats]) -> Floats:
        """The step `lag` before the newest, where predicted steps follow the history."""
        if lag < len(ahead):
            return ahead[-1 - lag]
        return self._history[-min(1 + lag - len(ahead), len(self._history))]
