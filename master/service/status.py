"""The cluster as plain data, for `tiger status`, the dashboard and the metrics."""

from collections.abc import Callable
from math import isfinite
from typing import Any

from master.catalogue.store import Catalogue
from master.durability.mover import Mover
from master.durability.repair import Repair
from master.durability.stripes.coder import Coder
from master.membership.authority import Authority
from master.membership.capacity import Capacity
from master.membership.climate import RoomClimate
from master.membership.members import Members
from master.service.risk import Risk
from master.service.savings import Savings
from master.steering.driver import Steering
from tiger import disk
from tiger.clock import SteadyClock
from tiger.topology.model import Topology
from tiger.topology.places import index_of, node_of

_SPIN_UP_MARGIN_C = 1.0


class Status:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        capacity: Capacity,
        room: RoomClimate,
        steering: Steering,
        mover: Mover,
        repair: Repair,
        risk: Risk,
        savings: Savings,
        coder: Coder,
        warnings: Callable[[], list[str]],
        clock: SteadyClock,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._capacity, self._room, self._steering = capacity, room, steering
        self._mover, self._repair, self._warnings, self._clock = mover, repair, warnings, clock
        self._risk, self._savings = risk, savings
        self._coder = coder

    def __call__(self) -> dict[str, Any]:
        """Watts and joules are modelled. An inlet is measured where its node says so."""
        site, room, climate = self._members.site, self._room, self._room.climate
        files, stored_bytes, _ = self._catalogue.settings["usage"][""]
        nodes, volumes, totals = self._nodes(), self._volumes(), self._catalogue.totals
        return {
            "time_s": self._clock.model_s(),
            "speed": self._clock.speed,
            "policy": self._steering.controller.policy,
            "halted": self._authority.halted,
            "starting": self._authority.starting,
            "epoch": site.epoch,
            "failure_domain": site.topology.domain_level,
            "files": files,
            "stored_bytes": stored_bytes,
            "raw_bytes": totals.raw_bytes,
            "parity": site.spec.service.parity,
            "coded_bytes": totals.coded_bytes,
            "waiting_bytes": (stored_bytes - totals.coded_bytes) * bool(site.spec.lanes),
            "dead_bytes": totals.dead_bytes,
            "parity_bytes": totals.parity_bytes,
            "extra_bytes": totals.extra_bytes,
            "free_bytes": int(self._capacity.open_bytes[self._members.online].sum()),
            "copies": site.spec.copies,
            "it_w": float(climate.it_w),
            "cooling_w": float(climate.cooling_w),
            "cop": float(climate.cop),
            "supply_c": float(climate.supply_c),
            "allowed_supply_c": float(climate.allowed_supply_c),
            "safe_supply_c": room.safe_supply_c,
            "peak_inlet_c": float(room.inlet_c.max()),
            "disk_energy_j": sum(volume["energy_j"] for volume in volumes),
            "it_energy_j": sum(node["energy_j"] for node in nodes),
            "cooling_energy_j": room.cooling_j,
            "savings": self._savings.summary(),
            "plant": self._plant(),
            "migration": self._migration(),
            "coding": {
                "stripes": totals.stripes,
                "jobs": len(self._coder.stamps),
                "failed_jobs": self._coder.failures,
                "bytes": self._coder.coded_bytes,
            },
            "repair": {
                "pending": self._repair.pending,
                "stuck": self._repair.stuck,
                "copies": self._mover.copies["repair"],
                "bytes": self._mover.copied_bytes["repair"],
            },
            "risk": self._risk.summary(),
            "broken_limits": self._steering.controller.broken_limits(),
            "alerts": self._alerts(nodes, volumes),
            "nodes": nodes,
            "volumes": volumes,
        }

    def _plant(self) -> dict[str, Any] | None:
        """The recommended set-points. Inlets and fans have an entry for each cooler."""
        if (advice := self._room.advice) is None:
            return None
        keys = ("inlet_c", "fan_speed", "cold_water_c", "tower_speed", "free_cooling")
        return {key: getattr(advice, key)[0].tolist() for key in keys}

    def _migration(self) -> dict[str, Any]:
        now = self._steering.migration
        active = now is not None and not now.finished
        return {
            "active": active,
            "pending_bytes": now.total_bytes - now.moved_bytes if now and active else 0,
            "pending_copies": now.total_copies - now.moved_copies if now and active else 0,
            "moved_copies": self._mover.copies["move"],
            "moved_bytes": self._mover.copied_bytes["move"],
            "failed_copies": self._mover.failures,
            "replans": {str(trigger): count for trigger, count in self._steering.replans.items()},
            "last_plan": self._steering.last_plan,
        }

    def _nodes(self) -> list[dict[str, Any]]:
        site, room, members = self._members.site, self._room, self._members
        age_s, reliability = room.poller.age_s().tolist(), room.watch.nodes.reliability.tolist()
        nodes, joined = [], set(self._catalogue.settings.get("nodes", ()))
        for at, node in enumerate(site.topology.live_nodes):
            member, volumes = members.nodes.get(node.id), node.live_volumes
            nodes.append(
                {
                    "node": node.id,
                    "host": node.host,
                    "rack": int(site.nodes.rack[at]),
                    "slot": node.slot,
                    "storage": bool(volumes),
                    "online": member.online if member and volumes else not volumes,
                    "joined": node.id in joined or not volumes,
                    "url": member and member.url,
                    "held_until_s": node.held_until_s * (node.id in members.held),
                    "draining": bool(volumes) and all(v.state == "draining" for v in volumes),
                    "power_w": float(room.node_w[at]),
                    "energy_j": member.report.joules if member else 0.0,
                    "inlet_c": float(room.inlet_c[at]),
                    "measured": isfinite(room.measured_c[at]),
                    "sensor_declared": bool(room.poller.declared[at]),
                    "sensor_age_s": age_s[at] if isfinite(age_s[at]) else None,
                    "available": bool(room.watch.nodes.available[at]),
                    "reliability": reliability[at],
                }
            )
        return nodes

    def _volumes(self) -> list[dict[str, Any]]:
        members, specs = self._members, self._members.site.volumes
        keep_awake, volumes = self._steering.controller.keep_awake, []
        utilization = self._capacity.utilization.tolist()
        for at, place in enumerate(members.places):
            node, report = node_of(place), members.reports.get(place)
            health = report.health if report and members.nodes[node].online else "offline"
            volumes.append(
                {
                    "node": node,
                    "host": members.site.hosts[specs.node[at]],
                    "index": index_of(place),
                    "health": health,
                    "state": report.state if report and health == "ok" else health,
                    "fault": report.fault if report else "",
                    "why_awake": report.why_awake if report else "",
                    "wake_cause": report.wake_cause if report else "",
                    "used_bytes": report.stored_bytes if report else 0,
                    "capacity_bytes": int(specs.capacity_bytes[at]),
                    "spins": bool(specs.spins[at]),
                    "utilization": utilization[at],
                    "seconds": dict(zip(disk.STATES, report.seconds, strict=True))
                    if report
                    else {},
                    "energy_j": report.joules if report else 0.0,
                    "starts": report.starts if report else 0,
                    "starts_today": int(specs["starts_per_day"][at] - report.starts_left)
                    if report
                    else 0,
                    "temperature_c": report and report.temperature_c,
                    "scrubbed_s": report and report.scrubbed_s,
                    "keep_awake": bool(keep_awake[at]),
                    "hot": bool(members.hot[at]),
                    "draining": bool(members.draining[at]),
                }
            )
        return volumes

    def _alerts(self, nodes: list[dict[str, Any]], volumes: list[dict[str, Any]]) -> list[str]:
        catalogue, members = self._catalogue, self._members
        alerts = list(
            filter(None, [self._authority.halted, catalogue.damage, catalogue.lacks_room])
        )
        alerts += self._files_at_risk() + self._warnings()
        alerts += _lack_of_redundancy(members.site.topology)
        alerts += [
            f"node {node} reports, but the catalogue does not know it: run `tiger recover`"
            for node in sorted(members.strangers)
        ]
        alerts += [
            f"{node['host']} is offline" + " for maintenance" * bool(node["held_until_s"])
            for node in nodes
            if not node["online"]
        ]
        alerts += [
            f"{members.site.topology.by_id[node].host}: {fault}"
            for node in sorted(members.online_nodes())
            for fault in members.nodes[node].report.faults
        ]
        alerts += [
            f"{volume['host']} volume {volume['index']}: {volume['fault']}"
            for volume in volumes
            if volume["fault"]
        ]
        alerts += _heat(nodes, volumes, members.site.spec.room.redline_c)
        alerts += [f"{host}: {fault}" for host, fault in self._room.poller.faults.items()]
        if self._repair.stuck:
            alerts.append(
                f"{self._repair.stuck} parts of files lack copies, and cannot be repaired now"
            )
        if fallback := (self._steering.last_plan or {}).get("fallback"):
            alerts.append(f"min-energy stood in for the external policy: {fallback}")
        return alerts

    def _files_at_risk(self) -> list[str]:
        risk, files = self._risk.summary(), self._catalogue.settings["usage"][""][0]
        counts = {
            "unreadable": risk["unreadable_files"],
            "short of redundancy": risk["short_files"],
        }
        return [
            f"{count:,} of {max(files, count):,} files {'is' if count == 1 else 'are'} {state}"
            for state, count in counts.items()
            if count
        ]


