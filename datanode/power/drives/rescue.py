"""Wakes a host's disks with no server running, and trusting no record of their state."""

import asyncio
from collections import defaultdict
from pathlib import Path

from datanode.power.drives.drive import Drive
from datanode.power.drives.locate import is_controllable
from tiger import programs
from tiger.blockdevices import BlockDevices
from tiger.errors import InputError, UnavailableError, unknown
from tiger.site.model import Site


async def wake_everything(site: Site, host: str, root: Path) -> dict[str, str]:
    """Returns the fault of each enclosure and device, which is empty if it woke."""
    power, faults = site.spec.power, {}
    named = {entry.host for entry in power.volumes} | {one.host for one in power.enclosures}
    if named and host not in (hosts := named.union(site.hosts)):
        raise InputError(f"name this machine with --node: {unknown('host', host, sorted(hosts))}")
    turns = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(power.spin_ups_max))

    async def wake(device: str, kind: str, enclosure: int) -> None:
        async with turns[enclosure]:
            try:
                await Drive(device, kind, power.wake_timeout_s).wake()
                faults[device] = ""
            except UnavailableError as error:
                faults[device] = str(error)

    for switch in (switch for switch in power.enclosures if switch.host == host):
        try:
            (await programs.run(switch.on, power.wake_timeout_s)).check()
            faults[f"enclosure {switch.enclosure}"] = ""
        except UnavailableError as error:
            faults[f"enclosure {switch.enclosure}"] = str(error)
    await asyncio.gather(*(wake(*disk) for disk in _disks(site, host, root)))
    return faults


def _disks(site: Site, host: str, root: Path) -> list[tuple[str, str, int]]:
    """Each one's device, type and enclosure."""
    if not (table := site.spec.power.volumes):
        # Every hard disk, since a volume that has lost its mount needs waking too.
        return [(d.device, d.type, 0) for d in BlockDevices(root).disks() if is_controllable(d)]
    node = site.topology.by_host.get(host)
    enclosures = {volume.index: volume.enclosure for volume in node.volumes} if node else {}
    return [
        (device, entry.type, enclosures.get(entry.volume, 0))
        for entry in table
        if entry.host == host
        for device in entry.devices
    ]
