"""Rules for the methods that read names."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from tiger.errors import (
    TigerError,
)
from tiger.wire.buckets import Bucket
from tiger.wire.guard.request import Request, masked, outside, unseen, with_faults
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import Entry, Lookups
from tiger.wire.scopes import BUCKETS, UPLOADS, Scope
from tiger.wire.versions import Version

Page = tuple[list[Entry], list[str], str | None]
VersionPage = tuple[list[Version], list[str], tuple[str, str] | None]


async def stat(request: Request, names: list[str]) -> list[Any]:
    faults = [unseen(request.scope, name) for name in names]
    return with_faults(faults, await request.run(names=masked(faults, names)))


async def lookup(request: Request, names: list[str]) -> Lookups:
    faults = [unseen(request.scope, name) for name in names]
    files, urls, *_ = await request.run(names=masked(faults, names))
    blobs = (part[0] for file in files if not isinstance(file, TigerError) for part in file[1])
    return Lookups(with_faults(faults, files), urls, request.permits.issue(blobs))


async def page(request: Request, prefix: str, after: str, delimiter: str, limit: int) -> Page:
    """A wider prefix lists just what lies in the scope, and never reads a row outside it."""
    spans = sorted(_spans(request.scope))
    if any(prefix.startswith(start) for start, whole in spans if whole):
        page: Page = await request.run()
        return page
    inside = [span for span in spans if span[0].startswith(prefix)]
    if not inside:
        raise outside(prefix)
    found: dict[str, Entry | None] = {}
    for start, whole in inside:
        if len(found) > limit or (start.startswith(HIDDEN) and not prefix):
            continue
        cut = start.find(delimiter, len(prefix)) if delimiter else -1
        if whole and cut < 0:
            entries, folders, _ = await request.run(prefix=start, limit=limit + 1)
            found |= {entry.name: entry for entry in entries} | dict.fromkeys(folders)
            continue
        entries, _, _ = await request.run(prefix=start, after="", delimiter="", limit=1)
        shown = start if cut < 0 else start[: cut + len(delimiter)]
        if entries and (whole or entries[0].name == start) and shown > after:
            found[shown] = entries[0] if cut < 0 else None
    names = sorted(found)[:limit]
    entries = [entry for name in names if (entry := found[name])]
    folders = [name for name in names if found[name] is None]
    return entries, folders, names[-1] if len(found) > limit else None


async def versions(
    request: Request, prefix: str, after: str, after_version: str, delimiter: str, limit: int
) -> VersionPage:
    """As `page`, though the last page may be empty."""
    scope, versions, folders = request.scope, list[Version](), list[str]()
    if prefix.startswith(HIDDEN) or not scope.meets(prefix):
        raise outside(prefix)
    run = partial(request.run, after_version=after_version if scope.covers(after) else "")
    if scope.covers(prefix):
        page: VersionPage = await run()
        return page
    for start in (one for one in scope.prefixes if one.startswith(prefix)):
        cut, more = start.find(delimiter, len(prefix)) if delimiter else -1, None
        if cut < 0:
            found, within, more = await run(
                prefix=start, limit=limit - len(versions) - len(folders)
            )
            versions, folders = versions + found, folders + within
        elif (folder := start[: cut + len(delimiter)]) > after and folder not in folders:
            found, _, _ = await run(prefix=start, after="", after_version="", delimiter="", limit=1)
            folders += [folder] * len(found)
        if more or len(versions) + len(folders) == limit:
            ends = [(one.entry.name, one.id) for one in versions[-1:]]
            return versions, folders, more or max(ends + [(name, "") for name in folders[-1:]])
    return versions, folders, None


async def bucket(request: Request, bucket: str) -> Bucket:
    scope = request.scope
    if not scope.sees(BUCKETS + bucket):
        raise outside(bucket)
    settings: Bucket = await request.run()
    if scope.covers(BUCKETS + bucket):
        return settings
    rules = tuple(rule for rule in settings.rules if scope.meets(f"{bucket}/{rule.prefix}"))
    return replace(settings, rules=rules, tags={})


def _spans(scope: Scope) -> set[tuple[str, bool]]:
    """Where the scope's names are stored: under a prefix if it is `True`, or else at one name."""
    spans = {(kind + prefix, True) for kind in ("", HIDDEN, UPLOADS) for prefix in scope.prefixes}
    buckets = (prefix.partition("/") for prefix in scope.prefixes)
    return spans | {(BUCKETS + bucket, not slash) for bucket, slash, _ in buckets}
