"""`identity.json`: what every server of one cluster shares. Clients never see it."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from tiger.clock import Clock
from tiger.errors import InputError
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.documents import read_document, write_document
from tiger.wire.transport import HttpTransport

log = logging.getLogger(__name__)

RELOAD_PERIOD_S = 1.0

_KEYS = {
    "cluster_id": str,
    "secret": str,
    "epoch_wall_s": float,
    "epoch_model_s": float,
    "speed": float,
    "previous_secret": str,
    "coming_secret": str,
    "kept_keys": dict[str, str],
}


@dataclass(frozen=True)
class Identity:
    FILE: ClassVar[str] = "identity.json"

    cluster_id: str
    secret: str = field(repr=False)
    epoch_wall_s: float = 0.0
    epoch_model_s: float = 0.0
    speed: float = 1.0
    previous_secret: str = field(default="", repr=False)
    coming_secret: str = field(default="", repr=False)
    """Both are accepted while the secret is being rotated."""
    kept_keys: dict[str, str] = field(default_factory=dict, repr=False, hash=False)
    """The secret of each user's key that is older than the cluster's secret."""

    @classmethod
    def create(cls, cluster_id: str | None = None) -> Self:
        return cls(cluster_id or secrets.token_hex(16), secrets.token_hex(32))

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        try:
            keys = read_document(path, _KEYS, required={"cluster_id", "secret"})
        except FileNotFoundError:
            raise InputError(f"{path} does not exist; `tiger cluster` makes it") from None
        return cls(
            cluster_id=keys["cluster_id"],
            secret=keys["secret"],
            epoch_wall_s=keys.get("epoch_wall_s", 0.0),
            epoch_model_s=keys.get("epoch_model_s", 0.0),
            speed=keys.get("speed", 1.0),
            previous_secret=keys.get("previous_secret", ""),
            coming_secret=keys.get("coming_secret", ""),
            kept_keys=keys.get("kept_keys", {}),
        )

    def save(self, folder: Path) -> None:
        keys: dict[str, Any] = {
            "cluster_id": self.cluster_id,
            "secret": self.secret,
            "epoch_wall_s": self.epoch_wall_s,
            "epoch_model_s": self.epoch_model_s,
            "speed": self.speed,
        }
        rotation = {
            "previous_secret": self.previous_secret,
            "coming_secret": self.coming_secret,
            "kept_keys": self.kept_keys,
        }
        keys |= {key: value for key, value in rotation.items() if value}
        write_document(folder / self.FILE, keys)

    def clock(self) -> Clock:
        return Clock(self.epoch_wall_s, self.epoch_model_s, self.speed)

    def at_speed(self, speed: float) -> Self:
        """Change the speed without a jump in model time."""
        return replace(
            self, epoch_wall_s=time.time(), epoch_model_s=self.clock().model_s(), speed=speed
        )

    def server_credential(self) -> Credential:
        return Gate(self.secret).issue(Role.SERVER)

    def gate(self) -> Gate:
        self._give_secrets(gate := Gate(self.secret))
        return gate

    def _give_secrets(self, gate: Gate) -> None:
        gate.adopt(self.secret, self.previous_secret, self.coming_secret, self.kept_keys)

    @asynccontextmanager
    async def following(
        self, folder: Path, gate: Gate, transport: HttpTransport | None = None
    ) -> AsyncIterator[None]:
        """Give a running server each change of secrets. A bad file changes nothing."""
        task = asyncio.create_task(self._follow(folder, gate, transport))
        try:
            yield
        finally:
            task.cancel()

    async def _follow(self, folder: Path, gate: Gate, transport: HttpTransport | None) -> None:
        known, fault = None, ""
        while True:
            try:
                found = await asyncio.to_thread(self.load, folder)
                if found.cluster_id != self.cluster_id:
                    raise InputError(f"{folder / self.FILE} is of another cluster")
                if found != known:
                    found._give_secrets(gate)
                    if transport:
                        transport.sign_in(gate.issue(Role.SERVER))
                known, fault = found, ""
            except (InputError, OSError) as error:
                if fault != (fault := str(error)):
                    log.warning("keeping the secrets in use: %s", fault)
            await asyncio.sleep(RELOAD_PERIOD_S)
