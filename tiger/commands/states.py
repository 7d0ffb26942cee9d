"""A status in words, for the terminal and the dashboard."""

import time
from collections.abc import Mapping
from typing import Any

from tiger.units import format_bytes, format_duration, format_money, number

Record = Mapping[str, Any]


def node_state(node: Record) -> str:
    state = "offline" if not node["online"] else "ok" if node["available"] else "hot"
    held = [held_until(node["held_until_s"])] if node["held_until_s"] else []
    return ", ".join([state, *["draining"] * node["draining"], *held])


def volume_state(volume: Record) -> str:
    return "draining" if volume["draining"] else str(volume["state"]).replace("_", " ")


def held_until(wall_s: float) -> str:
    return in_utc(wall_s, "held until %Y-%m-%d %H:%M UTC")


def in_utc(time_s: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(form, time.gmtime(time_s))


def redundancy(status: Record) -> str:
    copies = f"{status['copies']} {'copy' if status['copies'] == 1 else 'copies'}"
    return copies + f", and later as {status['parity']} parity" * bool(status["parity"])


def is_counted(status: Record) -> bool:
    return not (status["starting"] or status["halted"] or status["risk"]["counting"])


def safety(status: Record) -> str:
    """How the repair is going, and when every file is safe again."""
    risk, repair = status["risk"], status["repair"]
    if not is_counted(status):
        return "the files at risk have not been counted yet"
    if not (risk["unreadable_files"] or risk["short_files"]):
        since_s = risk["safe_since_s"]
        return "no file is at risk" + (f", since {in_utc(since_s)} UTC" if since_s else "")
    done = f"{int(100 * risk['repaired_share'])}% repaired"
    if risk["unreadable_files"]:
        return f"{done}; unreadable files need their nodes or disks back"
    if repair["stuck"]:
        return f"{done}; the rest need a node or a disk back, or more room"
    if not repair["pending"]:
        return f"{done}; repair begins after store.repair_after_s, or when a hold ends"
    left_s = risk["safe_in_s"]
    return done + (f"; all should be safe in {format_duration(round(left_s))}" if left_s else "")


def space(status: Record) -> dict[str, str]:
    """What the disks hold."""
    sizes = {"in files": "stored", "on disks": "raw"}
    if status["parity"] or status["parity_bytes"]:
        sizes |= {"coded": "coded", "waiting to be coded": "waiting"}
        sizes |= {"of parity": "parity", "dead": "dead"}
    return {label: format_bytes(status[f"{key}_bytes"]) for label, key in sizes.items()}


def saving(savings: Record) -> str:
    return (
        f"{number(savings['saved_kwh'], 'kWh')} ({savings['saved_share']:z.1%}), "
        f"{format_money(savings['saved_cost'], savings['currency'])} and "
        f"{number(savings['saved_co2_kg'], 'kg')} of CO2"
    )


def simulated(savings: Record) -> list[str]:
    count = savings["simulated_nodes"]
    return [f"The disks of {count:,} nodes are simulated, so they save no real energy."] * bool(
        count
    )


def meters(savings: Record) -> tuple[list[str], list[list[str]]]:
    """A table's header and rows."""
    return ["Meter of", "Measured W", "Modelled W", "Model's error"], [
        [
            ", ".join(meter["hosts"]),
            *map(number, (meter["measured_w"], meter["modelled_w"])),
            f"{meter['model_error']:+z.1%}",
        ]
        for meter in savings["meters"]
    ]
