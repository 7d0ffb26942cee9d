"""The commands that steer and check a running cluster."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tiger.cli.options import ClusterOption, JsonFlag, NodeArgument, Output, duration_option
from tiger.cli.output import print_result, progress
from tiger.client.blocking import Client
from tiger.errors import TigerError
from tiger.units import HOUR_S, format_bytes


def migrate(
    policy: Annotated[
        str | None, typer.Option(metavar="P", help="Switch to this policy first.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Replan now, code all that is due, and wait for both.

    Example: tiger migrate --policy tiger --dry-run
    """
    result = _job(cluster, "Migrating", "migrate", policy=policy, dry_run=dry_run)
    change = result["load_change"]
    since = "" if change is None else f", {change:+.0%} since the last plan"
    lines = [
        f"Load: {result['load']:.3g} busy volumes{since}",
        *result["reasons"],
        f"{result['policy']} {'would move' if dry_run else 'moved'} {result['moved_files']:,} "
        f"files, {format_bytes(result['moved_bytes'])}",
    ]
    if coded_bytes := result.get("coded_bytes"):
        lines.append(f"Coded {format_bytes(coded_bytes)} under parity")
    if skipped := result.get("skipped_moves"):
        lines.append(f"{skipped:,} moves were skipped: their files or volumes changed")
    print_result(result, json, *lines)


def policy(
    name: Annotated[str | None, typer.Argument(metavar="P", help="A policy to switch to.")] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Show the placement policy, or switch to another. A replan follows a switch.

    Example: tiger policy hybrid-tiger
    """
    with Client(cluster) as client:
        result = client.call("policy", name=name)
    print_result(result, json, result["policy"], f"Choices: {', '.join(result['policies'])}")


def drain(
    node: NodeArgument,
    volume: Annotated[int | None, typer.Option(min=0, help="Only this volume of it.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let it take data again.")] = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Move every copy off a node or volume, and keep new ones away.

    Example: tiger drain 3 --volume 1
    """
    result = _job(cluster, "Draining", "drain", node=node, volume=volume, undo=undo)
    done = f"Moved {result['drained_copies']:,} copies. It is empty, and takes no data."
    print_result(result, json, "It takes data again." if undo else done)


def fsck(
    verify: Annotated[bool, typer.Option("--verify", help="Read every byte; wakes all.")] = False,
    collect: Annotated[bool, typer.Option("--collect", help="Delete leftover copies.")] = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Check the catalogue against the nodes' indexes. It fails if a file lacks protection.

    Example: tiger fsck --verify
    """
    result = _job(cluster, "Checking", "fsck", verify=verify, collect=collect)
    counts = [f"{k.replace('_', ' ')}: {v:,}" for k, v in result.items() if type(v) is int]
    unreadable = [f"unreadable: {name}" for name in result["unreadable_files"]]
    print_result(result, json, *counts, *unreadable)
    if not result["ok"]:
        short = "some files are short of sound copies or parity; repair is restoring what it can"
        raise TigerError("; ".join(result["warnings"]) or short)


def backup(
    path: Annotated[Path, typer.Argument(metavar="FILE", parser=Output, help="Where to save it.")],
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Save the catalogue while the cluster runs. `tiger recover --from FILE` reads it.

    Example: tiger backup catalogue.db
    """
    with Client(cluster) as client, progress("Saving"):
        client.backup(path)
    size_bytes = path.stat().st_size
    print_result({"size_bytes": size_bytes}, json, f"Saved {path}, {format_bytes(size_bytes)}")


def wake(
    hold_s: Annotated[float, duration_option("--hold", help="Keep them awake this long.")] = HOUR_S,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Wake every disk.

    Example: tiger wake --hold 2h
    """
    with Client(cluster) as client:
        result = client.call("wake", hold_s=hold_s)
    print_result(result, json, f"{result['datanodes']} datanodes are waking their disks.")
    if result["faults"]:
        raise TigerError("; ".join(result["faults"]))


def _job(cluster: Path | None, doing: str, method: str, **message: Any) -> dict[str, Any]:
    with Client(cluster) as client, progress(doing) as advance:
        return client.run(method, advance, **message)
