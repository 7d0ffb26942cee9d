"""`tiger node` and `tiger volume`: change what a running cluster is made of."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tiger.cli.options import ClusterOption, JsonFlag, NodeArgument, duration_option, size_option
from tiger.cli.output import print_json, print_result, print_table, progress
from tiger.client.blocking import Client
from tiger.commands.states import held_until, node_state, volume_state
from tiger.errors import InputError
from tiger.units import HOUR_S, format_bytes

node = typer.Typer(help="List, add, retire, hold and rename nodes.\n\nExample: tiger node list")
volume = typer.Typer(
    help="List, add, replace and retire volumes.\n\nExample: tiger volume add a1 --path /mnt/new"
)

VolumeArgument = Annotated[int, typer.Argument(metavar="VOLUME", min=0, help="Its number there.")]
PathOption = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="A blank folder on the node, to link the volume to."),
]
DiskOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The entry of the site's [disks] that it is like."),
]
SizeOption = Annotated[int | None, size_option("--size", help="Its capacity.")]
ForceFlag = Annotated[
    bool, typer.Option("--force", help="Even if copies that cannot be moved are then lost.")
]


@node.command("list")
def list_nodes(cluster: ClusterOption = None, json: JsonFlag = False) -> None:
    """List the nodes that are not retired.

    Example: tiger node list
    """
    with Client(cluster) as client:
        now = client.status(fresh=True)
    if json:
        print_json({key: now[key] for key in ("epoch", "failure_domain", "nodes")})
        return
    volumes = defaultdict(list)
    for entry in now["volumes"]:
        volumes[entry["node"]].append(entry)
    print_table(
        ["Host", "Node", "Rack", "Slot", "State", "Volumes", "Used", "Size"],
        [
            [
                *(entry[key] for key in ("host", "node", "rack", "slot")),
                node_state(entry),
                len(volumes[entry["node"]]),
                *_sizes(volumes[entry["node"]]),
            ]
            for entry in now["nodes"]
        ],
    )
    print(f"Copies of a file go on separate {now['failure_domain']}s.")


@node.command("add")
def add_node(
    host: Annotated[str | None, typer.Argument(metavar="HOST", help="Its name.")] = None,
    like: Annotated[
        str | None, typer.Option(metavar="NODE", help="It has this node's chassis and disks.")
    ] = None,
    slot: Annotated[
        int | None, typer.Option(min=0, help="Its place in the room. [default: the first free]")
    ] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Add a node.

    `tiger cluster up SITE` starts its datanode. Elsewhere, start that with --create.

    Example: tiger node add a4 --like a3
    """
    added = _call(cluster, "Adding", "add_node", host=host, like=like, slot=slot)
    print_result(added, json, "{host} is node {node}, in slot {slot}.".format_map(added))


