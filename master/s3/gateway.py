"""The gateway as a server: it authenticates each request, runs it, and reports its failure."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter

from master.s3.buckets import BucketCalls
from master.s3.call import Call
from master.s3.callers import CallersClient
from master.s3.errors import STATUS_OF_CODE, S3Error
from master.s3.logged import LoggedClient
from master.s3.routes import Route, Router
from master.s3.signature import Verifier
from tiger.client.asynchronous import AsyncClient
from tiger.errors import NotFoundError, TigerError
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.limits import REQUESTS_WAITING_MAX
from tiger.wire.listener import Listener, announce, listening
from tiger.wire.logs import AccessLog
from tiger.wire.transport import HttpTransport
from tiger.wire.web import Monitoring

log = logging.getLogger(__name__)

_REVOKED_PERIOD_S = 1.0
_REVOKED_STALE_S = 5.0
_WARNING_PERIOD_S = 1.0


class Gateway:
    def __init__(
        self, client_for: Callable[[Credential | None], AsyncClient], gate: Gate, domain: str
    ) -> None:
        """`client_for` gives the client of a user, or for None the gateway's own."""
        self._client, self._gate, self._domain = client_for(None), gate, f".{domain}"
        self._callers = CallersClient(client_for)
        client = cast(AsyncClient, self._callers)
        self._buckets, self._verifier = BucketCalls(client), Verifier(gate)
        self._router = Router(client, self._buckets)
        registry = CollectorRegistry()
        self._monitoring = Monitoring(registry, self._router.names)
        self._errors = Counter(
            "tiger_s3_errors", "S3 requests that failed.", ["code"], registry=registry
        )
        for code in STATUS_OF_CODE:
            self._errors.labels(code)
        self._active, self._revoked_s = 0, -float("inf")
        self._quiet_until_s: dict[str, float] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """`/health` and `/metrics` are buckets like any other to a request that is signed."""
        call = Call(request)
        if request.raw_path in Monitoring.PATHS and "authorization" not in call.headers:
            return await self._monitoring.page(request)
        self._active += 1
        try:
            response = await self._run(call)
        except TigerError as error:
            response = self._refuse(call, S3Error.of(error))
        except ConnectionError:
            response = self._refuse(call, S3Error("IncompleteBody", "the client has gone"))
        except Exception:
            log.exception("request %s failed", call.id)
            response = self._refuse(call, S3Error("InternalError", "see the gateway's log"))
        finally:
            self._active -= 1
        if not request.content.is_eof():  # a client that waited for 100 Continue sends no body
            response.force_close()
        return response

    async def follow_revocations(self) -> None:
        while True:
            with suppress(TigerError):
                await self._learn_revoked()
            await asyncio.sleep(_REVOKED_PERIOD_S)

    async def _run(self, call: Call) -> web.StreamResponse:
        began_s = time.monotonic()
        route = await self._admit(call, began_s)
        try:
            return await route.handler(call)
        except NotFoundError:
            await self._buckets.require(call.bucket)
            raise
        finally:
            self._monitoring.latency(route.name).observe(time.monotonic() - began_s)

    async def _admit(self, call: Call, now_s: float) -> Route:
        if self._active > REQUESTS_WAITING_MAX:
            raise S3Error("SlowDown", f"the gateway already has {self._active} requests")
        if call.method not in ("GET", "PUT", "HEAD", "POST", "DELETE"):
            raise S3Error("BadRequest", f"S3 has no {call.method} here")
        call.parse(self._domain)
        if call.method == "POST":
            self._active -= 1  # a form is not yet signed, so it must not keep others out
            try:
                await call.open_form()
            finally:
                self._active += 1
        call.signer = self._verifier.verify(call)
        if now_s - self._revoked_s > _REVOKED_STALE_S:  # as at the start, before the first poll
            await self._learn_revoked()
            self._verifier.role(call.signer.access_key)
        if call.signer.role < Role.WRITE and not call.only_reads:
            raise S3Error("AccessDenied", "this needs the write role, not read")
        scope = self._gate.caller(call.signer.access_key).scope
        if scope and call.bucket and not scope.meets(f"{call.bucket}/"):
            raise S3Error("AccessDenied", f"this key does not reach the bucket {call.bucket!r}")
        self._callers.act_for(self._gate.credential(call.signer.access_key))
        return self._router.find(call)

    async def _learn_revoked(self) -> None:
        self._gate.revoked.update(await self._client.call("revoked"))
        self._revoked_s = time.monotonic()

    def _refuse(self, call: Call, error: S3Error) -> web.StreamResponse:
        self._errors.labels(error.code).inc()
        if error.status in (500, 503) and time.monotonic() > self._quiet_until_s.get(error.code, 0):
            self._quiet_until_s[error.code] = time.monotonic() + _WARNING_PERIOD_S
            log.warning("request %s got %s: %s", call.id, error.code, error)
        if call.response is None:
            return call.refusal(error)
        # The status has gone, so a short body is the only way left to say that this failed.
        if call.request.transport:
            call.request.transport.abort()
        return call.response


async def serve(folder: Path, listener: Listener, access_log: AccessLog | None = None) -> None:
    identity = Identity.load(folder)
    connection = replace(Connection.find(folder), **identity.server_credential()._asdict())
    # The gateway bounds its own requests, and slow ones must not make others wait to connect.
    transport = HttpTransport(connection.credential, connection.ca_file, REQUESTS_WAITING_MAX)
    gate = identity.gate()

    def client_for(key: Credential | None) -> AsyncClient:
        if key is None:
            return own
        if access_log:
            return LoggedClient(connection, transport.acting_for(key), access_log, key.access_key)
        return AsyncClient(connection, transport=transport.acting_for(key))

    async with (
        AsyncClient(connection, transport=transport) as own,
        identity.following(folder, gate, transport),
    ):
        gateway = Gateway(client_for, gate, urlsplit(listener.url(0)).hostname or "")
        async with listening(gateway.handle, listener) as url:
            log.info("serving S3 at %s", url)
            announce(url)
            await gateway.follow_revocations()
