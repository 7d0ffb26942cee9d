"""Samples the master's status into the history, and serves the page to those who sign in."""

import asyncio
import base64
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from master.service.dashboard import view
from master.service.dashboard.history import EVENTS_KEPT, Event, History
from master.service.dashboard.snapshot import Snapshot, period_s
from master.service.ledger import Ledger
from monitor.charts import HtmlPage
from tiger.cli.output import printable
from tiger.errors import TigerError, unknown
from tiger.site.model import Site
from tiger.topology.places import index_of, node_of
from tiger.wire.limits import HIDDEN
from tiger.wire.versions import split

T = TypeVar("T")
_Logged = tuple[str, str, Sequence[int], str, int | None]

_PATHS = "/", "/dashboard/body"
_TEXT_CHARS_MAX = 1_024
_NO_ACTIONS = dict.fromkeys(("placed", *view.COPY_ACTIONS), 0)
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="TIGER", charset="UTF-8"'}
_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}


class EventLog:
    """The newest placements and moves, until the dashboard's next sample."""

    def __init__(self) -> None:
        self._logs = {log: deque[_Logged](maxlen=EVENTS_KEPT) for log in ("placements", "moves")}
        self._counts = defaultdict[str, int](int)

    def add(
        self, action: str, name: str, places: Sequence[int], reason: str, source: int | None = None
    ) -> None:
        """Note that a file was `placed`, or that a copy was `moved`, `repaired` and so on."""
        if name[0] == HIDDEN and (name := split(name)[0]).startswith(HIDDEN):
            # The first part of an upload stands for its file.
            name, part = name.split(HIDDEN)[1], name.rpartition(HIDDEN)[2]
            if not name or (action == "placed" and part.lstrip("0") != "1"):
                return
        log = "placements" if action == "placed" else "moves"
        self._logs[log].append((action, name, places, reason, source))
        self._counts[action] += 1

    def take(self) -> tuple[dict[str, int], dict[str, list[_Logged]]]:
        counts, self._counts = self._counts, defaultdict(int)
        return counts, {log: [q.popleft() for _ in list(q)] for log, q in self._logs.items()}


class Dashboard:
    def __init__(
        self,
        folder: Path,
        watch: Callable[[], tuple[Site, Mapping[str, Any], Ledger]],
        events: EventLog,
        authorise: Callable[[str, str], bool],
    ) -> None:
        self.routes = list(map(web.get, _PATHS, (self._whole, self._body)))
        self._watch, self._events, self._authorise = watch, events, authorise
        self._history = History(folder / "dashboard.sqlite")
        # One thread owns the history, and keeps its work off the master's event loop.
        self._thread = ThreadPoolExecutor(1, "dashboard")
        self._now: Snapshot | None = None
        self._pages: dict[str, HtmlPage] = {}

    async def run(self, speed: float = 1.0) -> None:
        """Sample until cancelled, and once more, so that the last events are kept."""
        try:
            while True:
                try:
                    await self.sample()
                except Exception:
                    self._now = None  # an old picture must not pass for the present
                    logging.getLogger(__name__).exception("the dashboard missed a sample")
                await asyncio.sleep(period_s(speed) / speed)
        finally:
            with suppress(TigerError):
                await self.sample()
            await self.close()

    async def close(self) -> None:
        await self._in_thread(self._history.close)
        self._thread.shutdown()

    async def sample(self) -> Snapshot:
        now = Snapshot(*self._watch())
        counts, entries = self._events.take()
        self._now = now

        def record() -> None:
            events = {
                log: [_event(now, entry) for entry in batch] for log, batch in entries.items()
            }
            readings = {} if now.status["starting"] else now.readings() | _NO_ACTIONS
            self._history.record(now.time_s, readings | counts, events)
            self._pages.clear()

        await self._in_thread(record)
        return now

    async def _whole(self, request: web.Request) -> web.Response:
        script = files(__package__).joinpath("live.js")
        return await self._reply(request, lambda page: page.html(script.read_bytes()))

    async def _body(self, request: web.Request) -> web.Response:
        return await self._reply(request, lambda page: page.body().encode())

    async def _reply(
        self, request: web.Request, render: Callable[[HtmlPage], bytes]
    ) -> web.Response:
        if not self._signed_in(request):
            raise web.HTTPUnauthorized(
                text="Give an access key and its secret.", headers=_CHALLENGE
            )
        span = request.query.get("span", "")
        if span and span not in view.SPANS:
            raise web.HTTPBadRequest(text=unknown("span", span, view.SPANS))
        now = self._now or await self.sample()

        def html() -> bytes:
            if span not in self._pages:
                self._pages[span] = view.page(now, self._history, span)
            return render(self._pages[span])

        body = await self._in_thread(html)
        reply = web.Response(body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)
        reply.enable_compression()
        return reply

    def _signed_in(self, request: web.Request) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        try:
            key, _, secret = base64.b64decode(token).decode().partition(":")
        except ValueError:
            return False
        return scheme.lower() == "basic" and self._authorise(key, secret)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def standby_routes(other_urls: Callable[[], list[str]]) -> list[web.RouteDef]:
    """An open page then says why it is out of date, and a new one loads when this master leads."""

    async def refuse(_: web.Request) -> web.Response:
        others = " or ".join(other_urls())
        text = "This master is a standby, and the dashboard is on the one that leads."
        text += f" Try {others}" * bool(others)
        return web.Response(status=503, text=text, headers=_HEADERS | {"Refresh": "5"})

    return [web.get(path, refuse) for path in _PATHS]


def _event(now: Snapshot, entry: _Logged) -> Event:
    def named(places: Sequence[int]) -> str:
        nodes = now.site.topology.by_id
        return ", ".join(f"{nodes[node_of(place)].host}/{index_of(place)}" for place in places)

    action, name, places, reason, source = entry
    name, reason = (printable(text[:_TEXT_CHARS_MAX]) for text in (name, reason))
    return Event(
        now.time_s, action, name, named([] if source is None else [source]), named(places), reason
    )
