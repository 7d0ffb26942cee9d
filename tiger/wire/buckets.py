"""A bucket's settings. A file's bucket is all of its name before the first `/`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tiger.wire.limits import BATCH_MAX, HIDDEN, NAME_BYTES_MAX
from tiger.wire.messages import Id
from tiger.wire.versions import TIME_MAX_S, Mode

BUCKET_TAGS_MAX = 50

Days = Annotated[float, Meta(gt=0, le=36_500)]
"""In a rule, whole days end at the next midnight UTC, as in S3."""


class _Settings(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Rule(_Settings, frozen=True, kw_only=True):
    """A lifecycle rule. It covers the versions that match all of its filters."""

    id: Annotated[str, Meta(max_length=255)] = ""
    enabled: bool = True
    prefix: Annotated[str, Meta(max_length=NAME_BYTES_MAX)] = ""
    """Of names within the bucket."""
    tags: dict[str, str] = {}
    larger_than_bytes: Id | None = None
    smaller_than_bytes: Id | None = None
    expire_days: Days | None = None
    """Delete a current version this long after it was written. Versioning leaves a marker."""
    expire_at_s: Annotated[float, Meta(ge=0, le=TIME_MAX_S)] | None = None
    expire_markers: bool = False
    """Remove a marker with no version behind it. `expire_days` does too, once it is that old."""
    old_days: Days | None = None
    """Destroy an old version this long after it was replaced, unless it is locked."""
    old_kept: Annotated[int, Meta(ge=0, le=100)] = 0
    """How many of a file's newest old versions are spared."""
    upload_days: Days | None = None
    note: Annotated[str, Meta(max_length=255)] = ""
    """The master only keeps it."""


class DefaultRetention(_Settings, frozen=True, kw_only=True):
    mode: Mode
    days: Days
    in_years: bool = False
    """Whether it was given as years, of 365 days."""


class Bucket(_Settings, frozen=True, kw_only=True):
    versioning: Literal["off", "enabled", "suspended"] = "off"
    """It never goes back to off."""
    locking: bool = False
    """Whether versions may be locked. It needs versioning, and neither can then be stopped."""
    retention: DefaultRetention | None = None
    rules: Annotated[tuple[Rule, ...], Meta(max_length=BATCH_MAX)] = ()
    tags: dict[str, str] = {}


def bucket_of(name: str) -> str:
    """Empty for a hidden name, and for one that is in no folder."""
    bucket, slash, _ = name.partition("/")
    return bucket if slash and not name.startswith(HIDDEN) else ""
