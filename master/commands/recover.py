"""`tiger recover`."""

import asyncio
import random
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from prometheus_client import CollectorRegistry

from master.commands.serve import CatalogueOption, MasterPortOption, master_port
from master.process import catalogue_address, master_folder
from master.recovery.rebuild import Recovery
from tiger.cli import serving
from tiger.cli.options import JsonFlag, SetOption, SiteArgument, duration_option, overrides
from tiger.cli.output import print_result, progress
from tiger.errors import ConflictError
from tiger.launcher.local import LocalCluster
from tiger.tables.site import load_site
from tiger.wire.auth import Gate
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, listening
from tiger.wire.transport import HttpTransport
from tiger.wire.web import application


def recover(
    site: SiteArgument,
    folder: serving.DirOption,
    backup: Annotated[
        Path | None, typer.Option("--from", help="A backup, in place of the newest snapshot.")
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
    you. Files that were deleted shortly before the loss may come back.

    Example: tiger recover small --dir demo
    """
    loaded, identity = load_site(site, overrides(settings)), Identity.load(folder)
    listener = Listener(host, master_port(folder, port), None, tls_cert, tls_key, no_tls)

    async def run() -> dict[str, Any]:
        transport = HttpTransport(identity.server_credential(), Connection.find(folder).ca_file)
        gate, address = Gate(identity.secret), catalogue_address(folder, catalogue)
        recovery = Recovery(loaded, identity.cluster_id, gate, transport, master_folder(folder))
        try:
            async with listening(application(recovery.service, CollectorRegistry()), listener):
                await recovery.wait_for_volumes(wait_s, force)
                return await recovery.run(
                    address, backup, identity.clock().wall_s(), random.Random()
                )
        finally:
            await transport.close()

    with ExitStack() as stack, progress("recover"):
        if (known := Connection.find(folder)).processes:
            with suppress(ConflictError):  # `cluster up` still runs them
                local = LocalCluster(
                    site,
                    folder,
                    speed=identity.speed,
                    overrides=overrides(settings),
                    roles=["datanode"],
                    listener=listener,
                    ca_file=Path(known.ca_file) if known.ca_file else None,
                )
                stack.enter_context(local)
        result = asyncio.run(run())
    print_result(result, json, *(f"{key.replace('_', ' ')}: {one}" for key, one in result.items()))
