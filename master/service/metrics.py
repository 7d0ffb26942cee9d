"""The master's Prometheus metrics, read from its status at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from master.service.savings import BASELINE
from monitor.control.triggers import Trigger
from tiger.units import KWH_J

# name: (path in the status, help). A name that ends in _total is a counter.
_CLUSTER = {
    "files": ("files", "Files stored."),
    "stored_bytes": ("stored_bytes", "Bytes in files, each counted once."),
    "raw_bytes": ("raw_bytes", "Bytes on volumes: all copies, parity and dead members."),
    "coded_bytes": ("coded_bytes", "Bytes of files that rely on parity."),
    "waiting_bytes": ("waiting_bytes", "Bytes of files that keep their copies until coded."),
    "parity_bytes": ("parity_bytes", "Bytes of parity."),
    "dead_bytes": ("dead_bytes", "Bytes of deleted files that stripes still hold."),
    "extra_bytes": ("extra_bytes", "Bytes in extra copies of busy files, on flash."),
    "files_unreadable": ("risk.unreadable_files", "Files that cannot be read now."),
    "files_short_of_redundancy": ("risk.short_files", "Other files that lack copies or parity."),
    "free_bytes": ("free_bytes", "Room left on online volumes."),
    "it_power_watts": ("it_w", "Modelled power of all nodes."),
    "cooling_power_watts": ("cooling_w", "Modelled power of the cooling."),
    "cooling_energy_joules_total": ("cooling_energy_j", "Modelled energy of the cooling."),
    "cooling_cop": ("cop", "Modelled coefficient of performance."),
    "supply_temperature_celsius": ("supply_c", "The supply temperature in the model."),
    "supply_allowed_celsius": ("allowed_supply_c", "The warmest supply that this load allows."),
    "supply_safe_celsius": ("safe_supply_c", "The supply that is safe with every disk awake."),
    "migration_pending_bytes": ("migration.pending_bytes", "Bytes that the plan has yet to move."),
    "migration_pending_copies": ("migration.pending_copies", "Copies that it has yet to move."),
    "migration_moved_bytes_total": ("migration.moved_bytes", "Bytes moved by plans."),
    "migration_moved_copies_total": ("migration.moved_copies", "Copies moved by plans."),
    "copy_failures_total": ("migration.failed_copies", "Moves and repairs that failed."),
    "repair_pending_blobs": ("repair.pending", "Parts of files that wait for repair."),
    "repair_stuck_blobs": (
        "repair.stuck",
        "Parts that are short of copies, with no way to add one.",
    ),
    "repair_copies_total": ("repair.copies", "Copies made by repair and drain."),
}
_NODE = {
    "node_online": ("online", "Whether the node's heartbeats arrive."),
    "node_available": ("available", "Whether the node is cool enough for work."),
    "node_reliability_ratio": (
        "reliability",
        "The share of recent inlet readings within the limit.",
    ),
    "node_power_watts": ("power_w", "Modelled power of the node."),
    "node_inlet_temperature_celsius": ("inlet_c", "The inlet: measured, or else modelled."),
    "node_inlet_measured": ("measured", "Whether the inlet has a fresh, credible reading."),
    "node_sensor_declared": ("sensor_declared", "Whether the site gives the node a sensor."),
    "node_sensor_age_seconds": ("sensor_age_s", "The age of the last inlet reading."),
}
_SAVINGS = {
    "used_energy_joules_total": ("used_kwh", KWH_J, "Modelled energy of nodes and cooling."),
    "baseline_energy_joules_total": ("baseline_kwh", KWH_J, f"That of {BASELINE}."),
    "saved_energy_joules": ("saved_kwh", KWH_J, f"Modelled, against {BASELINE}."),
    "saved_co2_grams": ("saved_co2_kg", 1e3, "The CO2 of that energy."),
}
_METER = {
    "meter_measured_watts": ("measured_w", "What a meter reads."),
    "meter_modelled_watts": ("modelled_w", "The model's power for the same nodes."),
    "meter_model_error_ratio": ("model_error", "How far the model is above the meter."),
}
_PLANT = {
    "plant_recommended_inlet_celsius": ("inlet_c", "The inlet that a cooler should hold."),
    "plant_recommended_fan_ratio": ("fan_speed", "The speed that its fans should run at."),
    "plant_recommended_cold_water_celsius": ("cold_water_c", "The water that it should get."),
    "plant_recommended_tower_fan_ratio": ("tower_speed", "The speed for the tower's fan."),
    "plant_recommended_free_cooling": ("free_cooling", "Whether to bypass the chiller."),
}


class MasterCollector(Collector):
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for name, (path, text) in _CLUSTER.items():
            table, _, key = path.rpartition(".")
            yield _family(name, text, {(): (status[table] if table else status)[key]})
        for name, (key, text) in _NODE.items():
            values = {(str(node["node"]), node["host"]): node[key] for node in status["nodes"]}
            yield _family(name, text, values, "node", "host")
        for name, (key, text) in _PLANT.items() if status["plant"] else ():
            if isinstance(value := status["plant"][key], list):
                yield _family(name, text, {(str(k),): v for k, v in enumerate(value)}, "cooler")
            else:
                yield _family(name, text, {(): value})
        yield from _savings(status["savings"])
        states = Counter((volume["state"],) for volume in status["volumes"])
        replans = {(str(t),): status["migration"]["replans"].get(t, 0) for t in Trigger}
        yield _family("volumes", "Volumes in each state.", states, "state")
        hot = sum(volume["hot"] for volume in status["volumes"])
        fallback = bool((status["migration"]["last_plan"] or {}).get("fallback"))
        yield _family("volumes_hot", "Volumes that are too hot for work.", {(): hot})
        yield _family("policy_fallback", "Whether the external policy failed.", {(): fallback})
        yield _family("replans_total", "Plans adopted.", replans, "trigger")
        yield _family("policy_info", "The policy in use.", {(status["policy"],): 1}, "policy")
        yield _family(
            "halted", "Whether the catalogue is out of date.", {(): bool(status["halted"])}
        )


def _savings(savings: dict[str, Any]) -> Iterator[Metric]:
    """A spin-up takes back some of the saving, so that is a gauge."""
    for name, (key, scale, text) in _SAVINGS.items():
        yield _family(name, text, {(): savings[key] * scale})
    cost = {(savings["currency"],): savings["saved_cost"]}
    yield _family("saved_cost", "The price of the energy saved.", cost, "currency")
    for name, (key, text) in _METER.items():
        values = {(",".join(meter["hosts"]),): meter[key] for meter in savings["meters"]}
        yield _family(name, text, values, "hosts")


def _family(name: str, text: str, values: dict[Any, Any], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"tiger_{name}", text, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, float(value))
    return family
