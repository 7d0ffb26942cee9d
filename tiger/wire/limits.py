"""Stated limits. Past them a request is refused at once."""

from collections.abc import Mapping, Sized

from tiger.errors import InputError

NAME_BYTES_MAX = 2048
METADATA_BYTES_MAX = 8192
BATCH_MAX = 1000
MESSAGE_BYTES_MAX = 32 * 2**20
PARTS_MAX = 10_000
RENEWALS_MAX = 100_000
LEASES_MAX = 1_000_000
ETAG_LENGTH_MAX = 128
FILE_BYTES_MAX = 2**50
RATE_MAX_PER_S = 1e9
REQUESTS_ACTIVE_MAX = 512
REQUESTS_WAITING_MAX = 4096

HIDDEN = "\0"
"""Starts the names that TIGER keeps for itself, such as the parts of an unfinished upload."""
_HIDING_BYTES = 64


def check_name(name: str) -> bytes:
    """Return the name as it is stored and sorted."""
    try:
        encoded = name.encode()
    except UnicodeEncodeError:
        raise InputError(f"the name {name!r} is not valid Unicode") from None
    except AttributeError:
        raise InputError(f"a name is text, not {type(name).__name__}") from None
    if 0 < len(encoded) <= NAME_BYTES_MAX and HIDDEN not in name:
        return encoded
    if not 0 < len(encoded) <= NAME_BYTES_MAX + _HIDING_BYTES * name.startswith(HIDDEN):
        raise InputError(
            f"a name has 1 to {NAME_BYTES_MAX} bytes; {name[:40]!r} has {len(encoded)}"
        )
    if not name.startswith(HIDDEN):
        raise InputError(f"the name {name!r} holds a NUL character")
    return encoded


def check_metadata(metadata: Mapping[str, str]) -> None:
    try:
        encoded = "".join([*metadata, *metadata.values()]).encode()
    except (AttributeError, TypeError, UnicodeEncodeError):
        raise InputError("the keys and values of a file's metadata are text") from None
    if len(encoded) > METADATA_BYTES_MAX:
        raise InputError(f"a file's metadata has at most {METADATA_BYTES_MAX} bytes")


def check_attributes(etag: str, metadata: Mapping[str, str]) -> None:
    if len(etag) > ETAG_LENGTH_MAX or not etag.isprintable():
        raise InputError(f"an ETag has at most {ETAG_LENGTH_MAX} printable characters")
    if metadata:
        check_metadata(metadata)


def check_batch(items: Sized, most: int = BATCH_MAX) -> None:
    if len(items) > most:
        raise InputError(f"a batch has at most {most} items, not {len(items)}")
