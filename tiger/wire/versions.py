"""Versions of a file: their addresses, and what their metadata says of locks, tags and class.

An *address* is a hidden name that means one version, whether it is current or old. An old version
is a file stored under its address, and a delete marker is such a file with no parts.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, urlencode

from tiger.errors import InputError, NotFoundError
from tiger.wire.limits import HIDDEN, check_name
from tiger.wire.messages import Entry

OLD = f"{HIDDEN}{HIDDEN}old/"
NULL = "null"
"""The id of a version that was written while versioning was off or suspended."""

OWN = "::"
"""Starts the keys of metadata that the master acts on. Labels carry them, so recovery is free."""
TAGS, COLD, RETAIN, HOLD = ASKED = "::tags", "::cold", "::retain", "::hold"
"""A writer may give these. The master turns the last two into `RETAINED` and `HELD`."""
RANK, IS_NULL, MARKER, RETAINED, HELD = "::rank", "::null", "::marker", "::retained", "::held"

TAGS_MAX = 10
TIME_MAX_S = 253_402_300_799.0
"""The end of the year 9999."""

Mode = Literal["governance", "compliance"]

_LAST_STAMP = 2**63 - 1
_ID = re.compile(f"{NULL}|[0-7][0-9a-f]{{15}}")


class Retention(NamedTuple):
    mode: Mode
    until_s: float


class Version(NamedTuple):
    """One item of a file's history. Its entry has the file's own name."""

    entry: Entry
    is_latest: bool

    @property
    def id(self) -> str:
        return version_id(self.entry)

    @property
    def is_marker(self) -> bool:
        return is_marker(self.entry)

    @property
    def address(self) -> str:
        return address(self.entry.name, self.id)


def address(name: str, version: str) -> str:
    """A name for one version, which reads, deletes, tags and locks all take."""
    if not (isinstance(version, str) and _ID.fullmatch(version)):
        raise InputError(f"{version!r} is not a version's id")
    return f"{OLD}{name}{HIDDEN}{version}"


def split(name: str) -> tuple[str, str | None]:
    """An address's name and id. Any other name comes back with None."""
    if not name.startswith(OLD):
        return name, None
    own, _, version = name.removeprefix(OLD).rpartition(HIDDEN)
    return own, version


def no_such_file(name: str) -> NotFoundError:
    own, version = split(name)
    return NotFoundError(f"there is no {f'version {version} of' if version else 'file'} {own!r}")


def shown(name: str) -> str:
    """An address as people read it, and as a local file can be named."""
    own, version = split(name)
    return f"{own}.~{version}~" if version else own


def check_writable(name: str) -> None:
    check_name(name)
    if name.startswith(OLD):
        raise InputError("a version's bytes and metadata cannot be changed")


def rank_of(stamp: int) -> str:
    """The id of the version that this write makes. Ranks sort newest first."""
    return f"{_LAST_STAMP - stamp:016x}"


def stamp_of(rank: str) -> int:
    return _LAST_STAMP - int(rank, 16)


def version_id(entry: Entry) -> str:
    return NULL if IS_NULL in entry.metadata else entry.metadata.get(RANK, NULL)


def is_marker(entry: Entry) -> bool:
    return MARKER in entry.metadata


def tags_of(entry: Entry) -> dict[str, str]:
    return read_tags(entry.metadata.get(TAGS, ""))


def cold_class(entry: Entry) -> str | None:
    return entry.metadata.get(COLD) or None


def retention_of(entry: Entry) -> Retention | None:
    return read_retention(entry.metadata[RETAINED]) if RETAINED in entry.metadata else None


def hold_of(entry: Entry) -> bool | None:
    """None if it has never had a legal hold."""
    return entry.metadata[HELD] == "on" if HELD in entry.metadata else None


def asking(
    *,
    tags: Mapping[str, str] | None = None,
    cold: str | None = None,
    retention: Retention | None = None,
    hold: bool | None = None,
) -> dict[str, str]:
    """Metadata by which a write asks for these. `cold` names a storage class, or is empty."""
    asked = {
        TAGS: None if tags is None else urlencode(check_tags(tags), safe="/:@"),
        COLD: cold,
        RETAIN: retention and f"{retention.mode} {float(retention.until_s)!r}",
        HOLD: None if hold is None else "on" if hold else "off",
    }
    return {key: value for key, value in asked.items() if value is not None}


def copied(metadata: Mapping[str, str]) -> dict[str, str]:
    """What a copy keeps: tags, but no id, lock or class."""
    return {k: value for k, value in metadata.items() if k == TAGS or not k.startswith(OWN)}


def read_retention(text: str) -> Retention:
    mode, until_s, *_ = *text.split(), "", ""
    try:
        if mode in ("governance", "compliance") and 0 <= float(until_s) <= TIME_MAX_S:
            return Retention(mode, float(until_s))  # type: ignore[arg-type]
    except ValueError:
        pass
    raise InputError(f"a retention is governance or compliance, and a time; not {text!r}")


def read_tags(text: str) -> dict[str, str]:
    return dict(check_tags(dict(parse_qsl(text, keep_blank_values=True))))


def check_tags(tags: Mapping[str, str], most: int = TAGS_MAX) -> Mapping[str, str]:
    if len(tags) > most:
        raise InputError(f"there can be at most {most} tags, not {len(tags)}")
    for key, value in tags.items():
        texts = isinstance(key, str) and isinstance(value, str) and (key + value).isprintable()
        if not (texts and 0 < len(key) <= 128 and len(value) <= 256):
            raise InputError(
                f"a tag has a key of 1 to 128 printable characters and a value of up to 256; "
                f"{str(key)[:40]!r} does not"
            )
    return tags
