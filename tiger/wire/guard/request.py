"""A scoped key's request as a rule gets it, and the refusals that rules share."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tiger.errors import (
    DeniedError,
    NotFoundError,
    TigerError,
)
from tiger.wire.permits import Permits
from tiger.wire.scopes import Scope

NO_NAME = ""
"""Stands in for a refused item of a batch, so that the others keep their places."""


class Request(NamedTuple):
    scope: Scope
    permits: Permits
    run: Callable[..., Awaitable[Any]]
    """Calls the handler with the message, and with any keys that are given in place of its own."""
    ask: Callable[..., Awaitable[Any]]
    """Calls another method of this server, unguarded."""

    def require_permits(self, blobs: Iterable[int]) -> None:
        if not self.permits.shown.issuperset(blobs):
            raise DeniedError("the master has not given this key that blob; look the file up again")

    def require_destroyable(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.scope.may_destroy(name):
                raise kept(name) if self.scope.covers(name) else outside(name)


def outside(name: str) -> DeniedError:
    return DeniedError(f"{name!r} is outside this key's buckets and prefixes")


def kept(name: str) -> DeniedError:
    return DeniedError(f"this key can add files, but cannot delete or change {name!r}")


def unseen(scope: Scope, name: str) -> TigerError | None:
    if scope.sees(name):
        return None
    if scope.lies_under(name):
        return NotFoundError(f"there is no file {name!r}")
    return outside(name)


def masked(faults: Sequence[TigerError | None], names: list[str]) -> list[str]:
    return [NO_NAME if fault else name for fault, name in zip(faults, names, strict=True)]


def with_faults(faults: Sequence[TigerError | None], outcomes: Iterable[Any]) -> list[Any]:
    return [fault or outcome for fault, outcome in zip(faults, outcomes, strict=True)]
