"""The count of files at risk, held against what a client can read."""

import asyncio

import numpy as np

from tests.faults.staging import FILES, LARGE, blob_of, fsck
from tests.faults.world import in_world
from tiger.topology.places import node_of


async def risk(client):
    await asyncio.sleep(8)
    return (await client.status())["risk"]


def copies_left(world, name, dead):
    return sum(node_of(place) not in dead for place in blob_of(world, name).places)


@in_world(placement__policy="random", service__copies=2, store__repair_after_s=100)
async def test_the_counts_follow_nodes_deletes_and_repairs(world):
    client, names = world.client(), [f"f{number:02}" for number in range(60)]
    await client.put_many(dict.fromkeys(names, b"x"))
    world.kill("node0", "node1")
    now = await risk(client)
    lost, short = ([n for n in names if copies_left(world, n, (0, 1)) == left] for left in (0, 1))
    assert lost and (now["unreadable_names"], now["short_names"]) == (lost, short)
    assert (await client.status())["alerts"][:2] == [
        f"{len(lost)} of 60 files are unreadable",
        f"{len(short)} of 60 files are short of redundancy",
    ]
    await client.delete(lost.pop())
    assert (await risk(client))["unreadable_files"] == len(lost)

    await asyncio.sleep(120)
    now = await risk(client)
    assert (now["unreadable_names"], now["short_files"]) == (lost, 0)
    assert now["repaired_share"] == (len(short) + 1) / (len(short) + len(lost) + 1)
    world.start_node(0)
    await asyncio.sleep(20)
    now = await risk(client)
    assert now["unreadable_files"] == now["short_files"] == 0 and now["safe_since_s"]


@in_world(store__repair_after_s=1000, store__audit_period_s=1000)
async def test_the_catalogue_is_walked_once_for_a_loss(world):
    client, audit, surveys = world.client(), world.master.audit, []
    await client.put_many(FILES)
    await asyncio.sleep(5)
    survey = audit.survey
    audit.survey = lambda: surveys.append(1) or survey()
    world.kill(f"node{node_of(blob_of(world, 'large').places[0])}")
    for number in range(10):
        await client.put(f"later{number}", LARGE)
        assert "large" in (await risk(client))["short_names"]
    assert len(surveys) == 1


@in_world(protection__readings=3, protection__readings_min=2, sensors__period_s=1)
async def test_a_hot_node_has_one_alert(world):
    world.master.climate.poller.measured_c = lambda: np.array([20, 45, 20, 20.0])
    for _ in range(8):
        await asyncio.sleep(1)
        (alert,) = (await world.client().status(fresh=True))["alerts"]
    assert alert == "node1 is too hot for work"


@in_world(service__parity="2+1", store__code_after_s=0, store__repair_after_s=1000)
async def test_with_parity_the_counts_agree_with_reads_and_with_fsck(world):
    client = world.client(patience_s=1)
    await client.put_many(FILES)
    await client.migrate()
    coded = next(blob for blob in world.blobs.values() if blob.name and blob.is_coded)
    world.kill(f"node{node_of(coded.places[0])}")
    now = await risk(client)
    assert now["unreadable_files"] == 0 and coded.name in now["short_names"]
    assert now["short_files"] == (await fsck(client))["short_of_copies"]

    parity = next(blob for blob in world.blobs.values() if blob.coding and not blob.name)
    world.kill(f"node{node_of(parity.places[0])}")
    now = await risk(client)
    reads = await asyncio.gather(*map(client.get, FILES), return_exceptions=True)
    failed = [name for name, read in zip(FILES, reads, strict=True) if read != FILES[name]]
    assert failed and now["unreadable_names"] == sorted(failed)


@in_world(store__repair_after_s=1000)
async def test_an_old_version_is_counted_and_named(world):
    client = world.client()
    await client.configure("b", versioning="enabled")
    for data in (b"old", b"new"):
        await client.put("b/file", data)
    old = min(world.blobs.values())
    world.kill(f"node{node_of(old.places[0])}")
    assert any(name.startswith("b/file (version ") for name in (await risk(client))["short_names"])
