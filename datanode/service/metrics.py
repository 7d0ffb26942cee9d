"""A datanode's Prometheus metrics. All come from memory, so a scrape wakes nothing."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from datanode.service.clients import Cause
from datanode.service.server import Datanode
from datanode.service.upkeep import VolumeUpkeep
from tiger.disk import STATES
from tiger.wire.messages import index_of

Sample = tuple[str, dict[str, str], float | None]

WAKE_CAUSES = (
    *get_args(Cause),
    *("write", "prefetch", "recover", "scrub", "suspect", "enclosure", "policy", "operator"),
    *("start", "shutdown", "trial", "retry", "external"),
)
"""Each is exported from 0, since Prometheus's `increase()` misses a series that begins at 1."""

_HEALTHS = ("ok", "missing", "failed")
_OBSERVED = ("awake", "asleep", "unknown", "missing", "failed")

_HELP = {
    "disk_state": "1 for the volume's power state.",
    "disk_health": "1 for the volume's health.",
    "disk_state_seconds_total": "Model time in each power state.",
    "disk_starts_total": "Spin-ups.",
    "disk_wakes_total": "Spin-ups, by what caused them.",
    "disk_starts_left": "What is left of today's start budget.",
    "disk_energy_joules_total": "Energy, by the disk model.",
    "disk_utilization_ratio": "The share of the last few minutes that it was active.",
    "disk_stored_bytes": "Model bytes of the copies that it holds.",
    "disk_free_bytes": "Model bytes that a write could take.",
    "disk_copies": "Copies that it holds.",
    "disk_quarantined_copies": "Copies that it holds and knows to be damaged.",
    "disk_scrub_age_seconds": "Model time since its last finished scrub began.",
    "disk_observed_state": "1 for what its drives said when last asked.",
    "disk_probe_wakes": "1 if asking a drive's state wakes it.",
    "disk_temperature_celsius": "Of its hottest drive. Absent when unknown.",
    "disk_temperature_age_seconds": "Wall time since its temperature was read.",
    "datanode_power_watts": "The node's disks, enclosures and chassis, by the model.",
    "datanode_energy_joules_total": "Their energy.",
    "datanode_master_answers": "1 if the last heartbeat was answered.",
}


def registry(server: Datanode) -> CollectorRegistry:
    made = CollectorRegistry()
    made.register(_Collector(server))
    ProcessCollector(registry=made)
    return made


class _Collector(Collector):
    def __init__(self, server: Datanode) -> None:
        self._server = server

    def collect(self) -> list[Metric]:
        families = {name: _family(name) for name in _HELP}
        for name, labels, value in self._samples():
            if value is not None:
                families[name].add_sample(f"tiger_{name}", labels, float(value))
        return [family for family in families.values() if family.samples]

    def _samples(self) -> Iterator[Sample]:
        server = self._server
        for node in server.nodes:
            own = {"node": str(node.number)}
            yield "datanode_energy_joules_total", own, node.power.joules(server.clock.model_s())
            yield "datanode_power_watts", own, node.power.watts()
            yield "datanode_master_answers", own, server.reporter.answered
            for upkeep in node.volumes.values():
                volume = own | {"volume": str(index_of(upkeep.volume.place))}
                for name, labels, value in _volume_samples(upkeep, server.clock.model_s()):
                    yield f"disk_{name}", volume | labels, value


def _family(name: str) -> Metric:
    kind = "counter" if name.endswith("_total") else "gauge"
    return Metric(f"tiger_{name.removesuffix('_total')}", _HELP[name], kind)


def _volume_samples(upkeep: VolumeUpkeep, now_s: float) -> Iterator[Sample]:
    report, index = upkeep.report(), upkeep.volume.index
    for state, seconds in zip(STATES, report.seconds, strict=True):
        yield "state", {"state": state}, report.state == state
        yield "state_seconds_total", {"state": state}, seconds
    yield from (("health", {"health": one}, report.health == one) for one in _HEALTHS)
    wakes = dict.fromkeys(WAKE_CAUSES, 0) | upkeep.spindle.wakes
    yield from (("wakes_total", {"cause": cause}, count) for cause, count in wakes.items())
    yield "starts_total", {}, report.starts
    yield "starts_left", {}, report.starts_left
    yield "energy_joules_total", {}, report.joules
    yield "utilization_ratio", {}, upkeep.spindle.utilization
    yield "stored_bytes", {}, report.stored_bytes
    yield "free_bytes", {}, report.free_bytes
    yield "copies", {}, len(index.table)
    yield "quarantined_copies", {}, index.quarantined
    yield "scrub_age_seconds", {}, now_s - report.scrubbed_s
    if upkeep.real and (drive := upkeep.real.drive).devices:
        yield from (("observed_state", {"state": s}, drive.last.state == s) for s in _OBSERVED)
        yield "probe_wakes", {}, drive.probe_wakes
        yield "temperature_celsius", {}, report.temperature_c
        yield "temperature_age_seconds", {}, drive.temperature_age_s()
