"""Errors that users see. Each message names the cause and the place, and needs no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

_CHOICES_LISTED = 12


class TigerError(Exception):
    """The base of every expected failure."""


class InputError(TigerError, ValueError):
    """A file, argument or message is malformed, or past a stated limit."""


class NotFoundError(TigerError):
    """No such file. A file that is only offline raises `UnavailableError`."""


class FullError(TigerError):
    """There is no room: capacity, utilisation or a quota."""


class DeniedError(TigerError):
    """The credential is missing, wrong, revoked or too weak."""


class LockedError(DeniedError):
    """A retention or a legal hold protects the version."""


class ConflictError(TigerError):
    """The stored state is not the one that the request requires."""


class CorruptError(TigerError):
    """Stored bytes fail their checksum."""


class UnavailableError(TigerError):
    """A server or volume cannot answer now. Trying again is safe."""


class BusyError(UnavailableError):
    """It is sound, but is waking or has too much to do."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not a known `what`, and name a near one, or else list them."""
    choices = sorted(known)
    fault, few = f"unknown {what} {name!r}", len(choices) <= _CHOICES_LISTED
    if nearest := get_close_matches(name, choices, n=1, cutoff=0.5 if few else 0):
        return f"{fault}; did you mean {nearest[0]!r}?"
    return f"{fault}; the choices are {', '.join(choices)}" if choices else fault


def check_format(found: int, known: int, what: object) -> None:
    if found > known:
        raise InputError(f"{what} has format version {found}; this TIGER reads up to {known}")


def require_extra(module: str, extra: str) -> None:
    """Give the command that installs an optional dependency, if it is missing."""
    if find_spec(module) is None:
        raise TigerError(f"{module} is missing; in a clone of TIGER, run: pip install '.[{extra}]'")
