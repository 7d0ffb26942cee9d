"""Wakes a host's disks with no server running, and trusting no record of their state."""

import asyncio
from collections import defaultdict

from datanode.power.drives.drive import Drive
from tiger import programs
from tiger.errors import InputError, UnavailableError, unknown
from tiger.site.spec import SiteSpec


async def wake_everything(spec: SiteSpec, host: str) -> dict[str, str]:
    """Returns the fault of each enclosure and device, which is empty if it woke."""
    if host not in spec.hosts:
        raise InputError(f"name this machine with --node: {unknown('host', host, spec.hosts)}")
    power, faults = spec.power, {}
    each = spec.group_of_host[host].volumes_per_enclosure
    turns = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(power.spin_ups_max))

    async def wake(drive: Drive, enclosure: int) -> None:
        async with turns[enclosure]:
            try:
                await drive.wake()
                faults[drive.device] = ""
            except UnavailableError as error:
                faults[drive.device] = str(error)

    for switch in (switch for switch in power.enclosures if switch.host == host):
        try:
            (await programs.run(switch.on, power.wake_timeout_s)).check()
            faults[f"enclosure {switch.enclosure}"] = ""
        except UnavailableError as error:
            faults[f"enclosure {switch.enclosure}"] = str(error)
    await asyncio.gather(
        *(
            wake(Drive(device, entry.type, power.wake_timeout_s), entry.volume // each)
            for entry in power.volumes
            if entry.host == host
            for device in entry.devices
        )
    )
    return faults
