"""Routine work reads only what it concerns, however many coded files there are."""

import asyncio
from unittest import mock

import numpy as np
import pytest

from master.catalogue.records import Blob
from master.steering import planning
from tests.faults.staging import contents
from tests.faults.test_parity import ARCHIVE, coded, filled, migrated, with_parity
from tiger.placement.parity.rounds import Limits
from tiger.topology.changes import set_state
from tiger.wire.messages import file_key

QUIET = {"store__audit_period_s": 10_000, "store__snapshot_period_s": 10_000}
SHORT_LANES = {"disks__nearline__capacity_bytes": 640_000}


async def rows_read(world, step):
    """The ids of the blobs that the master reads from the catalogue."""
    with world.master.catalogue.reading() as view:
        for stripe in world.stripes:
            view.kept.forget(stripe)
    world.judging = False
    with mock.patch.object(Blob, "from_row", wraps=Blob.from_row) as read:
        await world.processes["master"].start(step)
    world.judging = True
    return {call.args[0][0] for call in read.call_args_list}


def fellows(world, blobs):
    return {other for b in blobs for s in b.coding.stripes for other in world.stripes[s].blobs()}


def uncoded(world):
    return {blob.id for blob in world.blobs.values() if not blob.coding}


@with_parity(**QUIET, **SHORT_LANES)
async def test_a_round_reads_only_the_stripes_that_have_changed(world):
    client = await filled(world)
    await migrated(world, client)
    gone = coded(world)[0]
    expected = fellows(world, [gone]) | uncoded(world)
    assert len(expected) < len(world.blobs) / 2

    async def delete_and_code():
        await client.delete(gone.name)
        await world.master.rounds.finish(lambda _: None)

    assert gone.id in (read := await rows_read(world, delete_and_code())) and read <= expected


@with_parity(**QUIET, **SHORT_LANES, store__code_after_s=50)
async def test_a_survey_reads_only_the_stripes_of_a_volume_that_is_away(world):
    await filled(world)
    await world.until(lambda: len(coded(world)) > 100)
    await world.settle()
    assert await rows_read(world, world.master.audit.survey()) == uncoded(world)
    place = coded(world)[0].places[0]
    held = [blob for blob in world.blobs.values() if blob.coding and blob.places == [place]]
    with mock.patch.object(world.master.members, "standing", dict(world.master.members.standing)):
        del world.master.members.standing[place]
        read = await rows_read(world, world.master.audit.survey())
    assert {blob.id for blob in held} <= read <= fellows(world, held) | uncoded(world)


@with_parity(**QUIET)
async def test_a_drain_counts_the_blobs_that_were_coded_after_its_survey_began(world):
    await migrated(world, await filled(world))
    place = coded(world)[0].places[0]
    held = sum(place in blob.places for blob in world.blobs.values())

    async def survey():
        await world.master.roster.change(lambda old: set_state(old, [place], "draining"))
        return await world.master.audit.survey()

    with (
        mock.patch("master.catalogue.view.View.homes", return_value=set()),
        mock.patch.object(world.master.repair, "consider"),
    ):
        findings = await world.processes["master"].start(survey())
    assert findings.draining[place] == held


@mock.patch("master.durability.audit._PAGE_BLOBS", 10)
@mock.patch("master.durability.audit._ROUTINE_CODED_BLOBS", 30)
@with_parity(**QUIET)
async def test_routine_audits_take_turns_and_find_a_missing_copy(world):
    client = await filled(world)
    last = max(coded(world))
    assert len(await rows_read(world, world.master.audit.go_on()) - uncoded(world)) <= 40
    world.judging = False
    world.volume(last.places[0]).drop([(last.id, last.replicas[0].generation)])
    for _ in range(4):
        await world.processes["master"].start(world.master.audit.go_on())
    await asyncio.sleep(5)
    assert (await client.status())["repair"]["bytes"] == last.size_bytes


@mock.patch.object(planning, "_SAMPLE_BLOBS", 30)
@mock.patch("master.steering.rates._CODED_KEPT", 5)
@with_parity(**QUIET)
async def test_a_plan_is_given_the_busy_coded_files_and_a_sample_of_the_cold(world):
    client = await filled(world)
    busy = coded(world)[-3:]
    for blob in busy * 20:
        await client.get(blob.name)
    await asyncio.sleep(5)
    with mock.patch.object(planning, "_files", wraps=planning._files) as planned:
        await client.run("migrate", policy=None, dry_run=True)
    _, units, rates = planned.call_args.args
    assert len(rates.keys) <= 10 + len(uncoded(world)) and len(units.keys) < len(ARCHIVE) / 2
    alone = np.isin(units.keys, [file_key(blob.name) for blob in busy])
    assert units.stands_for[alone].tolist() == [1, 1, 1]
    assert units.stands_for.sum() == pytest.approx(len(ARCHIVE), rel=0.2)


@mock.patch("master.durability.stripes.batches._LIMITS", Limits(12, 10**6))
@with_parity(**QUIET, store__code_after_s=50)
async def test_small_files_on_more_domains_than_lanes_make_whole_stripes_where_they_lie(world):
    client = await filled(world)
    places = {blob.id: blob.places[0] for blob in world.blobs.values()}
    await world.until(lambda: len(coded(world)) > 110)
    await world.settle()
    whole = [one for one in world.stripes.values() if list(map(len, one.lanes)) == [4, 4, 4]]
    members = [world.blobs[blob] for one in whole for blob in one.blobs()[:-2]]
    assert len(whole) >= 6 and sum(b.places == [places[b.id]] for b in members) >= 6 * 12
    assert await contents(client) == ARCHIVE
