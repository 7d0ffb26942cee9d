"""Guesses how a text table or matrix is written: its separator, titles and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

SEPARATORS = ",;\t| "
"""A space means any run of blanks."""
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
VALUE = re.compile(r"""[\s"]*([-+\u2212]?[.,]?\d|[A-Za-z]{3,9} \d\d?, \d{4})""")
"""How a number or a date starts."""
_ANY_NUMBER = re.compile(NUMBER.pattern + r"|[-+]?\d{1,3}([.,\xa0\u202f]\d{3})+([.,]\d+)?")
_LINES_SAMPLED = 100


@dataclass
class Dialect:
    """How one file spells things. Its first rows settle this for the rest."""

    decimal: str = "."
    decimal_is_certain: bool = False
    padded: bool = False
    escaped: bool = True
    day_first: bool | None = None
    date_numbers: str | None = None
    """What a date that is a bare number means."""

    def learn_decimal(self, cells: Iterable[str], separator: str) -> None:
        self.decimal = "," if separator == ";" else "."
        distinct = {cell.strip() for cell in cells}
        for mark, other in (".,", ",."):
            clear = rf"[-+]?(\d+(\{other}\d{{3}})+\{mark}\d+|[1-9]\d{{0,2}}(\{other}\d{{3}}){{2,}}"
            clear += rf"|(0?|\d{{4,}})\{mark}\d+|\d+\{mark}(\d\d?|\d{{4,}}|\d+[eE][-+]?\d+))"
            if any(map(re.compile(clear + r"(?![\d.,:/-])").match, distinct)):
                self.decimal, self.decimal_is_certain = mark, True
                return


def split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return []


def is_blank(line: str) -> bool:
    return not line.strip(SEPARATORS + '"\r\xa0') and line.count('"') % 2 == 0


def find_header(lines: Sequence[str], count_named: Callable[[list[str]], int]) -> tuple[int, str]:
    """The line and separator that name the most columns; failing that, that give the most words."""

    def merit(choice: tuple[int, str]) -> tuple[int, int]:
        at, separator = choice
        cells = split_line(lines[at], separator)
        if separator != " ":
            return count_named(cells), sum(bool(re.match(r"[^\W\d]", cell)) for cell in cells)
        # Any sentence splits at spaces, but the rows under it do not.
        below = [len(line.split()) for line in lines[at + 1 : at + 20] if line.strip()]
        return count_named(cells) if 2 * median(below or [len(cells)]) > len(cells) else 0, 0

    first = [at for at, line in enumerate(lines[:_LINES_SAMPLED]) if line.strip()] or [0]
    choices = (
        (at, mark) for at in first for mark in SEPARATORS if mark in ", " or mark in lines[at]
    )
    return max(choices, key=merit)


def find_separator(lines: Sequence[str], separators: str = SEPARATORS) -> str:
    """Where no header tells: the one that leaves the most text in cells that are numbers."""
    sample = [line[:1_000] for line in lines[:_LINES_SAMPLED]]

    def merit(separator: str) -> tuple[int, int]:
        cells = [cell.strip() for line in sample for cell in split_line(line, separator)]
        return sum(len(cell) + 1 for cell in cells if _ANY_NUMBER.fullmatch(cell)), len(cells)

    return max(separators, key=merit)


def count_titles(rows: Sequence[Sequence[str]]) -> int:
    """How many rows come before the first with values in half of the places where most have."""
    places = [
        frozenset(at for at, cell in enumerate(row) if VALUE.match(cell))
        for row in rows[:_LINES_SAMPLED]
    ]
    counts = Counter(filter(None, reversed(places)))
    usual = max(counts, key=lambda found: counts[found] * len(found), default=frozenset())
    return next((at for at, found in enumerate(places) if 2 * len(found & usual) >= len(usual)), 0)
