"""Files of JSON records: one on each line, as servers log them, or set out over many lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tiger.errors import InputError
from tiger.progress import Progress, unwatched
from tiger.tables import text

Record = TypeVar("Record", bound=msgspec.Struct)

_OPENING_BYTES = 64 << 10
_BETWEEN = re.compile(r"[\s,\ufeff]*")


def opening(path: Path) -> bytes:
    """Enough to recognise a format by."""
    if text.is_parquet(path):
        return b""
    with closing(text.blocks(path, _OPENING_BYTES)) as blocks:
        return next(blocks, b"")


def read_records(
    path: Path, kind: type[Record], skipped: Counter[str] | None, progress: Progress = unwatched
) -> Iterator[list[Record]]:
    """In batches. A line that is no record is counted in `skipped`, or else is an error."""
    if re.search(rb"(?m)^\s*\[?\s*\{\s*$|\A\s*\[\s*\{.*\},\s*\{.*\]\s*$", opening(path)):
        yield _whole(path, kind)
        return
    decode, number = msgspec.json.Decoder(kind).decode, 0
    for block in text.blocks(path, progress=progress):
        records = []
        for number, line in enumerate(block.splitlines(), number + 1):  # noqa: B020
            try:
                records.append(decode(line[line.find(b"{") : line.rfind(b"}") + 1]))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if not line.strip(b"[], \t"):
                    continue
                if skipped is None:
                    raise InputError(f"{path}: line {number} is not a whole record") from None
                skipped["the line does not fit the format"] += 1
        yield records


def _whole(path: Path, kind: type[Record]) -> list[Record]:
    """Records, lists of them, or what `radosgw-admin log show` prints."""
    source = b"".join(text.blocks(path)).decode(errors="replace")
    decoder, at, found = json.JSONDecoder(), 0, list[Any]()
    try:
        while (gap := _BETWEEN.match(source, at)) and gap.end() < len(source):
            value, at = decoder.raw_decode(source, gap.end())
            found += value.get("log_entries", [value]) if isinstance(value, dict) else value
        return msgspec.convert(found, list[kind])  # type: ignore[valid-type]
    except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: is not the JSON that was expected: {error}") from None
