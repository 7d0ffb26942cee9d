"""Refuses a bad argument at once, before it can fail a message that it shares with others."""

from collections.abc import AsyncIterable, Iterable
from numbers import Integral, Real
from pathlib import Path
from reprlib import repr as shown
from typing import TypeVar

from tiger.client.sources import Content, own_bytes
from tiger.errors import InputError
from tiger.wire.limits import FILE_BYTES_MAX, RATE_MAX_PER_S, check_name
from tiger.wire.messages import Entry, Located

T = TypeVar("T")

_ID_MAX = 2**63 - 1
_WHOLE = int, Integral  # NumPy's are only the second, which is slow to test for


def whole_number(value: object, what: str, least: int = 0, most: int = _ID_MAX) -> int:
    if isinstance(value, _WHOLE) and least <= int(value) <= most:
        return int(value)
    raise InputError(f"{what} is a whole number from {least} to {most}, not {shown(value)}")


def optional_number(value: object, what: str) -> int | None:
    return None if value is None else whole_number(value, what)


def real_number(value: object, what: str, most: float) -> float:
    if isinstance(value, Real) and value <= most and not value < 0:
        return float(value)
    raise InputError(f"{what} is a number from 0 to {most:g}, not {shown(value)}")


def span(offset: object, length: object) -> tuple[int, int | None]:
    return whole_number(offset, "offset"), optional_number(length, "length")


def rate(value: object) -> float | None:
    return None if value is None else real_number(value, "rate_per_s", RATE_MAX_PER_S)


def name(value: str) -> str:
    check_name(value)
    return value


def readable(file: str | Located) -> str | Located:
    return file if isinstance(file, Located) else name(file)


def entry(file: Entry) -> Entry:
    if not isinstance(file, Entry):
        raise InputError(f"this takes an Entry, as `stat` gives, not {shown(file)}")
    return file


def several(items: Iterable[T]) -> Iterable[T]:
    """One name must not be taken for a list of its letters."""
    if isinstance(items, str | bytes | Entry | Located) or not isinstance(items, Iterable):
        raise InputError(f"this takes a list of files, not {shown(items)}")
    return items


def sized(content: Content, stated_bytes: int | None) -> tuple[Content, int]:
    if stated_bytes is not None:
        stated_bytes = whole_number(stated_bytes, "size_bytes", most=FILE_BYTES_MAX)
    if isinstance(content, bytes | bytearray | memoryview):
        data = own_bytes(content)
        if stated_bytes not in (None, len(data)):
            raise InputError(f"the stated size is {stated_bytes} bytes, and {len(data)} were given")
        return data, len(data)
    if isinstance(content, Path):
        return content, content.stat().st_size if stated_bytes is None else stated_bytes
    if stated_bytes is None or not isinstance(content, AsyncIterable):
        raise InputError("put takes bytes, a pathlib.Path, or an async stream with its size_bytes")
    return content, stated_bytes
