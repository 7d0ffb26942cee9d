"""What the dashboard remembers, in one SQLite file of bounded size.

Each reading is folded into buckets of several lengths, and each length is kept for a fixed time.
"""

import logging
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiger.arrays import Floats
from tiger.units import DAY_S, HOUR_S, YEAR_S

FORMAT_VERSION = 1
EVENTS_KEPT = 300
KEPT_S_BY_STEP_S = {10.0: HOUR_S, 300.0: 2 * DAY_S, HOUR_S: 30 * DAY_S, DAY_S: 3 * YEAR_S}

_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS buckets (
        step_s, start_s, metric, total, count, low, high, PRIMARY KEY (step_s, start_s, metric)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS events (time_s, action, name, source, targets, reason, log);
    PRAGMA user_version = {FORMAT_VERSION};
"""
_FOLD = """
    INSERT INTO buckets VALUES (?, ?, ?, ?, 1, ?, ?) ON CONFLICT DO UPDATE SET
    total = total + excluded.total, count = count + 1,
    low = min(low, excluded.low), high = max(high, excluded.high)
"""
_FORGET_EVENTS = """
    DELETE FROM events WHERE rowid IN
    (SELECT rowid FROM events WHERE log = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)
"""


class Event(NamedTuple):
    time_s: float
    action: str
    name: str
    source: str
    targets: str
    reason: str


@dataclass(frozen=True)
class Buckets:
    """Readings over time. A metric is NaN where it was not read."""

    start_s: Floats
    folded: Mapping[str, Floats]

    def total(self, metric: str) -> Floats:
        return self._column(metric, 0)

    def mean(self, metric: str) -> Floats:
        return self.total(metric) / self._column(metric, 1)

    def low(self, metric: str) -> Floats:
        return self._column(metric, 2)

    def high(self, metric: str) -> Floats:
        return self._column(metric, 3)

    def _column(self, metric: str, column: int) -> Floats:
        if metric in self.folded:
            return self.folded[metric][:, column]
        return np.full(len(self.start_s), np.nan)


class History:
    def __init__(self, path: Path) -> None:
        try:
            self._db = _open(path)
        except sqlite3.DatabaseError as error:
            # Lost charts must not keep the master from serving files.
            aside = path.replace(path.with_suffix(".unreadable"))
            logging.getLogger(__name__).warning("%s: %s; moved to %s", path, error, aside)
            self._db = _open(path)

    def close(self) -> None:
        self._db.close()

    def record(
        self, time_s: float, readings: Mapping[str, float], logs: Mapping[str, Iterable[Event]]
    ) -> None:
        known = {metric: float(value) for metric, value in readings.items() if isfinite(value)}
        with self._db as db:
            for step_s, kept_s in KEPT_S_BY_STEP_S.items():
                bucket = step_s, time_s // step_s * step_s
                db.executemany(_FOLD, [(*bucket, name, v, v, v) for name, v in known.items()])
                stale = step_s, bucket[1] - kept_s
                db.execute("DELETE FROM buckets WHERE step_s = ? AND start_s < ?", stale)
            for log, events in logs.items():
                rows = [(*event, log) for event in events]
                db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                db.execute(_FORGET_EVENTS, (log, EVENTS_KEPT))

    def buckets(self, step_s: float, from_s: float, to_s: float, period_s: float = 0) -> Buckets:
        """The buckets that start in a span, its ends included. Readings come each `period_s`."""
        query = "SELECT * FROM buckets WHERE step_s = ? AND start_s BETWEEN ? AND ?"
        rows = self._db.execute(query, (step_s, from_s, to_s)).fetchall()
        starts_s = _with_outages(np.unique([row[1] for row in rows]), step_s, period_s)
        position = {start_s: at for at, start_s in enumerate(starts_s.tolist())}
        folded = {metric: np.full((len(starts_s), 4), np.nan) for metric in {r[2] for r in rows}}
        for _, start_s, metric, *values in rows:
            folded[metric][position[start_s]] = values
        return Buckets(starts_s, folded)

    def events(self, log: str) -> list[Event]:
        """Newest first."""
        rows = self._db.execute("SELECT * FROM events WHERE log = ? ORDER BY rowid DESC", (log,))
        return [Event(*row[:-1]) for row in rows]


def _open(path: Path) -> sqlite3.Connection:
    path.touch(0o600)  # the log holds file names
    db = sqlite3.connect(path, check_same_thread=False)
    try:
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT_VERSION):
            raise sqlite3.DatabaseError(f"format {found} is not {FORMAT_VERSION}")
        db.executescript(_SCHEMA)
    except sqlite3.DatabaseError:
        db.close()
        raise
    return db


def _with_outages(starts_s: Floats, step_s: float, period_s: float) -> Floats:
    """Add empty buckets where the master was down, so that no line is drawn across."""
    outage = np.diff(starts_s) > step_s + 3 * period_s
    edges_s = [starts_s[:-1][outage] + step_s, starts_s[1:][outage] - step_s]
    return np.union1d(starts_s, np.concatenate(edges_s))
