"""Logs of a bounded size, which only their owner reads. A server that cannot write one goes on."""

import logging
import re
import time
from collections.abc import Iterable
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from tiger.errors import InputError
from tiger.wire.limits import HIDDEN

_FILES = 10
_HEADER = "time_s,op,name,size_bytes,access_key\n"
_AWKWARD = re.compile(r"""^['=+\-@\s]|\s$|[%",;|\x00-\x1f\x7f]""")


class BoundedLog(RotatingFileHandler):
    """`path`, and before it `path.1` to `path.9`. Each starts with the header."""

    def __init__(self, path: Path, most_bytes: float, header: str = "") -> None:
        self._header = header
        try:
            super().__init__(path, "a", max(int(most_bytes) // _FILES, 1), _FILES - 1, "utf-8")
        except OSError as error:
            raise InputError(f"the log {path} cannot be written: {error.strerror}") from None

    def add(self, lines: str) -> None:
        self.emit(logging.LogRecord("", logging.INFO, "", 0, lines, None, None))

    def _open(self) -> TextIOWrapper:
        (path := Path(self.baseFilename)).touch(mode=0o600)
        file = path.open("a", encoding="utf-8")
        if not file.tell():
            file.write(self._header)
        return file


class AccessLog(BoundedLog):
    """A TRACE table, with one more column."""

    def __init__(self, path: Path, most_bytes: float) -> None:
        if path.is_file():
            with path.open("rb") as file:
                if not _HEADER.encode().startswith(file.read(len(_HEADER))):
                    raise InputError(f"{path} is not an access log, and would be written over")
        super().__init__(path, most_bytes, _HEADER)

    def note(self, access_key: str, op: str, files: Iterable[tuple[str, int | None]]) -> None:
        """Hidden files, such as an upload's parts, are left out."""
        start = f"{time.time():.3f},{op}"
        lines = [
            f"{start},{_cell(name)},{'' if size_bytes is None else size_bytes},{access_key}"
            for name, size_bytes in files
            if not name.startswith(HIDDEN)
        ]
        if lines:
            self.add("\n".join(lines))


def _cell(name: str) -> str:
    """As in a URL, so that no name can forge a row or run in a spreadsheet."""
    return _AWKWARD.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)
