"""The dashboard's parts that show the cluster as it is now."""

from typing import Any

import numpy as np

from master.service.dashboard.snapshot import RESTING, STATES, Snapshot
from monitor.charts import Block, Figure, Table, Tile, grid, number, room_map
from tiger.cli.output import printable
from tiger.commands import states
from tiger.units import format_bytes, format_money

_HEAT_REACH_MIN_C = 2.0
_ROWS_MAX = 200


def notes(now: Snapshot) -> list[str]:
    left_bytes: dict[str, int] = {}
    whole = {node["host"] for node in now.status["nodes"] if node["draining"]}
    for volume in filter(lambda volume: volume["draining"], now.status["volumes"]):
        name = volume["host"] + f" volume {volume['index']}" * (volume["host"] not in whole)
        left_bytes[name] = left_bytes.get(name, 0) + volume["used_bytes"]
    return [
        f"{name} is draining: {format_bytes(size_bytes) if size_bytes else 'nothing'} is left on it"
        for name, size_bytes in left_bytes.items()
    ]


def tiles(now: Snapshot, savings: dict[str, Any], span: str) -> list[Tile]:
    read, spec = now.readings(), now.site.spec
    disks, resting = now.site.volumes.members.sum(), sum(read[state] for state in RESTING)
    money = format_money(savings["saved_cost"], savings["currency"])
    return [
        _safety(now),
        Tile(
            f"Saved, last {span}",
            number(savings["saved_kwh"], "kWh"),
            f"{money} and {number(savings['saved_co2_kg'], 'kg')} of CO₂",
            "good" if savings["saved_kwh"] > 0 else "plain",
        ),
        Tile(
            "Power",
            number((read["it_w"] + read["cooling_w"]) / 1e3, "kW"),
            f"{number(read['cooling_w'] / 1e3, 'kW')} is cooling",
        ),
        Tile("Disks asleep", number(100 * resting / disks, "%"), f"{resting:,.0f} of {disks:,}"),
        Tile(
            "Hottest inlet",
            number(read["hottest_c"], "°C"),
            f"redline {spec.room.redline_c:g} °C",
            "bad" if round(read["hottest_c"], 1) > spec.room.redline_c else "plain",
        ),
        _available(now),
        Tile("Stored", format_bytes(now.status["stored_bytes"]), f"{now.status['files']:,} files"),
    ]


def _safety(now: Snapshot) -> Tile:
    status, risk = now.status, now.status["risk"]
    unreadable, short = risk["unreadable_files"], risk["short_files"]
    if unreadable:
        return Tile("Files unreadable", f"{unreadable:,}", f"and {short:,} more at risk", "bad")
    if short:
        return Tile("Files at risk", f"{short:,}", "short of redundancy", "bad")
    if not states.is_counted(status):
        return Tile("Files at risk", "n/a", "not counted yet")
    return Tile("Files at risk", "0", f"of {status['files']:,}", "good")


def _available(now: Snapshot) -> Tile:
    sound = now.nodes("online") * now.nodes("available")
    draining = now.nodes("draining")
    note = f"of {len(sound):,}" + f"; {draining.sum():,.0f} draining" * bool(draining.any())
    tone: Any = "bad" if not sound.all() else "plain" if draining.any() else "good"
    return Tile("Nodes available", f"{sound @ (1 - draining):,.0f}", note, tone)


def files_at_risk(now: Snapshot) -> Table:
    risk, kinds = now.status["risk"], {"unreadable": "unreadable", "short": "short of redundancy"}
    rows = [[printable(name), kinds[kind]] for kind in kinds for name in risk[f"{kind}_names"]]
    more = risk["unreadable_files"] + risk["short_files"] - len(rows)
    note = f"There are {more:,} more." * (more > 0)
    header = ["File", "State"]
    return Table("Which files", header, rows, note, wide=False, text_columns=2, if_empty="")


def space(now: Snapshot) -> Table:
    sizes = states.space(now.status) | {"free": format_bytes(now.status["free_bytes"])}
    note = f"Files are kept as {states.redundancy(now.status)}."
    return Table(
        "Space", [label.capitalize() for label in sizes], [[*sizes.values()]], note, text_columns=0
    )


def meters(now: Snapshot) -> Table:
    return Table("Meters now", *states.meters(now.status["savings"]), if_empty="")


def room(now: Snapshot) -> list[Block]:
    return [_inlets(now), _disks(now), _nodes(now), _awake(now)]


def _inlets(now: Snapshot) -> Figure:
    inlet_c, redline_c = now.nodes("inlet_c"), now.site.spec.room.redline_c
    reach_c = np.fmax.reduce(abs(inlet_c - redline_c), initial=_HEAT_REACH_MIN_C)
    span = redline_c - reach_c, redline_c + reach_c
    note = "Red is above the redline. A blank node has no reading."
    return room_map("Inlet temperatures", now.site, inlet_c, span=span, note=note)


def _woken_by(volume: dict[str, Any]) -> str:
    return str(volume["wake_cause"] or "nothing: it has never slept")


def _disks(now: Snapshot) -> Figure:
    def label(volume: dict[str, Any], state: int) -> str:
        lines = [f"{volume['host']}, volume {volume['index']}: {STATES[state]}"]
        lines += ["Draining"] * volume["draining"] + [volume["fault"]] * bool(volume["fault"])
        if volume["why_awake"] and volume["health"] == "ok":
            lines += [f"Awake because {volume['why_awake']}", f"Woken by {_woken_by(volume)}"]
        return "\n".join(lines)

    return grid(
        "Disk states",
        now.states(),
        STATES,
        columns=now.site.volumes.node,
        rows=now.site.volumes.index,
        labels=list(map(label, now.status["volumes"], now.states())),
        mark=("draining", now.volumes("draining") > 0),
        x_title="node",
        y_title="volume",
    )


def _nodes(now: Snapshot) -> Table:
    rows = [
        [node["host"], states.node_state(node), node["rack"], number(watts), number(inlet_c)]
        for node, watts, inlet_c in zip(
            now.status["nodes"], now.nodes("power_w"), now.nodes("inlet_c"), strict=True
        )
    ]
    rows.sort(key=lambda row: row[1] == "ok")
    header = ["Node", "State", "Rack", "W", "Inlet, °C"]
    return Table("Nodes", header, rows[:_ROWS_MAX], _cut(rows), wide=False, text_columns=2)


def _awake(now: Snapshot) -> Table:
    rows = [
        [f"{volume['host']}/{volume['index']}", volume["why_awake"], _woken_by(volume)]
        for volume in now.status["volumes"]
        if volume["why_awake"] and volume["health"] == "ok"
    ]
    header = ["Volume", "Awake because", "Woken by"]
    style: dict[str, Any] = {"wide": False, "text_columns": 3, "if_empty": "None"}
    return Table("Volumes awake", header, rows[:_ROWS_MAX], _cut(rows), **style)


def _cut(rows: list[list[Any]]) -> str:
    return f"The first {_ROWS_MAX} of {len(rows):,}." * (len(rows) > _ROWS_MAX)
