"""A whole cluster on this machine, one process for each server."""

import socket
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from tiger.client.blocking import Client
from tiger.errors import TigerError
from tiger.launcher.folder import create_folder, holding, holds_data, withdraw
from tiger.launcher.server import Server
from tiger.tables.site import load_site, site_path
from tiger.tables.toml import toml_value
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener

Backend = Literal["model", "real"]

_PROCESSES_MAX = 8
_READY_S = 60.0


class LocalCluster:
    """Creates a cluster in `folder`, or reopens the one there. Use it as a context manager."""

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
    ) -> None:
        self.site = load_site(site, overrides)
        self.folder = Path(folder).absolute()
        self.servers: list[Server] = []
        self._speed, self._backend, self._roles = speed, backend, roles
        self._listener, self._s3_port, self._ca_file = listener, s3_port, ca_file
        self._processes = processes
        self._site_arguments = [str(site_path(site).absolute())] + [
            f"--set={key}={toml_value(value)}" for key, value in (overrides or {}).items()
        ]
        self._cleanup = ExitStack()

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
        server.process.kill()
        server.reap()
        server.spawn("--port", server.url.rpartition(":")[2])
        server.wait_ready()
        self._publish()

    def _start(self) -> None:
        if not self.site.spec.storage_node_count:
            raise TigerError("the site has no disks, so it cannot run as a cluster")
        self._listener.tls()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._cleanup.enter_context(holding(self.folder))
        self._cleanup.callback(self._stop)
        (self.folder / "logs").mkdir(exist_ok=True)
        if not (self.folder / Identity.FILE).exists():
            create_folder(self.folder, Connection(self._listener.url(0)), Connection.KEPT_FILE)
        Identity.load(self.folder).at_speed(self._speed).save(self.folder)
        known = Connection.load(self.folder)
        port = self._listener.port or self._free_port(known.master_url)
        ca_file = self._ca_file or self._listener.tls_cert
        self.connection = replace(
            known,
            master_url=self._listener.url(port),
            ca_file=str(ca_file.absolute()) if ca_file else None,
        )
        self.connection.save(self.folder, Connection.KEPT_FILE)
        self._launch(port, known.s3_url)

    def _launch(self, port: int, s3_url: str | None) -> None:
        """Without a master, as for a recovery, datanodes report what exists and create nothing."""
        create = ["--create"] if "master" in self._roles else []
        if "master" in self._roles:
            # A cluster that has ever had a datanode must never start with an empty catalogue.
            fresh = [] if holds_data(self.folder) else create
            self._spawn("master", self._site_arguments, f"--port={port}", *fresh).wait_ready()
        nodes = sorted(set(self.site.volumes.node.tolist()))
        share = -(-len(nodes) // self._processes)  # neighbours, so that a process spans few racks
        for first in range(0, len(nodes), share):
            mine = nodes[first : first + share]
            arguments = [*self._site_arguments, f"--backend={self._backend}", *create]
            self._spawn("datanode", arguments + [f"--node={node}" for node in mine]).nodes = mine
        if "gateway" in self._roles:
            self._spawn("gateway", [], f"--port={self._s3_port or self._free_port(s3_url)}")
        for server in self.servers:
            if not server.url:
                server.wait_ready()
        if "master" in self._roles:
            self._wait_for_nodes(nodes)
            self._publish()

    def _spawn(self, role: str, arguments: list[str], *once: str) -> Server:
        number = sum(server.role == role for server in self.servers)
        arguments = [*arguments, "--dir", str(self.folder), *self._listener.arguments()]
        server = Server(role, arguments, self.folder / "logs" / f"{role}-{number}.log")
        server.spawn(*once)
        self.servers.append(server)
        return server

    def _free_port(self, last_url: str | None) -> int:
        """The port of the last run if it is free, so that clients' settings stay good."""
        family = socket.AF_INET6 if ":" in self._listener.host else socket.AF_INET
        for port in (int((last_url or ":0").rpartition(":")[2]), 0):
            with (
                suppress(OSError),
                socket.create_server((self._listener.host, port), family=family) as probe,
            ):
                return int(probe.getsockname()[1])
        raise TigerError(f"cannot listen on {self._listener.host}")

    def _wait_for_nodes(self, nodes: list[int]) -> None:
        deadline_s = time.monotonic() + _READY_S
        server_key = Identity.load(self.folder).server_credential()
        with Client(replace(self.connection, **server_key._asdict())) as client:
            while not all((status := client.status())["nodes"][n]["online"] for n in nodes):
                if status["halted"] or time.monotonic() > deadline_s:
                    raise TigerError(
                        status["halted"] or f"datanodes are silent; see {self.folder}/logs"
                    )
                time.sleep(0.05)

    def _publish(self) -> None:
        processes = [
            {
                "role": s.role,
                "pid": s.process.pid,
                "metrics_url": f"{s.url}/metrics",
                "nodes": s.nodes,
            }
            for s in self.servers
        ]
        s3_url = next((server.url for server in self.servers if server.role == "gateway"), None)
        self.connection = replace(self.connection, s3_url=s3_url, processes=processes)
        for name in (Connection.KEPT_FILE, Connection.FILE):
            self.connection.save(self.folder, name)

    def _stop(self) -> None:
        withdraw(self.folder)
        for server in self.servers:
            server.process.terminate()
        for server in self.servers:
            server.reap()
        self.servers.clear()
