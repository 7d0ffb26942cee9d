"""`tiger datanode`."""

import asyncio
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from datanode.format.local import LocalFilesystem
from datanode.service import metrics
from datanode.service.folder import state_folder
from datanode.service.node import Backend
from datanode.service.server import Datanode
from tiger.cli import serving
from tiger.cli.options import SetOption, SiteArgument, node_number, overrides
from tiger.durable import exclusive
from tiger.errors import InputError
from tiger.site.model import Site
from tiger.tables.site import load_site
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, announce, listening, run_until_stopped
from tiger.wire.messages import place_of
from tiger.wire.transport import HttpTransport
from tiger.wire.web import application

_THREADS_MAX = 1024
"""They start only as they are needed. Disks that hang must not use them all."""


def datanode(
    site: SiteArgument,
    folder: serving.DirOption,
    node: Annotated[list[str], typer.Option(metavar="NODE...", help="Numbers or host names.")],
    backend: Annotated[
        Backend, typer.Option(help="`model` adds the disk model's delays.")
    ] = "real",
    create: Annotated[
        bool, typer.Option("--create", help="Initialise blank volumes that are new to the node.")
    ] = False,
    replaced: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE:VOLUME", help="Accept a blank disk there. Give it only once."),
    ] = None,
    host: serving.HostOption = "127.0.0.1",
    port: serving.PortOption = 0,
    advertise: serving.AdvertiseOption = None,
    tls_cert: serving.TlsCertOption = None,
    tls_key: serving.TlsKeyOption = None,
    no_tls: serving.NoTlsFlag = False,
    settings: SetOption = None,
) -> None:
    """Run a storage server. Volume I of node N is the folder DIR/nodes/N/volumes/I.

    Example: tiger datanode site.toml --dir /srv/tiger --node 0 --create
    """
    loaded = load_site(site, overrides(settings))
    nodes = sorted({node_number(text, loaded.spec.hosts) for text in node})
    places = [_place(text, loaded, nodes) for text in replaced or []]
    listener = Listener(host, port, advertise, tls_cert, tls_key, no_tls)
    listener.tls()
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
    run_until_stopped(_serve(loaded, folder, nodes, backend, create, places, listener))


def _place(text: str, site: Site, nodes: list[int]) -> int:
    if match := re.fullmatch(r"(.+):(\d+)", text):
        node, volume = node_number(match[1], site.spec.hosts), int(match[2])
        if node in nodes and volume < (site.volumes.node == node).sum():
            return place_of(node, volume)
    raise InputError(f"--replaced {text}: expected NODE:VOLUME, of a node that this server runs")


async def _serve(
    site: Site,
    folder: Path,
    nodes: list[int],
    backend: Backend,
    create: bool,
    replaced: list[int],
    listener: Listener,
) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS_MAX))
    identity, connection = Identity.load(folder), Connection.find(folder)
    filesystem = LocalFilesystem()
    async with AsyncExitStack() as stack:
        transport = HttpTransport(identity.server_credential(), connection.ca_file)
        stack.push_async_callback(transport.close)
        clock, urls = identity.clock(), connection.master_urls
        server = Datanode(
            site, identity, nodes, clock, transport, filesystem, folder, urls, backend
        )
        for node in nodes:
            filesystem.make_folder(state_folder(folder, node))
            stack.enter_context(exclusive(state_folder(folder, node)))
        await server.open(create, replaced)
        stack.push_async_callback(server.close)
        app = application(server.service, metrics.registry(server))
        url = await stack.enter_async_context(listening(app, listener))
        announce(url)
        await server.run(url)
