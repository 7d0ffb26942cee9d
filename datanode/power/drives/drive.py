"""One physical disk: the commands that suit its transport, and the trial that qualifies it."""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from datanode.power.drives import read_block
from monitor.sensors import smartctl
from monitor.sensors.smartctl import Observation
from tiger import programs
from tiger.errors import UnavailableError

Verdict = Literal["passed", "woken_by_probe", "ignores_standby", "stays_down"]

_RETRY_S = 0.5


@dataclass(frozen=True)
class Drive:
    device: str
    type: str
    timeout_s: float

    async def probe(self, spare_heads: bool = False) -> Observation:
        """With `spare_heads`, a disk that has parked its heads is not asked to load them."""
        skip: Literal["idle", "standby"] = "idle" if spare_heads else "standby"
        return await smartctl.probe(self.device, self.type, self.timeout_s, skip)

    async def standby(self) -> None:
        """Never a SCSI stop or an ATA sleep: a plain read cannot bring a disk back from those."""
        if self.type == "scsi":
            await self._run("sg_start", "--readonly", "--pc=3", self._generic_device())
        elif self.type in ("ata", "sat"):
            await self._run("hdparm", "-y", self.device)
        else:
            await self._run("smartctl", "-d", self.type, "-s", "standby,now", self.device)

    async def wake(self) -> None:
        """Return once the disk can be read."""
        await self._read_within(self.timeout_s, start=self.type == "scsi")

    async def trial(self, before: Observation) -> Verdict:
        """Sleep, probe twice, then wake by a plain read, as any program would if we were killed."""
        await self.standby()
        first, second = await self.probe(), await self.probe()
        try:
            await self._read_within(self.timeout_s / 2, start=False)
        except UnavailableError:
            return "stays_down"
        if first.state == second.state == "asleep":
            return "passed"
        after = await self.probe()
        never_stopped = before.starts is not None and after.starts == before.starts
        return "ignores_standby" if never_stopped and first.state != "asleep" else "woken_by_probe"

    async def _read_within(self, timeout_s: float, start: bool) -> None:
        """A disk that waits its turn for spin-up power answers "not ready", so keep asking."""
        reason = "no answer"
        try:
            async with asyncio.timeout(timeout_s):
                while True:
                    if start:
                        with suppress(UnavailableError):
                            await self._run(
                                "sg_start", "--readonly", "--start", self._generic_device()
                            )
                    try:
                        return await self._read_one_block()
                    except UnavailableError as error:
                        reason = str(error)
                    await asyncio.sleep(_RETRY_S)
        except TimeoutError:
            message = f"{self.device} did not wake in {timeout_s:g} s: {reason}"
            raise UnavailableError(message) from None

    async def _read_one_block(self) -> None:
        await self._run(sys.executable, "-IS", read_block.__file__, self.device)

    def _generic_device(self) -> str:
        """Closing the block device can make the kernel read it, which starts the disk again."""
        block = Path("/sys/class/block", Path(self.device).resolve().name)
        return next((f"/dev/{sg.name}" for sg in block.glob("device/scsi_generic/*")), self.device)

    async def _run(self, *command: str) -> None:
        (await programs.run(command, self.timeout_s)).check()
