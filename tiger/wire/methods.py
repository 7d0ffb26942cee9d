"""Every method of the master and the datanodes: who may call it, what it takes and what it gives.

A message is a map with the keys below. A handler gets their values in this order.
"""

from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, defstruct
from msgspec.msgpack import Decoder, Ext

from tiger.wire.auth import Credential, Role
from tiger.wire.buckets import Bucket
from tiger.wire.codec import decoder, unpack
from tiger.wire.limits import BATCH_MAX, NAME_BYTES_MAX, PARTS_MAX, RENEWALS_MAX
from tiger.wire.messages import (
    Copy,
    CopyId,
    Directives,
    Entry,
    Grants,
    Heartbeat,
    Id,
    Label,
    Lookups,
    Position,
    Source,
    Ticket,
    Wanted,
    Written,
)
from tiger.wire.scopes import Scope
from tiger.wire.stripes import Window
from tiger.wire.versions import Version


class Method(NamedTuple):
    role: Role
    keys: dict[str, Any] = {}  # noqa: RUF012
    """The type of each, or a pair of its type and its default."""
    reply: Any = Any
    takes_body: bool = False
    """Whether bytes follow the message, which the handler then gets last."""
    queued: bool = True
    """Whether it waits its turn among clients' requests. Those of servers never do."""


def _batch(item: Any, most: int = BATCH_MAX) -> Any:
    return Annotated[list[item], Meta(max_length=most)]


_READ, _WRITE, _ADMIN, _SERVER = Role.READ, Role.WRITE, Role.ADMIN, Role.SERVER
_SPAN_S = Annotated[float, Meta(ge=0, le=1e15)]
_MOMENT_S = Annotated[float, Meta(ge=-1e15, le=1e15)] | None, None
"""A model time, or if it is not above 0, so long before now."""
_BYTES_PER_S = Annotated[float, Meta(gt=0)]
_TEXT = Annotated[str, Meta(max_length=NAME_BYTES_MAX)]
_PATH = Annotated[str, Meta(max_length=4096, pattern="^[^\0]*$")]
_METADATA = dict[str, str]
_NODE = int | _TEXT
"""A node's id, or its host name."""
_CAUSE = Literal["read", "move", "repair", "code", "rebuild"], "read"
_DISK = {
    "path": (_TEXT | None, None),
    "disk": (_TEXT | None, None),
    "capacity_bytes": (Id | None, None),
}
_ONCE = {"token": (Id, 0)}
"""A number that the client draws, by which a repeat of its message is known."""
_BYPASS = {"bypass": (bool, False)}
"""Whether to override governance, which only an admin's key may."""
_ORDER = {"position": Position}
"""A datanode obeys only the term that it knows."""

_FILES = {
    "stat": Method(_READ, {"names": _batch(str)}, list[Entry | Ext]),
    "lookup": Method(_READ, {"names": _batch(str)}, Lookups),
    "page": Method(
        _READ,
        {
            "prefix": str,
            "after": str,
            "delimiter": str,
            "limit": Annotated[int, Meta(ge=1, le=BATCH_MAX)],
        },
        tuple[list[Entry], list[str], str | None],
    ),
    "versions": Method(
        _READ,
        {
            "prefix": str,
            "after": str,
            "after_version": str,
            "delimiter": str,
            "limit": Annotated[int, Meta(ge=1, le=BATCH_MAX)],
        },
        tuple[list[Version], list[str], tuple[str, str] | None],
    ),
    "bucket": Method(_READ, {"bucket": _TEXT}, Bucket),
    "configure": Method(
        _WRITE, {"begun": Id, "bucket": _TEXT, "changes": dict[str, Any] | None}, Bucket | None
    ),
    "pin": Method(_READ, {"blobs": _batch(Id, RENEWALS_MAX)}),
    "allocate": Method(
        _WRITE,
        {"files": _batch(Wanted), "avoid_places": list[Id], "avoid_nodes": list[Id]},
        Grants,
    ),
    "ticket": Method(_WRITE, {"blob": Id, "part": Id}, Ticket | None),
    "renew": Method(_WRITE, {"blobs": _batch(Id, RENEWALS_MAX)}),
    "abandon": Method(_WRITE, {"blobs": _batch(Id)}),
    "commit": Method(_WRITE, {"files": _batch(Written)}, list[Entry | Ext]),
    "begin": Method(_WRITE, {"names": (_batch(str), ())}, tuple[int, list[bool]]),
    "delete": Method(
        _WRITE,
        {"begun": Id, "files": _batch(tuple[str, Id | None])} | _BYPASS,
        list[Entry | Ext | None],
    ),
    "amend": Method(_WRITE, {"begun": Id, "name": str, "asked": _METADATA} | _BYPASS, Entry | None),
    "annotate": Method(_WRITE, {"name": str, "version": Id, "metadata": _METADATA}, Entry),
    "compose": Method(
        _WRITE,
        {
            "begun": Id,
            "name": str,
            "sources": _batch(tuple[str, Id], PARTS_MAX),
            "etag": str,
            "metadata": _METADATA,
            "if_version": Id | None,
        },
        Entry,
    ),
}

