"""`tiger bucket` and `tiger lock`."""

import asyncio
import time
from itertools import count
from typing import Annotated, Any, Literal

import typer
from msgspec import to_builtins

from tiger.cli.options import (
    BypassFlag,
    ClusterOption,
    JsonFlag,
    VersionOption,
    lifetime_option,
    size_option,
)
from tiger.cli.output import print_result
from tiger.client.asynchronous import AsyncClient
from tiger.client.blocking import Client
from tiger.client.link import batches
from tiger.commands.states import in_utc
from tiger.errors import InputError, NotFoundError, unknown
from tiger.units import DAY_S, format_bytes, format_duration
from tiger.wire.buckets import Bucket, Rule
from tiger.wire.versions import Mode, Retention, address

bucket = typer.Typer(
    help="Keep versions, lock and expire files in a top folder.\n\n"
    "Example: tiger bucket versioning backup on"
)

BucketName = Annotated[str, typer.Argument(metavar="BUCKET", help="A folder at the top.")]
ModeOption = Annotated[
    Mode, typer.Option(help="An admin can bypass governance. Nobody can shorten compliance.")
]


@bucket.command()
def show(name: BucketName, cluster: ClusterOption = None, json: JsonFlag = False) -> None:
    """Show a bucket's versioning, locking and rules.

    Example: tiger bucket show backup
    """
    _configure(cluster, name, json)


