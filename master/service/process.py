"""A master as a process: it stands by until it leads, and stands by again if it is deposed."""

import asyncio
import logging
import random
import shutil
from contextlib import AbstractAsyncContextManager, closing
from dataclasses import replace
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge

from master.catalogue import engine
from master.catalogue.reserve import Reserve
from master.catalogue.store import Catalogue, StandbyError
from master.membership.roster import open_site
from master.service.dashboard import Dashboard, EventLog, standby_routes
from master.service.metrics import MasterCollector
from master.service.record import recording
from master.service.server import Master
from master.worker import ProcessWorker
from monitor.sensors.poller import InletPoller
from tiger.errors import DeniedError, UnavailableError
from tiger.site.model import Site
from tiger.wire.auth import Credential, Role
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, announce, listening
from tiger.wire.service import Service
from tiger.wire.transport import HttpTransport
from tiger.wire.watching import WatchedTransport
from tiger.wire.web import application

log = logging.getLogger(__name__)
logging.getLogger("alembic").setLevel(logging.WARNING)

_STANDBY_S = 0.5


def master_folder(folder: Path) -> Path:
    (folder / "master").mkdir(mode=0o700, exist_ok=True)
    return folder / "master"


def catalogue_address(folder: Path, given: str | None) -> str:
    return given or str(master_folder(folder).absolute() / "catalogue.db")


class MasterProcess:
    def __init__(self, site: Site, site_folder: Path, folder: Path, listener: Listener) -> None:
        self._site, self._site_folder, self._listener = site, site_folder, listener
        self._identity, self._connection = Identity.load(folder), Connection.find(folder)
        self._folder, self._gate = master_folder(folder), self._identity.gate()
        self._rng, self._announced = random.Random(), False

    async def run(self, address: str, create: bool) -> None:
        self._listener.tls()
        try:
            catalogue = self._open(address, create)
        except StandbyError:
            catalogue = await self._stand_by(address)
        while True:
            try:
                with closing(catalogue):
                    await self._lead(catalogue)
            except UnavailableError as error:
                log.error("no longer leading: %s", error)
            catalogue = await self._stand_by(address)

    def _open(self, address: str, create: bool) -> Catalogue:
        now_s = self._identity.clock().wall_s()
        reserve = None if engine.is_postgres(address) else Reserve(Path(address))
        return Catalogue(address, self._identity.cluster_id, now_s, self._rng, create, reserve)

    async def _stand_by(self, address: str) -> Catalogue:
        """Another master leads, or the database has failed. Wait until this one can write."""
        service = Service(self._gate, refusal="this master is a standby")
        app, known = application(service, _registry(leading=False)), self._connection
        masters = [known.master_url, *known.standby_urls]
        app.add_routes(standby_routes(lambda: [one for one in masters if one != url]))
        async with self._following(), listening(app, self._listener) as url:
            self._ready(url)
            while True:
                await asyncio.sleep(_STANDBY_S)
                try:
                    return self._open(address, create=False)
                except UnavailableError as error:
                    service.refusal = str(error)

    async def _lead(self, catalogue: Catalogue) -> None:
        for scratch in self._folder.glob("snapshot-*"):
            shutil.rmtree(scratch, ignore_errors=True)
        site, events = await open_site(catalogue, self._site), EventLog()
        http = HttpTransport(self._gate.issue(Role.SERVER), self._connection.ca_file)
        transport = WatchedTransport(http)
        try:
            master = Master(
                site,
                catalogue,
                gate=self._gate,
                clock=self._identity.clock(),
                transport=transport,
                make_worker=ProcessWorker,
                make_poller=lambda now: InletPoller(now, self._site_folder),
                folder=self._folder,
                rng=self._rng,
                record=events.add,
            )
            if "keys" not in catalogue.settings and self._connection.access_key:
                await master.access.remember_key(
                    self._connection.access_key, "made with the cluster"
                )
            app = self._application(master, events)
            with recording(master, self._folder, site.spec.store.access_log_bytes):
                async with self._following(http), listening(app, self._listener) as url:
                    shown = engine.shown(catalogue.address)
                    log.info("leading at %s, with the catalogue %s", url, shown)
                    self._ready(url)
                    await master.run()
        finally:
            await transport.close()

    def _following(self, http: HttpTransport | None = None) -> AbstractAsyncContextManager[None]:
        return self._identity.following(self._folder.parent, self._gate, http)

    def _application(self, master: Master, events: EventLog) -> web.Application:
        registry = _registry(leading=True)
        registry.register(MasterCollector(master.describe))
        app = application(master.service, registry)
        board = Dashboard(self._folder, master.watch, events, self._may_watch)
        app.add_routes(board.routes)
        master.background.spawn(board.run(self._identity.speed))
        return app

    def _may_watch(self, access_key: str, secret_key: str) -> bool:
        try:
            return not self._gate.check(Credential(access_key, secret_key), Role.READ).scope
        except DeniedError:
            return False

    def _ready(self, url: str) -> None:
        self._listener = replace(self._listener, port=int(url.rpartition(":")[2]))
        if not self._announced:
            self._announced = True
            announce(url)


def _registry(leading: bool) -> CollectorRegistry:
    registry = CollectorRegistry()
    Gauge("tiger_master_leading", "Whether this master leads.", registry=registry).set(leading)
    return registry
