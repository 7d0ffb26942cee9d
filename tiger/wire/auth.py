"""Keys. Each secret derives from the cluster's, so any server can check it and none is stored."""

import hmac
import secrets
from base64 import b32encode
from enum import IntEnum
from typing import NamedTuple

from tiger.errors import DeniedError

_PREFIX = "TG"


class Role(IntEnum):
    """Each role may do all that the lower ones may."""

    READ = 1
    WRITE = 2
    ADMIN = 3
    SERVER = 4


_ROLES = {f"{_PREFIX}{role:d}": role for role in Role}


class Credential(NamedTuple):
    access_key: str
    secret_key: str

    def __repr__(self) -> str:
        return f"Credential({self.access_key!r}, ...)"


class Gate:
    """Checks credentials. `revoked` only grows, so servers merge theirs by union."""

    def __init__(self, cluster_secret: str) -> None:
        self._secret = cluster_secret.encode()
        self.revoked: set[str] = set()

    def credential(self, access_key: str) -> Credential:
        digest = hmac.digest(self._secret, access_key.encode(errors="replace"), "sha256")
        return Credential(access_key, digest[:20].hex())

    def derived_key(self, purpose: str) -> bytes:
        """No access key is text of this kind, so no credential gives it away."""
        return hmac.digest(self._secret, b"\xff" + purpose.encode(), "sha256")

    def issue(self, role: Role) -> Credential:
        return self.credential(
            f"{_PREFIX}{role:d}{b32encode(secrets.token_bytes(15))[:17].decode()}"
        )

    def role(self, access_key: str) -> Role:
        """The role that a key claims. It counts only once the key's secret has been proved."""
        claimed = _ROLES.get(access_key[:3])
        if claimed is None or access_key in self.revoked:
            raise DeniedError("the access key is unknown or revoked")
        return claimed

    def check(self, credential: Credential, needed: Role) -> Role:
        expected = self.credential(credential.access_key).secret_key.encode()
        if not hmac.compare_digest(expected, credential.secret_key.encode(errors="replace")):
            raise DeniedError("the key is missing or wrong, or belongs to another cluster")
        role = self.role(credential.access_key)
        if role < needed:
            raise DeniedError(f"this needs the {needed.name.lower()} role, not {role.name.lower()}")
        return role
