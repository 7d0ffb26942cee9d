"""Tasks, the cores that may run them, and the energy of a schedule (equation 3)."""

from dataclasses import dataclass
from math import inf

import numpy as np

from tiger.arrays import Floats, Ints

KINDS_MAX = 50
"""The programme counts tasks by kind, and is too slow where few are alike."""


@dataclass(frozen=True, eq=False)
class TaskSet:
    """Tasks of one core each. The tables have a row a kind and a column a machine model."""

    count: Ints
    run_s: Floats
    energy_j: Floats
    """What a task adds to the idle energy of its machine."""

    @property
    def kind(self) -> Ints:
        """The kind of each task, in the order that schedules use."""
        return np.repeat(np.arange(len(self.count)), self.count)


@dataclass(frozen=True, eq=False)
class CoreSet:
    """The cores at hand, one entry a core."""

    model: Ints
    busy_s: Floats
    """How long earlier work still holds the core."""
    idle_w: float
    """Of all the machines together."""


@dataclass(frozen=True, eq=False)
class MachinesForSale:
    """The machines for sale, one entry a model."""

    cores: Ints
    idle_w: Floats
    price: Floats
    size_u: Floats
    stock: Ints
    budget: float = inf
    space_u: float = inf

    @staticmethod
    def closed(models: int) -> "MachinesForSale":
        none, nothing = np.zeros(models, np.int64), np.zeros(models)
        return MachinesForSale(none, nothing, nothing, nothing, none)

    def added_to(self, fleet: CoreSet, bought: Ints) -> CoreSet:
        """The fleet with these machines, whose cores come last."""
        model = np.repeat(np.arange(len(bought)), bought * self.cores)
        return CoreSet(
            np.concatenate([fleet.model, model]),
            np.concatenate([fleet.busy_s, np.zeros(len(model))]),
            fleet.idle_w + float(self.idle_w @ bought),
        )


@dataclass(frozen=True, eq=False)
class Allocation:
    core: Ints
    """For each task."""
    makespan_s: float
    energy_j: float
    """Of the tasks, and of every machine idling until the last task ends."""

    @staticmethod
    def of(tasks: TaskSet, fleet: CoreSet, core: Ints) -> "Allocation":
        cell = tasks.kind, fleet.model[core]
        load_s = fleet.busy_s + np.bincount(core, tasks.run_s[cell], len(fleet.model))
        makespan_s = float(load_s.max())
        energy_j = float(tasks.energy_j[cell].sum()) + fleet.idle_w * makespan_s
        return Allocation(core, makespan_s, energy_j)


@dataclass(frozen=True, eq=False)
class Solution:
    schedule: Allocation
    bought: Ints
    bound_j: float
    """No schedule takes less energy than this."""

    @property
    def gap(self) -> float:
        """The most by which the schedule can miss the optimum, as a share of the optimum."""
        excess_j = self.schedule.energy_j - self.bound_j
        return excess_j / self.bound_j if excess_j > 0 else 0.0
