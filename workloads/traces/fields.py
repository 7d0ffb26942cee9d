"""Checks the fields of a workload's description."""

from collections.abc import Mapping

from tiger.errors import InputError
from tiger.units import parse_bytes, parse_duration_s


def settle_fields(workload: object, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Durations and sizes may be given as text, and become numbers even in a frozen class."""
    for name, (low, high) in ranges.items():
        if isinstance(value := getattr(workload, name), str):
            if name.endswith("_per_s") or not name.endswith(("_s", "_bytes")):
                raise InputError(f"{name} must be a number, not {value!r}")
            value = parse_bytes(value) if name.endswith("_bytes") else parse_duration_s(value)
            object.__setattr__(workload, name, value)
        if value is not None and not low <= value <= high:
            raise InputError(f"{name} is {value:g}, but must be from {low:g} to {high:g}")
