"""`tiger disks`."""

import asyncio
import socket
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from datanode.power.drives.draft import draft as draft_entries
from datanode.power.drives.locate import is_controllable, system_place
from datanode.power.drives.rescue import wake_everything
from monitor.sensors import smartctl
from tiger.blockdevices import BlockDevices, PhysicalDisk
from tiger.cli.options import ClusterOption, JsonFlag, SetOption, overrides
from tiger.cli.output import print_json, print_result, print_table, progress
from tiger.client.blocking import Client
from tiger.errors import UnavailableError
from tiger.tables.site import load_site
from tiger.units import format_bytes

_DIR = Path("/var/lib/tiger")
_PROBE_TIMEOUT_S = 30.0
_STATE = {"state": "State", "temperature_c": "°C"}
_INVENTORY = {"device": "Device", "model": "Model", "size": "Size", "type": "Type"}
_INVENTORY |= {"mounts": "Mounted on", "may_sleep": "May sleep"}
_CLUSTER = {"host": "Host", "index": "Volume", **_STATE, "starts_today": "Starts today"}
_CLUSTER |= {"wake_cause": "Last woken by", "why_awake": "Why it is awake"}


def disks(
    cluster: ClusterOption = None,
    local: Annotated[bool, typer.Option("--local", help="List this machine's disks.")] = False,
    probe: Annotated[
        bool, typer.Option("--probe", help="Also ask smartctl for their states, except over USB.")
    ] = False,
    draft: Annotated[bool, typer.Option("--draft", help="Print the volumes' entries.")] = False,
    folder: Annotated[Path, typer.Option("--dir", help="The datanode's, for --draft.")] = _DIR,
    wake: Annotated[
        str | None, typer.Option(metavar="SITE", help="Wake this host's disks, with no server.")
    ] = None,
    node: Annotated[
        str | None, typer.Option(metavar="NODE", help="This machine's host name in the site.")
    ] = None,
    root: Annotated[Path, typer.Option(help="Where /sys, /proc and /dev are.")] = Path("/"),
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """List this machine's disks without waking them, or say why a cluster's disks are awake.

    Example: tiger disks --probe
    """
    host = node or socket.gethostname().partition(".")[0]
    if wake:
        site = load_site(wake, overrides(settings), whole=False)
        with progress("Waking"):
            faults = asyncio.run(wake_everything(site, host, root))
        _print_wakes(faults, json)
    elif cluster and not (local or probe or draft):
        with Client(cluster) as client:
            _print_cluster(client.status(), json)
    elif draft and not json:
        print(draft_entries(folder, host, root))
    else:
        rows = _inventory(BlockDevices(root), probe)
        if json:
            entries = draft_entries(folder, host, root) if draft else ""
            print_json({"disks": rows, "draft": entries})
        else:
            _print_inventory(rows, probe)


def _inventory(machine: BlockDevices, probe: bool) -> list[dict[str, Any]]:
    rows = []
    with progress("Asking the disks"):
        for disk in machine.disks():
            mounts = machine.mounts_on(disk.name)
            row = asdict(disk) | {"mounts": sorted({mount.place for mount in mounts})}
            row["may_sleep"] = is_controllable(disk) and not system_place(mounts)
            rows.append(row | (_probed(disk) if probe else {}))
    return rows


def _print_inventory(rows: list[dict[str, Any]], probe: bool) -> None:
    if not rows:
        print("This machine has no disk.")
        return
    for row in rows:
        row["size"], row["mounts"] = format_bytes(row["capacity_bytes"]), " ".join(row["mounts"])
        row["may_sleep"] = "yes" if row["may_sleep"] else "no"
    _print_rows(rows, _INVENTORY | (_STATE if probe else {}))


def _probed(disk: PhysicalDisk) -> dict[str, Any]:
    """Some USB bridges start a disk to answer any question."""
    if disk.usb or disk.type == "other":
        return {"state": "unknown", "temperature_c": None}
    seen = asyncio.run(smartctl.probe(disk.device, disk.type, _PROBE_TIMEOUT_S))
    return {"state": seen.state, "temperature_c": seen.temperature_c}


def _print_cluster(status: dict[str, Any], json: bool) -> None:
    rows = [{key: one[key] for key in (*_CLUSTER, "hot", "fault")} for one in status["volumes"]]
    if json:
        print_json({"disks": rows})
        return
    for row in rows:
        row["state"] += ", hot" * row["hot"]
        row["why_awake"] = row["fault"] or row["why_awake"]
    _print_rows(rows, _CLUSTER)


def _print_wakes(faults: dict[str, str], json: bool) -> None:
    woken = sorted(name for name, fault in faults.items() if not fault)
    failed = {name: fault for name, fault in faults.items() if fault}
    line = f"Woke {len(woken)} of this host's {len(faults)} disks and enclosures."
    print_result({"woken": woken, "failed": failed}, json, line)
    if failed:
        raise UnavailableError("; ".join(failed.values()))


def _print_rows(rows: list[dict[str, Any]], headings: dict[str, str]) -> None:
    cells = ([row[key] if row[key] not in (None, "") else "-" for key in headings] for row in rows)
    print_table(list(headings.values()), cells)
