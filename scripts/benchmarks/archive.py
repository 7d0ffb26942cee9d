"""A master with an archive's worth of coded files: its memory, and the time of its routine work.

The catalogue is written directly, for the `cold` preset, and is kept in `--dir` for later runs. The
master and its planner are real. Its datanodes are a stand-in that stores nothing.
"""

import argparse
import asyncio
import random
import shutil
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import psutil
from _measure import peak_mib, table
from msgspec.msgpack import decode

import tiger
from master.catalogue.records import NEVER_MOVED_S, Blob, Coding, File, Replica, StripeRow
from master.catalogue.store import Catalogue
from master.membership.roster import open_site
from master.service.server import Master
from master.worker import ProcessWorker
from monitor.sensors.poller import InletPoller
from tiger.clock import Clock
from tiger.disk import STATES
from tiger.placement.parity.groups import groups
from tiger.progress import unwatched
from tiger.topology.places import node_of
from tiger.units import DAY_S, YEAR_S
from tiger.wire.auth import Gate
from tiger.wire.memory import settle_program
from tiger.wire.messages import Activity, Heartbeat, NodeReport, VolumeReport, file_key
from tiger.wire.stripes import CODE, Member, Stripe, pack_labels

FILE_BYTES = 10**9
LANE_FILES = 250
FOLDER_FILES = 100
NEW_FILES = READ_FILES = 50_000
DELETES = 100
NOW_S = 1.8e9


def name(number):
    return f"archive/{number // FOLDER_FILES:07d}/file-{number:09d}.dat"


def add_file(edit, number, age_s, places, coding=None):
    blob = edit.next_id()
    entry = name(number), blob, FILE_BYTES, f"{number * 0x9E3779B97F4A7C15**2 % 2**128:032x}"
    edit.put_file(File(*entry, NOW_S - age_s, {}, blob, [blob], blob))
    replicas, sizes = [Replica(place, blob) for place in places], (FILE_BYTES, FILE_BYTES)
    edit.blobs[blob] = Blob(blob, name(number), 0, *sizes, NEVER_MOVED_S, replicas, coding)
    return Member(blob, 0, FILE_BYTES, *sizes)


def add_stripe(edit, first, count, places, data_lanes):
    """Files are five years old at most, and those of a folder share a lane."""
    number, lanes = edit.next_id(), []
    for lane, place in enumerate(places[:data_lanes]):
        files = range(first + lane * LANE_FILES, first + (lane + 1) * LANE_FILES)
        ages_s, coding = (DAY_S + 5 * YEAR_S * (1 - n / count) for n in files), Coding((number,))
        lanes.append([add_file(edit, n, next(ages_s), [place], coding) for n in files])
    labels = pack_labels({file.blobs[0]: file.label(0) for file in edit.files.values()})
    stripe = Stripe(number, CODE, lanes, [edit.next_id() for _ in places[data_lanes:]], labels)
    edit.stripes[number] = row = StripeRow(stripe, stripe.header())
    sizes = [len(row.header) + stripe.lane_bytes] * 2
    for blob, place in zip(stripe.parity, places[data_lanes:], strict=True):
        held = [Replica(place, blob)], Coding((number,), role="parity")
        edit.blobs[blob] = Blob(blob, "", 0, *sizes, NEVER_MOVED_S, *held)


