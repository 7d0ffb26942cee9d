"""Runs on a sound network, in which more is asked than that nothing is lost."""

import asyncio

from tests.faults.scenario import Scenario
from tiger import ConflictError, NotFoundError


class Maintenance(Scenario):
    """Hardware comes, goes and freezes, one thing at a time. No request may fail or stall."""

    PATIENCES_S = (15,)

    async def run(self):
        await self.fill()
        for user in self.users:
            user.excused, user.downloads_excused = (ConflictError, NotFoundError), ()
            user.limit_s = 10
        await self.work(None, self._maintain())
        await self.world.settle()
        await self.check()

    async def _maintain(self):
        operator = self.operator
        events = [operator.add_node, operator.add_volume, self._reboot, self._freeze]
        for event in self.rng.sample([*events, self._replace, self._retire], 3):
            await asyncio.sleep(self.rng.uniform(1, 4))
            await event()

    def _a_node(self):
        return self.rng.choice(
            [n for n in self.world.master.members.nodes if n < self.world.first_nodes]
        )

    async def _freeze(self):
        await self.world.freeze(f"node{self._a_node()}", 20)
        await asyncio.sleep(3)

    async def _reboot(self):
        """Under a hold, the node keeps every copy that it had, unless coding makes one needless."""
        world, node = self.world, self._a_node()
        await self.operator.client.call("hold", node=node, for_s=60)
        await world.until(lambda: not world.master.mover.busy)
        world.kill(f"node{node}")
        before, world.recoded = world.copies_on(node), set()
        await asyncio.sleep(14)
        world.revive()
        await asyncio.sleep(2)
        alike = world.blobs.keys() - world.recoded
        assert {one for one in before if one[1] in alike} <= world.copies_on(node)
        await self.operator.client.call("hold", node=node, for_s=0)
        world.note("reboots under a hold")

    async def _replace(self):
        world = self.world
        await self.operator.replace_volume(self.rng.choice(sorted(world.master.members.standing)))
        world.note("disks replaced live")
        await world.until(lambda: not world.lacking())

    async def _retire(self):
        await self.operator.client.run("retire", **self.operator.leaving)
        self.world.note("retirements")


class Catastrophe(Scenario):
    """The catalogue is lost, just as a node is put back from an old copy or m are destroyed."""

    PATIENCES_S = (15,)

    async def run(self):
        await self.fill()
        await self.work(None, self._strike())
        await self.world.settle(leftovers=True)
        await self.operator.client.run("fsck", verify=False, collect=True)
        await self.world.settle()
        await self.check()

    async def _strike(self):
        await asyncio.sleep(self.rng.uniform(0, 4))
        if self.archive and self.rng.random() < 0.5:
            await asyncio.sleep(self.rng.uniform(0, 12))
            self.destroy_nodes()
        else:
            await self.restore_node(after_s=self.rng.uniform(0, 12))
        self.world.lose_catalogue()
        self.world.note("lost catalogues")
        fewer_disks = self.world.site_with(nodes__0__disks_per_enclosure=1, nodes__0__disk=None)
        await self.operator.recover(self.rng.choice([None, fewer_disks]))
        await asyncio.sleep(3)
