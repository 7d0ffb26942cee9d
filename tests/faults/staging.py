"""Small steps from which tests stage one fault at a time."""

import asyncio
import random

from master.durability.mover import Transfer
from tests.datanode.rig import ROOT
from tiger.topology.places import node_of
from tiger.wire.blocks import BLOCK_BYTES

SMALL = random.Random(0).randbytes(1000)
LARGE = random.Random(1).randbytes(BLOCK_BYTES + 1000)
FILES = {f"f{number}": SMALL[number:] for number in range(12)} | {"large": LARGE}


def url_of(place):
    return f"node{node_of(place)}"


def blob_of(world, name):
    (blob,) = [blob for blob in world.blobs.values() if blob.name == name]
    return blob


def free_place(world, blob):
    """One in a rack that has no copy of the blob."""
    taken = set(map(node_of, blob.places))
    return next(place for place in world.master.members.places if node_of(place) not in taken)


def move(world, blob, source, target):
    """Start a move inside the master. The task gives the copies that it made."""
    carrying = world.master.mover.carry([Transfer(blob.id, source, target)], "move", "a test")
    return world.processes["master"].start(carrying)


def when(world, moment, method, act):
    """Call `act(url, message)` once, at the next such request."""

    def watch(now, url, called, message):
        if (now, called) == (moment, method):
            world.network.watch = lambda *_: None
            act(url, message)

    world.network.watch = watch


async def contents(client):
    return {entry.name: await client.get(entry.name) async for entry in client.ls()}


async def alerts(client):
    return "\n".join((await client.status(fresh=True))["alerts"])


async def fsck(client, verify=False, collect=False):
    return await client.run("fsck", verify=verify, collect=collect)


async def restart_master(world, **options):
    world.kill("master")
    world.start_master(**options)
    await asyncio.sleep(3)


async def lose_states(world):
    for node, disk in enumerate(world.disks):
        world.kill(f"node{node}")
        disk.move_folder(ROOT / "nodes" / str(node) / "state", ROOT / "lost")
        world.start_node(node)
    await asyncio.sleep(1)


async def recovered(world, **options):
    world.kill("master")
    result = await world.start_recovery(**options)
    await restart_master(world)
    return result


def lose_reply(world, method, for_s=1):
    """The master does as it is asked, but the client hears nothing from it for a while."""

    def cut(*_):
        world.network.cut.add(("master", "client"))
        asyncio.get_running_loop().call_later(for_s, world.network.cut.clear)

    when(world, "answer", method, cut)


async def dawdle(data, pause_s):
    yield data[:-1]
    await asyncio.sleep(pause_s)
    yield data[-1:]
