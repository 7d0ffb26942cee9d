"""Buckets' settings, as the catalogue keeps them: all in one of its own."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.msgpack import Decoder

from tiger.wire.buckets import Bucket, bucket_of

BUCKETS = "buckets"
UNSET = Bucket()


class BucketRecord(NamedTuple):
    packed: bytes = b"\x80"
    stamp: int = 0
    """Of its last change."""
    since: int = 0
    """The id at which versioning began, or 0."""
    pending: tuple[int, ...] = ()
    """The stamps of the uploads that were under way then."""

    @property
    def settings(self) -> Bucket:
        return _unpack(self.packed)


_NO_RECORD = BucketRecord()
_unpack = lru_cache(4096)(Decoder(Bucket).decode)


def bucket_record(settings: Mapping[str, Any], bucket: str) -> BucketRecord:
    stored = settings.get(BUCKETS, {}).get(bucket)
    return BucketRecord(*stored) if stored else _NO_RECORD


def record_for(settings: Mapping[str, Any], name: str) -> BucketRecord:
    """That of a file's bucket."""
    return bucket_record(settings, bucket_of(name)) if BUCKETS in settings else _NO_RECORD