async def build(path, count):
    with closing(Catalogue(str(path), "archive", NOW_S, random.Random(0), True)) as catalogue:
        site = await open_site(catalogue, tiger.load_site("cold"))
        lanes = site.spec.lanes
        places = [site.volumes.place[group].tolist() for group in groups(site, lanes.total)]
        for first in range(0, count, lanes.data * LANE_FILES):
            async with catalogue.editing() as edit:
                add_stripe(edit, first, count, places[first * len(places) // count], lanes.data)
        async with catalogue.editing() as edit:
            for new in range(NEW_FILES):
                add_file(edit, count + new, 3600, places[new * len(places) // NEW_FILES][:3])


class Datanodes:
    """They hold just what the catalogue lists. The time that they take is left out."""

    def __init__(self, path):
        self._database, self.cpu_s = sqlite3.connect(path), 0.0

    async def call(self, url, method, message, body=None, **_):
        began_s, held = time.process_time(), defaultdict(list)
        if method == "inventory":
            query = "SELECT id, replicas FROM blobs WHERE id > :after_blob AND id <= :until_blob"
            for blob, replicas in self._database.execute(query, message):
                for place, generation, _ in decode(replicas):
                    held[place].append((blob, generation, False))
        self.cpu_s += time.process_time() - began_s
        return dict(held)


def heartbeat(master, read=(), failed=None):
    site, volumes = master.members.site, defaultdict(list)
    stored_bytes = master.catalogue.totals.raw_bytes // len(site.volumes)
    for place, capacity_bytes in zip(
        master.members.places, site.volumes.capacity_bytes.tolist(), strict=True
    ):
        state = "failed" if place == failed else "ok", "", "asleep"
        room = stored_bytes, capacity_bytes - stored_bytes
        rest = [0.0] * len(STATES), 0.0, 0, 27.0, "", "", None, 0.0
        volumes[node_of(place)].append(VolumeReport(place, *state, *room, *rest))
    nodes = [NodeReport(n, str(n), 0.0, master.catalogue.position, v) for n, v in volumes.items()]
    activity = Activity(list(map(file_key, read)), [1.0] * len(read), [4.0] * len(read))
    return master.heartbeats.hear(Heartbeat("stand-in", NOW_S, nodes, activity, [], []))


async def measure(path, count, whole):
    catalogue, rng = Catalogue(str(path), "archive", NOW_S, random.Random(1)), random.Random(0)
    datanodes, workers, rows = Datanodes(path), [ProcessWorker(idle_s=3600) for _ in range(2)], []
    master = Master(
        await open_site(catalogue, tiger.load_site("cold")),
        catalogue,
        gate=Gate("secret"),
        clock=Clock(wall_s=lambda: NOW_S),
        transport=datanodes,
        make_worker=iter(workers).__next__,
        make_poller=lambda site: InletPoller(site, path.parent),
        folder=path.parent,
        rng=rng,
        record=lambda *_: None,
    )

    def children():
        return [one for one in psutil.Process().children() if "spawn_main" in str(one.cmdline())]

    def cpu_s():
        others_s = sum(sum(one.cpu_times()[:2]) for one in children())
        return time.process_time() + others_s - datanodes.cpu_s

    async def timed(label, step):
        began_s, before_s, theirs_s = time.perf_counter(), cpu_s(), datanodes.cpu_s
        await step
        wall_s = time.perf_counter() - began_s - (datanodes.cpu_s - theirs_s)
        peak = peak_mib() + sum(peak_mib(one.pid) for one in children())
        rows.append([label, f"{wall_s:.2f}", f"{cpu_s() - before_s:.2f}", f"{peak:.0f}"])

    await heartbeat(master)
    await master.authority.warm_up()
    for _ in range(READ_FILES // 1000):
        read = [name(int(count * (1 - rng.random() ** 4) - 1)) for _ in range(1000)]
        await master.reading.lookup(read)
        await heartbeat(master, read)
        await master.steering.observe(master.routing.take_routed(), 0)
    await timed("A replan, with the planner's start", master.steering.migrate(None, unwatched))
    await timed("A routine audit", master.audit.go_on())
    if whole:
        await timed("The audit at a master's start", master.audit.check_arrivals())
        await timed("The first coding round after a start", master.rounds.finish(unwatched))
        async with catalogue.editing() as edit:
            edit.load_files(name(number) for number in rng.sample(range(count), DELETES))
            for gone in list(edit.files):
                edit.remove_file(gone)
        master.courier.owed.clear()
        await timed(f"A round after {DELETES} deletes", master.rounds.finish(unwatched))
        await timed("A snapshot", master.snapshots.spread())
    await heartbeat(master, failed=(dead := master.members.places[0]))
    master.members.set_lost({dead})
    await timed("Finding a dead disk's contents", master.audit.survey())
    rows[-1][0] += f", {master.repair.pending:,} blobs"
    await master.background.stop()
    for worker in workers:
        await worker.close()
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000_000, help="a multiple of 2,000")
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--quick", action="store_true", help="skip what reads every file")
    options = parser.parse_args()
    settle_program()
    if not (kept := options.dir / f"{options.files}.db").exists():
        options.dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=options.dir) as folder:
            asyncio.run(build(path := Path(folder, "catalogue.db"), options.files))
            path.rename(kept)
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        path = shutil.copy(kept, Path(folder, "catalogue.db"))
        rows = asyncio.run(measure(path, options.files, not options.quick))
    table(["Work", "Seconds", "CPU seconds", "Peak MiB so far, master and workers"], rows)
    print(f"The catalogue has {kept.stat().st_size / options.files:.0f} bytes a file.")


if __name__ == "__main__":
    main()
