"""Tells the quotes that wrap a cell from those that are part of its text.

Many programs never quote, so a name such as `"Untitled` must not swallow the rows after it.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

_SELDOM_QUOTED = "\t|"


class Quotes:
    """`is_row` says whether cells could be a whole row, and `width` is the usual count of them."""

    def __init__(
        self, separator: str, padded: bool, width: int, is_row: Callable[[list[str]], bool]
    ) -> None:
        self._separator, self._width, self._is_row = separator, width, is_row
        mark, pad = separator.replace("|", r"\|"), " *" if padded else ""
        end = rf"(?=[{mark}\n]|\r\n|\Z)"
        self._cell = re.compile(rf'{pad}("(?:[^"]++|"")*+") *{end}|([^{mark}\n]*?){end}')
        inside = mark if separator in _SELDOM_QUOTED else ""
        plain = rf'("([^"\n{inside}]|"")*"|[^"\n{mark}]*)'
        self._beyond_doubt = rf"\A{plain}({mark}{plain})*\r?\z"

    def are_text(self, lines: list[str]) -> bool:
        """Whether these lines show that their writer never quotes."""
        if self._separator not in _SELDOM_QUOTED:
            return False
        rows = self._doubtful_rows("\n".join(lines))
        return any(bare.startswith('"') for _, _, cells in rows for _, bare in cells)

    def made_regular(self, block: bytes) -> bytes:
        """The block with each quote that is text escaped, as RFC 4180 asks."""
        if b'"' not in block or _all_wrap_cells(block, self._separator):
            return block
        text, parts, done = block.decode(), [], 0
        for start, end, cells in self._doubtful_rows(text):
            spelled = (quoted or _escaped(bare) for quoted, bare in cells)
            parts += [text[done:start], self._separator.join(spelled)]
            done = end
        return "".join([*parts, text[done:]]).encode() if parts else block

    def _doubtful_rows(self, text: str) -> Iterator[tuple[int, int, list[tuple[str, str]]]]:
        """The start, end and cells of each row. A cell is its quoted or else its bare text."""
        lines = pl.Series([text]).str.split("\n").explode()
        lengths = lines.str.len_chars().cast(pl.Int64) + 1
        doubtful = ~lines.str.contains(self._beyond_doubt)
        end = 0
        for start in (lengths.cum_sum() - lengths).filter(doubtful):
            if start >= end:
                end, cells = self._row(text, start)
                yield start, end, cells

    def _row(self, text: str, start: int) -> tuple[int, list[tuple[str, str]]]:
        end, cells = self._cells(text, start, len(text))
        first, *rest = text[start:end].split("\n")
        first = first.removesuffix("\r")
        if rest and all(self._is_row(line.split(self._separator)) for line in (first, rest[-1])):
            end, cells = self._cells(text, start, start + len(first))
        elif rest:
            return end, cells
        bare = first.split(self._separator)
        if len(cells) < len(bare) == self._width:
            return end, [("", cell) for cell in bare]
        return end, cells

    def _cells(self, text: str, at: int, limit: int) -> tuple[int, list[tuple[str, str]]]:
        cells = []
        while match := self._cell.match(text, at, limit):
            cells.append((match[1] or "", match[2] or ""))
            at = match.end()
            if not text.startswith(self._separator, at, limit):
                break
            at += 1
        return at, cells


def _all_wrap_cells(block: bytes, separator: str) -> bool:
    """Whether no line is in doubt. A bit stands for each byte, so 64 are checked at a time."""
    # The line ends that fill the last word also come, by rolling, before the first byte.
    data = np.frombuffer(block + b"\n" * (64 - len(block) % 64), np.uint8)
    quote, mark, feed, carriage = (
        np.packbits(data == ord(character), bitorder="little").view("<u8")
        for character in ('"', separator, "\n", "\r")
    )
    # A byte is inside quotes if an odd number stand up to it: in its word, then in those before.
    inside = quote.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    edge = quote | mark | feed
    may_open = edge << 1 | np.roll(edge, 1) >> 63
    may_close = _just_before(edge | carriage & _just_before(feed))
    stray = quote & (inside & ~may_open | ~inside & ~may_close)
    return not (stray | inside & (feed | mark if separator in _SELDOM_QUOTED else feed)).any()


def _just_before(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return np.asarray(bits >> 1 | np.roll(bits, -1) << 63, np.uint64)


def _escaped(bare: str) -> str:
    return '"' + bare.replace('"', '""') + '"' if '"' in bare else bare
