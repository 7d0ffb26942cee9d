"""How `tiger ls` prints. It goes entry by entry, since a listing may not fit in memory."""

from collections.abc import AsyncIterator
from json import dumps
from typing import Any

from tiger.cli.output import printable
from tiger.commands.states import in_utc
from tiger.wire.messages import Entry
from tiger.wire.versions import Version, hold_of, retention_of


async def show_files(entries: AsyncIterator[Entry], long: bool, json: bool) -> None:
    if json:
        return await _print_json(entry._asdict() async for entry in entries)
    async for entry in entries:
        when = in_utc(entry.modified_s, "%Y-%m-%d %H:%M") if long else ""
        print(f"{entry.size_bytes:>13}  {when}  " * long + printable(entry.name))
    return None


async def show_versions(versions: AsyncIterator[Version], json: bool) -> None:
    if json:
        return await _print_json(_fields(version) async for version in versions)
    async for version in versions:
        entry, retention = version.entry, retention_of(version.entry)
        size = "deleted" if version.is_marker else entry.size_bytes
        locks = [f"{retention.mode} until {in_utc(retention.until_s)}"] if retention else []
        locks += ["legal hold"] if hold_of(entry) else []
        state = "latest" if version.is_latest else "old"
        line = f"{size:>13}  {in_utc(entry.modified_s)}  {version.id:<16}  {state:<6}"
        print(line, printable(entry.name), *(f"[{lock}]" for lock in locks), sep="  ")
    return None


def _fields(version: Version) -> dict[str, Any]:
    retention = retention_of(version.entry)
    return version.entry._asdict() | {
        "version_id": version.id,
        "is_latest": version.is_latest,
        "is_marker": version.is_marker,
        "retention": retention and retention._asdict(),
        "hold": bool(hold_of(version.entry)),
    }


async def _print_json(files: AsyncIterator[dict[str, Any]]) -> None:
    listed = False
    async for file in files:
        print("," if listed else '{"files": [', dumps(file), sep="\n  ", end="")
        listed = True
    print("\n]}" if listed else '{"files": []}')
