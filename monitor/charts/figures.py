"""A chart as plain plotly.js data, so that making one imports nothing heavy.

Plotly reads tags in its labels, so every label goes through `escaped`. Callers of
`maps` and `plots` pass users' text as it is.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Json = dict[str, Any]

PALETTE = ("#0f766e", "#e8833a", "#4263c7", "#c2417a", "#7a9a2e", "#8a63b8", "#b8922a", "#64748b")
STATE_COLOURS = {
    "active": "#d9622b",
    "idle": "#f2bf6b",
    "spinning up": "#a23b72",
    "spinning down": "#9aa9d6",
    "asleep": "#4a8fa8",
    "off": "#27475a",
    "failed": "#e00000",
    "missing": "#000000",
    "offline": "#8a939c",
    "unknown": "#cbd2d9",
}
_COLOURS = STATE_COLOURS | {
    "spinning up and down": STATE_COLOURS["spinning up"],
    "shelves and servers": "#c3ccd5",
    "IT": "#7d8b99",
    "cooling": "#9cc9d4",
    "min-energy": PALETTE[0],
    "saved": PALETTE[0],
    "used": "#c3ccd5",
    "unreadable": "#b42318",
    "short of redundancy": "#e8a33a",
}


@dataclass(frozen=True)
class Figure:
    title: str
    data: list[Json]
    layout: Json
    note: str = ""
    wide: bool = False
    """Takes a whole row of the page, in place of half."""


def escaped(text: object) -> str:
    return html.escape(str(text), quote=False)


def json_values(values: ArrayLike) -> list[Any]:
    """JSON has no NaN, and six digits are more than a screen shows."""
    array = np.asarray(values)
    if array.ndim > 1:
        return list(map(json_values, array))
    if array.dtype.kind == "f":
        return [float(f"{value:.6g}") if isfinite(value) else None for value in array.tolist()]
    return list(array.tolist()) if array.dtype.kind in "iu" else list(map(escaped, array))


def colours_for(names: Sequence[str], among: Sequence[str] = ()) -> list[str]:
    """A name has the same colour in all figures with the same `among`."""
    fixed = {name: _COLOURS.get(name) for name in (*among, *names)}
    spare = cycle(colour for colour in PALETTE if colour not in fixed.values())
    colours = {name: colour or next(spare) for name, colour in fixed.items()}
    return [colours[name] for name in names]
