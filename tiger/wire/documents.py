"""The small JSON files in a cluster's folder. They hold secrets, so only their owner reads them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tiger.durable import replacing
from tiger.errors import InputError, check_format, unknown

_FORMAT = 1


def read_document(path: Path, types: Mapping[str, Any], required: set[str]) -> dict[str, Any]:
    """Its keys, each of the type that `types` gives it."""
    try:
        keys = msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])
        check_format(msgspec.convert(keys.pop("format", _FORMAT), int), _FORMAT, path)
    except (msgspec.ValidationError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if missing := required - keys.keys():
        raise InputError(f"{path} is damaged: it lacks {min(missing)}")
    for key, value in keys.items():
        if key not in types:
            raise InputError(f"{path} is damaged: {unknown('key', key, types)}")
        try:
            keys[key] = msgspec.convert(value, types[key])
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is damaged: {key}: {error}") from None
    return keys


def write_document(path: Path, keys: Mapping[str, Any]) -> None:
    with replacing(path, mode=0o600) as file:
        file.write(json.dumps({"format": _FORMAT, **keys}, indent=2).encode() + b"\n")
