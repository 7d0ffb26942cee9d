"""Dates and times as people and programs write them."""

import re
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from tiger.errors import InputError
from tiger.tables.columns import Faults, Number, by_distinct
from tiger.tables.dialect import Dialect
from tiger.tables.units import Unit
from tiger.units import DAY_S

TIME_HEADINGS = ("time", "timestamp", "date", "datetime")
SECONDS = Unit("time")

_SPREADSHEET_DAYS_1970 = 25_569
_SPREADSHEET_DAYS_NOW = (40_000, 50_000)
_UNIX_TIME_NOW_S = (3e8, 4e9)
_SECONDS_MAX = 1e11
_UNIX_SCALES = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d(\.\d+)?(Z|[-+][\d:]+)?")
_COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)"
_END_OF_DAY = r"[ T]24:00(:00)?Z?$"
_RESPELLINGS = {
    _END_OF_DAY: "",
    r"\s*(Z|UTC|GMT)$": "",
    _COMPACT + r"[T :_-]?(\d\d):?(\d\d):?(\d\d)": "$1-$2-$3 $4:$5:$6",
    _COMPACT + r"[T :_-]?(\d\d):?(\d\d)": "$1-$2-$3 $4:$5",
    _COMPACT + r"[T :_-]?(\d\d)$": "$1-$2-$3 $4:00",
    _COMPACT + "$": "$1-$2-$3",
    r"(\d)T": "$1 ",
    r"([/-]\d{4})(?::|, )(\d)": "$1 $2",
    r"(:\d\d),(\d)": "$1.$2",
}
_CLOCKS = [
    " %H:%M:%S%.f",
    " %H:%M:%S%.f%#z",
    " %H:%M",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M %p",
    "",
]
_CALENDARS = {
    r"\d{4}-": ["%Y-%m-%d"],
    r"\d{4}/": ["%Y/%m/%d"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?/\pL+/\d{4}": ["%d/%B/%Y"],
    r"\d\d?-\pL+-\d{4}": ["%d-%B-%Y"],
    r"\d\d? \pL+ \d{4}": ["%d %B %Y"],
    r"\pL+ \d\d?, \d{4}": ["%B %d, %Y"],
}


@dataclass(frozen=True)
class Date(Number):
    """A date and time, read as seconds since 1970. One with no zone counts as UTC."""

    unit: Unit | None = SECONDS
    unit_s: float | None = None
    """What a bare number counts unless `bare_unit` says. By default its size tells."""
    day_first: bool | None = None
    named_unit: bool = False
    """Whether the heading ends in a unit, as `time_s` does even over dates."""

    @property
    def clean_type(self) -> type[pl.DataType]:  # type: ignore[override]
        return pl.String if self.unit_s is None else pl.Float64

    @property
    def expected(self) -> str:  # type: ignore[override]
        return "a date" if self.unit_s is None else "a number or a date"

    def headed(self, note: str, noted: Unit | None, suffix: Unit | None) -> Self:
        """This column under a heading with a note such as `ms` or `MM/DD/YYYY`, or a suffix."""
        order = re.match(r"(?i)(d)d?\Wm|mm?\Wd", note)
        return replace(
            self,
            bare_unit=noted or (None if suffix == SECONDS else suffix),
            day_first=bool(order[1]) if order else None,
            named_unit=suffix is not None,
        )

    def parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        if cells.dtype in (pl.Datetime, pl.Date):
            return cells.dt.epoch("us") / 1e6
        if self.day_first is not None:
            dialect.day_first = self.day_first
        if cells.dtype == pl.String and cells.head(10).str.contains(":").any():
            if (seconds := _from_iso(cells)) is not None:
                return seconds
            return by_distinct(cells, lambda distinct: self._parse(distinct, dialect))
        return self._parse(cells, dialect)

    def _parse(self, cells: pl.Series, dialect: Dialect) -> pl.Series:
        seconds = super().parse(cells, dialect)
        if not self.bare_unit and seconds.count():
            dialect.date_numbers = dialect.date_numbers or self._meaning(seconds.drop_nulls())
            seconds = self._from_numbers(seconds, dialect.date_numbers)
        if seconds.null_count() == cells.null_count():
            return seconds
        return seconds.fill_null(_from_text(cells.cast(pl.String), dialect))

    def _meaning(self, numbers: pl.Series) -> str:
        """What the file's first bare numbers are."""
        is_large = (numbers > _SECONDS_MAX).all()
        if (is_large or not self.named_unit) and not any(
            _from_compact(some).has_nulls() for some in (numbers.head(10), numbers.tail(1_000))
        ):
            return "compact"
        is_days = numbers.is_between(*_SPREADSHEET_DAYS_NOW).all() and (
            _are_whole_seconds(numbers) if self.named_unit else (numbers % 1 != 0).any()
        )
        if self.unit_s is not None and (is_large or is_days):
            others, unit = ("spreadsheet days", "d") if is_days else ("a smaller unit", "ms")
            raise InputError(
                f"{self.heading} starts at {numbers[0]:.15g}, which may count seconds or {others}; "
                f"put the unit after its heading, as in '{self.heading} ({unit})'"
            )
        if self.unit_s is None:
            for symbol, scale in _UNIX_SCALES.items():
                if (numbers * scale).is_between(*_UNIX_TIME_NOW_S).all():
                    return symbol
            span = _SPREADSHEET_DAYS_1970, 3 * _SPREADSHEET_DAYS_1970
            if is_days or (not self.named_unit and numbers.is_between(*span).all()):
                return "days"
        return "s"

    def _from_numbers(self, numbers: pl.Series, meaning: str) -> pl.Series:
        if meaning == "compact":
            return _from_compact(numbers)
        if meaning == "days":
            return ((numbers - _SPREADSHEET_DAYS_1970) * DAY_S).round(3)
        return numbers * _UNIX_SCALES.get(meaning, self.unit_s or 1.0)

    def faults(self, cells: pl.Series, values: pl.Series, dialect: Dialect) -> Faults:
        if dialect.day_first is None and values.has_nulls():
            either = cells.cast(pl.String).str.contains(r"^\s*(0?\d|1[0-2])[/-](0?\d|1[0-2])[/-]")
            reason = "may have the day or the month first; write it as YYYY-MM-DD"
            yield reason, either & values.is_null()
        yield from super().faults(cells, values, dialect)


def _are_whole_seconds(days: pl.Series) -> bool:
    """Whether they are so when taken as days, and not merely for being round numbers."""
    seconds = days * DAY_S
    return bool(((seconds - seconds.round()).abs() < 0.05).all() and (days != days.round(2)).any())


def _from_compact(numbers: pl.Series) -> pl.Series:
    """Such as 20110819001558."""
    whole = numbers.set(numbers % 1 != 0, None).cast(pl.Int64, strict=False)
    return _from_text(whole.cast(pl.String), Dialect())


def _from_iso(text: pl.Series) -> pl.Series | None:
    """As programs write them, which needs no respelling. None unless all are like the first."""
    if not (first := _ISO.fullmatch(text.head(10).drop_nulls()[0])):
        return None
    gap, fraction, zone = first.groups()
    form = f"%Y-%m-%d{gap}%H:%M:%S" + "%.f" * bool(fraction or zone) + "%#z" * bool(zone)
    seconds = _as(text, form)
    return seconds if seconds.null_count() == text.null_count() else None


def _as(text: pl.Series, form: str) -> pl.Series:
    return text.str.to_datetime(form, time_unit="us", strict=False).dt.epoch("us") / 1e6


def _from_text(text: pl.Series, dialect: Dialect) -> pl.Series:
    text = text.str.strip_chars()
    ends_day = text.str.contains(_END_OF_DAY)
    for pattern, spelling in _RESPELLINGS.items():
        # Searching is much quicker than replacing.
        if text.str.contains(pattern).any():
            text = text.str.replace(pattern, spelling)
    seconds = pl.Series(dtype=pl.Float64).extend_constant(None, len(text))
    for pattern, calendars in _CALENDARS.items():
        if seconds.has_nulls() and text.str.contains(f"^{pattern}").any():
            readings = [_seconds(text, calendar) for calendar in calendars]
            seconds = seconds.fill_null(_one_reading(readings, dialect))
    return seconds + ends_day.cast(pl.Float64) * DAY_S


def _seconds(text: pl.Series, calendar: str) -> pl.Series:
    seconds = pl.Series(dtype=pl.Float64).extend_constant(None, len(text))
    for clock in _CLOCKS:
        if seconds.has_nulls():
            seconds = seconds.fill_null(_as(text, calendar + clock))
    return seconds


def _one_reading(readings: list[pl.Series], dialect: Dialect) -> pl.Series:
    """Choose between day first and month first, where only one of them reads every date."""
    if len(readings) == 1:
        return readings[0]
    day_first, month_first = readings
    if dialect.day_first is None and day_first.null_count() != month_first.null_count():
        dialect.day_first = day_first.null_count() < month_first.null_count()
    if dialect.day_first is None:
        return day_first.set(day_first.ne_missing(month_first), None)
    return day_first if dialect.day_first else month_first
