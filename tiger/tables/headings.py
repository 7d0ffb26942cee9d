"""Finds the columns that a reader wants among a table's headings, or where a user says."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import polars as pl

from tiger.errors import InputError, unknown
from tiger.tables.columns import Column, Number
from tiger.tables.dates import Date
from tiger.tables.dialect import NUMBER
from tiger.tables.units import Unit, find_unit, split_name

_DATE_PARTS = {
    "year": ("year", "yr"),
    "month": ("month", "mo"),
    "day": ("day", "dy"),
    "hour": ("hour", "hr"),
    "minute": ("minute",),
    "second": ("second",),
}


def key(heading: str) -> str:
    """What is left of a heading without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


def split_note(heading: str) -> tuple[str, str]:
    """`Power (kW)` as `Power` and `kW`."""
    plain = unicodedata.normalize("NFKC", heading[:200].replace("º", "°"))
    match = re.fullmatch(r"(.*[^\s(\[])\s*[(\[]([^()\[\]]*)[)\]]\s*", plain)
    return (match[1], match[2].strip()) if match else (heading, "")


def _split_suffix(heading: str, quantity: str) -> tuple[str, Unit | None]:
    """`power_kw` as `power` and kilowatts."""
    for mark in re.finditer(r"[_ ]", heading):
        if unit := find_unit(heading[mark.end() :].replace(" ", "_"), quantity):
            return heading[: mark.start()], unit
    return heading, None


def mapped(columns: Sequence[Column], mapping: Mapping[str, str]) -> list[Column]:
    """The columns at the headings that `mapping` gives them, or at its positions from 1.

    A name may carry another unit than its column's: `size_kb` for `size_bytes`.
    """
    by_position = all(re.fullmatch(r"[1-9]\d{0,2}", place) for place in mapping.values())
    placed = {}
    for name, place in mapping.items():
        column = _named(name, columns)
        at = int(place) - 1 if by_position else place
        placed[column.name] = replace(column, at=at, aliases=(), required=True)
    if not (mapping and by_position):
        return [placed.get(column.name, column) for column in columns]
    if absent := [c.heading for c in columns if c.required and c.name not in placed]:
        raise InputError(f"give the position of {absent[0]} too")
    return list(placed.values())


def _named(name: str, columns: Sequence[Column]) -> Column:
    for column in columns:
        if name in (column.heading, *column.aliases):
            return column
    for column in columns:
        if isinstance(column, Number) and column.own_unit:
            stem, unit = _split_suffix(name, column.own_unit.quantity)
            if unit and key(stem) in _stems(column):
                return replace(column, bare_unit=unit)
    raise InputError(unknown("column", name, [column.heading for column in columns]))


def _names(column: Column) -> list[str]:
    return [key(name) for name in (column.heading, *column.aliases)]


def _stems(column: Column) -> list[str]:
    return [key(split_name(name)[0]) for name in (column.heading, *column.aliases)]


@dataclass
class ColumnPositions:
    """Where the wanted columns stand. A date that is spread over several has a place for each."""

    columns: list[Column] = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)

    def joined(self, cells: pl.DataFrame) -> pl.DataFrame:
        """The cells, with the parts of each date put together."""
        for name in (column.name for column in self.columns if isinstance(column, Date)):
            parts = {
                part: pl.col(f"{name}:{part}").cast(pl.String).str.strip_chars()
                for part in ("date", "time", *_DATE_PARTS)
                if f"{name}:{part}" in cells
            }
            if "date" in parts:
                is_clock = parts["time"].str.contains(r"^\d\d?:\d\d")
                both = pl.format("{} {}", parts["date"], parts["time"])
                whole = pl.when(is_clock).then(both).otherwise(pl.col(name).cast(pl.String))
            elif parts:
                numbers = (parts.get(part, pl.lit("0")) for part in _DATE_PARTS)
                two_digits = (n.str.replace(r"[.,]0+$", "").str.zfill(2) for n in numbers)
                whole = pl.format("{}-{}-{} {}:{}:{}", *two_digits)
            else:
                continue
            cells = cells.with_columns(whole.alias(name))
        return cells


