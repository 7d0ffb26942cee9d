"""The `[plant]` and `[tariff]` tables: a water-cooled plant, and the price of its power."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tiger.section import Count, NonNegative, Positive, Section, Share

Fraction = Annotated[float, Field(gt=0, le=1)]
Speeds = Annotated[tuple[Fraction, ...], Field(min_length=1, max_length=20)]
Step = Annotated[float, Field(ge=0.25)]
Water = Annotated[float, Field(ge=0, le=60)]


class Plant(Section):
    """Each default is assumed, unless it is marked as from the paper, Zapater et al."""

    control: Literal["optimal", "budget"] = "optimal"
    wet_bulb_c: Annotated[float, Field(ge=-70, le=40)] = 15.0  # where no file gives the weather
    oversize: Annotated[float, Field(ge=1)] = 1.15  # capacities over the peak heat, by default

    fan_speeds: Speeds = (0.4, 0.55, 0.7, 0.85, 1.0)  # shares of a node's airflow
    fan_share: Share = 0.04  # at full speed, over the node's peak watts
    leakage_share: Share = 0.04  # at `cpu_max_c`, over the peak watts of a node with cores
    leakage_doubling_c: Annotated[float, Field(ge=1)] = 20.0
    cpu_max_c: float = 85.0
    disk_rise_c: NonNegative = 10.0  # over its inlet, at full fan
    rise_exponent: Share = 0.5  # CPU and disk rises fall as fan speed to this power

    racks_per_cooler: Count = 2  # paper
    inlet_step_c: Step = 1.0  # between the inlets on offer, down from `supply_max_c`
    cooler_capacity_w: Positive | None = None
    cooler_fan_w_per_m3_s: NonNegative = 800.0
    cooler_water_rise_c: Positive = 5.0  # at capacity, which caps the flow
    coil_ntu: Positive = 0.9  # transfer units at full fan
    coil_exponent: Share = 0.6  # conductance grows as fan speed to this power

    water_min_c: Water = 5.0  # the range and step of the cold water
    water_max_c: Water = 18.3  # paper
    water_step_c: Step = 1.0
    pump_pressure_pa: Annotated[float, Field(ge=0, le=1e6)] = 223_390.0  # paper
    pump_efficiency: Annotated[float, Field(ge=0.3, le=1)] = 0.65  # paper
    exchanger_approach_c: NonNegative = 1.5  # lost in each heat exchanger
    free_cooling: bool = True  # whether the chiller can be bypassed; paper

    chiller_capacity_w: Positive | None = None
    chiller_carnot_share: Fraction = 0.5
    chiller_loss_share: Share = 0.03  # drawn whenever it runs, over its capacity
    chiller_cop_min: Positive = 2.0  # paper
    chiller_cop_max: Positive = 8.0  # paper
    condenser_max_c: float = 45.0  # above this the chiller cannot run

    tower_capacity_w: Positive | None = None
    tower_approach_c: Positive = 2.5  # at the design point; paper
    tower_wet_bulb_c: float = 25.5  # paper
    tower_doubling_c: Annotated[float, Field(ge=1)] = 18.0  # a fall in wet bulb
    tower_range_c: Annotated[float, Field(ge=1)] = 5.0  # paper
    tower_fan_share: Share = 0.0424  # at full speed, over the design heat; paper
    tower_speeds: Speeds = (0.29, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0)  # the ends are the paper's

    @model_validator(mode="after")
    def _check(self) -> Self:
        for low, high in (("water_min_c", "water_max_c"), ("chiller_cop_min", "chiller_cop_max")):
            if getattr(self, low) > getattr(self, high):
                raise ValueError(f"expected {low} <= {high}")
        return self


class Tariff(Section):
    currency: Annotated[str, Field(min_length=1, max_length=8)] = "USD"
    price_per_kwh: NonNegative = 0.12
    demand_per_kw: NonNegative = 0.0
    co2_kg_per_kwh: NonNegative = 0.37
