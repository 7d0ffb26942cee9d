"""Linux hwmon, and a number in a file or from a program."""

import re
from pathlib import Path

from monitor.sensors.readout import Channel, Readout, SensorError, number, place_named
from tiger.programs import OUTPUT_BYTES_MAX

_TEMPERATURE = re.compile(r"([+-]?\d+(?:\.\d+)?) *°? *([CF]?)", re.IGNORECASE)


def read_file(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(OUTPUT_BYTES_MAX + 1)
    if len(text) > OUTPUT_BYTES_MAX:
        raise SensorError(f"it is longer than {OUTPUT_BYTES_MAX >> 20} MiB")
    return text


def parse_number(text: str, age_s: float = 0.0) -> Readout:
    """The last line, such as `21.5`, `21.5 °C` or `70.7 F`, so that a growing log serves too."""
    last = text.strip().rpartition("\n")[2].strip()
    match = _TEMPERATURE.fullmatch(last)
    if match is None:
        raise SensorError(f"expected a temperature such as 21.5 or 70.7F, but read {last[:80]!r}")
    value = float(match[1])
    temperature_c = round((value - 32) / 1.8, 3) if match[2].upper() == "F" else value
    return Readout([Channel("value", temperature_c, age_s=age_s)], addressed=True)


def read_hwmon(path: Path) -> Readout:
    """One `tempN_input` file, one chip's folder, or the folder of all chips."""
    if not path.is_dir():
        path.stat()
        return Readout([_hwmon_channel(path, "")], addressed=True)
    if inputs := sorted(path.glob("temp*_input")):
        return Readout([_hwmon_channel(file, "") for file in inputs], addressed=True)
    # Reading drivetemp sends the disk a command, which may wake it or restart its idle timer.
    chips = {chip: attribute(chip / "name") for chip in sorted(path.glob("hwmon*"))}
    return Readout(
        [
            _hwmon_channel(file, f"{name}/")
            for chip, name in chips.items()
            if name != "drivetemp"
            for file in sorted(chip.glob("temp*_input"))
        ]
    )


def _hwmon_channel(file: Path, prefix: str) -> Channel:
    stem = file.name.removesuffix("_input")
    label = attribute(file.with_name(f"{stem}_label")) or stem
    millidegrees = number(attribute(file))
    faulty = attribute(file.with_name(f"{stem}_fault")) == "1"
    temperature_c = None if faulty or millidegrees is None else millidegrees / 1000
    return Channel(prefix + label, temperature_c, place_named(label))


def attribute(file: Path) -> str:
    """Most attributes are optional, and a driver with no reading fails the read."""
    try:
        return read_file(file).strip()
    except OSError:
        return ""
