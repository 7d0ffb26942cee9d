"""`tiger recover`."""

import asyncio
import random
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from prometheus_client import CollectorRegistry

from master.commands.serve import CatalogueOption, MasterPortOption, master_port
from master.durability.recovery.rebuild import Recovery
from master.service.process import catalogue_address, master_folder
from tiger.cli import serving
from tiger.cli.options import JsonFlag, OptionalSite, SetOption, duration_option, overrides
from tiger.cli.output import print_result, progress
from tiger.errors import ConflictError, InputError
from tiger.launcher.folder import MACHINE_FILE
from tiger.launcher.local import LocalCluster
from tiger.tables.site import load_site
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, listening
from tiger.wire.transport import HttpTransport
from tiger.wire.watching import WatchedTransport
from tiger.wire.web import application


def recover(
    folder: serving.DirOption,
    given_site: OptionalSite = None,
    backup: Annotated[
        Path | None, typer.Option("--from", help="A backup to take keys, quotas and settings from.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Go on without absent volumes.")] = False,
    wait_s: Annotated[float, duration_option("--wait", help="How long to wait for them.")] = 30.0,
    catalogue: CatalogueOption = None,
    host: serving.HostOption = "127.0.0.1",
    port: MasterPortOption = None,
    tls_cert: serving.TlsCertOption = None,
    tls_key: serving.TlsKeyOption = None,
    no_tls: serving.NoTlsFlag = False,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Rebuild the catalogue from its snapshot and the volumes. The old one is kept.

    Run it in the master's place, with the datanodes up. Those of a local cluster are started for
    you. One machine that was started with --disk needs no SITE.

    Example: tiger recover small --dir demo
    """
    identity, is_machine = Identity.load(folder), (folder / MACHINE_FILE).exists()
    if not given_site and not is_machine:
        raise InputError(f"{folder} was made from a site file; give that as SITE")
    site = given_site or folder / MACHINE_FILE
    loaded = load_site(site, overrides(settings), whole=False)
    listener = Listener(host, master_port(folder, port), None, tls_cert, tls_key, no_tls)

    known = Connection.find(folder)

    def start_datanodes(stack: ExitStack) -> None:
        with suppress(ConflictError):  # `cluster up` still runs them
            local = LocalCluster(
                site,
                folder,
                speed=identity.speed,
                backend="real" if is_machine else "model",
                overrides=overrides(settings),
                roles=["datanode"],
                listener=listener,
                ca_file=Path(known.ca_file) if known.ca_file else None,
            )
            stack.enter_context(local)

    async def run() -> dict[str, Any]:
        async with AsyncExitStack() as held:
            transport = WatchedTransport(HttpTransport(identity.server_credential(), known.ca_file))
            held.push_async_callback(transport.close)
            cluster = loaded, identity.cluster_id, identity.gate(), transport
            address = catalogue_address(folder, catalogue)
            recovery = held.enter_context(
                Recovery(*cluster, master_folder(folder), address, backup)
            )
            app = application(recovery.service, CollectorRegistry())
            await held.enter_async_context(listening(app, listener))
            # Only now, since a node that has lost its state waits to be told its hardware.
            if known.processes or is_machine:
                await asyncio.to_thread(start_datanodes, held.enter_context(ExitStack()))
            return await recovery.run(wait_s, force, identity.clock().wall_s(), random.Random())

    with progress("recover"):
        result = asyncio.run(run())
    shown = [(key, "none" if one is None else one) for key, one in result.items()]
    print_result(result, json, *(f"{key.replace('_', ' ')}: {one}" for key, one in shown))
