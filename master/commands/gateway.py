"""`tiger gateway`."""

from pathlib import Path
from typing import Annotated

import typer
import uvloop

from master.s3.gateway import serve
from tiger.cli import serving
from tiger.units import parse_bytes
from tiger.wire.listener import Listener, run_until_stopped
from tiger.wire.logs import AccessLog


def gateway(
    folder: serving.DirOption,
    host: serving.HostOption = "127.0.0.1",
    port: serving.PortOption = 0,
    advertise: serving.AdvertiseOption = None,
    tls_cert: serving.TlsCertOption = None,
    tls_key: serving.TlsKeyOption = None,
    no_tls: serving.NoTlsFlag = False,
    access_log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Log each access, as a trace.")
    ] = None,
    access_log_size: Annotated[
        str, typer.Option(metavar="SIZE", help="The most that it and its older files take.")
    ] = "1GB",
) -> None:
    """Serve a cluster's files over S3. Any number of gateways can run at once.

    Example: tiger gateway --dir /var/lib/tiger --port 9000
    """
    listener = Listener(host, port, advertise, tls_cert, tls_key, no_tls)
    log = AccessLog(access_log, parse_bytes(access_log_size)) if access_log else None
    run_until_stopped(serve(folder, listener, log), uvloop.run)
