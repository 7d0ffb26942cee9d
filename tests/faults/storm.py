"""Any number of faults that keep data, and at most one disaster that destroys some."""

import asyncio
from contextlib import suppress

from master.catalogue.copying import copy_catalogue
from tests.faults.machines import Process
from tests.faults.scenario import Scenario
from tiger import TigerError
from tiger.topology.places import node_of
from tiger.wire.messages import Copy, Label, Ticket

STORM_S = 15


class Storm(Scenario):
    disaster = None
    """The name of one, in place of a draw."""

    async def run(self):
        world, rng, operator = self.world, self.rng, self.operator
        await self.fill()
        world.network.trouble = rng.choice([0, 0.01, 0.04])
        commands = [operator.migrate, operator.migrate, operator.drain, operator.hold]
        disasters = [self._rot, self._replace_disk, self._swap_disk, self._nothing]
        if not self.disaster and rng.random() < 0.45:
            commands += [operator.add_node, operator.add_volume, operator.retire]
        else:  # after these, a change of the topology may have to be made again
            disasters += [self._restore_node, self._lose_catalogue] * 2
            disasters += [self._restore_catalogue, self._flip_catalogue, self._flip_catalogue]
            disasters += [self._destroy_nodes] * 6 * bool(self.archive)
        commands += [self._change_parity] * bool(self.archive)
        disaster = getattr(self, self.disaster) if self.disaster else rng.choice(disasters)
        self._recovering, self._first_lanes = asyncio.Lock(), world.site.spec.lanes
        self._lasting = [asyncio.create_task(self._in_time(disaster))]
        await self.work(STORM_S, operator.work(commands), self._break_things())
        await self._calm()
        async with asyncio.timeout(400):
            await asyncio.gather(*self._lasting)
        await self._converge()
        await self.check()

    async def _in_time(self, disaster):
        await asyncio.sleep(self.rng.uniform(0, STORM_S - 6))
        await disaster()

    async def _break_things(self):
        weights = {self._crash: 5, self._crash_in_a_move: 3, self._partition: 3, self._freeze: 2}
        weights |= {self._blackout: 1, self._write_unasked: 1.5, self._start_recovery: 1}
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(self.rng.uniform(0, 5))
                group.create_task(self.rng.choices(list(weights), list(weights.values()))[0]())

    async def _crash(self, url=None, steps_max=40):
        url = url or self.rng.choice(["master", *self.world.servers])
        process = self.world.processes[url]
        if process.dead or process.fuse is not None:
            return
        self.world.keep_share = self.rng.choice([None, 0, 0.5])
        process.fuse = self.rng.randrange(steps_max)
        await self.world.until(lambda: process.dead)
        self.world.note("master crashes" if url == "master" else "node crashes")
        await asyncio.sleep(self.rng.choice([0, 0, 1, 10]))
        if self.world.processes[url] is process:
            self.world.start_master() if url == "master" else self.world.start_node(int(url[4:]))

    async def _crash_in_a_move(self):
        target = asyncio.get_running_loop().create_future()

        def watch(moment, url, method, message):
            if method in ("copy", "code") and not target.done():
                target.set_result(url)

        self.world.network.watch = watch
        victims = [await target, "master", self.rng.choice(self.world.servers)]
        await self._crash(self.rng.choice(victims), 12)

    async def _partition(self):
        everyone = list(self.world.processes)
        side = self.rng.sample(everyone, self.rng.randint(1, 3))
        pairs = [(one, other) for one in side for other in everyone if other not in side]
        ways = [pairs, [pair[::-1] for pair in pairs]]
        cut = {pair for way in self.rng.sample(ways, self.rng.randint(1, 2)) for pair in way}
        self.world.note("partitions")
        self.world.network.cut |= cut
        await asyncio.sleep(self.rng.uniform(0, 12))
        self.world.network.cut -= cut

    async def _freeze(self):
        await self.world.freeze(self.rng.choice(self.world.servers), self.rng.uniform(0, 12))

    async def _blackout(self):
        self.world.note("blackouts")
        self.world.keep_share = self.rng.choice([0, 0.5])
        self.world.kill(*self.world.servers)
        self.world.revive()

    async def _write_unasked(self):
        node, blob = self.rng.randrange(self.world.first_nodes), 2**61
        copy = Copy(node << 20, blob, blob, 0, 0, Label("stray", blob, 0, 0, "", 0.0, {}))
        message = {"copies": [copy], "frames": [b""], "tickets": [Ticket(blob, [copy.place], b"")]}
        with suppress(TigerError):
            await self.world.port(Process("stray")).call(f"node{node}", "write", message)
            self.world.note("writes without a ticket")

    async def _start_recovery(self):
        if not self._recovering.locked() and self.world.judging:
            self._lasting.append(asyncio.create_task(self._recover_needlessly()))

    async def _recover_needlessly(self):
        """From a sound catalogue, a recovery neither finds a file nor loses one."""
        async with self._recovering:
            self.world.kill("master")
            before = self.world.listed_files()
            await self.operator.recover(force=self.world.lists_a_node_that_never_ran())
            assert self.world.listed_files() == before, "a recovery changed the files"

    async def _nothing(self):
        pass

    def _a_copy(self):
        """One on a node that is running, if there is any."""
        world = self.world
        blobs = [blob for blob in world.blobs.values() if blob.size_bytes]
        copies = [(place, blob.id) for blob in blobs for place in blob.stored_places]
        if (
            extras := [(b.extra.place, b.id) for b in blobs if b.extra]
        ) and self.rng.random() < 0.5:
            copies = extras
        running = [one for one in copies if world.processes[f"node{node_of(one[0])}"].service]
        return self.rng.choice(running) if running else None

    async def _rot(self):
        if copy := self._a_copy():
            self.world.rot(*copy)
            self.world.note("flipped bits")
            self.excuse_damage()

    async def _replace_disk(self):
        if copy := self._a_copy():
            self.world.replace_disk(copy[0])
            self.world.note("disks replaced with a restart")

    async def _swap_disk(self):
        async with self._recovering:  # which would wait for the missing volume
            if copy := self._a_copy():
                self.world.note("disks replaced live")
                await self.operator.replace_volume(copy[0])

    async def _destroy_nodes(self):
        await asyncio.sleep(4)  # so that there are stripes
        self.destroy_nodes()

    async def _change_parity(self):
        """To none, or to another width that can lose as much."""
        world = self.world
        if self.rng.random() < 0.5 and not self._recovering.locked():
            lanes = self._first_lanes
            data = self.rng.choice([None, lanes.data, max(lanes.data - 1, 1)])
            world.edit_site(service__parity=data and f"{data}+{lanes.parity}")
            world.note("changes of parity")
            world.kill("master")
            world.start_master()

    async def _restore_node(self):
        await self.restore_node(after_s=self.rng.uniform(0, 6))
        if self.rng.random() < 0.5:
            await self._recover_needlessly()

    async def _lose_catalogue(self):
        async with self._recovering:
            self.world.lose_catalogue()
            self.world.note("lost catalogues")
            await self.operator.recover()

    async def _restore_catalogue(self):
        """It is one that some node can tell from the true one."""
        world, old = self.world, self.world.folder / "old"
        async with self._recovering:
            taken = copy_catalogue(str(world.catalogue), str(old))
        await asyncio.sleep(5)
        async with self._recovering:
            saved = (node.folder.state.seen for one in world.nodes.values() for node in one.nodes)
            if all(tuple(seen) > taken for seen in saved):
                world.lose_catalogue()
                old.rename(world.catalogue)
                world.note("old catalogues")
                world.may_halt = True
                world.start_master()
                await asyncio.sleep(self.rng.uniform(0, 5))
                await self.operator.recover()

    async def _flip_catalogue(self):
        """Users go on with the damaged catalogue for a while."""
        world = self.world
        async with self._recovering:
            self.excuse_damage()
            world.flip_catalogue_bit()
            world.note("flipped catalogue bits")
            await asyncio.sleep(self.rng.uniform(0, 8))
            await self.operator.recover()

    async def _calm(self):
        world = self.world
        world.network.trouble, world.network.cut = 0, set()
        for process in world.processes.values():
            process.fuse = None
            process.thaw()
        if self.rng.random() < 0.3:
            await self._blackout()
        world.revive()

    async def _converge(self):
        world = self.world
        await asyncio.sleep(max(world.network.quiet_s - world.clock.wall_s(), 0.5))
        if world.counts["recoveries"]:  # which keep what they do not list
            await world.settle(leftovers=True)
            await self.operator.client.run("fsck", verify=False, collect=True)
        await world.settle()
        if world.rotted:
            await self.operator.client.run("fsck", verify=True, collect=False)
            await world.settle()
