"""A request's body, with its framing removed and every signature and checksum verified."""

import re
from base64 import b64decode
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from hashlib import md5, sha256
from xml.etree.ElementTree import Element

from master.s3 import checksums, documents
from master.s3.call import Call, whole_number
from master.s3.cursor import Cursor, arriving, incomplete
from master.s3.errors import S3Error, not_implemented
from master.s3.signer import EMPTY_SHA256, UNSIGNED, Signer, require_match

_SIGNED_CHUNKS = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
_FRAMINGS = (_SIGNED_CHUNKS, f"{_SIGNED_CHUNKS}-TRAILER", "STREAMING-UNSIGNED-PAYLOAD-TRAILER")
_SHA256 = re.compile("[0-9a-fA-F]{64}")
_CHUNK_HEAD = re.compile(rb"([0-9a-fA-F]{1,16})(?:;chunk-signature=(\w+))?\r\n")
_TRAILER_SIGNATURE = "x-amz-trailer-signature"
_TRAILER_BYTES_MAX = 4096
_DOCUMENT_BYTES_MAX = 8 * 2**20


class Body:
    """Iterating raises, at the latest after the last byte, unless all of it is as promised.

    `sums` then holds the checksums that the client sent, and those of `algorithms`.
    """

    def __init__(self, call: Call, algorithms: Iterable[str] = (), checksummed: bool = True):
        self._call, headers, payload = call, call.headers, call.signer.payload
        self.request = call.request
        self._framed = payload in _FRAMINGS
        if not (self._framed or payload == UNSIGNED or _SHA256.fullmatch(payload)):
            if payload.startswith("STREAMING-"):
                raise not_implemented(f"the framing {payload}")
            raise S3Error("InvalidArgument", "x-amz-content-sha256 is not a SHA-256")
        length = headers.get("x-amz-decoded-content-length" if self._framed else "content-length")
        self.size_bytes = None if length is None else whole_number(length, "the length")
        if not self._framed and headers.get("x-amz-decoded-content-length", length) != length:
            raise S3Error("InvalidRequest", "aws-chunked needs a STREAMING- x-amz-content-sha256")
        self.md5 = content_md5(headers["content-md5"]) if "content-md5" in headers else None
        self._claims = checksums.claimed(headers) if checksummed else {}
        if trailer := headers.get("x-amz-trailer"):
            self._claims[checksums.named(trailer.lower().removeprefix(checksums.HEADER))] = ""
        checksums.require_one(self._claims)
        self.algorithms = [*self._claims]
        self._summing = checksums.Sums([*self._claims, *algorithms])
        self.sums: dict[str, str] = {}

    async def __aiter__(self) -> AsyncIterator[bytes]:
        payload = self._call.signer.payload
        signed, count_bytes = sha256() if len(payload) == 64 else None, 0
        pieces = arriving(self.request)
        if self._framed:
            pieces = _unframed(Cursor(pieces), self._call.signer, self._claims)
        async for piece in pieces:
            count_bytes += len(piece)
            if self.size_bytes is not None and count_bytes > self.size_bytes:
                raise incomplete("is longer than it was said to be")
            self._summing.update(piece)
            if signed:
                signed.update(piece)
            yield piece
        if self.size_bytes not in (None, count_bytes):
            raise incomplete("ended early")
        if signed and signed.hexdigest() != payload.lower():
            raise S3Error("XAmzContentSHA256Mismatch", "the body is not the one that was signed")
        self.sums = self._summing.checked(self._claims)

    async def whole(self, most_bytes: int, too_long: S3Error | None = None) -> bytes:
        pieces, count_bytes = [], 0
        async for piece in self:
            pieces.append(piece)
            if (count_bytes := count_bytes + len(piece)) > most_bytes:
                raise too_long or S3Error("MaxMessageLengthExceeded", "the body is too long")
        data = b"".join(pieces)
        if self.md5:
            checksums.require_equal("md5", self.md5, md5(data, usedforsecurity=False).hexdigest())
        return data

    async def document(self, root: str, default: bytes = b"") -> Element:
        return documents.parse(await self.whole(_DOCUMENT_BYTES_MAX) or default, root)


def content_md5(header: str) -> str:
    with suppress(ValueError):
        if len(digest := b64decode(header, validate=True)) == 16:
            return digest.hex()
    raise S3Error("InvalidDigest", "Content-MD5 is not an MD5 in base64")


async def _unframed(cursor: Cursor, signer: Signer, claims: dict[str, str]) -> AsyncIterator[bytes]:
    """Decode aws-chunked. Each signature covers its chunk and the signature before it."""
    signed, previous, size_bytes = signer.payload.startswith(_SIGNED_CHUNKS), signer.signature, None
    while size_bytes != 0:
        if not (head := _CHUNK_HEAD.fullmatch(await cursor.line())):
            raise incomplete("is not aws-chunked, or ended early")
        left_bytes = size_bytes = int(head[1], 16)
        hash = sha256()
        while left_bytes:
            piece = await cursor.some(left_bytes)
            left_bytes -= len(piece)
            if signed:
                hash.update(piece)
            yield piece
        if signed:
            previous = signer.sign("-PAYLOAD", previous, EMPTY_SHA256, hash.hexdigest())
            require_match(previous, (head[2] or b"").decode())
        if size_bytes and await cursor.line() != b"\r\n":
            raise incomplete("has a chunk of the wrong length")
    trailers = await _trailers(cursor)
    if signed and signer.payload.endswith("-TRAILER"):
        given = trailers.pop(_TRAILER_SIGNATURE, "")
        text = "".join(f"{name}:{value}\n" for name, value in trailers.items())
        expected = signer.sign("-TRAILER", previous, sha256(text.encode("latin-1")).hexdigest())
        require_match(expected, given)
    if trailers.keys() != {checksums.HEADER + name for name, given in claims.items() if not given}:
        raise S3Error("MalformedTrailerError", "the trailer is not the one in x-amz-trailer")
    claims |= checksums.claimed(trailers)


async def _trailers(cursor: Cursor) -> dict[str, str]:
    """Clients differ in their line ends and blank lines, so both are free."""
    text = b""
    while line := await cursor.line():
        if len(text := text + line) > _TRAILER_BYTES_MAX:
            raise S3Error("MalformedTrailerError", "the trailer is too long")
    pairs = [line.partition(":") for line in text.decode("latin-1").split("\n") if line.strip()]
    return {name.strip().lower(): value.strip() for name, _, value in pairs}
