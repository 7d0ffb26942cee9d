"""Tells when a filesystem has finished the writes that follow a sync, which would wake its disk."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from datanode.power.drives.locate import VolumeDisks

_QUIET_S = 15.0
"""Longer than md takes to clear its bitmap, or ZFS to close a transaction group."""
_XFS_PERIOD = Path("/proc/sys/fs/xfs/xfssyncd_centisecs")
"""XFS takes up to three such periods to mark its log as clean, and writes in each."""
_SECTORS_WRITTEN, _SECTORS_DISCARDED = 6, 13


class WriteWatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._sectors, self._changed_s = clock, -1, clock()

    def quiet_in_s(self, disks: VolumeDisks) -> float:
        """Takes a reading. The answer holds if nothing more is written."""
        if not disks.counters:
            return 0.0
        sectors, now_s = sum(map(_sectors, disks.counters)), self._clock()
        if sectors != self._sectors or now_s < self._changed_s:
            self._sectors, self._changed_s = sectors, now_s
        return max(self._changed_s + _quiet_s(disks.filesystem_kind) - now_s, 0.0)


def _quiet_s(filesystem_kind: str) -> float:
    if filesystem_kind != "xfs":
        return _QUIET_S
    period_s = 30.0
    with suppress(OSError):
        period_s = int(_XFS_PERIOD.read_text()) / 100
    return max(_QUIET_S, 1.25 * period_s)  # the kernel may delay a long timer by an eighth


def _sectors(counter: Path) -> int:
    try:
        fields = dict(enumerate(map(int, counter.read_text().split())))
    except OSError:
        return 0
    return fields[_SECTORS_WRITTEN] + fields.get(_SECTORS_DISCARDED, 0)
