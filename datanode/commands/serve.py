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
from datanode.service.energy import Backend
from datanode.service.nodes import NodeName
from datanode.service.server import Datanode
from tiger.cli import serving
from tiger.cli.options import SetOption, SiteArgument, overrides
from tiger.durable import exclusive
from tiger.errors import InputError
from tiger.site.model import Site
from tiger.tables.site import load_site
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, announce, listening, run_until_stopped
from tiger.wire.transport import HttpTransport
from tiger.wire.web import application

_THREADS_MAX = 1024
"""They start only as they are needed. Disks that hang must not use them all."""


def datanode(
    site: SiteArgument,
    folder: serving.DirOption,
    node: Annotated[list[str], typer.Option(metavar="NODE...", help="Ids or host names.")],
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
    loaded = load_site(site, overrides(settings), whole=False)
    nodes, volumes = list(map(_node, node)), list(map(_volume, replaced or []))
    listener = Listener(host, port, advertise, tls_cert, tls_key, no_tls)
    listener.tls()
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
    run_until_stopped(_serve(loaded, folder, nodes, backend, create, volumes, listener))


def _node(text: str) -> NodeName:
    return int(text) if text.isdecimal() else text


def _volume(text: str) -> tuple[NodeName, int]:
    if match := re.fullmatch(r"(.+):(\d+)", text):
        return _node(match[1]), int(match[2])
    raise InputError(f"--replaced {text}: expected NODE:VOLUME")


async def _serve(
    site: Site,
    folder: Path,
    nodes: list[NodeName],
    backend: Backend,
    create: bool,
    replaced: list[tuple[NodeName, int]],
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
        await stack.enter_async_context(identity.following(folder, server.service.gate, transport))
        server.nodes.hold = lambda state: stack.enter_context(exclusive(state))
        await server.open(create, replaced)
        stack.push_async_callback(server.close)
        app = application(server.service, metrics.registry(server))
        url = await stack.enter_async_context(listening(app, listener))
        announce(url)
        await server.run(url)
