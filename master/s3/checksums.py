"""The `x-amz-checksum-*` algorithms, and how those of parts make that of a whole."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol

import xxhash
from awscrt import checksums as crt

from master.s3.errors import S3Error, not_implemented

HEADER = "x-amz-checksum-"
FULL_OBJECT, COMPOSITE = "FULL_OBJECT", "COMPOSITE"


class Hash(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def digest(self) -> bytes: ...


class _Crc:
    def __init__(self, step: Callable[[bytes, int], int], width_bytes: int) -> None:
        self._step, self._width_bytes, self._value = step, width_bytes, 0

    def update(self, data: bytes, /) -> None:
        self._value = self._step(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._width_bytes)


ALGORITHMS: dict[str, Callable[[], Hash]] = {
    "crc32": partial(_Crc, crt.crc32, 4),
    "crc32c": partial(_Crc, crt.crc32c, 4),
    "crc64nvme": partial(_Crc, crt.crc64nvme, 8),
    "md5": partial(hashlib.md5, usedforsecurity=False),
    "sha1": partial(hashlib.sha1, usedforsecurity=False),
    "sha256": hashlib.sha256,
    "sha512": hashlib.sha512,
    "xxhash64": xxhash.xxh64,
    "xxhash3": xxhash.xxh3_64,
    "xxhash128": xxhash.xxh3_128,
}
HEADERS = {HEADER + algorithm: algorithm for algorithm in ALGORITHMS}

_COMBINE = {
    "crc32": crt.combine_crc32,
    "crc32c": crt.combine_crc32c,
    "crc64nvme": crt.combine_crc64nvme,
}


class Sums:
    """The checksums of some bytes, taken as they pass."""

    def __init__(self, algorithms: Iterable[str]) -> None:
        self._hashes = {name: ALGORITHMS[name]() for name in algorithms}

    def update(self, piece: bytes) -> None:
        for hash in self._hashes.values():
            hash.update(piece)

    def checked(self, claims: Mapping[str, str] = {}) -> dict[str, str]:
        sums = {name: encoded(hash) for name, hash in self._hashes.items()}
        for name, given in claims.items():
            require_equal(name, given, sums[name])
        return sums


def require_one(algorithms: Collection[str]) -> None:
    if len(algorithms) > 1:
        raise S3Error("InvalidRequest", "a request has at most one x-amz-checksum")


def named(algorithm: str) -> str:
    if algorithm.lower() not in ALGORITHMS:
        raise not_implemented(f"the checksum {algorithm}")
    return algorithm.lower()


def claimed(headers: Mapping[str, str]) -> dict[str, str]:
    """The checksums among some headers, by algorithm."""
    return {HEADERS[name]: headers[name] for name in headers if name in HEADERS}


def encoded(hash: Hash) -> str:
    return b64encode(hash.digest()).decode()


def require_equal(algorithm: str, given: str, found: str) -> None:
    if given != found:
        raise S3Error("BadDigest", f"the {algorithm.upper()} is {found}, not {given[:100]}")


def kind_for(algorithm: str, asked: str | None) -> str:
    """The checksum type of a multipart upload: the one asked for if it is possible."""
    kinds = [COMPOSITE] * (algorithm != "crc64nvme") + [FULL_OBJECT] * (algorithm in _COMBINE)
    if asked not in (None, *kinds):
        raise S3Error("InvalidRequest", f"{algorithm.upper()} cannot have the type {asked}")
    return asked or kinds[0]


def kind_of(checksum: str) -> str:
    return COMPOSITE if "-" in checksum else FULL_OBJECT


def joined(algorithm: str, kind: str, parts: Sequence[tuple[str, int]]) -> str:
    """From each part's checksum and size."""
    digests = [b64decode(checksum) for checksum, _ in parts]
    if kind == COMPOSITE:
        hash = ALGORITHMS[algorithm]()
        hash.update(b"".join(digests))
        return f"{encoded(hash)}-{len(parts)}"
    value = 0
    for digest, (_, size_bytes) in zip(digests, parts, strict=True):
        value = _COMBINE[algorithm](value, int.from_bytes(digest), size_bytes)
    return b64encode(value.to_bytes(len(digests[0]))).decode()
