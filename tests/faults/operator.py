"""An operator, whose commands may fail and whose new nodes get their datanodes."""

import asyncio
from contextlib import suppress

from tests.datanode.rig import volume_path
from tiger import TigerError
from tiger.topology.places import index_of, node_of

POLICIES = ["random", "tiger", "sortpart", "coolest-inlet", "min-energy"]


class Operator:
    """It drains or retires within one node only, so that there is always room for the copies."""

    def __init__(self, world):
        self.world, self.rng, self.client = world, world.rng, world.client("operator", patience_s=1)
        lanes = world.site.spec.lanes
        volumes = [0] if lanes and lanes.total == world.first_nodes else [None, 0]
        node = self.rng.randrange(world.first_nodes)
        self.leaving = {"node": node, "volume": self.rng.choice(volumes)}

    async def work(self, commands):
        while True:
            await asyncio.sleep(self.rng.uniform(0, 5))
            with suppress(TigerError):
                await self.rng.choice(commands)()

    def a_node(self):
        return self.rng.choice(self.world.master.roster.site.topology.live_nodes).id

    async def migrate(self):
        await self.client.call("migrate", policy=self.rng.choice(POLICIES), dry_run=False)

    async def drain(self):
        await self.client.call("drain", **self.leaving, undo=self.rng.random() < 0.3)

    async def retire(self):
        await self.client.call("retire", **self.leaving)

    async def add_node(self):
        await self.client.call("add_node", host="added", slot=self.world.first_nodes)
        self.world.note("nodes added")

    async def add_volume(self):
        await self.client.call("add_volume", node=self.a_node())
        self.world.note("volumes added")

    async def hold(self):
        await self.client.call("hold", node=self.a_node(), for_s=self.rng.uniform(0, 9))
        self.world.note("holds")

    async def replace_volume(self, place):
        """The disk is pulled from a running node, and the command is given until it works."""
        self.world.pull_disk(place)
        while place in self.world.master.members.volume_at and not self._works(place):
            with suppress(TigerError):
                await self.client.call(
                    "replace_volume", node=node_of(place), volume=index_of(place)
                )
                return
            await asyncio.sleep(1)

    def _works(self, place):
        """It may, though the command failed after the node had done its part."""
        path = volume_path(index_of(place), node_of(place))
        return "volume.json" in self.world.disks[node_of(place)].folders[path]

    async def recover(self, site=None, force=False):
        """A recovery that fails is run again, and no master starts meanwhile."""
        world = self.world
        world.master_may_start = False
        world.kill("master")
        while not await self._recovered(site, force):
            world.note("failed recoveries")
            await asyncio.sleep(1)
        world.note("recoveries")
        world.master_may_start, world.judging, world.may_halt = True, True, False
        world.start_master()

    async def _recovered(self, site, force):
        recovery = self.world.start_recovery(force=force, site=site)
        await asyncio.wait([recovery])
        with suppress(TigerError, asyncio.CancelledError):
            return recovery.result()
        return None
