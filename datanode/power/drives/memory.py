"""What a node must remember about its disks across a restart: `drives.json` in its state folder."""

import asyncio
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from datanode.power.drives.drive import Verdict
from tiger.durable import replacing
from tiger.errors import InputError


class DriveRecord(BaseModel):
    serial: str = ""
    trial: Verdict | None = None
    probe_wakes: bool = False
    left_asleep: bool = False
    day: int = 0
    load_cycles_at_dawn: int | None = None


class Records(BaseModel):
    format: Literal[1] = 1
    drives: dict[str, DriveRecord] = Field(default_factory=dict)
    enclosures_off: set[int] = Field(default_factory=set)


class Memory:
    def __init__(self, state_dir: Path) -> None:
        self._path, self._saving = state_dir / "drives.json", asyncio.Lock()
        self._saved = self._path.read_text() if self._path.exists() else Records().model_dump_json()
        try:
            self.records = Records.model_validate_json(self._saved)
        except ValidationError:
            advice = "run `tiger disks --wake SITE`, then delete it"
            raise InputError(f"{self._path} is damaged or from a later version; {advice}") from None

    def drive(self, device: str) -> DriveRecord:
        return self.records.drives.setdefault(device, DriveRecord())

    async def save(self) -> None:
        async with self._saving:
            text = self.records.model_dump_json()
            if text != self._saved:
                await asyncio.to_thread(self._write, text)
                self._saved = text

    def _write(self, text: str) -> None:
        with replacing(self._path) as file:
            file.write(text.encode())
