"""The real master, datanodes and client in one process, watched by a judge that sees everything."""

import asyncio
import inspect
import logging
import random
import re
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import cache, update_wrapper
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

from xxhash import xxh3_64

from datanode.service.server import Datanode
from master.catalogue.records import Blob, StripeRow
from master.catalogue.store import Catalogue
from master.durability.recovery.rebuild import Recovery
from master.membership.roster import open_site
from master.service.server import Master
from monitor.sensors.poller import InletPoller
from tests.datanode.memory import Disk
from tests.datanode.rig import IDENTITY, ROOT, volume_path
from tests.faults.lanes import extra_fault, has_left, protection_fault, stripe_fault
from tests.faults.machines import Alarms, Loop, Network, Port, Process
from tiger import AsyncClient, InputError, TigerError, UnavailableError
from tiger.clock import Clock
from tiger.tables.site import load_site
from tiger.topology.places import index_of, node_of
from tiger.wire.auth import Gate
from tiger.wire.connection import Connection
from tiger.wire.watching import WatchedTransport

NODES = 4
SETTINGS = {
    "room.racks_per_row": NODES,
    "room.nodes_per_rack": 1,
    "nodes.0.count": NODES,
    "nodes.0.disks_per_enclosure": 2,
    "disks.nearline.spin_up_s": 1,
    "disks.nearline.spin_down_s": 0.5,
    "power.idle_timeout_s": 8,
    "placement.policy": "random",
    "migration.stay_min_s": 0,
    "migration.bandwidth_bytes_s": 1e6,
    "store.repair_after_s": 1,
    "store.drop_delay_s": 1,
    "store.upload_lease_s": 8,
    "store.leftover_grace_s": 2,
    "store.audit_period_s": 6,
}
FLASH = {
    "disks__ssd__capacity_bytes": "1GB",
    "disks__ssd__access_s": 0,
    "disks__ssd__transfer_bytes_s": 1e9,
    "disks__ssd__active_w": 4,
    "disks__ssd__idle_w": 1,
    "disks__ssd__spins": False,
    "nodes__0__disk": ("nearline", "nearline", "ssd"),
    "nodes__0__disks_per_enclosure": 3,
}
"""Settings that give each node a third volume, of flash."""
MEMORY = Path("/dev/shm")


@cache
def _site(settings):
    return load_site("small", SETTINGS | dict(settings))


@cache
def _scratch():
    return tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None)


@cache
def _empty_catalogue():
    path = Path(_scratch().name, "empty.db")
    Catalogue(str(path), IDENTITY.cluster_id, 0.0, random.Random(0), create=True).close()
    return path.read_bytes()


_entry_points = cache(entry_points)


class SlowWorker:
    """A plan is a little stale when it arrives."""

    async def run(self, function, /, *arguments, limit_s=None):
        result = function(*arguments)
        await asyncio.sleep(0.2)
        return result

    async def close(self):
        pass


