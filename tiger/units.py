"""Durations and sizes as people write them."""

import re
from math import floor, isfinite, log10

from tiger.errors import InputError

HOUR_S = 3_600.0
DAY_S = 24 * HOUR_S
YEAR_S = 365 * DAY_S
KWH_J = 1_000 * HOUR_S

TIME_UNITS_S: dict[str, float] = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60}
TIME_UNITS_S |= {"h": HOUR_S, "d": DAY_S, "w": 7 * DAY_S}
_SECONDS = {"": 1} | TIME_UNITS_S
_BYTES: dict[str, float] = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def _quantity(text: str, units: dict[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d*)?|\.\d+) *([a-z]*)", str(text).strip().lower())
    if not match or match[2] not in units:
        raise InputError(f"{text!r} is not {expected}")
    return float(match[1]) * units[match[2]]


def parse_duration_s(text: str) -> float:
    return _quantity(text, _SECONDS, "a duration such as 90s, 15m, 6h or 1d")


def as_seconds(duration: float | str) -> float:
    return parse_duration_s(duration) if isinstance(duration, str) else duration


def parse_bytes(text: str) -> int:
    return round(_quantity(text, _BYTES, "a size such as 4096, 64KiB or 2TB"))


def number(value: float, unit: str = "") -> str:
    """Three significant digits, or all of the whole ones. NaN is an unknown."""
    if not isfinite(value):
        return "n/a"
    digits = 0 if round(value, 6) == round(value) else min(max(2 - floor(log10(abs(value))), 0), 6)
    return f"{value:z,.{digits}f}{' ' * (unit not in ('', '%'))}{unit}"


def format_money(amount: float, currency: str) -> str:
    """With hundredths below 100, unless they would show nothing."""
    return f"{amount:.2f} {currency}" if 0.01 <= abs(amount) < 100 else number(amount, currency)


def format_duration(span_s: float) -> str:
    unit, unit_s = time_unit(span_s)
    return f"{float(f'{span_s / unit_s:.3g}'):,g} {unit}"


def time_unit(span_s: float) -> tuple[str, float]:
    """The largest of which the span holds a few."""
    units = {"days": DAY_S, "hours": HOUR_S, "minutes": 60.0}
    return next((unit for unit in units.items() if span_s >= 2 * unit[1]), ("seconds", 1.0))


def format_bytes(size_bytes: float) -> str:
    power = min((len(f"{size_bytes:.0f}") - 1) // 3, 5)
    return f"{size_bytes / 1000**power:.4g} {['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"
