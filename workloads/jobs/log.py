"""A job log, and how it is fitted to a site."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.errors import InputError, unknown
from tiger.scheduling.cluster import ComputeJob, grain_of
from tiger.scheduling.profiles import ALIKE, Profiles
from tiger.site.model import Site


@dataclass(frozen=True, eq=False)
class JobLog:
    """One entry a job, in the order of submission."""

    submit_s: Floats
    run_s: Floats
    cores: Ints
    estimate_s: Floats | None = None
    user: Ints | None = None
    ids: list[str] | None = None
    kind: list[str | None] | None = None
    processors: int | None = None
    """The size of the machine that kept the log."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Jobs that the log describes too poorly to run, by reason."""

    def __post_init__(self) -> None:
        if not len(self.submit_s) or not (np.diff(self.submit_s, prepend=-np.inf) >= 0).all():
            raise InputError("a job log needs at least one job, and submit times in order")
        if not ((self.run_s >= 0) & (self.cores >= 1)).all():
            raise InputError("every job needs a core, and a run time of 0 or more")

    def fitted(
        self,
        site: Site,
        scale: bool = False,
        processors: int | None = None,
        time_scale: float | None = None,
        utilization: float | None = None,
    ) -> Self:
        """The log as it would come to this site.

        With `scale` or `processors`, a job keeps its share of the machine, rounded up. Submit times
        are multiplied by `time_scale`, or so that the jobs ask for `utilization` of the cores.
        """
        grain, total, cores = grain_of(site), int(site.nodes.cores.sum()), self.cores
        if scale or processors:
            cores = -(-cores * total // (processors or self.processors or int(cores.max())))
        submit_s = self.submit_s - self.submit_s[0]
        if utilization is not None:
            if time_scale is not None or not submit_s[-1]:
                raise InputError("a utilization needs jobs at different times, and no time scale")
            work_s = (self.run_s * -(-cores // grain) * grain)[cores <= total].sum()
            time_scale = work_s / (total * utilization * submit_s[-1])
        return replace(
            self, cores=cores, submit_s=submit_s * (1 if time_scale is None else time_scale)
        )

    def jobs(self, profiles: Profiles, grain: int, seed: int) -> list[ComputeJob]:
        columns = (
            np.arange(len(self.cores)),
            np.subtract(self.submit_s, self.submit_s[0], dtype=float),
            self.run_s.astype(float),
            -(-self.cores // grain) * grain,
            self.run_s if self.estimate_s is None else np.fmax(self.estimate_s, self.run_s),
            0 * self.cores if self.user is None else self.user,
            self._kinds(profiles, seed),
        )
        return [ComputeJob(*row) for row in zip(*(c.tolist() for c in columns), strict=True)]

    def _kinds(self, profiles: Profiles, seed: int) -> Ints:
        drawn = np.random.default_rng(seed).integers(len(profiles.kinds), size=len(self.cores))
        if self.kind is None or profiles is ALIKE:
            return drawn
        rows: dict[str | None, int] = {kind: row for row, kind in enumerate(profiles.kinds)}
        for kind in dict.fromkeys(self.kind):
            if kind and kind not in rows:
                raise InputError(f"the job profiles: {unknown('kind', kind, profiles.kinds)}")
        return np.array(list(map(rows.get, self.kind, drawn.tolist())))
