"""`tiger catalogue`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from master.catalogue import engine
from master.catalogue.copying import copy_catalogue, retire
from master.service.process import catalogue_address
from tiger.cli import serving
from tiger.cli.options import JsonFlag
from tiger.cli.output import print_result, progress
from tiger.errors import InputError


def catalogue(
    folder: serving.DirOption,
    target: Annotated[
        str, typer.Option("--to", envvar="TIGER_CATALOGUE", help="An empty PostgreSQL database.")
    ],
    json: JsonFlag = False,
) -> None:
    """Move a stopped master's SQLite catalogue to PostgreSQL. Keep the password in ~/.pgpass.

    Example: tiger catalogue --dir /var/lib/tiger --to postgresql://tiger@db/tiger
    """
    source = catalogue_address(folder, None)
    if not engine.is_postgres(target):
        raise InputError("--to takes a URL that starts with postgresql://")
    if not Path(source).exists():
        raise engine.absent(source)
    with ExitStack() as held, progress("copy"):
        engine.lock_file(source, held)
        copy_catalogue(source, target)
        retire(source, f"this catalogue has moved: give --catalogue {engine.shown(target)}")
    shown = engine.shown(target)
    print_result({"catalogue": shown}, json, f"Moved. Start each master with --catalogue {shown}")
