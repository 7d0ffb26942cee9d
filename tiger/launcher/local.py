"""A whole cluster on this machine, one process for each server."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

from tiger.client.asynchronous import PATIENCE_S
from tiger.client.blocking import Client
from tiger.errors import TigerError, UnavailableError
from tiger.launcher.folder import create_folder, holding, holds_data, nodes_with_data, withdraw
from tiger.launcher.server import Server, free_port
from tiger.tables.site import load_site, site_path
from tiger.tables.toml import toml_value
from tiger.topology.model import Topology
from tiger.topology.records import topology_from_record
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener

Backend = Literal["model", "real"]

_PROCESSES_MAX = 8
_READY_S = 60.0
_FOLLOW_S = 0.5
_STOP_S = 20.0
_STOP_WAKING_S = 900.0
"""A datanode that controls its disks wakes them as it stops, a few at a time."""


class LocalCluster:
    """Creates a cluster in `folder`, or reopens the one there. Use it as a context manager.

    It runs a datanode for each node that the master lists, as nodes are added and retired.
    `say` hears what an operator should know.
    """

    def __init__(
        self,
        site: str | Path,
        folder: str | Path,
        *,
        speed: float = 1.0,
        backend: Backend = "model",
        overrides: Mapping[str, Any] | None = None,
        processes: int = _PROCESSES_MAX,
        roles: Collection[str] = ("master", "datanode", "gateway"),
        listener: Listener = Listener(),  # noqa: B008 (frozen)
        s3_port: int = 0,
        ca_file: Path | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.folder, self.say = Path(folder).absolute(), say
        self.site = load_site(site, overrides, whole=not holds_data(self.folder))
        self.servers: list[Server] = []
        self.alerts: list[str] = []
        """Those of the status when it became ready."""
        self._speed, self._backend, self._roles = speed, backend, roles
        self._listener, self._s3_port, self._ca_file = listener, s3_port, ca_file
        self._processes = processes
        self._site_arguments = [str(site_path(site).absolute())] + [
            f"--set={key}={toml_value(value)}" for key, value in (overrides or {}).items()
        ]
        self._cleanup, self._ready = ExitStack(), False
        self._changing = threading.RLock()
        """Held while servers are started or stopped, which the following thread also does."""

    def __enter__(self) -> Self:
        with self._cleanup:
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def client(self) -> Client:
        return Client(self.folder)

    def restart(self, server: Server) -> None:
        """Kill a server, if it still runs, and start it again at the same address."""
        with self._changing:
            if server not in self.servers:  # the cluster has stopped, or its nodes have retired
                return
            server.reap(0)
            server.spawn("--port", server.url.rpartition(":")[2] or "0")
            server.wait_ready()
            self._publish()

    def stopped_servers(self) -> list[Server]:
        with self._changing:
            return [server for server in self.servers if server.process.poll() is not None]

    def _start(self) -> None:
        if not self.site.spec.storage_node_count:
            raise TigerError("the site has no disks, so it cannot run as a cluster")
        self._listener.tls()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._cleanup.enter_context(holding(self.folder))
        stopping = threading.Event()
        self._cleanup.callback(self._stop, stopping)
        (self.folder / "logs").mkdir(exist_ok=True)
        self._prepare_folder()
        if "master" in self._roles:
            self._launch()
            threading.Thread(target=self._follow, args=[stopping], daemon=True).start()
        else:
            # As for a recovery: they report what exists, and create nothing.
            for server in self._start_datanodes(nodes_with_data(self.folder), create=False):
                server.wait_ready()

    def _prepare_folder(self) -> None:
        if not (self.folder / Identity.FILE).exists():
            create_folder(self.folder, Connection(self._listener.url(0)), Connection.KEPT_FILE)
        Identity.load(self.folder).at_speed(self._speed).save(self.folder)
        known = Connection.load(self.folder)
        self._port = self._listener.port or free_port(self._listener.host, known.master_url)
        ca_file = self._ca_file or self._listener.tls_cert
        self.connection = replace(
            known,
            master_url=self._listener.url(self._port),
            ca_file=str(ca_file.absolute()) if ca_file else None,
        )
        self.connection.save(self.folder, Connection.KEPT_FILE)

    def _launch(self) -> None:
        # A cluster that has ever had a datanode must never start with an empty catalogue.
        fresh = [] if holds_data(self.folder) else ["--create"]
        self._spawn("master", self._site_arguments, f"--port={self._port}", *fresh).wait_ready()
        with self._own_client(patience_s=PATIENCE_S) as client:
            topology = topology_from_record(client.call("topology"))
            nodes = self._own_nodes(topology)
            self._start_datanodes(nodes, create=self._creates_volumes())
            if "gateway" in self._roles:
                port = self._s3_port or free_port(self._listener.host, self.connection.s3_url)
                self._spawn("gateway", [], f"--port={port}")
            for server in self.servers[1:]:
                server.wait_ready()
            self._wait_for_nodes(client, nodes)
            self._finish_starting(client)
            self.alerts = client.status()["alerts"]
        self._ready = True
        self._publish()

    def _own_nodes(self, topology: Topology) -> list[int]:
        return [node.id for node in topology.live_nodes if node.volumes]

    def _creates_volumes(self) -> bool:
        return True

    def _finish_starting(self, client: Client) -> None:
        """What must be done once the servers run, before the cluster counts as ready."""

    def _own_client(self, patience_s: float) -> Client:
        key = Identity.load(self.folder).server_credential()
        return Client(replace(self.connection, **key._asdict()), patience_s=patience_s)

    def _start_datanodes(self, nodes: list[int], create: bool) -> list[Server]:
        arguments = [*self._site_arguments, f"--backend={self._backend}", *["--create"] * create]
        share = -(-len(nodes) // self._processes) or 1  # neighbours, so that one spans few racks
        return [
            self._spawn("datanode", arguments, nodes=nodes[first : first + share])
            for first in range(0, len(nodes), share)
        ]

    def _spawn(
        self, role: str, arguments: list[str], *once: str, nodes: Collection[int] = ()
    ) -> Server:
        logs = (self.folder / "logs" / f"{role}-{number}.log" for number in count())
        log = next(log for log in logs if all(log != other.log for other in self.servers))
        arguments = [*arguments, "--dir", str(self.folder), *self._listener.arguments()]
        server = Server(role, arguments, log, list(nodes))
        server.spawn(*once)
        self.servers.append(server)
        return server

    def _wait_for_nodes(self, client: Client, nodes: list[int]) -> None:
        deadline_s = time.monotonic() + _READY_S
        while True:
            status = client.status()
            if {node["node"] for node in status["nodes"] if node["online"]}.issuperset(nodes):
                return
            if stopped := self.stopped_servers():
                raise TigerError(stopped[0].why_stopped())
            if status["halted"] or time.monotonic() > deadline_s:
                raise TigerError(
                    status["halted"] or f"datanodes are silent; see {self.folder}/logs"
                )
            time.sleep(0.05)

    def _follow(self, stopping: threading.Event) -> None:
        epoch, secret = 0, Identity.load(self.folder).secret
        # A cancelled call is one that the interpreter's exit overtook.
        with suppress(CancelledError), ExitStack() as clients:
            client = clients.enter_context(self._own_client(_FOLLOW_S))
            while not stopping.wait(_FOLLOW_S):
                record = None
                with suppress(TigerError, OSError):  # the master is away, and is asked again
                    if secret != (rotated := Identity.load(self.folder).secret):
                        secret, client = rotated, clients.enter_context(self._own_client(_FOLLOW_S))
                    record = client.call("topology", known_epoch=epoch)
                if record:
                    topology = topology_from_record(record)
                    try:
                        self._keep_up(client, topology, stopping)
                    except UnavailableError:
                        continue
                    except (OSError, TigerError) as error:
                        self.say(str(error))
                    epoch = topology.epoch

    def _keep_up(self, client: Client, topology: Topology, stopping: threading.Event) -> None:
        live = {node.id for node in topology.live_nodes}
        with self._changing:
            if stopping.is_set():
                return
            running = {node for server in self.servers for node in server.nodes}
            new = [node for node in self._own_nodes(topology) if node not in running]
            if not new and running <= live:
                return
            for server in [server for server in self.servers if server.nodes]:
                server.nodes = [node for node in server.nodes if node in live]
                if not server.nodes:
                    self.servers.remove(server)
                    self._end([server])
            started = self._start_datanodes(new, create=True)
        for server in started:
            with suppress(TigerError):  # it is reported like any other that stops
                server.wait_ready()
        self._publish()

    def _publish(self) -> None:
        with self._changing:
            if not self._ready:
                return
            processes = [
                {
                    "role": server.role,
                    "pid": server.process.pid,
                    "metrics_url": f"{server.url}/metrics",
                    "nodes": server.nodes,
                }
                for server in self.servers
            ]
            s3_url = next((one.url for one in self.servers if one.role == "gateway"), None)
            self.connection = replace(self.connection, s3_url=s3_url, processes=processes)
            for name in (Connection.KEPT_FILE, Connection.FILE):
                self.connection.save(self.folder, name)

    def _stop(self, stopping: threading.Event) -> None:
        with self._changing:
            stopping.set()
            self._ready = False
            withdraw(self.folder)
            self._end(self.servers)
            self.servers.clear()

    def _end(self, servers: list[Server]) -> None:
        for server in servers:
            server.process.terminate()
        for server in servers:
            wakes = server.role == "datanode" and self.site.spec.power.control == "on"
            server.reap(_STOP_WAKING_S if wakes else _STOP_S)