def _heat(
    nodes: list[dict[str, Any]], volumes: list[dict[str, Any]], redline_c: float
) -> list[str]:
    """A node that is hot as a whole gets one alert, and none for its volumes or its inlet."""
    working = {volume["node"] for volume in volumes if not volume["hot"]}
    hot = {
        node["node"]: f"{node['host']} is too hot for work"
        for node in nodes
        if not node["available"] or (node["storage"] and node["node"] not in working)
    }
    alerts = list(hot.values()) + [
        f"{volume['host']} volume {volume['index']}: too hot for work"
        for volume in volumes
        if volume["hot"] and volume["node"] not in hot
    ]
    limit_c = redline_c + _SPIN_UP_MARGIN_C
    if over := [n["host"] for n in nodes if n["inlet_c"] > limit_c and n["node"] not in hot]:
        more = f" and {len(over) - 1:,} more" * (len(over) > 1)
        alerts.append(f"an inlet is over the redline, at {over[0]}{more}")
    return alerts


def _lack_of_redundancy(topology: Topology) -> list[str]:
    """For one machine, where copies part by volume. A larger site chooses its own copies."""
    if topology.domain_level != "volume":
        return []
    if topology.on_one_disk:
        return ["no redundancy: everything is on one disk, and is lost with it; add another"]
    if topology.copies == 1:
        return ["no redundancy: each file has one copy, and is lost with its disk"]
    return []
