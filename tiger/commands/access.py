"""`tiger keys` and `tiger quota`."""

from typing import Annotated, Any, Literal

import typer

from tiger.cli.options import ClusterOption, JsonFlag
from tiger.cli.output import print_json, print_result, print_table
from tiger.client.blocking import Client
from tiger.commands.rotation import rotate
from tiger.errors import InputError
from tiger.units import format_bytes, parse_bytes
from tiger.wire.scopes import Scope

keys = typer.Typer(help="Make, list and revoke access keys.\n\nExample: tiger keys add read")


@keys.command()
def add(
    role: Annotated[Literal["read", "write", "admin"], typer.Argument(metavar="ROLE")],
    label: Annotated[str, typer.Option(help="Who or what it is for.")] = "",
    bucket: Annotated[
        list[str] | None,
        typer.Option(metavar="BUCKET[/PREFIX]", help="Reach only this. May be repeated."),
    ] = None,
    no_delete: Annotated[
        bool, typer.Option("--no-delete", help="Add files, but neither delete nor overwrite.")
    ] = False,
    may_delete: Annotated[
        list[str] | None,
        typer.Option(metavar="BUCKET/PREFIX", help="An exception to --no-delete. May be repeated."),
    ] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Make a key. Its secret is shown only now.

    Example: tiger keys add write --bucket backups --no-delete --label nightly
    """
    if may_delete and not no_delete:
        raise InputError("--may-delete is an exception to --no-delete; give both")
    if no_delete and role == "read":
        raise InputError("a read key deletes nothing anyway; leave out --no-delete")
    prefixes = [*map(_prefix, bucket)] if bucket else [""]
    deletable = [*map(_prefix, may_delete or ())] if no_delete else prefixes
    scope = Scope.of(prefixes, deletable) if bucket or no_delete else None
    with Client(cluster) as client:
        access_key, secret_key = client.call("add_key", role=role, label=label, scope=scope)
    key = {"access_key": access_key, "secret_key": secret_key}
    print_result(key, json, *(f"{name}  {value}" for name, value in key.items()))


def _prefix(given: str) -> str:
    """`photos` is a bucket, and so does not reach `photos-old`."""
    bucket, _, rest = given.strip().removeprefix("s3://").removeprefix("tiger://").partition("/")
    if not bucket or "*" in given or "," in bucket:
        raise InputError(f"{given!r} is not one BUCKET or BUCKET/PREFIX; there are no wildcards")
    return f"{bucket}/{rest}"


def _reach(key: dict[str, Any]) -> str:
    prefixes, deletable = key.get("prefixes", [""]), key.get("deletable", [""])
    reach = " ".join(prefixes) or "everything"
    if deletable == prefixes:
        return reach
    return f"{reach}, no delete" + (f" except in {' '.join(deletable)}" if deletable else "")


@keys.command("list")
def list_keys(cluster: ClusterOption = None, json: JsonFlag = False) -> None:
    """List keys, without their secrets.

    Example: tiger keys list
    """
    with Client(cluster) as client:
        found = client.call("keys")
    if json:
        print_json({"keys": found})
    else:
        rows = [(key["access_key"], key["label"], key["role"], _reach(key)) for key in found]
        print_table(["Access key", "Label", "Role", "Reach"], rows)


@keys.command()
def revoke(
    access_key: Annotated[str, typer.Argument(metavar="ACCESS_KEY")],
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Refuse a key from now on, on every server.

    Example: tiger keys revoke TG1ABCDEFGHIJKLMNOPQ
    """
    with Client(cluster) as client:
        client.call("revoke_key", access_key=access_key)
    print_result({"revoked": access_key}, json, f"Revoked {access_key}")


keys.command()(rotate)


def quota(
    prefix: Annotated[str | None, typer.Argument(metavar="PREFIX")] = None,
    limit: Annotated[str | None, typer.Argument(metavar="SIZE", help="Or `none`.")] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Limit the bytes of the files under a prefix, or list the limits.

    Example: tiger quota backup/ 2TB
    """
    if prefix is not None and limit is None:
        raise InputError("give a SIZE after the prefix, or `none` to lift its quota")
    with Client(cluster) as client:
        if limit is not None:
            limit_bytes = None if limit.lower() == "none" else parse_bytes(limit)
            client.call("set_quota", prefix=prefix, limit_bytes=limit_bytes)
        quotas = client.call("quotas")
    if json:
        print_json({"quotas": quotas})
    else:
        sizes = ("used_bytes", "limit_bytes")
        rows = [[q["prefix"], q["files"], *(format_bytes(q[key]) for key in sizes)] for q in quotas]
        print_table(["Prefix", "Files", "Used", "Limit"], rows)
