"""The units that stand beside a table's numbers: in its cells, its headings or a row below them."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from tiger.units import DAY_S, HOUR_S, TIME_UNITS_S


@dataclass(frozen=True)
class Unit:
    """A number in this unit, times `scale` plus `offset`, is in the quantity's base unit."""

    quantity: str
    scale: float = 1.0
    offset: float = 0.0

    def to(self, other: "Unit") -> tuple[float, float]:
        """The scale and the offset that turn a number in this unit into one in `other`."""
        return self.scale / other.scale, (self.offset - other.offset) / other.scale


_SI = {"": 1.0, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9}
_DIGITAL = {"": 1.0} | {
    prefix + binary: float(base**power)
    for power, prefix in enumerate("KMGTP", start=1)
    for binary, base in (("", 1000), ("i", 1024))
}
_DIGITAL["k"] = 1e3


def _prefixed(symbols: str, prefixes: dict[str, float]) -> dict[str, float]:
    return {p + symbol: scale for symbol in symbols.split() for p, scale in prefixes.items()}


_CELSIUS, _FAHRENHEIT, _KELVIN = "C Celsius", "F Fahrenheit", "K Kelvin"
_SCALES: dict[str, dict[str, float]] = {
    "time": TIME_UNITS_S
    | {"μs": 1e-6, "msec": 1e-3, "sec secs second seconds": 1, "milliseconds": 1e-3}
    | {"mins minute minutes": 60, "hr hrs hour hours": HOUR_S, "day days": DAY_S},
    "power": _prefixed("W", _SI) | {"watt watts": 1, "kilowatts": 1e3},
    "energy": _prefixed("Wh", _SI),
    "size": _prefixed("B", _DIGITAL) | {"byte bytes": 1},
    "throughput": _prefixed("B/s", _DIGITAL),
    "bit rate": _prefixed("b/s bps bit/s", _DIGITAL),
    "rate": {"/s 1/s per_s req/s ops/s Hz": 1, "/min per_min": 1 / 60}
    | {"/h 1/h per_h per_hour": 1 / HOUR_S, "/d /day 1/d per_d per_day": 1 / DAY_S},
    "temperature": {_CELSIUS: 1, _FAHRENHEIT: 5 / 9, _KELVIN: 1},
    "temperature rise": {_CELSIUS: 1, _FAHRENHEIT: 5 / 9, _KELVIN: 1},
    "pressure": {"Pa": 1, "hPa mbar mb millibar": 100, "kPa": 1e3, "bar": 1e5, "atm": 101_325}
    | {"inHg": 3_386.389, "mmHg": 133.322, "psi": 6_894.757},
    "share": {"% %H %RH percent pct": 1},
    "airflow": {"m3/s m3_s": 1, "m3/h m3_h": 1 / HOUR_S, "l/s": 1e-3, "cfm": 4.719474e-4},
    "current": _prefixed("A", _SI),
    "voltage": _prefixed("V", _SI),
}
_OFFSETS = {("temperature", _FAHRENHEIT): -160 / 9, ("temperature", _KELVIN): -273.15}
_UNITS = [
    (symbol, Unit(quantity, scale, _OFFSETS.get((quantity, symbols), 0.0)))
    for quantity, scales in _SCALES.items()
    for symbols, scale in scales.items()
    for symbol in symbols.split()
]
_OF_SUFFIX = {"s": "time", "ms": "time", "w": "power", "bytes": "size", "pa": "pressure"}
_OF_SUFFIX |= {"c": "temperature", "percent": "share", "per_s": "rate", "m3_h": "airflow"}


@lru_cache(maxsize=1_024)
def find_unit(text: str, quantity: str | None = None) -> Unit | None:
    """Letter case is free only within one quantity, and where it leaves no doubt, as `mw` does."""
    symbol = re.sub(r"(?i)^deg(rees?)?|[°º˚\ufffd\s.^]", "", text.strip(" ()[]"))
    symbol = unicodedata.normalize("NFKC", symbol).lstrip("°")
    if quantity is None:
        # A lone letter may be anything: Grafana writes 13,000 as `13 K`.
        is_clear = len(symbol) > 1 or symbol in "WB%" or symbol != text.strip(" ()[]")
        return next((unit for known, unit in _UNITS if known == symbol and is_clear), None)
    units = {known: unit for known, unit in _UNITS if unit.quantity == quantity}
    alike = {unit for known, unit in units.items() if known.lower() == symbol.lower()}
    return units.get(symbol) or (alike.pop() if len(alike) == 1 else None)


def is_unit(text: str) -> bool:
    return any(find_unit(text, quantity) for quantity in _SCALES)


def split_name(name: str) -> tuple[str, Unit | None]:
    """One of our own names, as its stem and the unit that it carries."""
    match = re.fullmatch(rf"(.+?)_({'|'.join(_OF_SUFFIX)})", name)
    if not match:
        return name, None
    quantity = "temperature rise" if name.endswith("rise_c") else _OF_SUFFIX[match[2]]
    return match[1], find_unit(match[2], quantity)
