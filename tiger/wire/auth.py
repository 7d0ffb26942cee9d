"""Keys. Each secret derives from the cluster's, so any server can check it and none is stored.

An access key is `TG`, or `TS` if it is scoped, then its role, the mark of the cluster's secret
that made it, random letters, and any scope.
"""

import hmac
import secrets
from base64 import b32encode
from collections.abc import Mapping
from contextvars import ContextVar
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from tiger.errors import DeniedError
from tiger.wire.scopes import Scope

_PLAIN, _SCOPED = "TG", "TS"
_MARK = slice(3, 8)
_RANDOM_LETTERS = 12
NAME_LETTERS = _MARK.stop + _RANDOM_LETTERS
"""Those of an access key that come before its scope."""
_SIGNATURE_BYTES = 12


class Role(IntEnum):
    """Each role may do all that the lower ones may."""

    READ = 1
    WRITE = 2
    ADMIN = 3
    SERVER = 4


_ROLES = {f"{_PLAIN}{role:d}": role for role in Role}
_ROLES |= {f"{_SCOPED}{role:d}": role for role in (Role.READ, Role.WRITE)}


class Credential(NamedTuple):
    access_key: str
    secret_key: str

    def __repr__(self) -> str:
        return f"Credential({self.access_key!r}, ...)"


class Caller(NamedTuple):
    access_key: str
    role: Role
    scope: Scope | None


CALLER: ContextVar[Caller] = ContextVar("caller")
"""Who sent the request that is being served."""


class Gate:
    """Checks credentials. `revoked` only grows, so servers merge theirs by union."""

    def __init__(self, cluster_secret: str) -> None:
        self.revoked: set[str] = set()
        self.outdated_calls = 0
        """Of servers that sign with another secret than this one does."""
        self.adopt(cluster_secret)

    def adopt(
        self, secret: str, previous: str = "", coming: str = "", kept: Mapping[str, str] = {}
    ) -> None:
        """Sign with `secret`, and accept all three. `kept` has the secrets of older users' keys."""
        self._secrets = {_mark(one): one.encode() for one in (secret, previous, coming) if one}
        self.marks = list(self._secrets)
        self._oldest, self._kept = (previous or secret).encode(), kept
        self._signers: dict[str, list[blake2b]] = {}
        self._credential = lru_cache(4096)(self._derive)

    def credential(self, access_key: str) -> Credential:
        return self._credential(access_key)

    def _derive(self, access_key: str) -> Credential:
        """Keys of the first release have no mark."""
        if access_key in self._kept:
            return Credential(access_key, self._kept[access_key])
        secret = self._secrets.get(access_key[_MARK], self._oldest)
        digest = hmac.digest(secret, access_key.encode(errors="replace"), "sha256")
        return Credential(access_key, digest[:20].hex())

    def issue(self, role: Role, scope: Scope | None = None) -> Credential:
        letters = self.marks[0] + b32encode(secrets.token_bytes(10))[:_RANDOM_LETTERS].decode()
        if scope is None:
            return self.credential(f"{_PLAIN}{role:d}{letters}")
        return self.credential(f"{_SCOPED}{role:d}{letters}{scope.encode()}")

    def is_current(self, access_key: str) -> bool:
        """Whether the key derives from the secret that this gate signs with."""
        return access_key[_MARK] == self.marks[0]

    def caller(self, access_key: str) -> Caller:
        """Who a key claims to be. It counts only once the key's secret has been proved."""
        if access_key in self.revoked:
            raise _unknown_key()
        return claimed(access_key)

    def check(self, credential: Credential, needed: Role) -> Caller:
        expected = self.credential(credential.access_key).secret_key.encode()
        if not hmac.compare_digest(expected, credential.secret_key.encode(errors="replace")):
            raise DeniedError("the key is missing or wrong, or belongs to another cluster")
        caller = self.caller(credential.access_key)
        if caller.role < needed:
            role = caller.role.name.lower()
            raise DeniedError(f"this needs the {needed.name.lower()} role, not {role}")
        if len(self.marks) > 1 and caller.role == Role.SERVER:
            self.outdated_calls += not self.is_current(caller.access_key)
        return caller

    def sign(self, purpose: str, statement: bytes) -> bytes:
        return _signature(self._signers_for(purpose)[0], statement)

    def has_signed(self, purpose: str, statement: bytes, signature: bytes) -> bool:
        for signer in self._signers_for(purpose):
            if hmac.compare_digest(_signature(signer, statement), signature):
                return True
        return False

    def _signers_for(self, purpose: str) -> list[blake2b]:
        if purpose not in self._signers:
            self._signers[purpose] = [
                blake2b(key=_derived(secret, purpose), digest_size=_SIGNATURE_BYTES)
                for secret in self._secrets.values()
            ]
        return self._signers[purpose]


@lru_cache(4096)
def claimed(access_key: str) -> Caller:
    if (role := _ROLES.get(access_key[:3])) is None:
        raise _unknown_key()
    if access_key.startswith(_PLAIN):
        return Caller(access_key, role, None)
    try:
        return Caller(access_key, role, Scope.decode(access_key[NAME_LETTERS:]))
    except ValueError:
        raise _unknown_key() from None


def _unknown_key() -> DeniedError:
    return DeniedError("the access key is unknown or revoked")


def _derived(secret: bytes, purpose: str) -> bytes:
    """No access key is text of this kind, so no credential gives it away."""
    return hmac.digest(secret, b"\xff" + purpose.encode(), "sha256")


def _mark(secret: str) -> str:
    return b32encode(_derived(secret.encode(), "mark"))[_MARK].decode()


def _signature(signer: blake2b, statement: bytes) -> bytes:
    digest = signer.copy()
    digest.update(statement)
    return digest.digest()
