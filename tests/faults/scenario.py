"""What every simulated run has: users who share a history, an operator, and the final check."""

import asyncio

from tests.faults.history import History
from tests.faults.machines import Process
from tests.faults.operator import Operator
from tests.faults.user import User
from tests.faults.world import NODES
from tiger.topology.places import node_of
from tiger.wire.blocks import block_count
from tiger.wire.messages import Source
from tiger.wire.reading import read_frames

NAMES = "abcdef"


class Scenario:
    PATIENCES_S = 1, 5

    def __init__(self, world):
        self.world, self.rng, self.history = world, world.rng, History()
        self.operator = Operator(world)
        self.users = [self._user(f"client{number}") for number in range(3)]

    async def work(self, most_s, *jobs):
        """Two users work beside the jobs, until one job ends or the time is up."""
        world = self.world
        working = [
            world.processes[f"client{n}"].start(self.users[n].work(NAMES, 1.5)) for n in (0, 1)
        ]
        working += map(asyncio.create_task, jobs)
        stopped, _ = await asyncio.wait(working, timeout=most_s, return_when="FIRST_COMPLETED")
        world.kill("client0", "client1")
        for task in working:
            task.cancel()
        for task in stopped:
            task.result()

    def excuse_damage(self):
        for user in self.users[:2]:
            user.may_meet_damage = True

    async def restore_node(self, after_s):
        """A node goes back to a copy of its whole folder, or of its volumes only."""
        node = self.rng.randrange(NODES)
        saved = self.world.disks[node].copy(volumes_only=self.rng.random() < 0.3)
        await asyncio.sleep(after_s)
        self.excuse_damage()
        self.world.restore_node(node, saved)
        self.world.note("restored nodes")

    async def check(self):
        """Every name holds what it should, and every copy of it reads back."""
        user, names = self.users[2], list(self.history.changes)
        contents = dict(zip(names, await asyncio.gather(*map(user.read, names)), strict=True))
        live = {name for name, content in contents.items() if content is not None}
        assert [entry.name async for entry in user.client.ls()] == sorted(live & set(NAMES))
        blobs = self.world.blobs.values()
        assert {blob.name for blob in blobs} == live
        usage = self.world.master.catalogue.settings["usage"][""]
        assert usage[:2] == [len(live & set(NAMES)), sum(len(contents[name]) for name in live)]
        await asyncio.gather(*(self._verify(blob, at) for blob in blobs for at in blob.places))

    def _user(self, url):
        client = self.world.client(url, patience_s=self.rng.choice(self.PATIENCES_S))
        user = User(client, self.history, self.rng, self.world.note)
        user.may_miss_files = lambda: not self.world.judging
        return user

    async def _verify(self, blob, place):
        wanted, port = range(block_count(blob.size_bytes)), self.world.watched(Process("judge"))
        sources = [Source(f"node{node_of(place)}", place)]
        async for _ in read_frames(port, sources, blob.id, blob.size_bytes, wanted):
            pass
