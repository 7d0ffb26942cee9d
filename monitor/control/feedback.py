"""Measures how reads fare against the site's limits, and says which volumes to hold awake."""

from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from monitor.control.bursts import Bursts
from monitor.control.estimator import decay, exposure_s
from monitor.control.queues import Queues
from monitor.control.spreading import Spreading
from tiger.arrays import Bools, Floats, Ints, spread
from tiger.placement.problem import NOWHERE
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.units import DAY_S

# Limits are on long-run means, and so one bad hour is judged beside the days around it.
_HALF_LIFE_S = 7 * DAY_S
# Volumes begin to be held at the first share of a limit, and all are by the second.
_BEGIN_SHARE, _FULL_SHARE = 0.8, 0.97
# No limit is judged on fewer cold reads than this.
_COLD_READS_MIN = 10
# Holding shortens no queue, so it is no answer to a slowdown of which spin-ups are less than this.
_MINOR_SHARE = 0.1
# Each change of the held volumes may cost starts.
_REVIEW_S = 600.0
# A prime, which sends neighbouring keys far apart.
_SCATTERING = 2_654_435_761


class ColdTally(NamedTuple):
    """Counts of reads. The last two are of volumes that were not held awake."""

    reads: float = 0
    cold_reads: float = 0
    unheld_reads: float = 0
    unheld_cold_reads: float = 0


class Reads(NamedTuple):
    """A row for each file that a report found read, or for each read."""

    keys: Ints
    volumes: Ints
    """Those that shared its reads, padded with `NOWHERE`."""
    requests: Floats
    busy_s: Floats
    ago_s: Floats | None = None
    """Where it is known. The earliest row then comes first."""

    def take(self, rows: Ints) -> "Reads":
        keys, volumes, requests, busy_s, ago_s = self
        ago_s = None if ago_s is None else ago_s[rows]
        return Reads(keys[rows], volumes.take(rows, axis=0), requests[rows], busy_s[rows], ago_s)


@lru_cache(maxsize=4)
def _scattered(site: Site) -> Ints:
    """The volumes, each listed about as often as its capacity earns."""
    ends = site.volumes.capacity_bytes.cumsum(dtype=float)
    count = 64 * len(ends)
    return np.searchsorted(ends, (np.arange(count) + 0.5) / count * float(ends[-1]))


