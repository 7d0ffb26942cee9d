"""Kills real masters and datanodes at random, under load and migration.

Run any number of kills with: python -m tests.faults.kills COUNT
"""

import asyncio
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.cluster import eventually, fsck, quick_cluster, sample_files, used_bytes
from tests.faults.history import History
from tests.faults.user import User
from tiger import AsyncClient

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


async def _kill_during_a_migration(cluster, victim, client, rng, note):
    while not (await client.status())["migration"]["active"]:
        await client.call("policy", name=rng.choice(POLICIES))
        await asyncio.sleep(0.5)
    await asyncio.sleep(rng.uniform(0, 0.5))
    note("kills while moves were running", (await client.status())["migration"]["active"])
    assert victim.process.poll() is None, victim.why_stopped()
    victim.process.kill()
    note(f"{victim.role} kills")
    await asyncio.sleep(rng.choice([0, 0, 0, 4]))
    await asyncio.to_thread(cluster.restart, victim)


async def _storm(cluster, kills, rng, files):
    """Returns counts of what happened, once every name has been checked."""
    history, counts = History(), Counter()
    victims = rng.choices(cluster.servers, [2, 1, 1, 1], k=kills)

    def note(event, count=1):
        counts[event] += count

    async with AsyncClient(cluster.folder, patience_s=120) as client:
        user = User(client, history, rng, note)
        async with asyncio.TaskGroup() as group:
            working = [group.create_task(user.work(NAMES, 10)) for _ in range(3)]
            for victim in victims:
                await _kill_during_a_migration(cluster, victim, client, rng, note)
            for task in working:
                task.cancel()
        assert await client.get_many(files) == list(files.values())
        for name in list(history.changes):
            await user.read(name)
    return counts


def survive(folder, kills, seed=0):
    files = sample_files(500)
    with quick_cluster(folder, SETTINGS, processes=3) as cluster, cluster.client() as client:
        client.put_many(files)
        counts = asyncio.run(_storm(cluster, kills, random.Random(seed), files))
        eventually(lambda: fsck(client)["ok"] and not client.status()["migration"]["active"], 120)
        eventually(lambda: used_bytes(client) == 2 * client.status()["stored_bytes"], 120)
        assert fsck(client, verify=True)["ok"]
    for server in (folder / "logs").iterdir():
        assert "Traceback" not in server.read_text(), server
    return counts


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp())
    print(f"The cluster is in {scratch}, and is kept if a check fails", flush=True)
    counts = survive(scratch, int(sys.argv[1]))
    shutil.rmtree(scratch)
    print("Nothing lost:", ", ".join(f"{n:,} {event}" for event, n in sorted(counts.items())))
