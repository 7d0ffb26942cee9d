"""The `[placement]` table: which policy runs, and its settings."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tiger.section import NonNegative, Period, Section, Share
from tiger.units import DAY_S


class Placement(Section):
    policy: str = "min-energy"
    read_awake: bool = False
    payback_s: Period = 7 * DAY_S
    cold_read_j: NonNegative = 300.0
    """What a read's wait for a spin-up is worth, beside the energy of the start."""
    hybrid_threshold: Share = 0.65
    pdc_utilization: Annotated[float, Field(gt=0, lt=1)] = 0.6
    command: tuple[str, ...] = ()
    """The program, with its arguments, that the policy `external` runs."""
    timeout_s: Period = 60.0
    options: dict[str, Any] = Field(default_factory=dict)
    """Whatever a user's own policy reads."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.policy == "external" and not self.command:
            raise ValueError('policy = "external" needs a command, such as ["/opt/place", "-q"]')
        return self
