"""Where a server listens, and how its process starts and stops."""

import asyncio
import json
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tiger.errors import InputError, TigerError
from tiger.wire.blocks import FRAME_BYTES
from tiger.wire.connections import STALL_S, Acceptor, Handler, listen
from tiger.wire.hosts import is_loopback
from tiger.wire.memory import settle_server

SUPERVISED = "TIGER_SUPERVISED"
"""Set for a server that must stop when its standard input closes, so that it leaves no orphan."""

_HTTP: dict[str, Any] = {
    "access_log": None,
    "read_bufsize": 4 * FRAME_BYTES,
    "auto_decompress": False,
    "keepalive_timeout": STALL_S,
}


@dataclass(frozen=True)
class Listener:
    host: str = "127.0.0.1"
    port: int = 0
    advertise: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    no_tls: bool = False

    def tls(self) -> ssl.SSLContext | None:
        if self.tls_cert is None:
            if not self.no_tls and not is_loopback(self.host):
                raise InputError(f"listening on {self.host} needs --tls-cert, or else --no-tls")
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            raise InputError(
                f"{self.tls_cert}: not a PEM certificate with its key: {error}"
            ) from None
        return context

    def arguments(self) -> list[str]:
        """The same settings, but for the port, as a server's command line."""
        given: dict[str, object] = {"host": self.host, "advertise": self.advertise}
        given |= {"tls-cert": self.tls_cert and str(self.tls_cert.absolute())}
        given |= {"tls-key": self.tls_key and str(self.tls_key.absolute())}
        options = [f"--{name}={value}" for name, value in given.items() if value]
        return options + ["--no-tls"] * self.no_tls

    def url(self, port: int) -> str:
        host = self.advertise or (socket.getfqdn() if self.host in ("0.0.0.0", "::") else self.host)
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{port}"


@asynccontextmanager
async def listening(app: web.Application | Handler, listener: Listener) -> AsyncIterator[str]:
    """Serve an application, or one handler of every request, and give its URL.

    The handler is cancelled when its client goes, so that nothing is then committed in its name.
    """
    tls = listener.tls()
    runner: web.AppRunner | web.ServerRunner
    if isinstance(app, web.Application):
        runner = web.AppRunner(app, shutdown_timeout=1, **_HTTP)
    else:
        server = web.Server(app, handler_cancellation=True, **_HTTP)
        runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        acceptor, sockets = Acceptor(runner.server, tls), await _bind(listener, stack)
        for bound in sockets:
            accepting = asyncio.create_task(acceptor.run(bound))
            stack.push_async_callback(asyncio.wait, [accepting])
            stack.callback(accepting.cancel)
        yield listener.url(sockets[0].getsockname()[1])


async def _bind(listener: Listener, stack: AsyncExitStack) -> list[socket.socket]:
    """A listening socket for each of the host's addresses."""
    try:
        async with await asyncio.get_running_loop().create_server(
            asyncio.Protocol, listener.host, listener.port, start_serving=False
        ) as server:
            sockets = [stack.enter_context(bound.dup()) for bound in server.sockets]
        for bound in sockets:
            listen(bound)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise TigerError(f"cannot listen on {listener.host}:{listener.port}: {cause}") from None
    return sockets


def announce(url: str) -> None:
    """Tell whoever started this server that it is ready."""
    settle_server()
    print(json.dumps({"url": url}), flush=True)


def stop_signals() -> list[signal.Signals]:
    """A server that was started with nohup outlives its terminal."""
    hangs_up = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * hangs_up]


def run_until_stopped(
    server: Coroutine[Any, Any, None], run: Callable[[Any], None] = asyncio.run
) -> None:
    """Run a server until it ends. A signal cancels it, so its `finally` blocks tidy up.

    `uvloop.run` makes each request cheaper, but lacks the `sendfile` that a datanode needs.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # aiohttp quotes the offending line of a malformed request, which may hold a secret.
    logging.getLogger("aiohttp.server").addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
    )

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(server)

        def stop() -> None:
            if not task.cancelling():
                task.cancel()

        def orphaned() -> None:
            loop.remove_reader(sys.stdin)
            stop()

        for number in stop_signals():
            loop.add_signal_handler(number, stop)
        if os.environ.pop(SUPERVISED, None):
            loop.add_reader(sys.stdin, orphaned)
        with suppress(asyncio.CancelledError):
            await task

    run(main())