class World:
    """By default, four nodes in four racks. Settings are site keys, with `__` for the dot."""

    def __init__(self, seed=0, **settings):
        self.rng, self.alarms = random.Random(seed), Alarms()
        self._settings = {}
        self.edit_site(**settings)
        self.counts, self.trace = Counter(), xxh3_64()
        self.network = Network(self.rng, self.note, self.alarms.bugs)
        self.processes = self.network.processes
        self.first_nodes = len(self.site.topology.nodes)
        self.disks = [Disk(self.rng.random()) for _ in range(self.first_nodes)]
        self.master, self.nodes = None, {}
        """The latest to have started, dead or alive."""
        self.blobs, self.stripes = {}, {}
        """As the catalogue last committed them."""
        self._rows, self.recoded = {}, set()
        self.wiped, self.rotted = set(), set()
        """Places, and places with blobs, whose copies a test has destroyed."""
        self.restored = set()
        """Nodes that have been put back from an old copy."""
        self._blank = set()
        """Places that a starting node is told have been replaced."""
        self.judging, self.master_may_start, self.may_halt = True, True, False
        self.keep_share = 0.5
        """Of what a dying node had not synced; None kills only its process."""
        self.folder = Path(_scratch().name, "master")
        self.catalogue = self.folder / "catalogue.db"

    def run(self, story):
        """Run `story(world)` on a new cluster, and fail if the judge or a server saw a bug."""
        self.folder.mkdir(exist_ok=True)
        for old in self.folder.iterdir():
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        self.catalogue.write_bytes(_empty_catalogue())
        with (
            mock.patch("tiger.plugins.entry_points", _entry_points),
            mock.patch.object(logging.root, "handlers", [self.alarms]),
            asyncio.Runner(loop_factory=lambda: Loop(self.rng)) as runner,
        ):
            self.clock = Clock(wall_s=runner.get_loop().time)
            runner.run(self._tell(story))
        return self

    def edit_site(self, **settings):
        """For the next master to start."""
        self.site, self._settings = self.site_with(**settings), self._settings | settings

    def site_with(self, **settings):
        given = (self._settings | settings).items()
        return _site(tuple((key.replace("__", "."), one) for key, one in given if one is not None))

    def note(self, event):
        self.counts[event] += 1
        self.trace.update(f"{self.clock.wall_s()} {event}".encode())

    def client(self, url="client", patience_s=15):
        process = self.processes[url] = Process(url)
        return AsyncClient(
            Connection("master"), patience_s=patience_s, transport=self.port(process)
        )

    @property
    def servers(self):
        return [url for url in self.processes if url == "master" or url.startswith("node")]

    def start_master(self, create=False):
        if not self.master_may_start:
            return None
        held = ExitStack()
        process = self.processes["master"] = Process("master", held.close)
        process.after_thread = self._judge_commit
        return process.start(self._lead(process, held, create))

    def start_node(self, node, create=False):
        disk, replaced = self.disks[node], [at for at in self._blank if node_of(at) == node]

        def cut_power():
            disk.kill() if self.keep_share is None else disk.crash(self.keep_share)

        process = self.processes[f"node{node}"] = Process(f"node{node}", cut_power)
        disk.hook = lambda *_: process.step()
        return process.start(self._store(process, node, create, replaced))

    def kill(self, *urls):
        for url in urls or list(self.processes):
            self.processes[url].kill()

    def revive(self):
        """Start every server that is dead."""
        if self.processes["master"].dead:
            self.start_master()
        for node in range(len(self.disks)):
            if self.processes[f"node{node}"].dead:
                self.start_node(node)

    async def freeze(self, url, for_s):
        process = self.processes[url]
        self.note("frozen servers")
        process.freeze()
        try:
            await asyncio.sleep(for_s)
        finally:
            process.thaw()

    def start_recovery(self, backup=None, force=False, site=None):
        held = ExitStack()
        process = self.processes["master"] = Process("master", held.close)

        async def recover():
            cluster = site or self.site, IDENTITY.cluster_id, Gate(IDENTITY.secret)
            files = self.folder, str(self.catalogue), backup
            with held:
                recovery = held.enter_context(Recovery(*cluster, self.watched(process), *files))
                process.service = recovery.service
                return await recovery.run(5, force, self.clock.wall_s(), self.rng)

        task = process.start(recover())
        task.add_done_callback(lambda _: process.kill())
        return task

    async def until(self, check, limit_s=400):
        deadline_s = self.clock.wall_s() + limit_s
        while not check():
            assert self.clock.wall_s() < deadline_s, "the condition never held"
            await asyncio.sleep(0.25)

    async def settle(self, limit_s=400, leftovers=False):
        with suppress(AssertionError):
            await self.until(lambda: not self.unsettled(leftovers), limit_s)
        assert not self.unsettled(leftovers), f"no convergence: {self.unsettled(leftovers)}"

    def unsettled(self, leftovers=False):
        """What keeps the cluster from rest, if anything."""
        master, copies = self.master, self.site.spec.copies
        members = master.members
        if self.processes["master"].service is not master.service:
            return "no master runs"
        if master.leases.held or master.mover.busy or master.capacity.reserved_bytes.any():
            return "uploads or moves are under way"
        if master.repair.pending or master.repair.stuck or not members.online.all():
            return "repair is unfinished, or a volume is offline"
        for blob in self.blobs.values():
            racks = {node_of(place) for place, _, damaged in blob.replicas if not damaged}
            drained = members.draining_places.intersection(blob.stored_places)
            drained = drained or (blob.extra and blob.extra.damaged)
            wanted = blob.coding.copies if blob.coding else copies
            if not len(racks) == len(blob.replicas) == wanted or drained or has_left(blob):
                return f"the copies of {blob} are wrong"
        for stripe in self.stripes.values():
            if (len(stripe.lanes), len(stripe.parity)) != members.site.spec.lanes:
                return f"stripe {stripe.id} is not of the site's width"
            if fault := stripe_fault(stripe, self.blobs):
                return fault
        if strays := self.lacking() if leftovers else self._listed() ^ self.stored():
            return f"the catalogue and the volumes differ on {sorted(strays)}"
        return "errands are owed" if self.query("SELECT 1 FROM errands") else None

    def stored(self):
        """The place and blob of each sound copy on a volume that is not retired."""
        return {
            (place, held.blob)
            for node in self.nodes.values()
            for place, upkeep in node.places.items()
            for held in upkeep.volume.index.table.after(-1)
            if not held.quarantined and place in self.master.members.volume_at
        }

    def lacking(self):
        return self._listed() - self.stored()

    def copies_on(self, node):
        return {(at, b.id) for b in self.blobs.values() for at in b.places if node_of(at) == node}

    def listed_files(self):
        with closing(sqlite3.connect(self.catalogue)) as database:
            return database.execute("SELECT name, version, metadata, blobs FROM files").fetchall()

    def lists_a_node_that_never_ran(self):
        """The master died just after adding it, so a recovery would wait for it for ever."""
        with closing(sqlite3.connect(self.catalogue)) as database:
            return database.execute("SELECT max(id) FROM nodes").fetchone()[0] >= len(self.disks)

    def _listed(self):
        return {(place, blob.id) for blob in self.blobs.values() for place in blob.stored_places}

    def volume(self, place):
        return self.nodes[node_of(place)].places[place].volume

    def rot(self, place, blob):
        volume = self.volume(place)
        held = volume.index.table.get(blob)
        self.rotted.add((place, blob))
        offset = self.rng.randrange(held.body_offset, held.end)
        self.disks[node_of(place)].flip(volume.folder.path / held.file, offset)

    def pull_disk(self, place):
        self.wiped.add(place)
        path = volume_path(index_of(place), node_of(place))
        self.disks[node_of(place)].move_folder(path, ROOT / f"scrap{index_of(place)}")

    def replace_disk(self, *places):
        """All in one node."""
        self.kill(f"node{node_of(places[0])}")
        for place in places:
            self.pull_disk(place)
        self._blank.update(places)
        self.start_node(node_of(places[0]))

    def restore_node(self, node, copied):
        self.kill(f"node{node}")
        self.restored.add(node)
        self.disks[node].restore(copied)
        self.start_node(node)

    def lose_catalogue(self):
        self.kill("master")
        for path in self.folder.glob("catalogue.db*"):
            path.unlink()

    def flip_catalogue_bit(self):
        """Any bit that is in use, or one of a file's list of blobs, while the master restarts."""
        self.kill("master")
        lists = [
            row[-1] for row in self.listed_files()
        ]  # closing the last connection empties the log
        data = bytearray(self.catalogue.read_bytes())
        used = [at for at, byte in enumerate(data) if byte]
        if lists and self.rng.random() < 0.5:
            found = re.finditer(re.escape(self.rng.choice(lists)), data)
            used = [match.end() - 1 for match in found] or used
        data[self.rng.choice(used)] ^= 1 << self.rng.randrange(8)
        self.catalogue.write_bytes(data)
        self.judging, self.may_halt = False, True
        if starting := self.start_master():
            starting.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _tell(self, story):
        operator = Process("operator")
        self.start_master()
        for node in range(self.first_nodes):
            self.start_node(node, create=True)
        try:
            await self.until(lambda: self.master and self.master.members.online.all())
            await operator.start(story(self))
        finally:
            self.kill()
            operator.kill()
            if self.alarms.bugs:
                raise self.alarms.bugs[0]

    def port(self, process):
        return Port(self.network, process, IDENTITY.server_credential())

    def watched(self, process):
        return WatchedTransport(self.port(process))

    async def _lead(self, process, held, create):
        wall_s = self.clock.wall_s
        catalogue = Catalogue(str(self.catalogue), IDENTITY.cluster_id, wall_s(), self.rng, create)
        held.callback(catalogue.close)
        self._database = held.enter_context(closing(sqlite3.connect(self.catalogue)))
        held.callback(setattr, catalogue, "failure", UnavailableError("dead"))
        self.master = Master(
            await open_site(catalogue, self.site),
            catalogue,
            gate=Gate(IDENTITY.secret),
            clock=self.clock,
            transport=self.watched(process),
            make_worker=SlowWorker,
            make_poller=lambda site: InletPoller(site, self.folder, wall_s),
            folder=self.folder,
            rng=self.rng,
            record=lambda *event: self.record(*event),
        )
        self.blobs, process.service = self._read_blobs(), self.master.service
        self.master.roster.followers.append(self._start_new_nodes)
        self._start_new_nodes(self.master.roster.site)
        await self._watched(process, self.master.run())

    def _start_new_nodes(self, site):
        for node in range(len(self.disks), site.topology.next_id):
            self.disks.append(Disk(self.rng.random()))
            self.start_node(node)

    async def _store(self, process, number, create, replaced):
        parts = self.clock, self.port(process), self.disks[number].mount(), ROOT, ["master"]
        node = Datanode(self.site, IDENTITY, [number], *parts, "model")

        async def serve():
            ran = number < self.first_nodes or (
                number in self.nodes and any(self.nodes[number].nodes)
            )
            try:
                await node.open(create or not ran, replaced)
            except InputError:
                if not (replaced and self.master.roster.site.topology.nodes[number].retired):
                    raise
                # A retired node rightly refuses `--replaced`, so it restarts without.
                self._blank -= set(replaced)
                process.kill()
                return
            self.nodes[number], process.service = node, node.service
            await node.run(process.url)

        await self._watched(process, serve())

    async def _watched(self, process, serving):
        try:
            await serving
        except Exception as error:
            refused = isinstance(error, TigerError) and not self.judging
            self.alarms.bugs.extend([error] * (not (process.dead or refused)))

    def query(self, sql):
        return self._database.execute(sql).fetchall()

    def _read_blobs(self):
        if not self.judging:
            return self.blobs
        self.stripes = {row.stripe.id: row.stripe for row in self._read("stripes", StripeRow)}
        return {blob.id: blob for blob in self._read("blobs", Blob)}

    def _read(self, table, kind):
        for row in self.query(f"SELECT * FROM {table}"):
            if row not in self._rows:
                self._rows[row] = kind.from_row(row)
            yield self._rows[row]

    def record(self, verb, *_):
        if verb != "placed":
            self.note(f"copies {verb}")

    def _note_changes(self, blobs, stripes):
        made, gone = self.stripes.keys() - stripes.keys(), stripes.keys() - self.stripes.keys()
        self.counts["stripes coded"] += len(made)
        self.counts["stripes rewritten" if made else "stripes removed"] += len(gone)
        for blob in self.blobs.values():
            if blob.extra and (old := blobs.get(blob.id)) and not old.extra:
                self.counts[f"extra copies of {'coded' if blob.is_coded else 'copied'} blobs"] += 1
        for old in blobs.values():
            if old.extra and not (new := self.blobs.get(old.id, old._replace(name=""))).name:
                self.counts["extra copies deleted"] += 1
            elif old.extra and not new.extra:
                self.counts[f"extra copies {self._end_of(old.extra, new)}"] += 1
            if self.blobs.get(old.id, old).coding != old.coding:
                self.recoded.add(old.id)
            if old.is_coded and (new := self.blobs.get(old.id)) and new.replicas != old.replicas:
                had = [r for r in old.replicas if r.place in self.master.members.standing]
                lacked = all(replica.damaged for replica in had)
                self.counts["blobs rebuilt"] += lacked and not new.replicas[0].damaged

    def _end_of(self, extra, blob):
        if extra.place in blob.places:
            return "overwritten by a move or repair"
        outlook = self.master.members.outlooks.get(extra.place)
        if extra.damaged or not outlook or outlook.lost:
            return "lost or damaged"
        return "drained" if outlook.draining else "dropped by a plan"

    def _judge_commit(self):
        """No change leaves a blob with less protection, and each listed copy is on its volume."""
        if not self.judging or self.processes["master"].service is None:
            return
        before, stripes = self.blobs, self.stripes
        self.blobs = self._read_blobs()
        if halted := self.master.authority.halted:
            self.alarms.bugs.extend([AssertionError(halted)] * (not self.may_halt))
        if self.may_halt:  # the catalogue may be one that is out of date
            return
        self._note_changes(before, stripes)
        for blob in self.blobs.values():
            old = before.get(blob.id)
            if (blob != old or stripes != self.stripes) and (
                fault := protection_fault(blob, before, self.blobs, self.stripes, self.site.spec)
            ):
                self.alarms.bugs.append(AssertionError(fault))
            if blob.extra and (fault := extra_fault(blob, self.master.members.site.topology)):
                self.alarms.bugs.append(AssertionError(fault))
            for place, generation, _ in blob.stored:
                if place not in self.nodes[node_of(place)].places:  # it is being opened
                    continue
                held = self.volume(place).index.table.get(blob.id)
                excused = place in self.wiped or (place, blob.id) in self.rotted
                excused |= node_of(place) in self.restored
                if not excused and not (held and held.generation >= generation):
                    self.alarms.bugs.append(AssertionError(f"place {place} lacks {blob}"))


def in_world(seed=0, **settings):
    """Makes a test of a story, which takes the world and then the test's own arguments."""

    def decorate(story):
        def test(**arguments):
            World(seed, **settings).run(lambda world: story(world, **arguments))

        whole = inspect.signature(story)
        test.__signature__ = whole.replace(parameters=list(whole.parameters.values())[1:])
        return update_wrapper(test, story)

    return decorate
