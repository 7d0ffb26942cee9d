"""`tiger status`."""

from collections import Counter, defaultdict
from typing import Any

from tiger.cli.options import ClusterOption, JsonFlag
from tiger.cli.output import print_json, print_table, printable
from tiger.client.blocking import Client
from tiger.commands import states
from tiger.units import format_bytes


def status(cluster: ClusterOption = None, json: JsonFlag = False) -> None:
    """Show nodes, disks, power and temperatures. It wakes no disk.

    Example: tiger status --cluster demo
    """
    with Client(cluster) as client:
        now = client.status(fresh=True)
    if json:
        print_json(now)
        return
    print(_summary(now) + "\n")
    volumes = defaultdict(list)
    for volume in now["volumes"]:
        volumes[volume["node"]].append(volume)
    header = ["Node", "Rack", "State", "Watts", "Inlet °C", "Used", "Volumes"]
    print_table(header, [_row(node, volumes[node["node"]]) for node in now["nodes"]])
    for alert in now["alerts"] + now["broken_limits"]:
        print(f"! {printable(alert)}")


def _summary(now: dict[str, Any]) -> str:
    moving, repair, risk = now["migration"], now["repair"], now["risk"]
    away = sum(volume["health"] != "ok" for volume in now["volumes"])
    space = ", ".join(f"{size} {label}" for label, size in states.space(now).items())
    at_risk = f"{risk['unreadable_files']:,} unreadable, {risk['short_files']:,} short; "
    lines = [
        f"Files      {now['files']:,}, kept as {states.redundancy(now)}",
        f"Safety     {at_risk * bool(risk['unreadable_files'] or risk['short_files'])}"
        + states.safety(now),
        f"Space      {space}; {format_bytes(now['free_bytes'])} free",
        f"Power      {now['it_w']:,.0f} W and {now['cooling_w']:,.0f} W of cooling (modelled)",
        f"Saved      {states.saving(now['savings'])}, against {now['savings']['baseline']}",
        f"Supply     {now['supply_c']:.1f} °C; this load allows {now['allowed_supply_c']:.1f}, "
        f"and {now['safe_supply_c']:.1f} is safe with every disk awake",
        f"Policy     {now['policy']}; {format_bytes(moving['moved_bytes'])} moved, "
        f"{format_bytes(moving['pending_bytes'])} to go",
        f"Repair     {repair['pending']:,} waiting, {repair['stuck']:,} stuck"
        + f"; {away} volumes are away, and are repaired after store.repair_after_s" * (away > 0),
    ]
    return "\n".join(map(printable, lines))


def _row(node: dict[str, Any], volumes: list[dict[str, Any]]) -> list[object]:
    counts = Counter(map(states.volume_state, volumes))
    return [
        node["host"],
        node["rack"],
        states.node_state(node),
        f"{node['power_w']:,.0f}",
        f"{node['inlet_c']:.1f} {'measured' if node['measured'] else 'modelled'}",
        format_bytes(sum(volume["used_bytes"] for volume in volumes)),
        ", ".join(f"{count} {state}" for state, count in sorted(counts.items())),
    ]