@bucket.command()
def versioning(
    name: BucketName,
    state: Annotated[Literal["on", "suspend"], typer.Argument(metavar="STATE")],
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Keep each version that is overwritten or deleted. Suspending keeps those made so far.

    Example: tiger bucket versioning backup on
    """
    _configure(cluster, name, json, versioning="enabled" if state == "on" else "suspended")


@bucket.command("lock")
def lock_bucket(
    name: BucketName,
    for_s: Annotated[
        float | None, lifetime_option("--for", help="Lock each new version this long; 0 stops.")
    ] = None,
    mode: ModeOption = "governance",
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Turn on versioning and locking, for good. `tiger lock` locks the files already there.

    Example: tiger bucket lock backup --for 30d
    """
    changes: dict[str, Any] = {"versioning": "enabled", "locking": True}
    if for_s is not None:
        changes["retention"] = {"mode": mode, "days": for_s / DAY_S} if for_s else None
    _configure(cluster, name, json, **changes)


@bucket.command()
def expire(
    name: BucketName,
    files: Annotated[float | None, lifetime_option(help="Delete files this old.")] = None,
    old: Annotated[
        float | None, lifetime_option(help="Destroy versions that were replaced this long ago.")
    ] = None,
    keep: Annotated[int, typer.Option(help="Spare this many old versions of each file.")] = 0,
    uploads: Annotated[float | None, lifetime_option(help="Abort uploads this old.")] = None,
    prefix: Annotated[str, typer.Option(help="Only these names within the bucket.")] = "",
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only these.")] = None,
    larger: Annotated[int | None, size_option(help="Only files larger than this.")] = None,
    smaller: Annotated[int | None, size_option(help="Only files smaller than this.")] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Add a lifecycle rule. It passes over locked versions, and wakes no disk.

    Example: tiger bucket expire backup --old 90d --uploads 7d
    """
    if any("=" not in one for one in tag or ()):
        raise InputError("--tag takes KEY=VALUE")
    if 0 in (files, old, uploads):
        raise InputError("--files, --old and --uploads take a time that is more than 0")
    with Client(cluster) as client:
        rules = client.bucket(_bare(name)).rules
    taken = {rule.id for rule in rules}
    rule = Rule(
        id=next(f"rule{number}" for number in count(1) if f"rule{number}" not in taken),
        prefix=prefix,
        tags=dict(one.split("=", 1) for one in tag or ()),
        larger_than_bytes=larger,
        smaller_than_bytes=smaller,
        expire_days=files and files / DAY_S,
        expire_markers=bool(old and not (files or tag)),
        old_days=old and old / DAY_S,
        old_kept=keep,
        upload_days=uploads and uploads / DAY_S,
    )
    _configure(cluster, name, json, rules=[*rules, rule])


@bucket.command("remove-rule")
def remove_rule(
    name: BucketName,
    rule_id: Annotated[str, typer.Argument(metavar="RULE")],
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Remove a lifecycle rule.

    Example: tiger bucket remove-rule backup rule1
    """
    with Client(cluster) as client:
        rules = client.bucket(_bare(name)).rules
    if rule_id not in (ids := [rule.id for rule in rules]):
        raise NotFoundError(unknown("rule", rule_id, ids))
    _configure(cluster, name, json, rules=[rule for rule in rules if rule.id != rule_id])


def lock(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A file, or with -r a folder.")],
    for_s: Annotated[
        float | None, lifetime_option("--for", help="Retain it this long from now; 0 ends that.")
    ] = None,
    mode: ModeOption = "governance",
    hold: Annotated[
        bool | None, typer.Option("--hold/--release", help="A legal hold, which has no end.")
    ] = None,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="A whole tree.")] = False,
    version: VersionOption = None,
    bypass_governance: BypassFlag = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Lock a file's current version, in a bucket with locking. It wakes no disk.

    Example: tiger lock -r backup/2026 --for 365d
    """
    if for_s is None and hold is None:
        raise InputError("give --for, --hold or --release")
    if recursive and version:
        raise InputError("--version is of one file, so it takes no -r")
    retention = Retention(mode, time.time() + for_s) if for_s else None

    async def change(client: AsyncClient, file: str) -> None:
        if for_s is not None:
            await client.set_retention(file, retention, bypass_governance=bypass_governance)
        if hold is not None:
            await client.set_hold(file, hold)

    async def run() -> int:
        async with AsyncClient(cluster) as client:
            names = [e.name async for e in client.ls(f"{_bare(name)}/")] if recursive else []
            for batch in batches(names := names or [address(name, version) if version else name]):
                await asyncio.gather(*(change(client, file) for file in batch))
            return len(names)

    files = asyncio.run(run())
    print_result({"files": files}, json, f"Set the locks of {files:,} file{'s' * (files != 1)}")


def _bare(name: str) -> str:
    return name.removesuffix("/")


def _configure(cluster: ClusterOption, name: str, json: bool, **changes: Any) -> None:
    with Client(cluster) as client:
        name = _bare(name)
        settings = client.configure(name, **changes) if changes else client.bucket(name)
    fields = {key: to_builtins(getattr(settings, key)) for key in Bucket.__struct_fields__}
    locking = "on" if settings.locking else "off"
    if default := settings.retention:
        locking += f"; new versions get {default.mode} for {_span(default.days)}"
    rules = (f"Rule {rule.id}: {_described(rule)}" for rule in settings.rules)
    print_result(fields, json, f"Versioning: {settings.versioning}", f"Locking: {locking}", *rules)


def _described(rule: Rule) -> str:
    date = in_utc(rule.expire_at_s or 0, "%Y-%m-%d")
    larger, smaller = rule.larger_than_bytes, rule.smaller_than_bytes
    phrases = [
        not rule.enabled and "disabled",
        rule.prefix and f"under {rule.prefix}",
        *(f"tagged {key}={value}" for key, value in rule.tags.items()),
        larger is not None and f"larger than {format_bytes(larger)}",
        smaller is not None and f"smaller than {format_bytes(smaller)}",
        rule.expire_days and f"files go after {_span(rule.expire_days)}",
        rule.expire_at_s is not None and f"files go on {date}",
        rule.old_days and f"old versions go after {_span(rule.old_days)}",
        rule.old_kept and f"but for the newest {rule.old_kept}",
        rule.expire_markers and "lone markers go",
        rule.upload_days and f"uploads go after {_span(rule.upload_days)}",
    ]
    return ", ".join(str(phrase) for phrase in phrases if phrase)


def _span(days: float) -> str:
    return format_duration(days * DAY_S)