@node.command("retire")
def retire_node(
    node: NodeArgument,
    force: ForceFlag = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Move every copy off a node, and take it out for good.

    To replace a node, add the new one and then retire the old.

    Example: tiger node retire a2
    """
    _retire(cluster, json, node=node, volume=None, force=force)


@node.command()
def hold(
    node: NodeArgument,
    for_s: Annotated[float | None, duration_option("--for", help="[default: 1h]")] = None,
    end: Annotated[bool, typer.Option("--end", help="End the hold now.")] = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Hold a node for maintenance. While it is away, its copies are not made again.

    Example: tiger node hold a2 --for 30m
    """
    if end and for_s is not None:
        raise InputError("give --for or --end, not both")
    for_s = 0.0 if end else HOUR_S if for_s is None else for_s
    held = _call(cluster, "Holding", "hold", node=node, for_s=for_s)
    state = held_until(held["held_until_s"]) if for_s else "no longer held"
    print_result(held, json, f"{held['host']} is {state}.")


@node.command()
def rename(
    node: NodeArgument,
    host: Annotated[str, typer.Argument(metavar="HOST", help="Its new name.")],
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Give a node another host name. Its number stays.

    Example: tiger node rename a2 b2
    """
    renamed = _call(cluster, "Renaming", "rename_node", node=node, host=host)
    print_result(renamed, json, "Node {node} is now {host}.".format_map(renamed))


@volume.command("list")
def list_volumes(cluster: ClusterOption = None, json: JsonFlag = False) -> None:
    """List the volumes that are not retired. It wakes no disk.

    Example: tiger volume list
    """
    with Client(cluster) as client:
        volumes = [
            entry | {"path": _linked_path(cluster, entry)}
            for entry in client.status(fresh=True)["volumes"]
        ]
    if json:
        print_json({"volumes": volumes})
        return
    print_table(
        ["Host", "Node", "Volume", "Kind", "State", "Used", "Size", "Path"],
        [
            [
                *(entry[key] for key in ("host", "node", "index")),
                "spinning" if entry["spins"] else "flash",
                volume_state(entry),
                *_sizes([entry]),
                entry["path"] or "",
            ]
            for entry in volumes
        ],
    )


@volume.command("add")
def add_volume(
    node: NodeArgument,
    path: PathOption = None,
    disk: DiskOption = None,
    capacity_bytes: SizeOption = None,
    enclosure: Annotated[int | None, typer.Option(min=0, help="[default: the last]")] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Add a disk to a node. With --path, its size and kind are found.

    Without, it is like the node's last, and is mounted at DIR/nodes/NODE/volumes/NUMBER.

    Example: tiger volume add a1 --path /mnt/new
    """
    hardware = {"path": _on_node(path), "disk": disk, "capacity_bytes": capacity_bytes}
    added = _call(cluster, "Adding", "add_volume", node=node, enclosure=enclosure, **hardware)
    print_result(added, json, f"Added {_described(added)}.")


@volume.command("replace")
def replace_volume(
    node: NodeArgument,
    volume: VolumeArgument,
    path: PathOption = None,
    disk: DiskOption = None,
    capacity_bytes: SizeOption = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Accept a blank disk in place of a lost or drained one. Repair makes the lost copies again.

    Example: tiger volume replace a1 2
    """
    hardware = {"path": _on_node(path), "disk": disk, "capacity_bytes": capacity_bytes}
    new = _call(cluster, "Replacing", "replace_volume", node=node, volume=volume, **hardware)
    print_result(new, json, f"Replaced {_described(new)}. `tiger status` shows the repair.")


@volume.command("retire")
def retire_volume(
    node: NodeArgument,
    volume: VolumeArgument,
    force: ForceFlag = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Move every copy off a volume, and take it out for good.

    Example: tiger volume retire a1 2
    """
    _retire(cluster, json, node=node, volume=volume, force=force)


def _call(cluster: Path | None, doing: str, method: str, **message: Any) -> Any:
    with Client(cluster) as client, progress(doing):
        return client.call(method, **message)


def _retire(cluster: Path | None, json: bool, **message: Any) -> None:
    with Client(cluster) as client, progress("Retiring") as advance:
        result = client.run("retire", advance, **message)
    print_result(result, json, f"Moved {result['drained_copies']:,} copies. It is retired.")


def _on_node(path: Path | None) -> str | None:
    return None if path is None else str(path.absolute())


def _linked_path(cluster: Path | None, entry: dict[str, Any]) -> str | None:
    """Known only where this is the node's own folder."""
    link = cluster and cluster / f"nodes/{entry['node']}/volumes/{entry['index']}"
    return str(link.readlink()) if link and link.is_symlink() else None


def _sizes(volumes: list[dict[str, Any]]) -> list[str]:
    keys = "used_bytes", "capacity_bytes"
    return [format_bytes(sum(entry[key] for entry in volumes)) for key in keys]


def _described(new: dict[str, Any]) -> str:
    return f"volume {new['volume']} of {new['host']}, {format_bytes(new['capacity_bytes'])}"
