"""The master's logs: who deleted or changed what, who gave which command, and every access."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from master.service.server import Master
from tiger.errors import TigerError
from tiger.wire.auth import Caller, Role
from tiger.wire.codec import pack, unpack
from tiger.wire.limits import HIDDEN
from tiger.wire.logs import AccessLog, BoundedLog
from tiger.wire.methods import METHODS
from tiger.wire.service import Observer

Run = Callable[[], Awaitable[Any]]

_LOG_BYTES = {Role.WRITE: ("changes.jsonl", 200e6), Role.ADMIN: ("commands.jsonl", 50e6)}
"""Apart, so that no flood of deletes pushes a command out."""
_UNLOGGED = {"allocate", "ticket", "renew", "abandon", "begin", "commit", "outcome"}
"""Every other method of these roles is logged, even one that is added later."""


@contextmanager
def recording(master: Master, folder: Path, access_log_bytes: float) -> Iterator[None]:
    service = master.service
    with ExitStack() as stack:
        for role, (file, most_bytes) in _LOG_BYTES.items():
            log = stack.enter_context(closing(BoundedLog(folder / file, most_bytes)))
            if role == Role.WRITE:
                master.lifecycle.expiring = partial(_note_expiry, log)
            for name in set(service.methods) - _UNLOGGED:
                if METHODS[name].role == role:
                    service.observers[name] = partial(_audited, log)
        if access_log_bytes:
            access = AccessLog(folder / "access.csv", access_log_bytes)
            stack.enter_context(closing(access))
            for name in _ACCESSES:
                service.observers[name] = partial(_traced, access, service.observers.get(name))
        yield


def _note(log: BoundedLog, access_key: str | None, method: str, **facts: Any) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    line = {"time": time, "access_key": access_key, "method": method, **facts}
    log.add(json.dumps(line, default=repr))


def _note_expiry(log: BoundedLog, name: str) -> None:
    _note(log, None, "lifecycle", name=name)


async def _audited(
    log: BoundedLog, caller: Caller, method: str, message: dict[str, Any], run: Run
) -> Any:
    """The request is written first, so that no crash leaves a change without its line."""
    if method == "compose" and all(name.startswith(HIDDEN) for name, _ in message["sources"]):
        return await run()  # it ends an upload; any other takes its sources' names away
    note = partial(_note, log, caller.access_key, method)
    note(asked=unpack(pack(message)))
    try:
        reply = await run()
    except TigerError as error:
        note(failed=str(error))
        raise
    if method == "add_key":
        note(made=reply.access_key)
    elif isinstance(reply, list) and (faults := [r for r in reply if isinstance(r, TigerError)]):
        note(failed=[str(fault) for fault in faults])
    return reply


async def _traced(
    log: AccessLog,
    inner: Observer | None,
    caller: Caller,
    method: str,
    message: dict[str, Any],
    run: Run,
) -> Any:
    reply = await (inner(caller, method, message, run) if inner else run())
    op, files = _ACCESSES[method]
    log.note(caller.access_key, op, files(message, reply))
    return reply


def _sizes(entries: Any) -> list[tuple[str, int | None]]:
    return [(one[0], one[2]) for one in entries if not isinstance(one, TigerError)]


def _looked_up(_: object, reply: Any) -> list[tuple[str, int | None]]:
    return _sizes(file if isinstance(file, TigerError) else file[0] for file in reply[0])


def _deleted(message: dict[str, Any], reply: Any) -> list[tuple[str, int | None]]:
    names = [name for name, _ in message["files"]]
    outcomes = zip(names, reply or [None] * len(names), strict=True)
    return [(name, None) for name, outcome in outcomes if not isinstance(outcome, TigerError)]


_ACCESSES: dict[str, tuple[str, Callable[[Any, Any], list[tuple[str, int | None]]]]] = {
    "lookup": ("read", _looked_up),
    "commit": ("write", lambda _, reply: _sizes(reply)),
    "compose": ("write", lambda _, reply: _sizes([reply])),
    "delete": ("delete", _deleted),
}
