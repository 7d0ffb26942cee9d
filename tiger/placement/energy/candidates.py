"""The volumes that a plan may fill, and the choice of which ones in the room to use."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement import room
from tiger.placement.energy.demand import Demand
from tiger.placement.layout import Layout
from tiger.placement.steady import busy
from tiger.site.model import Site

# A volume that is left out must be emptied, so one with this share of the usual room is not. With
# less, it would lower what all of its kind count on, and more of them would stay awake.
_NEARLY = 0.9


@dataclass(frozen=True, eq=False)
class Candidates:
    """Volumes of one kind stand in for each other, so files are packed before they are sited."""

    site: Site
    volumes: Ints
    """The kind that does most work for a watt comes first."""
    kind: Ints
    """This and the rest have an entry for every volume of the site."""
    free_bytes: Ints
    headroom: Floats

    @staticmethod
    def of(layout: Layout, demand: Demand) -> "Candidates":
        """Each kind counts on the room that nine in ten of its volumes have."""
        site, conditions = layout.problem.site, layout.problem.conditions
        kind = kinds(site)
        free_bytes, headroom = layout.free_bytes.copy(), layout.load_max - layout.load
        usable = conditions.writable & conditions.readable & (free_bytes > 0) & (headroom > 0)
        for like in (usable & (kind == one) for one in np.unique(kind[usable])):
            free, head = _usual(free_bytes[like]), _usual(headroom[like])
            usable &= ~like | ((free_bytes >= free) & (headroom >= head))
            free_bytes[like], headroom[like] = free, head
        load = busy(site.volumes.specs, demand.total)
        size_bytes = layout.problem.files.size_bytes.sum(dtype=float)
        for_load = load * demand.volumes_per_load(demand.queued_max, load)
        needed = np.maximum(for_load, size_bytes / np.maximum(free_bytes, 1))
        watts = needed * awake_w(site) + load * (site.volumes["active_w"] - site.volumes["idle_w"])
        order = np.lexsort((kind, watts))
        return Candidates(site, order[usable[order]], kind, free_bytes, headroom)

    @property
    def mean_spec(self) -> Floats:
        return np.asarray(self.site.volumes.specs[self.volumes].mean(axis=0))

    @property
    def sleeper_spec(self) -> Floats:
        """The mean of those that can sleep, if any can."""
        spinning = self.volumes[self.site.volumes.spins[self.volumes]]
        return self.site.volumes.specs[spinning].mean(axis=0) if len(spinning) else self.mean_spec

    def stand_ins(
        self, groups: list[tuple[Ints, Floats]], fee_w: Floats | None = None
    ) -> list[Ints]:
        """For each group of volumes and their watts, the like ones that are cheapest to cool.

        Earlier groups choose first. `fee_w` is a further cost of choosing each volume.
        """
        site, enclosure = self.site, self.site.volumes.enclosure
        fee_w = np.zeros(len(self.kind)) if fee_w is None else fee_w
        volume_w, spare = site.volumes["sleep_w"].copy(), np.zeros(len(self.kind), bool)
        spare[self.volumes] = True
        off = None
        if site.spec.power.enclosure_off:
            everyone, watts = (np.concatenate(part) for part in zip(*groups, strict=True))
            off = ~self._enclosures(everyone, watts - volume_w[everyone], spare, fee_w)
            spare &= ~off[enclosure]
        result = []
        for volumes, watts in groups:
            among = np.flatnonzero(spare)
            counts, unit_w = self._by_kind(volumes, watts - site.volumes["sleep_w"][volumes])
            kind, node = self.kind[among], site.volumes.node[among]
            options = room.Switchables(node, unit_w[kind], np.ones(len(among)), kind, fee_w[among])
            fixed_w = site.node_w(volume_w, off) + site.expected_compute_w
            chosen = among[room.choose(site, fixed_w, options, counts)]
            like = np.empty_like(volumes)
            like[self.kind[volumes].argsort(kind="stable")] = chosen[
                self.kind[chosen].argsort(kind="stable")
            ]
            volume_w[like], spare[like] = watts, False
            result.append(like)
        return result

    def _by_kind(self, volumes: Ints, watts: Floats) -> tuple[Ints, Floats]:
        kind, count = self.kind[volumes], int(self.kind.max()) + 1
        counts = np.bincount(kind, minlength=count)
        return counts, np.bincount(kind, watts, count) / np.maximum(counts, 1)

    def _enclosures(self, volumes: Ints, added_w: Floats, spare: Bools, fee_w: Floats) -> Bools:
        """The enclosures to leave on, so that they hold as many volumes of each kind."""
        site, enclosures, enclosure = self.site, self.site.enclosures, self.site.volumes.enclosure
        counts, unit_w = self._by_kind(volumes, added_w)
        # Enclosures that share one kind share them all, so the lowest stands for their contents.
        kind = np.minimum.reduceat(self.kind, enclosure.searchsorted(np.arange(len(enclosures))))
        on_w = np.bincount(enclosure, site.volumes["sleep_w"] + spare * unit_w[self.kind]).astype(
            float
        )
        on_w += enclosures.on_w - enclosures.off_w
        among = np.flatnonzero((np.bincount(enclosure, spare) > 0) & site.may_switch_off)
        wanted = np.zeros(len(counts), int)
        for one in counts.nonzero()[0]:
            bays = np.bincount(enclosure, spare & (self.kind == one))
            like = among[kind[among] == kind[bays.argmax()]]
            if len(like):
                # Enough that even those with the fewest usable volumes would do.
                enough = np.sort(bays[like]).cumsum().searchsorted(counts[one]) + 1
                wanted[kind[like[0]]] = max(wanted[kind[like[0]]], enough)
        fees_w = np.bincount(enclosure, fee_w * spare)[among].astype(float)
        options = room.Switchables(
            enclosures.node[among], on_w[among], np.ones(len(among)), kind[among], fees_w
        )
        fixed_w = (
            site.node_w(site.volumes["sleep_w"], site.may_switch_off) + site.expected_compute_w
        )
        on = ~site.may_switch_off
        on[among[room.choose(site, fixed_w, options, wanted)]] = True
        return on


def _usual(room: Floats | Ints) -> float:
    return float(room[room >= _NEARLY * np.quantile(room, 0.1, method="lower")].min())


def shelf_w(site: Site) -> Floats:
    """What reading a volume at all costs: its share of an enclosure that could have been off."""
    enclosures, enclosure = site.enclosures, site.volumes.enclosure
    share_w = ((enclosures.on_w - enclosures.off_w) / np.bincount(enclosure))[enclosure]
    return np.asarray((share_w + site.volumes["sleep_w"]) * site.may_switch_off[enclosure])


def awake_w(site: Site) -> Floats:
    """What each volume costs when idle, over what it costs unused."""
    return site.volumes["idle_w"] - site.volumes["sleep_w"] + shelf_w(site)


@lru_cache(maxsize=4)
def kinds(site: Site) -> Ints:
    """A number for each volume, shared by like hardware in enclosures of a like size.

    Where enclosures are switched off, they must also have like contents.
    """
    volumes = site.volumes
    weights = np.ones(len(volumes.kinds), np.int64)
    if site.spec.power.enclosure_off:
        weights = np.random.default_rng(0).integers(1 << 42, size=len(weights))
    contents = np.zeros(len(site.enclosures), np.int64)
    np.add.at(contents, volumes.enclosure, weights[volumes.kind])
    like = np.unique(contents, return_inverse=True)[1][volumes.enclosure]
    keys = like * len(volumes.kinds) + volumes.kind
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    return first.argsort().argsort()[kind]
