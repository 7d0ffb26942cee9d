"""What is stored in all, and under each prefix that has a quota."""

from collections.abc import Mapping
from typing import Any

from master.catalogue.records import File
from tiger.errors import FullError
from tiger.units import format_bytes
from tiger.wire.limits import HIDDEN
from tiger.wire.versions import OLD


class Usage(dict[str, list[Any]]):
    """By prefix, the empty one included: files, bytes, and the limit or None.

    Old versions, and the hidden parts of an upload, count against their file's prefix.
    """

    def __init__(self, stored: Mapping[str, list[Any]]) -> None:
        super().__init__({prefix: list(counts) for prefix, counts in stored.items()})
        self._lengths = sorted(set(map(len, self)))
        """So that a write looks up its own prefixes, and does not try every quota."""
        self._has_limit = any(counts[2] is not None for counts in self.values())

    def count(self, file: File, sign: int) -> None:
        own = file.name
        if is_hidden := own[0] == HIDDEN:
            own = own.removeprefix(OLD).removeprefix(HIDDEN)
        for length in self._lengths:
            if length <= len(own) and (counts := self.get(own[:length])):
                counts[0] += 0 if is_hidden else sign
                counts[1] += sign * file.size_bytes

    def check(self, name: str, more_bytes: int) -> None:
        for length in self._lengths if self._has_limit and more_bytes > 0 else ():
            prefix = name.removeprefix(HIDDEN)[:length]
            _, used_bytes, limit_bytes = self.get(prefix) or (0, 0, None)
            if limit_bytes is not None and used_bytes + more_bytes > limit_bytes:
                raise FullError(
                    f"{name!r} would pass the quota of {format_bytes(limit_bytes)} on {prefix!r}, "
                    f"which holds {format_bytes(used_bytes)}"
                )
