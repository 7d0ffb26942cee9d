"""A word or two for each node and volume of a status."""

import time
from typing import Any


def node_state(node: dict[str, Any]) -> str:
    state = "offline" if not node["online"] else "ok" if node["available"] else "hot"
    held = [held_until(node["held_until_s"])] if node["held_until_s"] else []
    return ", ".join([state, *["draining"] * node["draining"], *held])


def volume_state(volume: dict[str, Any]) -> str:
    return "draining" if volume["draining"] else str(volume["state"]).replace("_", " ")


def held_until(wall_s: float) -> str:
    return time.strftime("held until %Y-%m-%d %H:%M", time.localtime(wall_s))
