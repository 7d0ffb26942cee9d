"""The base of every table in a site file, and the kinds of value that they share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tiger.errors import unknown
from tiger.units import parse_bytes, parse_duration_s

# Far beyond any real room, and near enough to 1 that no product or square overflows.
_SMALLEST, _LARGEST = 1e-9, 1e18

Positive = Annotated[float, Field(ge=_SMALLEST, le=_LARGEST)]
NonNegative = Annotated[float, Field(ge=0, le=_LARGEST)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Seconds = Annotated[
    NonNegative, BeforeValidator(lambda v: parse_duration_s(v) if isinstance(v, str) else v)
]
Period = Annotated[Seconds, Field(gt=0)]
Bytes = Annotated[
    int, Field(ge=0), BeforeValidator(lambda v: parse_bytes(v) if isinstance(v, str) else v)
]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = cls.model_fields
            for key in table:
                if key not in known:
                    raise ValueError(unknown("key", key, known))
        return table
