"""`tiger cluster up` and `tiger cluster init`."""

import os
import re
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from datanode.machine.lost import remake_folder
from datanode.machine.store import MachineStore
from tiger.cli import serving
from tiger.cli.options import JsonFlag, OptionalSite, SetOption, overrides
from tiger.cli.output import print_result, printable
from tiger.errors import InputError, TigerError
from tiger.launcher.folder import create_folder
from tiger.launcher.local import Backend, LocalCluster
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, stop_signals

_RESTART_S = 1.0

cluster = typer.Typer(
    help="Run a store on this machine, or create one for several hosts.\n\n"
    "Example: tiger cluster up small --dir demo"
)

CaFileOption = Annotated[Path | None, typer.Option(help="Who signed the servers' certificates.")]
DisksOption = Annotated[
    list[Path] | None,
    typer.Option("--disk", metavar="PATH...", help="A folder on one of this machine's disks."),
]


@cluster.command()
def up(
    folder: serving.DirOption,
    site: OptionalSite = None,
    disks: DisksOption = None,
    speed: Annotated[float, typer.Option(min=1e-3, max=1e6, help="Model seconds a second.")] = 1.0,
    backend: Annotated[
        Backend | None,
        typer.Option(help="`model` adds the disks' delays. [default: model with SITE, else real]"),
    ] = None,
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
    """Run a store on this machine's disks, or a SITE's cluster, until interrupted.

    The same DIR reopens it. With no SITE, it remembers its disks and each --set.

    Example: tiger cluster up --dir /var/lib/tiger --disk /mnt/a --disk /mnt/b
    """
    for number in stop_signals():
        signal.signal(number, _interrupt)
    if site and disks:
        raise InputError(
            "give a SITE or --disk, not both; change a site's disks with `tiger volume`"
        )
    options: dict[str, Any] = {
        "speed": speed,
        "backend": backend or ("model" if site else "real"),
        "overrides": overrides(settings),
        "processes": processes,
        "listener": Listener(host, port, advertise, tls_cert, tls_key, no_tls),
        "s3_port": s3_port,
        "ca_file": ca_file,
        "say": _say,
    }
    local = (
        LocalCluster(site, folder, **options)
        if site
        else MachineStore(folder, disks or [], **options)
    )
    with local:
        _announce(local, folder, json)
        _watch(local, restarts=not site)


@cluster.command()
def init(
    folder: serving.DirOption,
    master: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Repeat it for standbys.")
    ] = None,
    disks: DisksOption = None,
    ca_file: CaFileOption = None,
    json: JsonFlag = False,
) -> None:
    """Create the identity and the first key of a cluster whose servers you start yourself.

    With --disk instead, make the lost DIR of one machine again, ready for `tiger recover`.

    Example: tiger cluster init --dir /var/lib/tiger --master https://master.example:7070
    """
    if disks and not master:
        remake_folder(folder, disks)
        advice = f"Now run: tiger recover --dir {folder}"
    elif master and not disks:
        _create(folder, master, ca_file)
        advice = f"Servers need all of {folder}. Clients need all but {Identity.FILE}."
    else:
        raise InputError("give --master for a new cluster, or --disk for a machine's lost DIR")
    print_result({"cluster_id": Identity.load(folder).cluster_id}, json, advice)


def _create(folder: Path, master: list[str], ca_file: Path | None) -> None:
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


def _interrupt(*_: object) -> None:
    """Leave by an exception, so that the servers are stopped; and only once."""
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    raise SystemExit(0)


def _say(text: str) -> None:
    print(f"tiger: {printable(text)}", file=sys.stderr)


def _announce(local: LocalCluster, folder: Path, json: bool) -> None:
    found = local.connection
    print_result(
        {"master_url": found.master_url, "s3_url": found.s3_url, "alerts": local.alerts},
        json,
        f"Master and dashboard: {found.master_url}",
        f"S3: {found.s3_url}",
        f"Keys: {folder / Connection.FILE}",
        f"Use it with --cluster {folder}; Ctrl-C stops.",
        *(f"! {alert}" for alert in local.alerts),
    )
    sys.stdout.flush()
    if address := os.environ.get("NOTIFY_SOCKET"):  # systemd's, where @ marks an abstract one
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
            manager.sendto(b"READY=1", re.sub("^@", "\0", address))


def _watch(local: LocalCluster, restarts: bool) -> None:
    """Report servers that die. A site's stay dead, so that failures can be tried out."""
    reported = set()
    while restarts or len(local.stopped_servers()) < len(local.servers):
        time.sleep(1)
        for server in local.stopped_servers():
            if server.process not in reported:
                _say(server.why_stopped())
                reported.add(server.process)
            if restarts:
                time.sleep(_RESTART_S)
                with suppress(TigerError):
                    local.restart(server)
    raise TigerError("every server has stopped")
