"""`tiger master`."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
import uvloop

from master.service.process import MasterProcess, catalogue_address
from tiger.cli import serving
from tiger.cli.options import SetOption, SiteArgument, overrides
from tiger.tables.site import load_site, site_folder
from tiger.wire.connection import Connection
from tiger.wire.listener import Listener, run_until_stopped

CatalogueOption = Annotated[
    str | None,
    typer.Option(
        envvar="TIGER_CATALOGUE",
        help="A postgresql:// URL, with its password in ~/.pgpass. [default: SQLite, in DIR]",
    ),
]
MasterPortOption = Annotated[
    int | None, typer.Option(min=0, max=65535, help="[default: that of master_url]")
]


def master_port(folder: Path, given: int | None) -> int:
    return urlsplit(Connection.find(folder).master_url).port or 0 if given is None else given


def master(
    site: SiteArgument,
    folder: serving.DirOption,
    catalogue: CatalogueOption = None,
    create: Annotated[bool, typer.Option("--create", help="Start a new, empty catalogue.")] = False,
    host: serving.HostOption = "127.0.0.1",
    port: MasterPortOption = None,
    advertise: serving.AdvertiseOption = None,
    tls_cert: serving.TlsCertOption = None,
    tls_key: serving.TlsKeyOption = None,
    no_tls: serving.NoTlsFlag = False,
    settings: SetOption = None,
) -> None:
    """Run the metadata server of a cluster that `tiger cluster init` made.

    Example: tiger master site.toml --dir /var/lib/tiger --create
    """
    listener = Listener(host, master_port(folder, port), advertise, tls_cert, tls_key, no_tls)
    loaded = load_site(site, overrides(settings), whole=False)
    process = MasterProcess(loaded, site_folder(site), folder, listener)
    run_until_stopped(process.run(catalogue_address(folder, catalogue), create), uvloop.run)
