"""Kills real masters and datanodes at random, under load, while copies move or are coded.

Run any number of kills with: python -m tests.faults.kills COUNT [parity]
"""

import asyncio
import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

from tests.cluster import eventually, fsck, quick_cluster, sample_files, used_bytes
from tests.faults.history import History
from tests.faults.user import User
from tiger import AsyncClient, ConflictError, UnavailableError

SETTINGS = {
    "placement.policy": "random",
    "store.heartbeat_s": 0.25,
    "store.audit_period_s": 5,
    "store.snapshot_period_s": 60,
    "store.upload_lease_s": 5,
    "store.leftover_grace_s": 1,
    "migration.bandwidth_bytes_s": 1e6,
}
NAMES = [f"busy{number}" for number in range(40)]
POLICIES = ["random", "tiger", "sortpart", "coolest-inlet"]
PARITY = {
    "room.racks_per_row": 5,
    "room.nodes_per_rack": 1,
    "nodes.0.count": 5,
    "nodes.0.disks_per_enclosure": 2,
    "service.parity": "3+2",
    "service.copies": 3,
    "service.min_copies": 3,
    "store.code_after_s": 0.5,
    "store.reclaim_s": 5,
}
KILLS_A_DESTRUCTION = 10


async def _work_under_way(client):
    status = await client.status()
    kinds = {"moves": status["migration"]["active"], "coding": status["coding"]["jobs"]}
    return [
        kind for kind, some in (kinds | {"repair": status["repair"]["pending"]}).items() if some
    ]


async def _destroy_two_nodes(cluster, client, rng, note):
    """Once the last two have been rebuilt. The kills go on while these are."""
    async with asyncio.timeout(300):
        while not (await client.run("fsck", verify=False, collect=False))["ok"]:
            await asyncio.sleep(0.5)
    places = [(node, index) for node in rng.sample(range(5), 2) for index in range(2)]
    for node, index in places:
        folder = cluster.folder / f"nodes/{node}/volumes/{index}"
        dead = folder.rename(folder.with_suffix(".dead"))
        folder.mkdir()
        shutil.rmtree(dead)
    for node, index in places:
        async with asyncio.timeout(120):
            while not await _replaced(client, node, index):
                await asyncio.sleep(0.25)
    note("destructions of two nodes' disks")


async def _replaced(client, node, index):
    """A node must first notice that the old disk has gone."""
    with suppress(ConflictError, UnavailableError):
        await client.call("replace_volume", node=node, volume=index)
        return True
    return False


async def _kill_during_work(cluster, victim, client, rng, note):
    await asyncio.sleep(rng.choice([0, 1, 2]))  # so that some work gets done
    for turn in count():
        if await _work_under_way(client):
            break
        if turn % 25 == 5:
            await client.call("policy", name=rng.choice(POLICIES))
        await asyncio.sleep(0.02)
    await asyncio.sleep(rng.uniform(0, 0.5) ** 3)
    for kind in await _work_under_way(client):
        note(f"kills during {kind}")
    assert victim.process.poll() is None, victim.why_stopped()
    victim.process.kill()
    note(f"{victim.role} kills")
    await asyncio.sleep(rng.choice([0, 0, 0, 4]))
    await asyncio.to_thread(cluster.restart, victim)


async def _storm(cluster, kills, rng, files, parity):
    """Returns counts of what happened, once every name has been checked."""
    history, counts = History(), Counter()
    victims = rng.choices(cluster.servers, [2] + [1] * len(cluster.servers[1:]), k=kills)

    def note(event):
        counts[event] += 1

    async with AsyncClient(cluster.folder, patience_s=120) as client:
        user = User(client, history, rng, note)
        async with asyncio.TaskGroup() as group:
            working = [group.create_task(user.work(NAMES, 10)) for _ in range(3)]
            for number, victim in enumerate(victims):
                if parity and number % KILLS_A_DESTRUCTION == 1:
                    await _destroy_two_nodes(cluster, client, rng, note)
                await _kill_during_work(cluster, victim, client, rng, note)
            for task in working:
                task.cancel()
        assert await client.get_many(files) == list(files.values())
        for name in list(history.changes):
            await user.read(name)
    return counts


def survive(folder, kills, parity, seed=0):
    files, settings = sample_files(500), SETTINGS | (PARITY if parity else {})
    with quick_cluster(folder, settings, processes=3) as cluster, cluster.client() as client:
        client.put_many(files)
        eventually(lambda: not parity or client.status()["coding"]["stripes"])
        counts = asyncio.run(_storm(cluster, kills, random.Random(seed), files, parity))
        eventually(lambda: fsck(client)["ok"] and not client.status()["migration"]["active"], 120)
        client.migrate()
        eventually(lambda: used_bytes(client) == client.status()["raw_bytes"], 120)
        status = client.status()
        assert not parity or status["coded_bytes"] > status["stored_bytes"] / 2
        assert parity or status["raw_bytes"] == 2 * status["stored_bytes"]
        assert fsck(client, verify=True)["ok"]
    for server in (folder / "logs").iterdir():
        assert "Traceback" not in server.read_text(), server
    return counts


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp())
    print(f"The cluster is in {scratch}, and is kept if a check fails", flush=True)
    counts = survive(scratch, int(sys.argv[1]), sys.argv[2:] == ["parity"])
    shutil.rmtree(scratch)
    print("Nothing lost:", ", ".join(f"{n:,} {event}" for event, n in sorted(counts.items())))
