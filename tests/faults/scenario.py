"""What every simulated run has: users who share a history, an operator, and the final check."""

import asyncio
from contextlib import suppress

from tests.faults import keeper
from tests.faults.history import History
from tests.faults.machines import Process
from tests.faults.operator import Operator
from tests.faults.user import User
from tiger import TigerError
from tiger.topology.places import node_of
from tiger.wire.blocks import block_count
from tiger.wire.messages import Source
from tiger.wire.reading import read_frames

NAMES = "abcdef"
ARCHIVE = [f"old{number % 3}/{number}" for number in range(16)]
"""Files that change seldom enough to be coded, where the site has parity."""


class Scenario:
    PATIENCES_S = 1, 5
    VERSIONED_SHARE = 0.5

    def __init__(self, world):
        self.world, self.rng, self.history = world, world.rng, History()
        self.operator = Operator(world)
        self.promises = keeper.Promises() if self.rng.random() < self.VERSIONED_SHARE else None
        self.names = [*NAMES[:3], *keeper.NAMES] if self.promises else NAMES
        self.users = [self._user(f"client{number}") for number in range(3)]
        self.archive = ARCHIVE if world.site.spec.lanes else []
        self.has_flash = not world.site.volumes.spins.all()
        self.lasting = ARCHIVE if self.has_flash else self.archive

    async def fill(self):
        puts = [self.users[0].put(name, self.rng.randint(900, 1000)) for name in self.lasting]
        await asyncio.gather(*map(self.users[0].put, self.names), *puts)
        if self.promises:
            await self.users[0].make_buckets()
        if self.has_flash:
            await self._earn_extras()

    async def work(self, most_s, *jobs):
        """Two users work beside the jobs, until one job ends or the time is up."""
        world = self.world
        working = [
            world.processes["client0"].start(self.users[0].work(self.names, 1.5)),
            world.processes["client1"].start(self.users[1].work([*self.names, *self.lasting], 1.5)),
        ]
        if self.has_flash:
            working += map(world.processes["client1"].start, [self._read_often(), self._replan()])
        working += map(asyncio.create_task, jobs)
        stopped, _ = await asyncio.wait(working, timeout=most_s, return_when="FIRST_COMPLETED")
        world.kill("client0", "client1")
        for task in working:
            task.cancel()
        for task in stopped:
            task.result()

    async def _earn_extras(self):
        """So that the first fault already meets some."""
        await asyncio.sleep(5)  # until the files' rates are no longer guesses
        volumes, client = self.world.site.volumes, self.users[0].client
        flash = set(volumes.place[~volumes.spins].tolist())
        served = {b.name for b in self.world.blobs.values() if flash.intersection(b.places)}
        self._busy = sorted(ARCHIVE, key=served.__contains__)[:6]
        await client.get_many(self._busy * 20)
        await client.run("migrate", policy="min-energy", dry_run=False)

    async def _read_often(self):
        """The busy files change, so that some turn quiet."""
        reader = self.users[1]
        while True:
            reads = [reader.work([name], 3, {reader.read: 1}) for name in self._busy]
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*reads), 5)
            self._busy = [*self._busy[2:], *self.rng.sample(ARCHIVE, 2)]

    async def _replan(self):
        """Each choice of a policy brings on a plan."""
        while True:
            await asyncio.sleep(self.rng.uniform(0.5, 2))
            with suppress(TigerError):
                await self.users[1].client.call("policy", name="min-energy")

    def excuse_damage(self):
        for user in self.users[:2]:
            user.may_meet_damage = True

    async def restore_node(self, after_s):
        """A node goes back to a copy of its whole folder, or of its volumes only."""
        node = self.rng.randrange(self.world.first_nodes)
        saved = self.world.disks[node].copy(volumes_only=self.rng.random() < 0.3)
        await asyncio.sleep(after_s)
        self.excuse_damage()
        self.world.restore_node(node, saved)
        self.world.note("restored nodes")

    def destroy_nodes(self):
        """Every disk of as many nodes as a stripe can lose is swapped for a blank one."""
        world = self.world
        nodes = self.rng.sample(
            range(world.first_nodes), world.site.spec.lanes.parity if world.site.spec.lanes else 1
        )
        for node in nodes:
            world.replace_disk(
                *(at for at in world.site.volumes.place.tolist() if node_of(at) == node)
            )
        world.note("destructions of m nodes")

    async def check(self):
        """Every name holds what it should, and every copy of it reads back."""
        if self.promises:
            await self.users[2].stop_rules()
        if self.archive:
            await self._finish_coding()
        shown = {*self.names, *self.lasting}
        user, names = self.users[2], list(self.history.changes)
        contents = dict(zip(names, await asyncio.gather(*map(user.read, names)), strict=True))
        live = {name for name, content in contents.items() if content is not None}
        assert [entry.name async for entry in user.client.ls()] == sorted(live & shown)
        old = await user.check_versions() if self.promises else {}
        blobs = self.world.blobs.values()
        assert {blob.name for blob in blobs} - {""} == live | old.keys()
        usage = self.world.master.catalogue.settings["usage"][""]
        used_bytes = sum(len(contents[name]) for name in live) + sum(old.values())
        assert usage[:2] == [len(live & shown), used_bytes]
        await asyncio.gather(
            *(self._verify(blob, at) for blob in blobs for at in blob.stored_places)
        )
        assert self.world.master.catalogue.totals.raw_bytes == sum(
            blob.size_bytes * len(blob.stored) for blob in blobs
        )
        if self.world.stripes:
            contents |= zip(old, await user.client.get_many(old), strict=True)
            await self._read_by_parity(contents)

    async def _finish_coding(self):
        world = self.world
        await asyncio.sleep(2 * world.site.spec.store.code_after_s)
        await world.processes["master"].start(world.master.rounds.finish(lambda _: None))
        await world.settle()
        await world.master.rounds._turn.acquire()  # so that nothing changes under the check
        await world.settle()

    async def _read_by_parity(self, contents):
        """As many nodes as a stripe can lose are gone, which proves that the parity is right."""
        world = self.world
        if extras := [blob.id for blob in world.blobs.values() if blob.extra]:
            await world.processes["master"].start(world.master.mover.drop_extras(extras))
            await world.settle()
        names = {blob.name for blob in world.blobs.values() if blob.is_coded} - {""}
        holders = {node_of(at) for b in world.blobs.values() if b.coding for at in b.places}
        count = min(world.site.spec.lanes.parity, len(holders))
        world.kill(*(f"node{node}" for node in self.rng.sample(sorted(holders), count)))
        client = world.client("last", patience_s=30)
        assert await client.get_many(sorted(names)) == [contents[name] for name in sorted(names)]
        world.note("final reads with m nodes gone")

    def _user(self, url):
        client = self.world.client(url, patience_s=self.rng.choice(self.PATIENCES_S))
        parts = client, self.history, self.rng, self.world.note
        user = keeper.Keeper(self.world, self.promises, *parts) if self.promises else User(*parts)
        user.may_miss_files = lambda: not self.world.judging
        return user

    async def _verify(self, blob, place):
        wanted, port = range(block_count(blob.size_bytes)), self.world.watched(Process("judge"))
        sources = [Source(f"node{node_of(place)}", place)]
        async for _ in read_frames(port, sources, blob.id, blob.size_bytes, wanted):
            pass
