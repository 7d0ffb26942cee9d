"""Processes that can die at any step, on one virtual loop, joined by a network that misbehaves."""

import asyncio
import contextvars
import logging
from contextlib import aclosing, asynccontextmanager, suppress

from tests.datanode.virtual import VirtualLoop
from tiger.errors import TigerError, UnavailableError
from tiger.wire.codec import pack, unpack
from tiger.wire.methods import unpack_reply
from tiger.wire.service import Download
from tiger.wire.transport import TIMEOUT_S

RUNNING = contextvars.ContextVar("process", default=None)
_ODDS = dict.fromkeys(["delete", "compose", "drop"], 20)
"""The messages that could do most harm are repeated more often."""


class Process:
    """It owns every task that its tasks start. Once it is dead, none of them has any effect."""

    def __init__(self, url, on_death=lambda: None):
        self.url, self._on_death = url, on_death
        self.service, self.dead, self.tasks = None, False, {}
        self.fuse = None
        """How many more steps it takes before it dies."""
        self.after_thread = lambda: None
        self.parked = None
        """While it is frozen, what it would have run."""

    def start(self, work):
        context = contextvars.copy_context()
        context.run(RUNNING.set, self)
        return context.run(asyncio.create_task, work)

    def step(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                self.kill()

    def freeze(self):
        self.parked = self.parked or []

    def thaw(self):
        parked, self.parked = self.parked or [], None
        for callback, arguments, context in parked:
            asyncio.get_running_loop().call_soon(callback, *arguments, context=context)

    def kill(self):
        if not self.dead:
            self.dead, self.service = True, None
            self._on_death()
            self.thaw()
            for task in list(self.tasks):
                task.cancel()


class Loop(VirtualLoop):
    """A thread's work takes a random time, and its process may die just before or after it."""

    def __init__(self, rng):
        super().__init__()
        self._rng = rng

    def create_task(self, work, **options):
        task = super().create_task(work, **options)
        if process := RUNNING.get():
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
            if process.dead:
                task.cancel()
        return task

    def call_soon(self, callback, *arguments, context=None):
        process = context and context.get(RUNNING)
        if process and process.parked is not None:
            return process.parked.append((callback, arguments, context))
        return super().call_soon(callback, *arguments, context=context)

    def run_in_executor(self, executor, call, *arguments):
        done, process = self.create_future(), RUNNING.get()

        def run():
            process.step()
            if process.dead or done.cancelled():
                return done.cancel()
            try:
                settle, outcome = done.set_result, call(*arguments)
            except Exception as error:
                settle, outcome = done.set_exception, error
            process.after_thread()
            process.step()
            return done.cancel() if process.dead else settle(outcome)

        self.call_later(self._rng.expovariate(500), run)
        return done


class Alarms(logging.Handler):
    """Keeps what live processes log, and their tracebacks, each of which is a bug."""

    def __init__(self):
        super().__init__()
        self.messages, self.bugs = [], []

    def emit(self, record):
        process = RUNNING.get()
        if process and not process.dead:
            self.messages.append(record.getMessage())
            if record.exc_info:
                self.bugs.append(record.exc_info[1])


class Network:
    def __init__(self, rng, note, bugs):
        self.rng, self.note, self.bugs = rng, note, bugs
        self.processes = {}
        self.trouble = 0.0
        """The chance of each of: a request lost, delayed or repeated, and its reply lost."""
        self.quiet_s = 0.0
        """When the last late request arrives."""
        self.cut = set()
        """Pairs of sender and receiver between which nothing passes."""
        self.watch = lambda moment, url, method, message: None
        """Runs at a request's "arrival", and at its "answer"."""

    def late_s(self):
        at_s = asyncio.get_running_loop().time() + self.rng.uniform(0, 10)
        self.quiet_s = max(self.quiet_s, at_s)
        return at_s

    def mishap(self, kind, odds=1):
        return self.rng.random() < odds * self.trouble and not self.note(kind)


class Port:
    """One process's transport. As over HTTP, a request goes on when its sender gives up."""

    def __init__(self, network, process, credential):
        self._network, self._process, self._credential = network, process, credential

    async def call(self, url, method, message, *, body=None, timeout_s=TIMEOUT_S):
        stream = asyncio.StreamReader()
        feeding = body and asyncio.create_task(_feed(body, stream))
        try:
            reply = await self._exchange(url, method, message, feeding and stream, timeout_s)
            return unpack_reply(method, reply)
        finally:
            if feeding:
                feeding.cancel()
                stream.feed_eof()

    @asynccontextmanager
    async def download(self, url, method, message, *, timeout_s=TIMEOUT_S):
        stream = await self._exchange(url, method, message, None, timeout_s)
        try:
            yield stream
        except EOFError:
            raise UnavailableError(f"{url} stopped answering") from None

    async def close(self):
        pass

    async def _exchange(self, url, method, message, body, timeout_s):
        network, loop = self._network, asyncio.get_running_loop()
        self._process.step()
        reply, me = loop.create_future(), self._process.url
        request = url, method, pack(message), body
        if self._process.dead:
            raise asyncio.CancelledError
        if (me, url) in network.cut or network.mishap("lost requests"):
            self._reset(reply, url, timeout_s)
        elif network.mishap("delayed requests"):
            self._reset(reply, url, timeout_s)
            loop.call_at(network.late_s(), self._arrive, reply, *request)
        else:
            loop.call_later(network.rng.expovariate(200), self._arrive, reply, *request)
            if body is None and network.mishap("repeated requests", _ODDS.get(method, 1)):
                loop.call_at(network.late_s(), self._arrive, loop.create_future(), *request)
        if isinstance(outcome := await reply, TigerError):
            raise outcome
        return outcome

    def _reset(self, reply, url, timeout_s=TIMEOUT_S):
        after_s = min(self._network.rng.uniform(0, 2), timeout_s)
        reply.get_loop().call_later(after_s, _hang_up, reply, url)

    def _arrive(self, reply, url, method, packed, body):
        server = self._network.processes.get(url)
        if server and server.service:
            self._network.watch("arrival", url, method, packed)
            server.step()
        if not (server and server.service):
            return _hang_up(reply, url)
        serving = server.start(self._serve(server, reply, method, packed, body))
        return serving.add_done_callback(lambda _: server.dead and _hang_up(reply, url))

    async def _serve(self, server, reply, method, packed, body):
        service, network = server.service, self._network
        try:
            with service.admit(self._credential, method):
                outcome = await service.handle(method, packed, body)
        except TigerError as error:
            outcome = unpack(pack(error))
        except EOFError:
            outcome = UnavailableError("the request was cut short")
        except Exception as error:
            network.bugs.extend([error] * (not server.dead))
            outcome = UnavailableError("the server failed")
        network.watch("answer", server.url, method, packed)
        server.step()
        if server.dead:
            return
        stream = asyncio.StreamReader() if isinstance(outcome, Download) else None
        if (server.url, self._process.url) in network.cut or network.mishap("lost replies"):
            self._reset(reply, server.url)
        elif not reply.done():
            reply.set_result(
                stream or (outcome if isinstance(outcome, TigerError) else pack(outcome))
            )
        if stream:
            with suppress(TigerError, OSError):
                await _feed(outcome.pieces, stream)


def _hang_up(reply, url):
    if not reply.done():
        reply.set_result(UnavailableError(f"{url} did not answer"))


async def _feed(pieces, stream):
    try:
        async with aclosing(pieces):
            async for piece in pieces:
                stream.feed_data(piece)
    finally:
        stream.feed_eof()
