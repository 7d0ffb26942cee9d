"""Keys and quotas, as an operator manages them."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from master.catalogue.store import Catalogue
from master.membership.authority import Authority
from tiger.errors import ConflictError, InputError, NotFoundError
from tiger.wire.auth import NAME_LETTERS, Credential, Gate, Role, claimed
from tiger.wire.limits import BATCH_MAX, check_batch
from tiger.wire.scopes import Scope

_ALIKE_MIN = 0.9


class Access:
    def __init__(self, catalogue: Catalogue, authority: Authority, gate: Gate) -> None:
        self._catalogue, self._authority, self._gate = catalogue, authority, gate
        gate.revoked.update(self._catalogue.settings.get("revoked", ()))

    async def add_key(self, role: str, label: str, scope: Scope | None) -> Credential:
        if scope and role == "admin":
            raise InputError("an admin key cannot be limited; use the role read or write")
        credential = self._gate.issue(Role[role.upper()], scope and Scope.of(*scope))
        await self.remember_key(credential.access_key, label)
        return credential

    async def remember_key(self, access_key: str, label: str) -> None:
        async with self._catalogue.editing() as edit:
            keys = self._catalogue.settings.get("keys", {}) | {access_key: label}
            check_batch(keys, 10 * BATCH_MAX)
            edit.settings["keys"] = keys

    async def keys(self) -> list[dict[str, Any]]:
        return [
            {"access_key": key, "label": label, "role": self._role(key)} | _reach(key)
            for key, label in self._catalogue.settings.get("keys", {}).items()
        ]

    async def revoke_key(self, access_key: str) -> None:
        """Any well-formed key can be revoked, even one that a restored catalogue lacks."""
        if access_key not in self._gate.revoked:
            if meant := _mistyped(access_key, self._catalogue.settings.get("keys", {})):
                raise InputError(f"there is no key {access_key!r}; did you mean {meant}?")
            if claimed(access_key).role == Role.SERVER:
                raise NotFoundError(f"{access_key} is not a user's key")
            admins = [key["access_key"] for key in await self.keys() if key["role"] == "admin"]
            if admins == [access_key]:
                raise ConflictError("this is the last admin key; add another first")
        await self.merge_revoked([access_key])
        await self._authority.tell_all("beat")

    async def note_rotation(self, step: str) -> None:
        """Secrets travel by file alone. This call is made only to be logged."""

    async def merge_revoked(self, keys: list[str]) -> None:
        """Nodes remember revocations too, so that no restore can undo one."""
        self._gate.revoked.update(keys)
        if not self._gate.revoked.issubset(self._catalogue.settings.get("revoked", ())):
            await self._catalogue.set(revoked=sorted(self._gate.revoked))

    async def revoked(self) -> list[str]:
        return sorted(self._gate.revoked)

    async def quotas(self) -> list[dict[str, Any]]:
        return [
            {"prefix": prefix, "files": files, "used_bytes": used_bytes, "limit_bytes": limit_bytes}
            for prefix, (files, used_bytes, limit_bytes) in self._catalogue.settings[
                "usage"
            ].items()
            if limit_bytes is not None
        ]

    async def set_quota(self, prefix: str, limit_bytes: int | None) -> None:
        async with self._catalogue.editing() as edit:
            edit.set_quota(prefix, limit_bytes)
            check_batch(edit.usage)

    def _role(self, access_key: str) -> str:
        revoked = access_key in self._gate.revoked
        return "revoked" if revoked else claimed(access_key).role.name.lower()


def _mistyped(typed: str, known: Collection[str]) -> str | None:
    """The key that this is a slip for. Two true keys differ in nearly all their random letters."""
    by_name = {key[:NAME_LETTERS]: key for key in known}
    near = get_close_matches(typed.strip()[:NAME_LETTERS], by_name, 1, _ALIKE_MIN)
    near += [name for name in by_name if name.startswith(typed)]
    return by_name[near[0]] if near and typed not in known else None


def _reach(access_key: str) -> dict[str, Any]:
    scope = claimed(access_key).scope
    return scope._asdict() if scope else {}