class Headings:
    """A table's headings, with the row of units under them if it has one."""

    def __init__(self, texts: Sequence[str], units: Sequence[str] = ()) -> None:
        self.texts = [text.strip() for text in texts]
        self._notes: list[str] = []
        self._by_key, self._by_label = defaultdict(list), defaultdict(list)
        for at, (text, below) in enumerate(zip_longest(self.texts, units[: len(texts)])):
            label, note = split_note(text)
            self._notes.append((below or "").strip(" ()[]-") or note)
            self._by_key[key(text)].append(at)
            self._by_label[key(label)].append(at)
        self._by_stem: dict[str, dict[str, list[int]]] = {}

    def has(self, column: Column) -> bool:
        return bool(self._found(column) or self._date_parts(column, None))

    def places(self, columns: Sequence[Column]) -> ColumnPositions:
        places = ColumnPositions()
        for column in columns:
            found = self._found(column)
            if len(found) > 1:
                names = " or ".join(dict.fromkeys(repr(self.texts[at][:40]) for at in found))
                raise InputError(f"has {len(found)} columns named {names}")
            parts = self._date_parts(column, found[0] if found else None)
            if found or parts:
                at = parts.get("date", [*found, *parts.values()][0])
                places.columns.append(self._with_unit(column, at) if found else column)
                places.positions[column.name] = found[0] if found else at
                places.positions |= {f"{column.name}:{part}": at for part, at in parts.items()}
        if absent := [c.heading for c in columns if c.required and c.name not in places.positions]:
            seen = ", ".join(repr(text[:40]) for text in self.texts[:30])
            raise InputError(f"has no column {', '.join(absent)}; its header has {seen}")
        return places

    def _found(self, column: Column) -> list[int]:
        return next(filter(None, self._candidates(column)), [])

    def _candidates(self, column: Column) -> Iterator[list[int]]:
        """From the closest match to the loosest."""
        names = _names(column)
        yield [at for at in self._by_key.get(names[0], []) if self.texts[at] == column.heading]
        for index in (self._by_key, self._by_label):
            yield from (index.get(name, []) for name in names)
        if isinstance(column, Number) and column.own_unit:
            by_stem = self._stems_of(column.own_unit.quantity)
            yield from (by_stem.get(stem, []) for stem in _stems(column))

    def _stems_of(self, quantity: str) -> dict[str, list[int]]:
        """The headings that name a unit of this quantity, by what is left without it."""
        if quantity not in self._by_stem:
            self._by_stem[quantity] = {}
            for at, text in enumerate(self.texts):
                stem, unit = _split_suffix(split_note(text)[0][:200], quantity)
                if unit or find_unit(self._notes[at], quantity):
                    self._by_stem[quantity].setdefault(key(stem), []).append(at)
        return self._by_stem[quantity]

    def _date_parts(self, column: Column, at: int | None) -> dict[str, int]:
        if not isinstance(column, Date):
            return {}
        if at is not None:
            pair = {part: self._by_label.get(part, [-1])[0] for part in ("date", "time")}
            return pair if at in pair.values() and -1 not in pair.values() else {}
        found = {
            part: self._by_label[name][0]
            for part, names in _DATE_PARTS.items()
            for name in names
            if name in self._by_label
        }
        return (
            found if "date" in _names(column) and found.keys() >= {"year", "month", "day"} else {}
        )

    def _with_unit(self, column: Column, at: int) -> Column:
        """The column, told what its heading says of its cells."""
        text, note = self.texts[at], self._notes[at]
        if not isinstance(column, Number) or column.bare_unit:
            return column
        if not column.own_unit:
            return replace(column, bare_unit=find_unit(note)) if column.any_unit else column
        quantity = column.own_unit.quantity
        stem, suffix = _split_suffix(split_note(text)[0], quantity)
        # The `F` of `Rack F` is no unit, but that of `inlet_f` is.
        if len(text) - len(stem) < 3 and key(stem) not in _stems(column):
            suffix = None
        noted = find_unit(note, quantity)
        if isinstance(column, Date):
            return column.headed(note, noted, suffix)
        is_part_of_name = key(text) in _names(column) and note == split_note(text)[1]
        if note and not noted and (find_unit(note) or not is_part_of_name):
            raise InputError(f"its column {text!r} is in {note!r}, no known unit of {quantity}")
        return replace(column, bare_unit=noted or suffix)


def named_counter(columns: Sequence[Column]) -> Callable[[list[str]], int]:
    """A function that says how many of the columns a line's cells name. Rows cost it little."""
    starts = {stem for column in columns for stem in _stems(column)}
    starts.update(*_DATE_PARTS.values())
    could_name = re.compile("|".join(map(re.escape, starts))).match
    exact = {column.heading for column in columns}

    def count(cells: list[str]) -> int:
        words = (cell for cell in cells if cell in exact or not NUMBER.fullmatch(cell))
        likely = [word for word in words if could_name(key(word[:200]))]
        return sum(map(Headings(likely).has, columns)) if likely else 0

    return count
