"""The names that a key reaches. The access key spells them out, so no server looks them up."""

from base64 import b32decode, b32encode
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from tiger.errors import InputError
from tiger.wire.limits import HIDDEN, check_name
from tiger.wire.versions import OLD, split

UPLOADS = f"{HIDDEN}{HIDDEN}upload/"
BUCKETS = f"{HIDDEN}{HIDDEN}bucket/"

_SCOPE_BYTES_MAX = 600
_KEPT, _DELETABLE = "k", "d"


class Scope(NamedTuple):
    prefixes: tuple[str, ...]
    """Sorted, and none within another."""
    deletable: tuple[str, ...]
    """Where a write key may also delete and overwrite."""

    @classmethod
    def of(cls, prefixes: Sequence[str], deletable: Sequence[str]) -> Self:
        for prefix in filter(None, [*prefixes, *deletable]):
            check_name(prefix)
            if HIDDEN in prefix:
                raise InputError(f"the prefix {prefix!r} holds a NUL character")
        scope = cls(outermost(prefixes), outermost(deletable))
        if not scope.prefixes:
            raise InputError("a key needs one or more prefixes")
        for prefix in scope.deletable:
            if not prefix.startswith(scope.prefixes):
                raise InputError(f"{prefix!r} is outside the key's buckets and prefixes")
        if len(scope._packed()) > _SCOPE_BYTES_MAX:
            raise InputError(f"a key's prefixes have at most {_SCOPE_BYTES_MAX} bytes in all")
        return scope

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raises `ValueError`."""
        items = b32decode(text + "=" * (-len(text) % 8)).decode().split(HIDDEN)
        deletable = [item[1:] for item in items if item.startswith(_DELETABLE)]
        return cls(outermost(item[1:] for item in items), tuple(deletable))

    def encode(self) -> str:
        return b32encode(self._packed()).decode().rstrip("=")

    def covers(self, name: str) -> bool:
        return (subject := _subject(name)) is not None and subject.startswith(self.prefixes)

    def sees(self, name: str) -> bool:
        """A key for part of a bucket must know that the bucket exists."""
        if name.startswith(BUCKETS):
            return self.meets(f"{name.removeprefix(BUCKETS)}/")
        return self.covers(name)

    def meets(self, prefix: str) -> bool:
        return any(one.startswith(prefix) or prefix.startswith(one) for one in self.prefixes)

    def lies_under(self, folder: str) -> bool:
        """Tools ask whether a folder is a file before they list it."""
        return any(one.startswith(f"{folder.removesuffix('/')}/") for one in self.prefixes)

    def may_destroy(self, name: str) -> bool:
        """An unfinished upload is not yet data, and cannot be finished unless its parts go."""
        if name.startswith(HIDDEN) and not name.startswith((BUCKETS, OLD)):
            return self.covers(name)
        return (subject := _subject(name)) is not None and subject.startswith(self.deletable)

    def _packed(self) -> bytes:
        items = [_KEPT + prefix for prefix in self.prefixes if prefix not in self.deletable]
        return HIDDEN.join(items + [_DELETABLE + prefix for prefix in self.deletable]).encode()


def _subject(name: str) -> str | None:
    """The user's name that a hidden one belongs to. None for a kind that is not listed here."""
    if name.startswith(OLD):
        return split(name)[0]
    if name.startswith(UPLOADS):
        return name.removeprefix(UPLOADS)
    if name.startswith(BUCKETS):
        return None if "/" in (bucket := name.removeprefix(BUCKETS)) else f"{bucket}/"
    return None if name == HIDDEN or name.startswith(2 * HIDDEN) else name.removeprefix(HIDDEN)


def outermost(prefixes: Iterable[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for prefix in sorted(prefixes):
        if not kept or not prefix.startswith(kept[-1]):
            kept.append(prefix)
    return tuple(kept)
