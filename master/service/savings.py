"""What the cluster has saved, against the same disks left spinning.

Each node tallies its own energy, and the ledger notes how much of each tally it holds. The two are
saved together, so a master that starts from an older catalogue catches up from the nodes.
"""

import asyncio
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

import numpy as np

from master.catalogue.store import Catalogue
from master.membership.authority import Authority
from master.membership.climate import RoomClimate
from master.membership.members import Members
from master.service.ledger import Ledger
from tiger.clock import SteadyClock
from tiger.errors import InputError, TigerError
from tiger.site.plant import Tariff
from tiger.thermal.cooling import cool
from tiger.units import KWH_J

BASELINE = "the same disks left spinning"

_SAVE_PERIOD_S = 600.0


class _Mark(NamedTuple):
    """How far one run of a node has been booked, on the node's clock."""

    began_s: float
    until_s: float
    used_j: float = 0.0
    saved_j: float = 0.0


class Savings:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        room: RoomClimate,
        clock: SteadyClock,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._room, self._clock = room, clock
        self.ledger, self._marks = Ledger(), dict[int, _Mark]()
        if stored := catalogue.settings.get("savings"):
            self.ledger = Ledger.from_record(stored["ledger"])
            self._marks = {node: _Mark(*mark) for node, *mark in stored["marks"]}
        self._metered_s = clock.model_s()
        self._saved_s = asyncio.get_running_loop().time()

    async def keep(self) -> None:
        self.update()
        if asyncio.get_running_loop().time() - self._saved_s >= _SAVE_PERIOD_S:
            await self.save()

    async def save(self) -> None:
        self.update()
        if self._marks and not (self._authority.halted or self._catalogue.lacks_room):
            self._saved_s = asyncio.get_running_loop().time()
            marks = [[node, *mark] for node, mark in self._marks.items()]
            await self._catalogue.set(savings={"ledger": self.ledger.record(), "marks": marks})

    async def report(self, since_s: float | None, until_s: float | None) -> dict[str, Any]:
        """It is saved first, so that no power cut takes back a figure that has been given."""
        now_s = self._clock.model_s()
        from_s, to_s = (
            default_s if at_s is None else at_s + now_s * (at_s <= 0)
            for at_s, default_s in ((since_s, -inf), (until_s, inf))
        )
        if from_s >= to_s:
            raise InputError("the span must begin before it ends")
        await self._authority.tell_all("beat")
        with suppress(TigerError):
            await self.save()
        return self.summary(from_s, to_s)

    def summary(self, from_s: float = -inf, to_s: float = inf) -> dict[str, Any]:
        tallies = [member.report.energy for member in self._members.nodes.values()]
        return saved(self.ledger, self._members.site.spec.tariff, from_s, to_s) | {
            "simulated_nodes": sum(tally.simulated for tally in tallies if tally),
            "meters": self._meters(),
        }

    def update(self) -> None:
        now_s = self._clock.model_s()
        self._book_tallies(now_s)
        span_s, self._metered_s = now_s - self._metered_s, now_s
        if span_s > 0 and (meters := self._meters()):
            self.ledger = self.ledger.booked(
                now_s - span_s,
                now_s,
                measured_j=span_s * sum(meter["measured_w"] for meter in meters),
                modelled_j=span_s * sum(meter["modelled_w"] for meter in meters),
            )

    def _book_tallies(self, now_s: float) -> None:
        site, node_w = self._members.site, self._room.node_w.copy()
        span_s, used_j, saved_j = np.zeros((3, len(node_w)))
        for node, member in self._members.nodes.items():
            if (tally := member.report.energy) is None:
                continue
            old = self._marks.get(node)
            if old is None or old.began_s != tally.began_s:
                old = _Mark(tally.began_s, tally.began_s)
            if member.clock_s > old.until_s:
                at = site.nodes.position[node]
                new = self._marks[node] = _Mark(old.began_s, member.clock_s, *tally[1:3])
                span_s[at], used_j[at], saved_j[at] = np.subtract(new, old)[1:]
        if not (heard := span_s > 0).any():
            return
        longest_s = float(span_s.max())
        node_w[heard] = used_j[heard] / span_s[heard] + site.expected_compute_w[heard]
        climate = cool(site, np.array([node_w, node_w + saved_j / longest_s]))
        cooling_w, spinning_cooling_w = climate.cooling_w.tolist()
        self.ledger = self.ledger.booked(
            now_s - longest_s,
            now_s,
            it_j=used_j.sum(),
            cooling_j=used_j.sum() * cooling_w / (node_w.sum() or 1),
            it_saved_j=saved_j.sum(),
            cooling_saved_j=(spinning_cooling_w - cooling_w) * longest_s,
        )

    def _meters(self) -> list[dict[str, Any]]:
        """Those whose nodes all report, since the model knows nothing of one that is away."""
        site, online = self._members.site, self._members.online_nodes()
        storing = np.unique(site.volumes.node).tolist()
        away = {at for at in storing if site.nodes.id[at] not in online}
        return [
            {
                "hosts": [site.hosts[at] for at in nodes],
                "measured_w": measured_w,
                "modelled_w": (modelled_w := float(self._room.node_w[nodes].sum())),
                "model_error": modelled_w / measured_w - 1,
            }
            for nodes, measured_w in self._room.poller.measured_w()
            if away.isdisjoint(nodes)
        ]


def saved(ledger: Ledger, tariff: Tariff, from_s: float, to_s: float) -> dict[str, Any]:
    """The span is cut to what the ledger covers. Money and CO₂ are at today's tariff."""
    edges_s = np.clip([from_s, to_s], *ledger.time_s[[0, -1]] if ledger.time_s.size else (0, 0))
    kwh = {key: float(joules[0]) / KWH_J for key, joules in ledger.between(edges_s).items()}
    used_kwh, saved_kwh = kwh["it_j"] + kwh["cooling_j"], kwh["it_saved_j"] + kwh["cooling_saved_j"]
    measured_kwh = kwh["measured_j"]
    return {
        "baseline": BASELINE,
        "from_s": float(edges_s[0]),
        "to_s": float(edges_s[1]),
        "saved_kwh": saved_kwh,
        "saved_cost": saved_kwh * tariff.price_per_kwh,
        "saved_co2_kg": saved_kwh * tariff.co2_kg_per_kwh,
        "saved_share": saved_kwh / ((used_kwh + saved_kwh) or 1),
        "saved_it_kwh": kwh["it_saved_j"],
        "saved_cooling_kwh": kwh["cooling_saved_j"],
        "used_kwh": used_kwh,
        "baseline_kwh": used_kwh + saved_kwh,
        "currency": tariff.currency,
        "price_per_kwh": tariff.price_per_kwh,
        "co2_kg_per_kwh": tariff.co2_kg_per_kwh,
        "measured_kwh": measured_kwh or None,
        "model_error": kwh["modelled_j"] / measured_kwh - 1 if measured_kwh else None,
    }
