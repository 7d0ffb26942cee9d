"""`tiger cluster up` and `tiger cluster init`."""

import re
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from tiger.cli import serving
from tiger.cli.options import JsonFlag, SetOption, SiteArgument, overrides
from tiger.cli.output import print_json, print_result
from tiger.errors import InputError, TigerError
from tiger.launcher.folder import create_folder
from tiger.launcher.local import Backend, LocalCluster
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener

cluster = typer.Typer(
    help="Run a local cluster, or create one.\n\nExample: tiger cluster up small --dir demo"
)

CaFileOption = Annotated[Path | None, typer.Option(help="Who signed the servers' certificates.")]


@cluster.command()
def up(
    site: SiteArgument,
    folder: serving.DirOption,
    speed: Annotated[float, typer.Option(min=1e-3, max=1e6, help="Model seconds a second.")] = 1.0,
    backend: Annotated[Backend, typer.Option(help="`model` adds the disks' delays.")] = "model",
    processes: Annotated[int, typer.Option(min=1, help="The most datanode processes.")] = 8,
    host: serving.HostOption = "127.0.0.1",
    port: serving.PortOption = 0,
    s3_port: serving.PortOption = 0,
    advertise: serving.AdvertiseOption = None,
    tls_cert: serving.TlsCertOption = None,
    tls_key: serving.TlsKeyOption = None,
    ca_file: CaFileOption = None,
    no_tls: serving.NoTlsFlag = False,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Run a cluster on this machine until interrupted. The same DIR reopens it.

    Example: tiger cluster up small --dir demo --speed 60
    """
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)
    local = LocalCluster(
        site,
        folder,
        speed=speed,
        backend=backend,
        overrides=overrides(settings),
        processes=processes,
        listener=Listener(host, port, advertise, tls_cert, tls_key, no_tls),
        s3_port=s3_port,
        ca_file=ca_file,
    )
    with local:
        urls = {"master_url": local.connection.master_url, "s3_url": local.connection.s3_url}
        if json:
            print_json(urls)
        else:
            print(f"Master and dashboard: {urls['master_url']}\nS3: {urls['s3_url']}")
            print(
                f"Keys: {folder / Connection.FILE}\nUse it with --cluster {folder}; Ctrl-C stops."
            )
        sys.stdout.flush()
        _watch(local)


@cluster.command()
def init(
    folder: serving.DirOption,
    master: Annotated[list[str], typer.Option(metavar="URL", help="Repeat it for standbys.")],
    ca_file: CaFileOption = None,
    json: JsonFlag = False,
) -> None:
    """Create the identity and the first key of a cluster whose servers you start yourself.

    Example: tiger cluster init --dir /var/lib/tiger --master https://master.example:7070
    """
    for url in master:
        if not re.fullmatch(r"https?://[^/\s]+:\d{1,5}/?", url):
            raise InputError(f"--master {url}: expected a URL with a port, as https://HOST:7070")
    first, *standbys = (url.rstrip("/") for url in master)
    authority = ca_file.read_bytes() if ca_file else None
    create_folder(
        folder, Connection(first, standby_urls=standbys, ca_file="ca.pem" if ca_file else None)
    )
    if authority is not None:
        (folder / "ca.pem").write_bytes(authority)
    advice = f"Servers need all of {folder}. Clients need all but {Identity.FILE}."
    print_result({"cluster_id": Identity.load(folder).cluster_id}, json, advice)


def _interrupt(*_: object) -> None:
    """Leave by an exception, so that the servers are stopped; and only once."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise SystemExit(0)


def _watch(local: LocalCluster) -> None:
    """Report servers that die. None is restarted, so that failures can be tried out."""
    running = list(local.servers)
    while running:
        time.sleep(1)
        for server in [server for server in running if server.process.poll() is not None]:
            print(f"tiger: {server.last_words()}", file=sys.stderr)
            running.remove(server)
    raise TigerError("every server has stopped")
