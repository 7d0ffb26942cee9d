"""Fits the candidate models, and keeps the one that validates best."""

import warnings
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from monitor.forecast.model import Model, network_inputs
from tiger.arrays import Floats
from tiger.errors import require_extra

_VALIDATION_SHARE = 0.25
# How hard a node's weights are pulled to those of all nodes, in readings' worth of evidence.
_PULLS = (300.0, 1.0)
_REWEIGHTINGS, _OUTLIER_RMS = 2, 2.0
_NETWORK_SHARES = (0.5, 1.0)
_NETWORKS, _NEURONS, _EPOCHS = 4, 48, 20
_NETWORK_ROWS_MIN, _NETWORK_ROWS_MAX = 500, 100_000


def train(features: Floats, change_c: Floats, *, network: bool = True, seed: int = 0) -> Model:
    """Choose on the last quarter of each node's examples, then fit that choice to them all.

    The axes are step and node. A change that is NaN is no example. Ties go to the simpler model.
    """
    if network:
        require_extra("sklearn", "forecast")
    # On matrices so narrow, more threads only wait for each other, and they change the sums.
    with threadpool_limits(1):
        return _best(features, change_c, network, seed)


def _best(features: Floats, change_c: Floats, network: bool, seed: int) -> Model:
    known = np.isfinite(change_c)
    held = known & (known.cumsum(axis=0) > (1 - _VALIDATION_SHARE) * known.sum(axis=0))
    early_c, steps = np.where(held, np.nan, change_c), held.any(axis=1)
    held_features, held_c = features[steps], np.where(held, change_c, np.nan)[steps]

    def error(model: Model) -> float:
        return float(np.nansum((model.change_c(held_features) - held_c) ** 2))

    ridges = {pull: _ridge(features, early_c, pull) for pull in _PULLS}
    pull = min(ridges, key=lambda pull: error(ridges[pull]))
    errors = {None: float(np.nansum(held_c**2)), 0.0: error(ridges[pull])}
    if network and np.isfinite(early_c).sum() >= _NETWORK_ROWS_MIN:
        corrected = _corrected(ridges[pull], features, early_c, seed)
        errors |= {share: error(_scaled(corrected, share)) for share in _NETWORK_SHARES}
    share = min(errors, key=errors.__getitem__)

    ridge = _ridge(features, change_c, pull)
    if share is None:
        return replace(ridge, weights=np.zeros_like(ridge.weights))
    return _scaled(_corrected(ridge, features, change_c, seed), share) if share else ridge


def _ridge(features: Floats, change_c: Floats, pull: float) -> Model:
    """Ridge regression on all nodes together, then on each node around that answer."""
    known = np.isfinite(change_c)
    change_c = np.where(known, change_c, 0)
    change_max_c = 2 * np.abs(change_c).max(initial=0)
    none = np.zeros((0, 0))
    model = Model(*_mean_and_scale(features[known]), none, none, np.zeros(1), change_max_c)
    rows = np.ascontiguousarray(model.standard(features).transpose(1, 0, 2))
    targets_c, counted = change_c.T[..., None], known.T[..., None]
    weights = _solve(rows, targets_c, 1.0 * counted, pull)
    for _ in range(_REWEIGHTINGS):
        # Huber's weights: a sensor's glitch or a reboot must not bend the fit.
        miss_c = np.abs(rows @ weights[:-1] - targets_c) * counted + 1e-12
        rms_c = np.sqrt((miss_c**2).sum(axis=1) / np.maximum(counted.sum(axis=1), 1))
        trust = np.minimum(_OUTLIER_RMS * rms_c[:, None] / miss_c, 1)
        weights = _solve(rows, targets_c, trust * counted, pull)
    return replace(model, weights=weights[..., 0])


def _solve(rows: Floats, targets_c: Floats, trust: Floats, pull: float) -> Floats:
    """The weights of each node, then those that they share. The axes are node, step and feature."""
    weighted = (rows * trust).mT
    gram, moment, identity = weighted @ rows, weighted @ targets_c, np.eye(rows.shape[-1])
    shared = np.linalg.solve(gram.sum(axis=0) + identity, moment.sum(axis=0))
    own = np.linalg.solve(gram + pull * identity, moment + pull * shared)
    return np.concatenate([own, shared[None]])


def _mean_and_scale(rows: Floats) -> tuple[Floats, Floats]:
    seen = np.isfinite(rows)
    count = np.maximum(seen.sum(axis=0), 1)
    mean = np.where(seen, rows, 0).sum(axis=0) / count
    scale = np.sqrt((np.where(seen, rows - mean, 0) ** 2).sum(axis=0) / count)
    # A feature that never moved has nothing to teach, and an infinite scale leaves it out.
    return mean, np.where(scale > 1e-9 * (1 + np.abs(mean)), scale, np.inf)


def _corrected(ridge: Model, features: Floats, change_c: Floats, seed: int) -> Model:
    """Fit a few networks to what the ridge misses. Their mean is one network, only wider."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    random = np.random.default_rng(seed)
    standard = ridge.standard(features)
    linear_c = ridge.linear_c(standard)
    chosen = random.permutation(np.argwhere(np.isfinite(change_c)))[:_NETWORK_ROWS_MAX]
    at = tuple(chosen.T)
    inputs = network_inputs(standard[at], linear_c[at]).astype(np.float32)
    missed_c = (change_c - linear_c)[at].astype(np.float32)
    hidden, output, bias = [], [], 0.0
    for state in random.integers(2**31, size=_NETWORKS):
        network = MLPRegressor(
            hidden_layer_sizes=(_NEURONS,),
            alpha=0.02,
            batch_size=256,
            learning_rate_init=0.002,
            max_iter=_EPOCHS,
            random_state=state,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(inputs, missed_c)
        hidden.append(np.vstack([network.coefs_[0], network.intercepts_[0]]))
        output.append(network.coefs_[1][:, 0])
        bias += float(network.intercepts_[1][0])
    return replace(
        ridge, hidden=np.hstack(hidden).astype(float), output=np.append(output, bias) / _NETWORKS
    )


def _scaled(model: Model, share: float) -> Model:
    return replace(model, output=share * model.output)
