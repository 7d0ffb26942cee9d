"""What each kind of job takes on each machine model, and so on each node of a site."""

from dataclasses import dataclass

import numpy as np

from tiger.arrays import Floats
from tiger.errors import InputError, unknown
from tiger.site.model import Site
from tiger.site.recirculation import air_w_per_k


@dataclass(frozen=True, eq=False)
class Profiles:
    """Each table has a row a kind and a column a machine, and describes one busy core."""

    kinds: tuple[str, ...]
    machines: tuple[str, ...]
    run_s: Floats
    cpu_w: Floats
    memory_w: Floats
    rise_c: Floats
    rise_s: Floats | None = None
    """After t seconds a task has caused rise_c x (1 - exp(-t / rise_s)). NaN is the node's own."""

    def column(self, machine: str) -> int:
        if machine not in self.machines:
            raise InputError(f"the job profiles: {unknown('machine', machine, self.machines)}")
        return self.machines.index(machine)


ALIKE = Profiles(("job",), ("any",), *np.array([1.0, 1.0, 0.0, 0.0]).reshape(4, 1, 1))
"""Stands in where there are no profiles: every core draws its group's `core_w`."""


@dataclass(frozen=True, eq=False)
class Costs:
    """Each table has a row a kind and a column a node, and describes one busy core."""

    slowdown: Floats
    """Run time over the logged one, which is taken to be on the profiles' first machine."""
    core_w: Floats
    memory_w: Floats
    """The part of `core_w` that is not the processor's."""
    rise_c: Floats
    rise_s: Floats

    @staticmethod
    def of(site: Site, profiles: Profiles) -> "Costs":
        """A group that names no machine takes the first, scaled to peak at its own `core_w`."""
        nodes = site.nodes
        machines = [None if profiles is ALIKE else group.machine for group in nodes.chassis]
        named = np.array([machine is not None for machine in machines])[nodes.group]
        column = np.array([profiles.column(m) if m else 0 for m in machines])[nodes.group]
        core_w = (profiles.cpu_w + profiles.memory_w)[:, column]
        scale = np.where(named, 1, nodes.core_w / np.maximum(core_w.max(axis=0), 1e-9))
        air_rise_c = core_w * scale / air_w_per_k(nodes.airflow_m3_s)
        rise_s = core_w * np.nan if profiles.rise_s is None else profiles.rise_s[:, column]
        tables = (
            profiles.run_s[:, column] / profiles.run_s[:, :1],
            core_w * scale,
            profiles.memory_w[:, column] * scale,
            np.where(named, profiles.rise_c[:, column], air_rise_c),
            np.where(np.isnan(rise_s), site.per_node("time_constant_s"), rise_s),
        )
        return Costs(*map(np.ascontiguousarray, tables))


def task_energy_j(airflow_m3_s: Floats, rise_c: Floats, run_s: Floats) -> Floats:
    """Equation 2 of Zapater, Ayala and Moya: the heat that the air carries off."""
    return air_w_per_k(airflow_m3_s) * rise_c * run_s
