"""`identity.json`: what every server of one cluster shares. Clients never see it."""

import secrets
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from tiger.clock import Clock
from tiger.errors import InputError
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.documents import read_document, write_document

_KEYS = {
    "cluster_id": str,
    "secret": str,
    "epoch_wall_s": float,
    "epoch_model_s": float,
    "speed": float,
}


@dataclass(frozen=True)
class Identity:
    FILE: ClassVar[str] = "identity.json"

    cluster_id: str
    secret: str = field(repr=False)
    epoch_wall_s: float = 0.0
    epoch_model_s: float = 0.0
    speed: float = 1.0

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
        )

    def save(self, folder: Path) -> None:
        keys: dict[str, Any] = {
            "cluster_id": self.cluster_id,
            "secret": self.secret,
            "epoch_wall_s": self.epoch_wall_s,
            "epoch_model_s": self.epoch_model_s,
            "speed": self.speed,
        }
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
