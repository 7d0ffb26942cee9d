"""The gateway calls the cluster with its caller's own key, so the master decides and records."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from tiger.client.asynchronous import AsyncClient
from tiger.wire.auth import Credential

_CLIENTS_KEPT = 1024


class CallersClient:
    """Stands for the client of whoever sent the present request."""

    def __init__(self, make: Callable[[Credential | None], AsyncClient]) -> None:
        self._make = lru_cache(_CLIENTS_KEPT)(make)
        self._present = ContextVar[AsyncClient]("client")

    def act_for(self, credential: Credential | None) -> None:
        self._present.set(self._make(credential))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._present.get(), name)
