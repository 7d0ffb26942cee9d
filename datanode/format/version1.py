"""Turns what format 1 stored into format 2, as it is read.

A state file is then replaced whole at the start, and a marker when its volume is next awake, so a
crash leaves each in one format or the other. Records on volumes stay as they are.
"""

from typing import Any

from msgspec.msgpack import decode, encode

_TAGS = {
    "bury": "dead",
    "buried": "dead-noted",
    "labelled": "labels-noted",
    "scanned": "ends",
}
_TOTALS = "volume_id", "newest_segment", "model_bytes", "quarantined", "own_files"
_LABEL = "name", "version", "at", "of", "etag", "time", "meta"
_POWER = {
    "schedule": "timeline",
    "_before": "previous",
    "_begins_s": "begins",
    "settled_s": "counted",
    "wake_cause": "cause",
    "_awake_until_s": "until",
}
_MARKER = {
    "cluster_id": "cluster",
    "node_id": "node_serial",
    "volume_id": "serial",
    "node_volumes": "volumes",
}


def upgrade_marker(keys: dict[str, Any]) -> dict[str, Any]:
    return _renamed(keys, _MARKER)


def upgrade_record(kind: int, payload: bytes) -> tuple[int, bytes]:
    fields = decode(payload)
    match kind, fields:
        case 1, [*sizes, label]:
            return 1, encode([*sizes, _label(label)])
        case 2, [offset, label]:
            return 2, encode([offset, None, _label(label)])
        case 3, [offset]:
            return 3, encode([offset, None])
        case 4, [["node", state]]:
            return 5, encode(_node(state))
        case 4, [[int(), int()], int()]:
            return 7, payload
    return 6, encode([[_event(*event) for event in fields]])


def _label(fields: list[Any]) -> dict[str, Any]:
    return {"is": "file"} | dict(zip(_LABEL, fields, strict=True))


def _event(name: str, argument: Any) -> list[Any]:
    match name:
        case "totals":
            return [name, *(argument[key] for key in _TOTALS)]
        case "graves":
            return ["dead", argument[1:]]
        case "relabel":
            return ["labels", [(blob, _label(label)) for blob, label in argument]]
    return [_TAGS.get(name, name), argument]


def _node(state: dict[str, Any]) -> dict[str, Any]:
    counters = state["counters"]
    volumes = {index: {"serial": serial} for index, serial in state["volume_ids"].items()}
    for index, saved in enumerate(counters.get("volumes", ())):
        if index in volumes:
            volumes[index] |= _counters(saved)
    return {
        "cluster": state["cluster_id"],
        "node": state["node"],
        "serial": state["node_id"],
        "seen": state["seen"],
        "revoked": state["revoked"],
        "volumes": volumes,
        "enclosures": dict(enumerate(counters.get("enclosures", ()))),
    } | ({"time": counters["model_s"], "born": counters["born_s"]} if counters else {})


def _counters(saved: dict[str, Any]) -> dict[str, Any]:
    last_s, lead_s, began_s, after_blob, demanded = saved["scrub"]
    scrub = {"last": last_s, "lead": lead_s, "began": began_s, "after": after_blob}
    scrub["asked"] = last_s if demanded else None
    return {"space": saved["space"], "power": _renamed(saved["power"], _POWER), "scrub": scrub}


def _renamed(keys: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in keys.items()}
