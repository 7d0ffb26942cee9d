"""A disk with a power state and some quirks, which answers SCSI commands and the ATA ones in them.

The layouts are those of SPC-4, SBC-3, SAT-3 and ACS-3. A reply is sense data and then data.
"""

import struct
import time

GOOD = b""
STOPPED_UNTIL = {"stopped": 0x02, "unpermitted": 0x11}
"""The qualifiers of NOT READY: it needs a start command, or the expander's leave to spin up."""


def sense(key, code=0, qualifier=0):
    return bytes([0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0])


UNSUPPORTED, BAD_FIELD = sense(5, 0x20), sense(5, 0x24)


class Firmware:
    def __init__(self, serial, type, quirks, spin_up_s, log):
        self.serial, self.type, self.quirks, self.spin_up_s = serial, type, quirks, spin_up_s
        self.log, self._power, self.ready_s = log, "active", 0.0
        self.starts, self.load_cycles, self.temperature_c = 0, 0, 35

    @property
    def power(self):
        return (
            "active" if self._power == "starting" and time.time() >= self.ready_s else self._power
        )

    @power.setter
    def power(self, state):
        self._power = state

    def start(self):
        if self.power in ("standby", *STOPPED_UNTIL) and "never_wakes" not in self.quirks:
            self.log("spin up")
            self.power, self.ready_s = "starting", time.time() + self.spin_up_s
            self.starts += 1
            self.load_cycles += 1

    def answer(self, command):
        if command[0] == 0x28:
            return self._read(), b""
        if self.type == "scsi":
            return self._scsi(command)
        if command[0] not in (0x85, 0xA1):  # ATA PASS-THROUGH, of 16 or 12 bytes
            return UNSUPPORTED, b""
        at, feature_at = (14, 4) if command[0] == 0x85 else (9, 3)
        registers, data = self._ata(command[at], command[feature_at])
        wanted = command[2] & 0x20 or registers == _registers(aborted=True)
        return registers if wanted else GOOD, data

    def _read(self):
        if self.power == "standby":
            self.start()
        if self.power == "starting" and "not_ready_errors" not in self.quirks:
            return GOOD
        return sense(2, 4) if self.power == "standby" else self._readiness()

    def _readiness(self):
        qualifier = (STOPPED_UNTIL | {"starting": 0x01}).get(self.power)
        return sense(2, 4, qualifier) if qualifier else GOOD

    def _standby(self):
        if "ignores_standby" not in self.quirks:
            self.power = "stopped" if "standby_stops" in self.quirks else "standby"

    def _mode(self):
        if "probe_wakes_first" in self.quirks:
            self.start()
        mode = "idle" if "parks" in self.quirks and self.power == "active" else self.power
        if "probe_wakes" in self.quirks:
            self.start()
        return mode

    def _read_own_logs(self):
        if self.power == "standby":
            self.start()
        elif "parks" in self.quirks:
            self.load_cycles += 1

    def _ata(self, command, feature):
        if command == 0xE5 and "no_power_check" not in self.quirks:  # CHECK POWER MODE
            return _registers(count={"standby": 0x00, "idle": 0x82}.get(self._mode(), 0xFF)), b""
        if command == 0xE0 and "refuses_standby" not in self.quirks:  # STANDBY IMMEDIATE
            self._standby()
            return _registers(), b""
        if command == 0xEC:
            return GOOD, self._identity()
        if (command, feature) == (0xB0, 0xD0):  # SMART READ DATA
            self._read_own_logs()
            raw = {4: self.starts, 193: self.load_cycles, 194: self.temperature_c or 0}
            rows = [struct.pack("<BHBBIxxx", key, 0x32, 100, 100, n) for key, n in raw.items()]
            return GOOD, _summed(b"\x10\0" + b"".join(rows))
        if (command, feature) == (0xB0, 0xD1):  # its thresholds
            return GOOD, _summed(
                b"\x10\0" + b"".join(bytes([k]) + bytes(11) for k in (4, 193, 194))
            )
        if (command, feature) == (0xB0, 0xDA):  # SMART RETURN STATUS
            return _registers(0, *((0xF4, 0x2C) if "failing" in self.quirks else (0x4F, 0xC2))), b""
        return _registers(aborted=True), b""

    def _identity(self):
        page = bytearray(511)
        for word, text in {10: f"{self.serial:20}", 23: "1.0     ", 27: f"{'FAKE':40}"}.items():
            letters = text.encode()
            page[2 * word : 2 * word + len(text)] = bytes(
                letters[at ^ 1] for at in range(len(text))
            )
        words = {49: 0x200, 61: 0x10, 80: 0x7F0, 82: 9, 83: 0x4000, 84: 0x4000, 85: 9, 87: 0x4000}
        for word, value in words.items():
            struct.pack_into("<H", page, 2 * word, value)
        page[510] = 0xA5
        return _summed(page)

    def _scsi(self, command):
        match command[0]:
            case 0x00:  # TEST UNIT READY
                return self._readiness(), b""
            case 0x03:  # REQUEST SENSE
                qualifier = {"standby": 0x04, "idle": 0x05}.get(self._mode())
                return GOOD, sense(0, 0x5E, qualifier) if qualifier else self._readiness() or sense(
                    0
                )
            case 0x12:
                return self._inquiry(command[2] if command[1] & 1 else None)
            case 0x1A if command[2] & 0x3F == 0x1C:  # MODE SENSE: SMART is on
                return GOOD, bytes([15, 0, 0, 0, 0x1C, 10, 0x10, 6]) + bytes(8)
            case 0x1B:  # START STOP UNIT
                if command[4] >> 4 == 3:
                    self._standby()
                elif command[4] & 1:
                    self.start()
                else:
                    self.log("stop")
                    self.power = "stopped"
                return GOOD, b""
            case 0x4D:
                return self._log_page(command[2] & 0x3F, command[3])
        return UNSUPPORTED, b""

    def _inquiry(self, page):
        if page is None:
            return GOOD, bytes([0, 0, 5, 2, 31, 0, 0, 0]) + b"FAKE    SAS DISK        1.0 "
        body = {0x00: b"\x00\x80", 0x80: self.serial.encode()}.get(page)
        return (GOOD, struct.pack(">BBH", 0, page, len(body)) + body) if body else (BAD_FIELD, b"")

    def _log_page(self, page, subpage):
        self._read_own_logs()
        degrees = self.temperature_c or 0xFF
        counts = {4: self.starts.to_bytes(4), 6: self.load_cycles.to_bytes(4)}
        health = bytes([0x5D * ("failing" in self.quirks), 0, degrees, 0])
        pages = {0x0D: {0: bytes([0, degrees]), 1: bytes([0, 60])}, 0x0E: counts, 0x2F: {0: health}}
        if subpage or (page and page not in pages):
            return BAD_FIELD, b""
        rows = [struct.pack(">HBB", k, 3, len(v)) + v for k, v in pages.get(page, {}).items()]
        body = b"".join(rows) if page else bytes([0, *pages])
        return GOOD, struct.pack(">BBH", page, 0, len(body)) + body


def _registers(count=0, middle=0, high=0, aborted=False):
    """Sense data that holds an ATA Status Return descriptor."""
    head = [0x72, 0x0B, 0, 0] if aborted else [0x72, 0x01, 0, 0x1D]
    returned = [9, 12, 0, 4 * aborted, 0, count, 0, 0, 0, middle, 0, high, 0, 0x50 | aborted]
    return bytes([*head, 0, 0, 0, 14, *returned])


def _summed(page):
    page = bytes(page).ljust(511, b"\0")
    return page + bytes([-sum(page) % 256])
