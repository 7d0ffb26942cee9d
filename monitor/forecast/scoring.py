"""Trains on the start of each log, and scores the rest against repeating the last reading."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monitor.forecast.features import Neighbours, examples, positions
from monitor.forecast.logs import Logs
from monitor.forecast.model import Model, Saved
from monitor.forecast.training import train
from tiger.arrays import Floats
from tiger.errors import InputError, unknown
from tiger.site.model import Site


@dataclass(frozen=True, eq=False)
class ForecastScore:
    model: Model
    logs: Logs
    predicted_c: Floats
    """For each step but the first. NaN where no reading is scored."""

    def summary(self) -> dict[str, Any]:
        scored = np.isfinite(self.predicted_c)
        hosts = [
            {"host": host} | self._figures(slice(at, at + 1))
            for at, host in enumerate(self.logs.hosts)
            if scored[:, at].any()
        ]
        return {"model": self.model.kind} | self._figures(slice(None)) | {"hosts": hosts}

    def predictions(self) -> dict[str, Any]:
        host, step = np.nonzero(np.isfinite(self.predicted_c).T)
        return {
            "host": np.array(self.logs.hosts)[host],
            "row": self.logs.row[step + 1, host],
            "reading_c": self.logs.reading_c[step + 1, host],
            "predicted_c": self.predicted_c[step, host],
        }

    def _figures(self, hosts: slice) -> dict[str, Any]:
        reading_c, predicted_c = self.logs.reading_c[:, hosts], self.predicted_c[:, hosts]
        scored = np.isfinite(predicted_c)
        return {
            "readings": int(scored.sum()),
            "rmse_c": _rms((predicted_c - reading_c[1:])[scored]),
            "persistence_rmse_c": _rms(np.diff(reading_c, axis=0)[scored]),
        }


def score(
    logs: Logs,
    site: Site | None = None,
    saved: Saved | None = None,
    *,
    network: bool = True,
    seed: int = 0,
) -> ForecastScore:
    """`site` gives the hosts' positions. A `saved` model is scored in place of a new one."""
    neighbours = _neighbours(site, logs.hosts) if site else None
    features, change_c = examples(logs.reading_c, logs.load, neighbours)
    scored = np.isfinite(change_c) & ~logs.for_training[1:]
    if not scored.any():
        raise InputError("the last 30% of the logs has no two readings in a row to score")
    if saved:
        model = _for_hosts(saved, logs.hosts)
        if len(model.mean) != features.shape[-1]:
            raise InputError("the model had other neighbours; give --site only if its training did")
    else:
        model = train(features, np.where(scored, np.nan, change_c), network=network, seed=seed)
    predicted_c = np.full_like(change_c, np.nan)
    steps = scored.any(axis=1)
    predicted_c[steps] = logs.reading_c[:-1][steps] + model.change_c(features[steps])
    return ForecastScore(model, logs, np.where(scored, predicted_c, np.nan))


def _neighbours(site: Site, hosts: list[str]) -> Neighbours:
    nodes = {host: node for node, host in enumerate(site.hosts)}
    for host in hosts:
        if host not in nodes:
            raise InputError(f"name each log after its node: {unknown('host', host, nodes)}")
    return Neighbours.nearest(positions(site)[[nodes[host] for host in hosts]])


def _for_hosts(saved: Saved, hosts: list[str]) -> Model:
    """A host that the model never saw takes the weights of all hosts together."""
    rows = [saved.hosts.index(host) if saved.hosts.count(host) == 1 else -1 for host in hosts]
    return replace(saved.model, weights=saved.model.weights[[*rows, -1]])


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
