"""What a good signature vouches for, and what is needed to check the chunks that follow it."""

import hmac
from hashlib import sha256
from typing import NamedTuple

from master.s3.errors import S3Error
from tiger.wire.auth import Role

V4 = "AWS4-HMAC-SHA256"
UNSIGNED = "UNSIGNED-PAYLOAD"
EMPTY_SHA256 = sha256().hexdigest()


class Signer(NamedTuple):
    access_key: str
    role: Role
    payload: str
    """The body's SHA-256, or the name of its framing."""
    signature: str = ""
    key: bytes = b""
    stamp: str = ""
    """The time and scope, as they stand in each string to sign."""

    def sign(self, kind: str, *lines: str) -> str:
        text = "\n".join((V4 + kind, self.stamp, *lines))
        return hmac.digest(self.key, as_sent(text), "sha256").hex()


def require_match(expected: str, given: str) -> None:
    if not hmac.compare_digest(expected.encode(), as_sent(given)):
        raise S3Error("SignatureDoesNotMatch", "the signature is wrong: check the secret key")


def as_sent(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
