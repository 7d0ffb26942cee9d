"""Finds, reads and writes TOML files, and checks their tables against a model."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tiger.errors import InputError
from tiger.tables.text import decode

Model = TypeVar("Model", bound=BaseModel)

_TYPE_NAME = re.compile(r"float|int|str|constrained-.*|.*\[.*\]")
_PLAIN_FAULTS = {
    "missing": "is missing",
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "tuple_type": "should be a list; a list of tables has double brackets, as in [[nodes]]",
}


def find_toml(name: str | Path, presets: Path, kind: str) -> Path:
    """The file that an argument means: itself, or the one of that name in the folder `presets`."""
    if (given := Path(name)).is_file():
        return given
    if "/" not in str(name) and (preset := presets / f"{name}.toml").is_file():
        return preset
    shipped = ", ".join(sorted(path.stem for path in presets.glob("*.toml")))
    raise InputError(f"{name}: no such {kind} file; the presets are {shipped}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(path.read_bytes(), path).removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None


def editable_toml(path: Path) -> Any:
    """Tables that keep the file's comments and layout through `toml_text`."""
    import tomlkit  # few commands write TOML, and all that read it would start later

    return tomlkit.parse(decode(path.read_bytes(), path).removeprefix("\ufeff"))


def toml_text(tables: Mapping[str, Any]) -> str:
    import tomlkit

    return tomlkit.dumps(tables)


def toml_value(value: Any) -> str:
    """One line, as it would stand after `key = `."""
    import tomlkit

    holder = tomlkit.array()  # in an array, tables are written inline
    holder.append(value)
    return holder.as_string()[1:-1]


def checked(model: type[Model], table: Any) -> Model:
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise InputError(first_fault(error)) from None


def first_fault(error: ValidationError) -> str:
    """One line that names the key and the cause."""
    fault = error.errors()[0]
    # Where a key takes one of several types, the place ends with the type that was tried.
    steps = [str(step) for step in fault["loc"] if not _TYPE_NAME.fullmatch(str(step))]
    place = f"{'.'.join(steps)}: " if steps else ""
    if fault["type"] == "value_error":
        return place + fault["msg"].removeprefix("Value error, ")
    if fault["type"] in _PLAIN_FAULTS:
        return place + _PLAIN_FAULTS[fault["type"]]
    return f"{place}{fault['msg'].removeprefix('Input ')}, but is {fault['input']!r:.60}"
