"""What a scoped key may ask of any server. Whatever has no rule here is refused.

A rule takes the keys of the message that it has thought about. Each other must have its default.
It refuses a name before anyone looks for it, so no refusal shows what exists.
"""

from collections.abc import Awaitable, Callable
from functools import cache
from inspect import signature
from typing import Any

from tiger.errors import (
    DeniedError,
)
from tiger.wire.codec import pack
from tiger.wire.guard import blobs, reads, writes
from tiger.wire.guard.request import Request as Request
from tiger.wire.methods import Method

RULES: dict[str, Callable[..., Awaitable[Any]]] = {
    "stat": reads.stat,
    "lookup": reads.lookup,
    "page": reads.page,
    "versions": reads.versions,
    "bucket": reads.bucket,
    "configure": writes.configure,
    "amend": writes.amend,
    "allocate": writes.allocate,
    "commit": writes.commit,
    "begin": writes.begin,
    "delete": writes.delete,
    "annotate": writes.annotate,
    "compose": writes.compose,
    "pin": blobs.with_permits,
    "renew": blobs.with_permits,
    "abandon": blobs.with_permits,
    "ticket": blobs.ticket,
    "read": blobs.read,
    "download": blobs.download,
    "rebuild": blobs.rebuild,
    "rebuild_small": blobs.rebuild_small,
    "suspect": blobs.suspect,
    "write": blobs.write,
    "upload": blobs.upload,
    "ping": blobs.ping,
    "stalled": blobs.ping,
    "prefetch": blobs.prefetch,
}


def refusal(method: str) -> DeniedError:
    return DeniedError(f"a key for some names only, or one that cannot delete, cannot use {method}")


async def guarded(name: str, method: Method, message: dict[str, Any], request: Request) -> Any:
    rule = RULES[name]
    judged = _keys_of(rule)
    for key in message.keys() - judged:
        kind = method.keys[key]
        if not (isinstance(kind, tuple) and pack(message[key]) == pack(kind[1])):
            raise refusal(f"{name} with {key}")
    return await rule(request, **{key: message[key] for key in judged})


@cache
def _keys_of(rule: Callable[..., Any]) -> list[str]:
    return list(signature(rule).parameters)[1:]
