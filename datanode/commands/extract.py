"""`tiger extract`."""

import asyncio
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from datanode.format.local import LocalFilesystem
from datanode.store.extract import extract as extract_files
from tiger.cli.options import JsonFlag
from tiger.cli.output import print_result, printable, progress
from tiger.errors import TigerError
from tiger.units import format_bytes


def extract(
    volumes: Annotated[list[Path], typer.Argument(metavar="VOLUME", help="Volumes' folders.")],
    target: Annotated[Path, typer.Argument(metavar="TARGET", help="The folder to write into.")],
    prefix: Annotated[str, typer.Option(help="Only names that start with this.")] = "",
    versions: Annotated[
        bool, typer.Option("--versions", help="Old versions too, as NAME.~ID~.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Get files off a volume, with no master. Name several for files that span them.

    Name all that are left, and parity rebuilds the files of those that are lost.

    Files that were deleted or overwritten while the volume slept may come back.

    Example: tiger extract /srv/tiger/nodes/0/volumes/2 rescued
    """
    with progress("Extracting") as advance:
        result = asyncio.run(
            extract_files(LocalFilesystem(), volumes, target, prefix, advance, versions)
        )
    line = f"Wrote {result.files:,} files, {format_bytes(result.size_bytes)}, to {target}"
    if result.old_versions_left:
        line += f"; --versions would add {result.old_versions_left:,} old versions"
    print_result(asdict(result), json, line)
    for path in result.damaged:
        print(printable(f"{path}: passed over damaged or unfinished records"), file=sys.stderr)
    for name, fault in result.failed.items():
        print(printable(f"{name}: {fault}"), file=sys.stderr)
    if result.failed or result.damaged:
        raise TigerError("not everything could be extracted")
