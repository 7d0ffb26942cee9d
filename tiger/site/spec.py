"""A site file as written, checked."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from tiger.errors import unknown
from tiger.section import Count, Section, Share
from tiger.site.compute import Scheduling
from tiger.site.groups import NodeGroup
from tiger.site.migration import MigrationSettings
from tiger.site.placement import Placement
from tiger.site.plant import Plant, Tariff
from tiger.site.power import Power
from tiger.site.sensors import Protection, Sensors
from tiger.site.store import Store
from tiger.topology.hardware import Disk
from tiger.topology.model import DISKS_MAX, NODES_MAX, DomainLevel

COPIES_DEFAULT = 3
PAPER_COP_CURVE = 0.0068, 0.0008, 0.458
"""Equation 3.6."""


LANES_MAX = 32


class Lanes(NamedTuple):
    data: int
    parity: int

    def __str__(self) -> str:
        return f"{self.data}+{self.parity}"

    @property
    def total(self) -> int:
        return self.data + self.parity


class MatrixFile(Section):
    file: str
    kind: Literal["rise", "fraction"]
    slots: Count | None = None
    """Its size, where that is neither the number of nodes nor of slots."""


class RoomSettings(Section):
    rows: Count
    racks_per_row: Count
    nodes_per_rack: Count
    redline_c: float = 25.0
    recirculation: MatrixFile | None = None

    @property
    def slots(self) -> int:
        return self.rows * self.racks_per_row * self.nodes_per_rack


class Cooling(Section):
    model: Literal["crac", "plant"] = "crac"
    # The COP parabola rises again below 0 °C, which would make an overloaded room look cheap.
    supply_min_c: Annotated[float, Field(ge=0)] = 5.0
    supply_max_c: float = 25.0
    supply_c: float | Literal["follow"] | None = None
    initial_supply_c: float = 15.0
    cop_curve: tuple[float, ...] = PAPER_COP_CURVE

    @model_validator(mode="after")
    def _check(self) -> Self:
        fixed_c = self.supply_c if isinstance(self.supply_c, float) else self.supply_min_c
        if not self.supply_min_c <= fixed_c <= self.supply_max_c:
            raise ValueError("expected supply_min_c <= supply_c <= supply_max_c")
        return self

    @model_validator(mode="after")
    def _check_curve(self) -> Self:
        """Policies and their bound take a warmer supply to be no dearer."""
        if len(self.cop_curve) != 3:
            raise ValueError("cop_curve takes [a, b, c], for a x supply² + b x supply + c")
        (a, b, c), low_c, high_c = self.cop_curve, self.supply_min_c, self.supply_max_c
        if (a * low_c + b) * low_c + c <= 0 or min(2 * a * low_c, 2 * a * high_c) + b < 0:
            raise ValueError("cop_curve must be above 0, and never fall, over the supply's range")
        return self


class ServiceLimits(Section):
    copies: Count | None = None
    min_copies: Count | None = None
    parity: str | None = None
    failure_domain: DomainLevel | None = None
    max_utilization: Annotated[float, Field(gt=0, lt=1)] = 0.9
    max_slowdown: Annotated[float, Field(ge=1)] = 1.25
    max_cold_read_share: Share | None = None

    @property
    def cold_share_max(self) -> float:
        return 1.0 if self.max_cold_read_share is None else self.max_cold_read_share

    def broken_by(self, figures: Mapping[str, float]) -> dict[str, str]:
        """By site key, a sentence for each of these figures that is over its limit."""
        broken = {}
        for name, value in figures.items():
            what = name.removeprefix("max_")
            key, limit = f"service.max_{what}", getattr(self, f"max_{what}")
            if limit is not None and value > limit + 1e-9:
                broken[key] = f"the {what.replace('_', ' ')} is {value:.4g}, over {key} ({limit:g})"
        return broken

    @field_validator("parity", mode="before")
    @classmethod
    def _check_parity(cls, value: Any) -> str | None:
        if value in (None, "none"):
            return None
        found = re.fullmatch(r"\s*([1-9][0-9]?)\s*\+\s*([1-9][0-9]?)\s*", str(value))
        if not found or int(found[1]) + int(found[2]) > LANES_MAX:
            raise ValueError(f'expected data and parity lanes, such as "8+2"; {LANES_MAX} at most')
        return f"{found[1]}+{found[2]}"


class SiteSpec(Section):
    room: RoomSettings
    nodes: Annotated[tuple[NodeGroup, ...], Field(min_length=1)]
    disks: dict[str, Disk] = Field(default_factory=dict)
    cooling: Cooling = Field(default_factory=Cooling)
    power: Power = Field(default_factory=Power)
    service: ServiceLimits = Field(default_factory=ServiceLimits)
    placement: Placement = Field(default_factory=Placement)
    migration: MigrationSettings = Field(default_factory=MigrationSettings)
    store: Store = Field(default_factory=Store)
    sensors: Sensors = Field(default_factory=Sensors)
    protection: Protection = Field(default_factory=Protection)
    jobs: Scheduling = Field(default_factory=Scheduling)
    plant: Plant = Field(default_factory=Plant)
    tariff: Tariff = Field(default_factory=Tariff)

    @property
    def node_count(self) -> int:
        return sum(group.count for group in self.nodes)

    @property
    def storage_node_count(self) -> int:
        return sum(group.count for group in self.nodes if group.disk)

    @property
    def copies(self) -> int:
        domains = self.storage_node_count
        if self.service.failure_domain == "volume" or (self.service.parity and domains == 1):
            domains = sum(g.count * g.enclosures * g.volumes_per_enclosure for g in self.nodes)
        return self.service.copies or min(COPIES_DEFAULT, domains)

    @property
    def lanes(self) -> Lanes | None:
        parity = self.service.parity
        return Lanes(*map(int, parity.split("+"))) if parity else None

    @property
    def min_copies(self) -> int:
        return self.service.min_copies or min(2, self.copies)

    @property
    def hosts(self) -> list[str]:
        """The nodes in the file: each group's `hosts`, or else `node0`, `node1` and so on."""
        named = [host for group in self.nodes for host in group.hosts or [""] * group.count]
        return [host or f"node{node}" for node, host in enumerate(named)]

    @property
    def group_of_host(self) -> dict[str, NodeGroup]:
        groups = (group for group in self.nodes for _ in range(group.count))
        return dict(zip(self.hosts, groups, strict=True))

    @model_validator(mode="after")
    def _check(self) -> Self:
        slots = self.room.slots
        disks = sum(g.count * g.enclosures * g.disks_per_enclosure for g in self.nodes)
        if self.node_count > slots:
            raise ValueError(f"[[nodes]] counts {self.node_count} nodes, but [room] holds {slots}")
        if self.node_count > NODES_MAX or disks > DISKS_MAX:
            raise ValueError(f"a site has at most {NODES_MAX:,} nodes and {DISKS_MAX:,} disks")
        for index, group in enumerate(self.nodes):
            for name in group.disk_names:
                if name not in self.disks:
                    raise ValueError(f"nodes.{index}.disk: {unknown('disk', name, self.disks)}")
        if len(set(self.hosts)) < self.node_count:
            raise ValueError("two nodes have the same name in hosts")
        return self
