"""Arguments that mean the same in every command."""

import re
import time
import tomllib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PosixPath
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiger.errors import InputError
from tiger.units import parse_bytes, parse_duration_s

if TYPE_CHECKING:
    from tiger.site.model import Site

SiteArgument = Annotated[str, typer.Argument(metavar="SITE", help="A site file or a preset.")]
OptionalSite = Annotated[
    str | None, typer.Argument(metavar="SITE", help="A site file or a preset.")
]
NodeArgument = Annotated[str, typer.Argument(metavar="NODE", help="A node's number or host name.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a site key: power.idle_timeout_s=60."),
]
ClusterOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", envvar="TIGER_CLUSTER", help="The folder with cluster.json."),
]
VersionOption = Annotated[
    str | None, typer.Option(metavar="ID", help="One version, as `tiger ls --versions` names it.")
]
BypassFlag = Annotated[
    bool, typer.Option("--bypass-governance", help="Override governance, with an admin's key.")
]


class Output(PosixPath):
    """A file to write. It is refused if it has no folder, or is also one of the inputs."""


def output_option(help: str, metavar: str = "FILE") -> Any:
    return typer.Option(metavar=metavar, help=help, parser=Output)


ReportOption = Annotated[Path | None, output_option("Write an offline page of charts.", "HTML")]
SeriesOption = Annotated[Path | None, output_option("Write watts and temperatures over time.")]


def column_option(*tables: str) -> Any:
    """`--column`, for a command that reads these tables. See `column_mappings`."""
    others = f" Put {' or '.join(f'`{t}.`' for t in tables[1:])} before NAME for that table."
    return typer.Option(
        "--column",
        metavar="NAME=HEADING",
        help=f"Where the {tables[0]} table has a column: its heading, or its position from 1."
        + others * (len(tables) > 1),
    )


def column_mappings(settings: list[str] | None, *tables: str) -> list[dict[str, str]]:
    """A mapping for each table. `TABLE.NAME=HEADING` chooses the table; the first needs no name."""
    mappings: dict[str, dict[str, str]] = {table: {} for table in tables}
    for setting in settings or []:
        name, _, heading = map(str.strip, setting.partition("="))
        if not name or not heading:
            raise InputError(f"--column {setting}: expected NAME=HEADING")
        table = next((table for table in tables if name.startswith(f"{table}.")), tables[0])
        mappings[table][name.removeprefix(f"{table}.")] = heading
    return list(mappings.values())


def duration_option(*flags: str, help: str) -> Any:
    """An option in seconds that reads `90s` or `1d`. Give its default as such text, or a number."""
    return typer.Option(*flags, parser=_explained(parse_duration_s), metavar="DURATION", help=help)


def lifetime_option(*flags: str, help: str) -> Any:
    """A duration that decides when data may go, where a misread unit would lose it."""
    return typer.Option(*flags, parser=_explained(_lifetime_s), metavar="DURATION", help=help)


def _lifetime_s(text: str) -> float:
    if (span_s := parse_duration_s(text)) and re.search(r"(?i)[\d.] *m?$", text.strip()):
        raise InputError(f"{text!r} needs a plain unit: s, min, h, d or w, as in 30d")
    return span_s


def time_option(*flags: str, help: str, now_s: float | None = None) -> Any:
    """An option in seconds since 1970 that reads `2027-01-31 18:00`, or `6h` for that long ago."""
    parser = _explained(partial(parse_time_s, now_s=now_s))
    return typer.Option(*flags, parser=parser, metavar="TIME", help=help)


def parse_time_s(text: str, now_s: float | None = None) -> float:
    """A date and time, in UTC unless it names a zone; or a duration, for that long ago."""
    with suppress(ValueError, OverflowError):
        when = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").strip())
        return max(when.replace(tzinfo=when.tzinfo or UTC).timestamp(), 1.0)
    with suppress(InputError):
        if (span := text.strip().removesuffix("ago").strip())[-1:].isalpha():
            return (time.time() if now_s is None else now_s) - parse_duration_s(span)
    raise InputError(f"{text!r} is not a time such as '2027-01-31 18:00' (UTC), or 6h for 6h ago")


def size_option(*flags: str, help: str) -> Any:
    """An option in bytes that reads `4096` or `64KiB`."""
    return typer.Option(*flags, parser=_explained(parse_bytes), metavar="SIZE", help=help)


def overrides(settings: list[str] | None) -> dict[str, Any]:
    """Turn `--set` values into the `overrides` of `load_site`. Values are TOML, or bare text."""
    result = {}
    for setting in settings or []:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: expected KEY=VALUE")
        try:
            result[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            result[key.strip()] = text.strip()
    return result


def optional_site(site: str | None, settings: list[str] | None) -> "Site | None":
    from tiger.tables.site import load_site

    if settings and not site:
        raise InputError("--set changes the site, so it needs --site")
    return load_site(site, overrides(settings)) if site else None


def _explained(parse: Callable[[str], float]) -> Callable[[str], float]:
    def parser(text: str) -> float:
        try:
            return parse(text)
        except InputError as error:
            raise typer.BadParameter(str(error)) from None

    return parser