class Feedback:
    def __init__(self, site: Site, now_s: float) -> None:
        self.site, count = site, len(site.volumes)
        self.tally = ColdTally()
        self.held: Bools = np.zeros(count, bool)
        """To keep within the limits."""
        self.spreading, self.bursts = Spreading(now_s), Bursts()
        self._ours, self._even = Queues(site, now_s), Queues(site, now_s)
        self._response_s = np.zeros(2)
        """Ours, and that of an even spread."""
        self._volumes = np.zeros((5, count))
        """Rows of reads, busy seconds, the joules that holding would have saved, sleep, files."""
        self._began_s = self._updated_s = self._reviewed_s = now_s
        self._turn = 0

    def carry_over(self, reindex: Reindex) -> None:
        self.site, self.held = reindex.new, reindex.volumes(self.held)
        self._volumes = reindex.volumes(self._volumes.T).T
        self._ours.carry_over(reindex, self._updated_s)
        self._even.carry_over(reindex, self._updated_s)

    def planned(self, preferred_files: Floats) -> None:
        self._volumes[4] = preferred_files

    def learn_from(self, warm_up: "Feedback") -> None:
        """A warm-up shows how reads come, but it is not held against the limits."""
        self.tally = warm_up.tally._replace(reads=0, cold_reads=0)
        self.spreading, self.bursts = warm_up.spreading, warm_up.bursts

    def refilled(self, volumes: Bools) -> None:
        """These have been given busy files, so their sleep until now says nothing."""
        self._volumes[2, volumes] = self._volumes[2, volumes].clip(0)
        self._ours.wake(volumes, self._updated_s)

    @property
    def cold_share(self) -> float:
        """Of the reads of volumes that were not held awake. It is low where reads come in runs."""
        return (self.tally.unheld_cold_reads + 1) / (self.tally.unheld_reads + 1)

    def figures(self) -> dict[str, float]:
        """What the limits are on. The slowdown is an estimate, and of reads alone."""
        reads, cold_reads, *_ = self.tally
        return {
            "slowdown": self._slowdown,
            "cold_read_share": cold_reads / reads if cold_reads >= _COLD_READS_MIN else 0.0,
            "max_utilization": float(self._volumes[1].max(initial=0) / max(self._watched_s, DAY_S)),
        }

    def sleep_share(self, watched_min_s: float) -> Floats | None:
        """Of the time, for each volume on the timer alone. None before anything is measured.

        Time that falls short of `watched_min_s` counts as sleep.
        """
        if not self.tally.reads:
            return None
        slept_s = self._volumes[3] + self._ours.asleep_s(self._updated_s)
        unseen_s = max(watched_min_s - self._watched_s, 1e-9)
        return np.asarray((slept_s + unseen_s) / (self._watched_s + unseen_s))

    def repays(self) -> Bools:
        """The volumes whose starts and cold reads would have cost more than their sleep saved."""
        saved_j = self._ours.asleep_s(self._updated_s) * self._saving_w
        return np.asarray(self._volumes[2] > saved_j)

    def observe(self, now_s: float, tally: ColdTally, reads: Reads) -> None:
        if (span_s := now_s - self._updated_s) < 0:
            self._began_s, self._reviewed_s = self._began_s + span_s, now_s
            self._ours.rewind(-span_s)
            self._even.rewind(-span_s)
        self._updated_s, weight = now_s, decay(span_s, _HALF_LIFE_S)
        self.tally = ColdTally(*(weight * x + y for x, y in zip(self.tally, tally, strict=True)))
        self._response_s *= weight
        self._response_s[0] += tally.cold_reads * self.site.spin_up_s
        self._volumes[:4] *= weight
        self.bursts.count(max(span_s, 1e-3), tally.reads)
        if (read := (reads.volumes[:, 0] != NOWHERE) & (reads.requests > 0)).any():
            self._serve(max(span_s, 1e-3), reads.take(np.flatnonzero(read)))

    def review(self, planned: Callable[[], Bools]) -> None:
        """As the cold reads near what the limits allow, hold the most read of the other volumes."""
        if self._updated_s - self._reviewed_s < _REVIEW_S:
            return
        self._reviewed_s, (reads, *_, files) = self._updated_s, self._volumes
        self.spreading.vote(self._updated_s, self.site.spec.service.max_slowdown, self._slowdown)
        share = self.tally.cold_reads / max(self._cold_reads_allowed(), _COLD_READS_MIN)
        if share <= _BEGIN_SHARE:
            self.held = np.zeros_like(self.held)
            return
        held, pressure = planned(), min((share - _BEGIN_SHARE) / (_FULL_SHARE - _BEGIN_SHARE), 1)
        # Those that are held already count double, so that near equals do not take turns.
        likely = (reads + files / max(files.max(), 1)) * (1 + self.held) * ~held
        order = (-likely).argsort(kind="stable")
        self.held = np.zeros_like(held)
        self.held[order] = likely[order].cumsum() - likely[order] < pressure * likely.sum()
        self.held &= likely > 0

    def _cold_reads_allowed(self) -> float:
        """Until a day has passed, the allowance is that of a day like the time so far."""
        service, (ours_s, even_s) = self.site.spec.service, self._response_s.tolist()
        ahead = max(DAY_S / max(self._watched_s, 1), 1)
        allowed = inf
        if service.cold_share_max < 1:
            allowed = service.cold_share_max * self.tally.reads * ahead
        if self.site.spin_up_s:
            spare_s = (service.max_slowdown * even_s - ours_s) + (ahead - 1) * (
                service.max_slowdown - 1
            ) * even_s
            in_time = self.tally.cold_reads + spare_s / self.site.spin_up_s / _BEGIN_SHARE
            minor = _MINOR_SHARE * ours_s * ahead / self.site.spin_up_s
            allowed = min(allowed, max(in_time, minor))
        return allowed

    def _serve(self, span_s: float, reads: Reads) -> None:
        site, now_s, volumes = self.site, self._updated_s, self.site.volumes
        each, copy = self._shared(reads, (reads.volumes != NOWHERE).sum(axis=1))
        met = self._ours.serve(now_s, span_s, each.volumes[np.arange(len(copy)), copy], *each[2:])
        at = met.volume
        start_j = (met.slept_s > 0) * (volumes["spin_up_j"][at] + volumes["spin_down_j"][at])
        worth_j = start_j + met.cold_reads * site.spec.placement.cold_read_j
        self._volumes[:3, at] += met.reads, met.busy_s, worth_j - met.slept_s * self._saving_w[at]
        self._volumes[3, at] += met.slept_s
        copies = 1 if site.spec.lanes else site.spec.copies
        each, copy = self._shared(reads, np.full(len(reads.keys), copies))
        scattered = _scattered(site)
        draws = each.keys.astype(np.int64) % 2**30 * _SCATTERING + copy * (len(scattered) // copies)
        even = self._even.serve(now_s, span_s, scattered[draws % len(scattered)], *each[2:])
        cold_s = even.cold_reads.sum() * site.spin_up_s
        response_s = met.response_s.sum(), even.response_s.sum() + cold_s
        self._response_s += response_s
        self.spreading.count(*response_s)

    def _shared(self, reads: Reads, copies: Ints) -> tuple[Reads, Ints]:
        """Deal each row's reads among its copies. Return a row for each share, and its copy."""
        self._turn += 1
        if reads.requests.max() <= 1:
            return reads, np.arange(self._turn, self._turn + len(copies)) % copies
        takers = np.minimum(copies, np.ceil(reads.requests)).astype(np.intp)
        row, turn = spread(takers)
        shares = reads._replace(requests=reads.requests / takers, busy_s=reads.busy_s / takers)
        return shares.take(row), (turn + row + self._turn) % copies[row]

    @property
    def _slowdown(self) -> float:
        ours_s, even_s = self._response_s.tolist()
        doubt_s = _COLD_READS_MIN * self.site.spin_up_s
        return float((ours_s + doubt_s) / (even_s + doubt_s)) if even_s else 1.0

    @property
    def _watched_s(self) -> float:
        return exposure_s(self._updated_s - self._began_s, _HALF_LIFE_S)

    @property
    def _saving_w(self) -> Floats:
        return self.site.volumes["idle_w"] - self.site.volumes["sleep_w"]
