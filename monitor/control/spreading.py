"""Says when the readers of a coded folder queue so often that folders should span every lane.

Holding volumes awake shortens no queue, and a coded file cannot leave its lane. Spreading costs
starts for as long as the files are stored, so one pile-up must not decide it, however long its
waits: each few hours have one vote.
"""

from tiger.units import HOUR_S

_VOTE_S = 3 * HOUR_S
# Folders are spread once slow hours lead by the first, and gathered once others do by the second.
_LEAD_ON, _LEAD_MAX = 4, 8


class Spreading:
    def __init__(self, now_s: float) -> None:
        self.on = False
        self._lead, self._voted_s, self._ours_s, self._even_s = 0, now_s, 0.0, 0.0

    def count(self, ours_s: float, even_s: float) -> None:
        """Summed responses: ours without waits for a spin-up, and those of an even spread."""
        self._ours_s += ours_s
        self._even_s += even_s

    def vote(self, now_s: float, slowdown_max: float, slowdown: float) -> None:
        """`slowdown` is the long-run one."""
        if 0 <= now_s - self._voted_s < _VOTE_S:
            return
        if self._even_s:
            vote = 1 if self._ours_s > slowdown_max * self._even_s else -1
            self._lead = min(max(self._lead + vote, -_LEAD_MAX), _LEAD_MAX)
        self._voted_s, self._ours_s, self._even_s = now_s, 0.0, 0.0
        if self._lead >= _LEAD_ON or (self._lead == -_LEAD_MAX and slowdown < 1):
            self.on = self._lead > 0
