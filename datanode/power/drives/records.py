"""What a node must remember about its disks across a restart: `drives.json` in its state folder."""

import asyncio
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from datanode.power.drives.drive import Verdict
from tiger.durable import replacing
from tiger.errors import InputError


class DriveRecord(Struct):
    serial: str = field(name="serial", default="")
    trial: Verdict | None = field(name="trial", default=None)
    probe_wakes: bool = field(name="probe_wakes", default=False)
    left_asleep: bool = field(name="left_asleep", default=False)
    """Set only in a file that has no `sleeping`."""
    day: int = field(name="day", default=0)
    load_cycles_before_day: int | None = field(name="load_cycles_at_dawn", default=None)


class StoredDrives(Struct):
    format: Literal[1] = field(name="format", default=1)
    drives: dict[str, DriveRecord] = field(name="drives", default_factory=dict)
    enclosures_off: set[int] = field(name="enclosures_off", default_factory=set)
    sleeping: dict[int, dict[str, str]] = field(name="sleeping", default_factory=dict)
    """Each sleeping volume's devices and their types, since it may have no mount to tell them."""


class DriveRecords:
    def __init__(self, state_dir: Path) -> None:
        self._path, self._saving = state_dir / "drives.json", asyncio.Lock()
        try:
            saved = self._path.read_bytes() if self._path.exists() else b"{}"
            self.stored = msgspec.json.decode(saved, type=StoredDrives)
        except ValueError:
            advice = "run `tiger disks --wake SITE`, then delete it"
            raise InputError(f"{self._path} is damaged or from a later version; {advice}") from None
        self._saved = msgspec.json.encode(self.stored)

    def drive(self, device: str) -> DriveRecord:
        return self.stored.drives.setdefault(device, DriveRecord())

    def upgrade(self, volume: int, types: dict[str, str]) -> None:
        for record in map(self.drive, types):
            if record.left_asleep:
                record.left_asleep, self.stored.sleeping[volume] = False, types

    async def save(self) -> None:
        async with self._saving:
            encoded = msgspec.json.encode(self.stored)
            if encoded != self._saved:
                await asyncio.to_thread(self._write, encoded)
                self._saved = encoded

    def _write(self, encoded: bytes) -> None:
        with replacing(self._path) as file:
            file.write(encoded)
