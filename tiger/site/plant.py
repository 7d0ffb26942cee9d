"""The `[plant]` and `[tariff]` tables: a water-cooled plant, and the price of its power."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tiger.section import Count, NonNegative, Positive, Section, Share

Fraction = Annotated[float, Field(gt=0, le=1)]
Speeds = Annotated[tuple[Fraction, ...], Field(min_length=1, max_length=20)]
Step = Annotated[float, Field(ge=0.25)]
Water = Annotated[float, Field(ge=0, le=60)]


class Plant(Section):
    """docs/cooling.md gives the meaning and the source of each value."""

    control: Literal["optimal", "budget"] = "optimal"
    wet_bulb_c: Annotated[float, Field(ge=-70, le=40)] = 15.0
    oversize: Annotated[float, Field(ge=1)] = 1.15

    fan_speeds: Speeds = (0.4, 0.55, 0.7, 0.85, 1.0)
    fan_share: Share = 0.04
    leakage_share: Share = 0.04
    leakage_doubling_c: Annotated[float, Field(ge=1)] = 20.0
    cpu_max_c: float = 85.0
    disk_rise_c: NonNegative = 10.0
    rise_exponent: Share = 0.5

    racks_per_cooler: Count = 2
    inlet_step_c: Step = 1.0
    cooler_capacity_w: Positive | None = None
    cooler_fan_w_per_m3_s: NonNegative = 800.0
    cooler_water_rise_c: Positive = 5.0
    coil_ntu: Positive = 0.9
    coil_exponent: Share = 0.6

    water_min_c: Water = 5.0
    water_max_c: Water = 18.3
    water_step_c: Step = 1.0
    pump_pressure_pa: Annotated[float, Field(ge=0, le=1e6)] = 223_390.0
    pump_efficiency: Annotated[float, Field(ge=0.3, le=1)] = 0.65
    exchanger_approach_c: NonNegative = 1.5
    free_cooling: bool = True

    chiller_capacity_w: Positive | None = None
    chiller_carnot_share: Fraction = 0.5
    chiller_loss_share: Share = 0.03
    chiller_cop_min: Positive = 2.0
    chiller_cop_max: Positive = 8.0
    condenser_max_c: float = 45.0

    tower_capacity_w: Positive | None = None
    tower_approach_c: Positive = 2.5
    tower_wet_bulb_c: float = 25.5
    tower_doubling_c: Annotated[float, Field(ge=1)] = 18.0
    tower_range_c: Annotated[float, Field(ge=1)] = 5.0
    tower_fan_share: Share = 0.0424
    tower_speeds: Speeds = (0.29, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0)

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
