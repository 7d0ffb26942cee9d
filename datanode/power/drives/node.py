"""One node's disks and enclosures, as its entries in `[power]` declare them."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from datanode.power.drives.memory import Memory
from datanode.power.drives.volume import VolumeDrives
from tiger import programs
from tiger.errors import UnavailableError
from tiger.site.model import Site
from tiger.site.power import EnclosureCommands, Power

log = logging.getLogger(__name__)


class Enclosure:
    """Switched by the operator's own commands, and only while all of its volumes are in standby."""

    def __init__(
        self,
        commands: EnclosureCommands | None,
        volumes: list[VolumeDrives],
        power: Power,
        memory: Memory,
    ) -> None:
        self._commands, self._volumes, self._power, self._memory = commands, volumes, power, memory
        self._switching = asyncio.Lock()
        for volume in volumes:
            volume.unpowered = self.is_off

    @property
    def is_off(self) -> bool:
        off = self._memory.records.enclosures_off
        return self._commands is not None and self._commands.enclosure in off

    async def off(self) -> bool:
        commands, power = self._commands, self._power
        if commands is None or not power.enclosure_off or power.control == "off":
            return False
        if power.control == "observe":
            log.info("observe only: would switch enclosure %d off", commands.enclosure)
            return False
        async with self._switching:
            if self.is_off or not all(volume.left_asleep for volume in self._volumes):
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
        records = self._memory.records
        records.enclosures_off = records.enclosures_off - {index} | ({index} if off else set())
        for volume in self._volumes:
            volume.unpowered = off
        await self._memory.save()


class NodeDrives:
    """`volumes` and `enclosures` count within the node, and include those with no entry."""

    def __init__(
        self, site: Site, node: int, state_dir: Path, clock: Callable[[], float] = time.time
    ) -> None:
        spec, memory = site.spec, Memory(state_dir)
        host, group = spec.hosts[node], spec.nodes[site.nodes.group[node]]
        entries = {entry.volume: entry for entry in spec.power.volumes if entry.host == host}
        switches = {entry.enclosure: entry for entry in spec.power.enclosures if entry.host == host}
        each = group.volumes_per_enclosure
        self.volumes = [
            VolumeDrives(f"volume {index}", entries.get(index), spec, memory, clock)
            for index in range(group.enclosures * each)
        ]
        self.enclosures = [
            Enclosure(switches.get(at), self.volumes[at * each :][:each], spec.power, memory)
            for at in range(group.enclosures)
        ]
