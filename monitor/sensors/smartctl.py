"""A disk's power state, temperature and wear, from `smartctl --json` (7.3 or later for SAS)."""

import json
import re
import shutil
from dataclasses import dataclass
from typing import Any, Literal

from monitor.sensors.readout import SensorError, number, plausible
from tiger import programs
from tiger.errors import UnavailableError

State = Literal["awake", "asleep", "unknown", "missing", "failed"]

_DISK_MAX_C = 110.0
_BAD_ARGUMENTS, _NOT_OPENED, _FAILING = 1, 2, 8
_START_STOP_COUNT, _LOAD_CYCLE_COUNT = 4, 193
UNCHECKED = "it cannot report its power mode"

_recent_enough: set[str | None] = set()


@dataclass(frozen=True)
class Observation:
    """`failed` is a spinning disk that reports itself as failing; `missing` does not open."""

    state: State
    temperature_c: float | None = None
    starts: int | None = None
    load_cycles: int | None = None
    serial: str = ""
    detail: str = ""


async def probe(
    device: str, device_type: str, timeout_s: float, skip: Literal["standby", "idle"] = "standby"
) -> Observation:
    """Ask a disk, unless it is in the mode to `skip` or a lower one. Never raises."""
    # Left to detect the type, smartctl may spin the disk up.
    command = ["smartctl", "--json=o", "-n", f"{skip},3", "-d", device_type, "-i", "-H", "-A"]
    try:
        if device_type == "scsi":
            await _require_scsi_version(timeout_s)
        finished = await programs.run([*command, device], timeout_s)
        return parse(finished.output or finished.check())
    except (SensorError, UnavailableError) as error:
        return Observation("unknown", detail=str(error))


async def _require_scsi_version(timeout_s: float) -> None:
    """For SCSI, releases before 7.2 ignore `-n`, and 7.2 gives no counts of wear."""
    if (path := shutil.which("smartctl")) not in _recent_enough:
        banner = (await programs.run(["smartctl", "--version"], timeout_s)).output
        found = re.match(r"smartctl (\d+)\.(\d+)", banner)
        if found and (int(found[1]), int(found[2])) < (7, 3):
            raise SensorError(f"a SAS disk needs smartctl 7.3 or later, and this is {found[0]}")
        _recent_enough.add(path)


def parse(text: str) -> Observation:
    try:
        return _observation(json.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise SensorError("this is not the output of smartctl --json") from None


def _observation(report: dict[str, Any]) -> Observation:
    if "devices" in report:
        raise SensorError("this is a scan of devices, not the report of one")
    status = report["smartctl"].get("exit_status", 0)
    said = "; ".join(message["string"] for message in report["smartctl"].get("messages", []))
    # The status cannot tell a sleeping disk from one that did not open, but the message can.
    if skipped := re.search(r"Device is in (.+?) mode, exit", said):
        return Observation(_skipped_state(skipped[1]), detail=skipped[1])
    # Much about a SCSI disk is said only in the plain text, which `--json=o` keeps.
    printed = "\n".join([said, *report["smartctl"].get("output", [])])
    if "device is NOT READY" in printed:  # stopped, or waiting for leave to spin up
        return Observation("asleep", detail="stopped")
    if "device becoming ready" in printed:
        return Observation("awake", detail="spinning up")
    temperature_c = _temperature_c(report)
    if temperature_c is None and status & (_BAD_ARGUMENTS | _NOT_OPENED):
        ours = re.search("Permission denied|not permitted|ARGUMENT|UNRECOGNIZED", said)
        return Observation("unknown" if ours else "missing", detail=said or f"status {status}")
    failing = status & _FAILING or report.get("smart_status", {}).get("passed") is False
    detail = UNCHECKED if "ignoring -n" in printed else "SMART reports failure" if failing else said
    serial = str(report.get("serial_number", ""))
    return Observation(
        "failed" if failing else "awake", temperature_c, *_wear(report), serial, detail
    )


def _skipped_state(mode: str) -> State:
    if mode.startswith("STANDBY"):
        return "asleep"
    # SLEEP is also how a failed check reads, and LOW POWER may be either kind of mode.
    return "awake" if mode.startswith("IDLE") else "unknown"


def _temperature_c(report: dict[str, Any]) -> float | None:
    places = (
        report.get("temperature", {}).get("current"),
        report.get("scsi_environmental_reports", {}).get("temperature_1", {}).get("current"),
        report.get("nvme_smart_health_information_log", {}).get("temperature"),
    )
    return next((c for c in map(number, places) if plausible(c, _DISK_MAX_C)), None)


def _wear(report: dict[str, Any]) -> tuple[int | None, int | None]:
    if cycles := report.get("scsi_start_stop_cycle_counter"):
        starts = cycles.get("accumulated_start_stop_cycles")
        return starts, cycles.get("accumulated_load_unload_cycles")
    table = report.get("ata_smart_attributes", {}).get("table", [])
    # Some vendors pack a second counter above the low 24 bits.
    raw = {row["id"]: row["raw"]["value"] & 0xFFFFFF for row in table}
    return raw.get(_START_STOP_COUNT), raw.get(_LOAD_CYCLE_COUNT)
