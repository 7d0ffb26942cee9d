"""Rules for the methods that change names."""

from typing import Any

from msgspec.structs import replace

from tiger.errors import (
    ConflictError,
    DeniedError,
    FullError,
    NotFoundError,
    TigerError,
    UnavailableError,
)
from tiger.wire.guard.request import NO_NAME, Request, kept, masked, outside, unseen, with_faults
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import Entry, Grant, Grants, Wanted, Written
from tiger.wire.scopes import BUCKETS, Scope
from tiger.wire.versions import HOLD, NULL, RETAIN, address, is_marker

_RECORD = 2 * HIDDEN
"""Starts the names that no quota counts."""


async def allocate(
    request: Request, files: list[Wanted], avoid_places: list[int], avoid_nodes: list[int]
) -> Grants:
    scope = request.scope
    guarded = [
        file for file in files if scope.covers(file.name) and not scope.may_destroy(file.name)
    ]
    taken = await _taken(request, [file.name for file in guarded])
    faults = [_unwritable(scope, file, taken) for file in files]
    wanted = [
        replace(
            file,
            name=NO_NAME if fault else file.name,
            near=file.near if file.near and scope.covers(file.near) else None,
            if_version=file.if_version if scope.may_destroy(file.name) else 0,
        )
        for file, fault in zip(files, faults, strict=True)
    ]
    grants: Grants = await request.run(files=wanted)
    blobs = (part.blob for one in grants.files if isinstance(one, Grant) for part in one.parts)
    outcomes = with_faults(faults, map(_vague, grants.files))
    return grants._replace(files=outcomes, permits=request.permits.issue(blobs))


async def _taken(request: Request, names: list[str]) -> set[str]:
    """While versioning is suspended, a write destroys the null version, even behind a marker."""
    if not names:
        return set()
    current = await request.ask("stat", names=names)
    nulls = await request.ask("stat", names=[address(name, NULL) for name in names])
    return {
        name
        for name, *found in zip(names, current, nulls, strict=True)
        if not all(map(_is_absent, found))
    }


def _is_absent(found: Entry | TigerError) -> bool:
    return isinstance(found, NotFoundError) if isinstance(found, TigerError) else is_marker(found)


def _unwritable(scope: Scope, file: Wanted, taken: set[str]) -> TigerError | None:
    """No ticket is given for a name that is kept: its copies could mislead a recovery."""
    if not scope.covers(file.name):
        return outside(file.name)
    if file.name.startswith(_RECORD) and file.model_bytes:
        return DeniedError("the record of an upload or a bucket is empty")
    if file.name in taken and (file.begun or file.if_version == 0):  # perhaps by an earlier try
        return ConflictError(f"{file.name!r} already exists")
    if file.name in taken or (file.if_version and not scope.may_destroy(file.name)):
        return kept(file.name)
    return None


async def commit(request: Request, files: list[Written]) -> list[Any]:
    """A repeat is answered with whatever file now has the blob."""
    request.require_permits(file.blob for file in files)
    return [
        _vague(got)
        if isinstance(got, TigerError) or request.scope.covers(got.name)
        else UnavailableError("the upload's lease has ended")
        for got in await request.run()
    ]


async def begin(request: Request, names: list[str]) -> Any:
    faults = [unseen(request.scope, name) for name in names]
    for fault in faults:
        if isinstance(fault, DeniedError):
            raise fault
    return await request.run(names=masked(faults, names))


async def delete(
    request: Request, begun: int, files: list[tuple[str, int | None]], bypass: bool
) -> Any:
    """A folder above the scope is no file to this key, so deleting it is neither done nor wrong."""
    scope = request.scope
    allowed = [file for file in files if scope.may_destroy(file[0])]
    outcomes = iter(await request.run(files=allowed, bypass=False) or [None] * len(allowed))

    def refuse(name: str) -> TigerError | None:
        if scope.covers(name):
            return kept(name)
        return None if scope.lies_under(name) else outside(name)

    return [next(outcomes) if scope.may_destroy(name) else refuse(name) for name, _ in files]


async def amend(
    request: Request, begun: int, name: str, asked: dict[str, str], bypass: bool
) -> Any:
    """Only an admin can weaken a lock. A tag can bring a file under a rule that expires it."""
    if not (request.scope.covers(name) and asked.keys() <= {RETAIN, HOLD}):
        request.require_destroyable([name])
    return await request.run(bypass=False)


async def configure(request: Request, begun: int, bucket: str, changes: object) -> Any:
    if not request.scope.may_destroy(BUCKETS + bucket):
        raise DeniedError(f"only a key that may delete all of {bucket!r} can change its settings")
    return await request.run()


async def annotate(request: Request, name: str, version: int, metadata: object) -> Any:
    request.require_destroyable([name])
    return await request.run()


async def compose(
    request: Request,
    begun: int,
    name: str,
    sources: list[tuple[str, int]],
    etag: str,
    metadata: object,
    if_version: int | None,
) -> Any:
    request.require_destroyable(source for source, _ in sources)
    if not request.scope.covers(name) or name.startswith(_RECORD):
        raise outside(name)
    replaces = request.scope.may_destroy(name)
    if not replaces and (if_version or await _taken(request, [name])):
        # The master judges a condition by the current file alone, which an earlier try may be.
        (current,) = await request.ask("stat", names=[name])
        if if_version != 0 or _is_absent(current):
            raise kept(name)
    try:
        return await request.run(if_version=if_version if replaces else 0)
    except FullError as error:
        raise _vague(error) from None


def _vague(outcome: Any) -> Any:
    """The master's own words would tell how much others store, and on what."""
    if isinstance(outcome, FullError):
        return FullError("there is no room for this file: a quota or the cluster is full")
    if isinstance(outcome, UnavailableError):
        return type(outcome)("the cluster cannot take this file now")
    return outcome
