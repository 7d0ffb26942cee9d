"""An enclosure's power switch."""

import asyncio
import logging
from contextlib import suppress

from datanode.power.drives.records import DriveRecords
from datanode.power.drives.volume import VolumeDrives
from tiger import programs
from tiger.errors import UnavailableError
from tiger.site.power import EnclosureCommands, Power

log = logging.getLogger(__name__)


class EnclosureSwitch:
    """Switched by the operator's own commands, and only while all of its volumes are in standby."""

    def __init__(
        self, commands: EnclosureCommands | None, power: Power, records: DriveRecords
    ) -> None:
        self._commands, self._power, self._records = commands, power, records
        self.volumes: dict[int, VolumeDrives] = {}
        self._switching = asyncio.Lock()

    @property
    def is_off(self) -> bool:
        off = self._records.stored.enclosures_off
        return self._commands is not None and self._commands.enclosure in off

    async def off(self) -> bool:
        commands, power = self._commands, self._power
        if commands is None or not power.enclosure_off or power.control == "off":
            return False
        if power.control == "observe":
            log.info("observe only: would switch enclosure %d off", commands.enclosure)
            return False
        async with self._switching:
            if self.is_off or not all(volume.left_asleep for volume in self.volumes.values()):
                return self.is_off
            try:
                # Saved first: after a crash, switching on what is already on does no harm.
                await self._mark_off(commands.enclosure, True)
                (await programs.run(commands.off, power.wake_timeout_s)).check()
                return True
            except (UnavailableError, OSError) as error:
                log.warning("enclosure %d did not switch off: %s", commands.enclosure, error)
        with suppress(UnavailableError):
            await self.on()
        return self.is_off

    async def on(self) -> None:
        async with self._switching:
            if self._commands and self.is_off:
                (await programs.run(self._commands.on, self._power.wake_timeout_s)).check()
                with suppress(OSError):
                    await self._mark_off(self._commands.enclosure, False)

    async def _mark_off(self, index: int, off: bool) -> None:
        stored = self._records.stored
        stored.enclosures_off = stored.enclosures_off - {index} | ({index} if off else set())
        for volume in self.volumes.values():
            volume.unpowered = off
        await self._records.save()
