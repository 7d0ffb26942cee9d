"""The output of `ipmitool sensor` and `ipmitool sdr`, plain, extended, verbose or CSV."""

import re

from monitor.sensors.readout import Channel, Place, Readout, number

# Entities: the air inlet in IPMI 2.0 and in DCMI; processors, memory, power supplies and cards.
_PLACES: dict[str, Place] = {"55": "intake", "64": "intake"}
_PLACES |= dict.fromkeys(("3", "65", "8", "32", "10", "11"), "part")
# An entity reads "55.1"; a threshold in the same position of another layout reads "55.000".
_ENTITY = re.compile(r"(\d+)\.(?!000|500)\d+")
_DEGREES = re.compile(r"(\S*) *(?:\(\+/- *[\d.]+\) *)?(?:% )?degrees ([CFK])\b")
_TO_CELSIUS = {"C": (0.0, 1.0), "F": (-32.0, 5 / 9), "K": (-273.15, 1.0)}
_NO_READING = {"ns", "na"}


def parse(text: str) -> Readout:
    rows = _blocks(text) if "Sensor ID" in text else [_cells(line) for line in text.splitlines()]
    watts = re.search(r"Instantaneous power reading: *(\d+) Watts", text)
    channels = [channel for row in rows if (channel := _channel(*row))]
    return Readout(channels, float(watts[1]) if watts else None)


def _cells(line: str) -> list[str]:
    return [cell.strip().strip('"').strip() for cell in line.split("|" if "|" in line else ",")]


def _blocks(text: str) -> list[list[str]]:
    """Verbose output, which gives each sensor a paragraph, as rows."""
    rows = []
    for block in re.split(r"^Sensor ID *:", text, flags=re.MULTILINE)[1:]:
        name = re.sub(r" *\(0x\w+\)$", "", block.partition("\n")[0].strip())
        reading = re.findall(r"Sensor Reading *: *(.*)", block)
        rows.append([name, *reading, "ok", *re.findall(r"Entity ID *: *([\d.]+)", block)])
    return rows


def _channel(name: str, *cells: str) -> Channel | None:
    entities = [match[1] for cell in cells[2:4] if (match := _ENTITY.fullmatch(cell))]
    place = _PLACES.get(entities[0], "") if entities else ""
    absent = bool(_NO_READING & set(cells[:3]))
    match = _DEGREES.search(" ".join(cells))
    if match is None:
        # A sensor with no reading loses its unit too, so only its name or entity gives it away.
        thermal = place == "intake" or re.search("temp|inlet|ambient", name, re.IGNORECASE)
        return Channel(name, None, place) if absent and thermal else None
    value = number(match[1].replace(",", "."))  # ipmitool follows the locale
    offset, scale = _TO_CELSIUS[match[2]]
    if absent or value is None:
        return Channel(name, None, place)
    return Channel(name, round((value + offset) * scale, 3), place)
