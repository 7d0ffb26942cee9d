"""Text files, compressed or not: reads them in blocks of whole lines, and writes them."""

import bz2
import codecs
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tiger.durable import output_file
from tiger.errors import InputError
from tiger.progress import Progress, unwatched

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
BLOCK_BYTES = 8 << 20
LINE_BYTES_MAX = 1 << 20
_HEAD_BYTES = 256 << 10
_QUOTED_LINES_MAX = 1_000
_QUOTE = ord('"')


def blocks(
    path: Path, block_bytes: int = BLOCK_BYTES, progress: Progress = unwatched
) -> Generator[bytes]:
    """The file's bytes, cut between rows."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a regular file")
    with path.open("rb") as raw:
        decompress = COMPRESSIONS.get(path.suffix.lower())
        stream = decompress(raw) if decompress else raw
        try:
            block = stream.read(block_bytes).removeprefix(codecs.BOM_UTF8)
            while block:
                yield _to_row_end(block, stream, path)
                progress(raw.tell() / path.stat().st_size)
                block = stream.read(block_bytes)
        except (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
            raise InputError(f"{path}: is damaged or cut short: {error}") from None


def _to_row_end(block: bytes, stream: BufferedIOBase, path: Path) -> bytes:
    rest = stream.readline(LINE_BYTES_MAX)
    if len(rest) == LINE_BYTES_MAX:
        raise InputError(f"{path}: has a line of more than {LINE_BYTES_MAX:,} bytes")
    block += rest
    if b"\n" not in block:
        return block.replace(b"\r", b"\n")
    lines: list[bytes] = []
    in_quotes = (
        b'"' in block and np.count_nonzero(np.frombuffer(block, np.uint8) == _QUOTE) % 2 == 1
    )
    while in_quotes and len(lines) < _QUOTED_LINES_MAX:
        lines.append(stream.readline(LINE_BYTES_MAX))
        in_quotes = lines[-1].count(b'"') % 2 == 0
    return b"".join([block, *lines]) if lines else block


def head(path: Path) -> list[str]:
    """The first lines, from which a format or a header can be recognised. Parquet has none."""
    if is_parquet(path):
        return []
    if path.suffix.lower() in (".json", ".xls", ".xlsx", ".zip"):
        raise InputError(f"{path}: a {path.suffix} file cannot be read; save or download it as CSV")
    with closing(blocks(path, _HEAD_BYTES)) as reader:
        block = next(reader, b"")
    if b"\0" in block[:8]:
        raise InputError(f"{path}: is not UTF-8 text; save it as CSV UTF-8")
    lines = [line.removesuffix("\r") for line in block.decode(errors="replace").split("\n")]
    if not any(line.strip() for line in lines):
        raise InputError(f"{path}: is empty")
    return lines


def decode(block: bytes, path: Path, first_line: int = 1) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        line = first_line + block.count(b"\n", 0, error.start)
        raise InputError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all, compressed as its suffix says."""
    compress = COMPRESSIONS.get(path.suffix.lower())
    with output_file(path) as raw, compress(raw, "wb") if compress else raw as stream:
        yield stream


def is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