_OPERATING = {
    "status": Method(_READ, {"fresh": (bool, False)}),
    "savings": Method(_READ, {"since_s": _MOMENT_S, "until_s": _MOMENT_S}),
    "outcome": Method(_ADMIN, {"job": Id}),
    "migrate": Method(_ADMIN, {"policy": str | None, "dry_run": bool}),
    "policy": Method(_ADMIN, {"name": (str | None, None)}),
    "drain": Method(_ADMIN, {"node": _NODE, "volume": int | None, "undo": bool}),
    "retire": Method(_ADMIN, {"node": _NODE, "volume": (int | None, None), "force": (bool, False)}),
    "add_node": Method(
        _ADMIN,
        {"host": (_TEXT | None, None), "like": (_NODE | None, None), "slot": (Id | None, None)}
        | _ONCE,
    ),
    "rename_node": Method(_ADMIN, {"node": _NODE, "host": _TEXT}),
    "share_disks": Method(_ADMIN, {"node": _NODE, "groups": list[list[Id]]}),
    "hold": Method(_ADMIN, {"node": _NODE, "for_s": _SPAN_S}),
    "add_volume": Method(
        _ADMIN, {"node": _NODE} | _DISK | {"enclosure": (Id | None, None)} | _ONCE
    ),
    "replace_volume": Method(_ADMIN, {"node": _NODE, "volume": int} | _DISK | _ONCE),
    "topology": Method(_READ, {"known_epoch": (int, 0)}),
    "fsck": Method(_ADMIN, {"verify": bool, "collect": bool}),
    "wake": Method(_ADMIN, {"hold_s": _SPAN_S}),
    "backup": Method(_ADMIN),
    "saved_backup": Method(_ADMIN),
    "add_key": Method(
        _ADMIN,
        {
            "role": Literal["read", "write", "admin"],
            "label": Annotated[str, Meta(max_length=200)],
            "scope": (Scope | None, None),
        },
        Credential,
    ),
    "keys": Method(_ADMIN),
    "revoke_key": Method(_ADMIN, {"access_key": _TEXT}),
    "note_rotation": Method(_ADMIN, {"step": _TEXT}),
    "quotas": Method(_ADMIN),
    "set_quota": Method(_ADMIN, {"prefix": _TEXT, "limit_bytes": Id | None}),
    "heartbeat": Method(_SERVER, {"beat": Heartbeat}, Directives),
    "revoked": Method(_SERVER),
    "windows": Method(_SERVER, {"ranges": _batch(tuple[Id, Id, Id])}, list[Window]),
    "node_record": Method(_SERVER, {"node": _NODE}, dict[str, Any]),
}

_DATANODE = {
    "read": Method(_READ, {"wanted": _batch(tuple[Id, Id]), "cause": _CAUSE}),
    "download": Method(
        _READ, {"place": Id, "blob": Id, "first_block": int, "block_count": int, "cause": _CAUSE}
    ),
    # A rebuild waits for reads on other datanodes, so it must not hold the turns that those need.
    "rebuild": Method(
        _READ, {"blob": Id, "size_bytes": Id, "first_block": Id, "block_count": Id}, queued=False
    ),
    "rebuild_small": Method(_READ, {"blobs": _batch(tuple[Id, Id])}, queued=False),
    "awake": Method(_READ, reply=list[int], queued=False),
    "stalled": Method(_READ, reply=list[int], queued=False),
    "suspect": Method(_READ, {"place": Id, "blob": Id}),
    "prefetch": Method(_READ, {"places": _batch(Id)}),
    "write": Method(
        _WRITE, {"copies": _batch(Copy), "frames": list[memoryview], "tickets": (list[Ticket], ())}
    ),
    "upload": Method(_WRITE, {"copy": Copy, "ticket": (Ticket | None, None)}, takes_body=True),
    "copy": Method(
        _SERVER,
        _ORDER
        | {
            "copies": _batch(Copy),
            "sources": list[list[Source]],
            "cause": Literal["move", "repair"],
            "bytes_per_s": _BYTES_PER_S,
            "coded": (_batch(Id), ()),
        },
    ),
    "verify": Method(_SERVER, {"place": Id, "blob": Id, "size_bytes": Id}),
    "code": Method(
        _SERVER,
        _ORDER
        | {
            "window": Window,
            "copies": list[Copy],
            "urls": list[str],
            "tickets": list[Ticket],
            "bytes_per_s": _BYTES_PER_S,
        },
    ),
    "drop": Method(_SERVER, _ORDER | {"copies": _batch(CopyId)}),
    "relabel": Method(_SERVER, _ORDER | {"labels": _batch(tuple[Id, Id, Label])}),
    "inventory": Method(
        _SERVER, {"after_blob": int, "until_blob": int, "places": (list[Id] | None, None)}
    ),
    "labels": Method(_SERVER, {"place": Id, "after_blob": int}, list[Copy]),
    "beat": Method(_SERVER),
    "wake_all": Method(_SERVER, {"hold_s": _SPAN_S}),
    "scrub": Method(_SERVER, {"places": list[Id], "asked_s": (float | None, None)}, dict[int, int]),
    "save_changes": Method(_SERVER, _ORDER | {"changes": list[tuple[Id, bytes]]}),
    "load_changes": Method(_SERVER, {"after_id": int}, list[tuple[int, bytes]]),
    "stand_down": Method(_SERVER),
    "node_records": Method(_SERVER, reply=list[dict[str, Any]]),
    "examine": Method(_SERVER, {"path": _PATH}),
    "prepare_volume": Method(
        _SERVER,
        _ORDER | {"record": dict[str, Any], "index": Id, "path": _PATH | None, "replace": bool},
    ),
    "save_snapshot": Method(_SERVER, {"size_bytes": Id, "taken": Position}, takes_body=True),
    "snapshot_info": Method(_SERVER, reply=tuple[Position, int] | None),
    "load_snapshot": Method(_SERVER),
}

_EVERY_SERVER = {
    "ping": Method(_READ, queued=False),
    "rotation": Method(_SERVER, reply=tuple[list[str], int]),
}

METHODS = _EVERY_SERVER | _FILES | _OPERATING | _DATANODE


def message_decoder(method: Method) -> Decoder[Any]:
    fields: list[Any] = [
        (key, *kind) if isinstance(kind, tuple) else (key, kind)
        for key, kind in method.keys.items()
    ]
    return decoder(defstruct("Message", fields, kw_only=True, forbid_unknown_fields=True))


def unpack_reply(method: str, packed: bytes) -> Any:
    return unpack(packed, _reply_decoder(method))


@cache
def _reply_decoder(method: str) -> Decoder[Any]:
    return decoder(METHODS[method].reply if method in METHODS else Any)
