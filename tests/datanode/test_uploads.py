"""Tickets, and clients that are slow or gone."""

import asyncio

import pytest

from tests.datanode.rig import LARGE, Rig, blob_of
from tests.datanode.virtual import simulated
from tiger.errors import DeniedError, UnavailableError
from tiger.wire.messages import Position

SIZES = pytest.mark.parametrize("size", [100, LARGE])


async def send(rig, blob, how, ticket):
    if how == "upload":
        return await rig.call("upload", trickle(blob, 1e12), copy=blob.copy, ticket=ticket)
    tickets = [ticket] if ticket else []
    [error] = await rig.call("write", copies=[blob.copy], frames=[blob.frames], tickets=tickets)
    if error:
        raise error
    return None


async def trickle(blob, bytes_s):
    frames, step = blob.frames, int(min(bytes_s, 2**16))
    for start in range(0, len(frames), step):
        await asyncio.sleep(step / bytes_s)
        yield frames[start : start + step]


@pytest.mark.parametrize("how", ["write", "upload"])
@simulated
async def test_nothing_is_stored_without_a_ticket_that_covers_it(how):
    rig, blob = await Rig().start(), blob_of(1, 100)
    others = [blob_of(2, 100), blob_of(1, 101), blob_of(1, 100, place=1)]
    others += [blob_of(1, 100, 0, 7), blob_of(1, 100, name="other"), blob_of(1, 100, version=7)]
    calls = rig.watch()
    for ticket in [None, *(rig.master.ticket(other.copy) for other in others)]:
        with pytest.raises(DeniedError):
            await send(rig, blob, how, ticket)
    assert calls == []
    await send(rig, blob, how, rig.master.ticket(blob.copy))
    assert await rig.holds() == [(1, 1, False)]


@pytest.mark.parametrize("how", ["write", "upload"])
@pytest.mark.parametrize("why", ["old", "term", "dropped", "restart"])
@simulated
async def test_a_ticket_that_the_master_has_taken_back_is_refused(how, why):
    rig, blob = await Rig().start(), blob_of(1, 100)
    ticket = rig.master.ticket(blob.copy)
    if why == "dropped":
        await rig.drop(blob.copy)
    elif why == "term":
        rig.master.position = Position(rig.master.next_id, 0)
    else:
        rig.master.tickets_from = rig.master.next_id
    await rig.call("beat")
    if why == "restart":
        rig.master.up = False
        await rig.restart()
        rig.master.up = True
    with pytest.raises(UnavailableError, match="taken back"):
        await send(rig, blob, how, ticket)
    assert await rig.holds() == []


@simulated
async def test_a_drop_is_remembered_just_as_long_as_a_ticket_could_undo_it():
    rig, blob = await Rig().start(), blob_of(1, 100)
    ticket = rig.master.ticket(blob.copy)
    await rig.drop(blob.copy)
    for tickets_from, remembered in [(ticket.issued, {(0, 1)}), (ticket.issued + 1, set())]:
        rig.master.tickets_from = tickets_from
        for _ in range(3):
            await rig.call("beat")
        assert rig.server.reporter.admission.dropped == remembered
        with pytest.raises(UnavailableError):
            await send(rig, blob, "write", ticket)


@SIZES
@simulated
async def test_a_drop_at_any_moment_of_a_write_leaves_nothing(size):
    for turns in range(0, 150, 3):
        rig, blob = await Rig(backend="real").start(), blob_of(1, size)
        writing = asyncio.create_task(rig.upload(blob) if size == LARGE else rig.write(blob))
        for _ in range(turns):
            await asyncio.sleep(0)
        await rig.drop(blob.copy)
        late = writing.done()
        await asyncio.gather(writing, return_exceptions=True)
        await rig.restart(keep_share=1)
        await rig.settle()
        assert (await rig.holds(), rig.files()) == ([], [])
    assert late


@simulated
async def test_a_drop_frees_a_silent_upload_at_once():
    async def body():
        yield blob.frames[:300_000]
        await asyncio.sleep(1000)

    rig, blob = await Rig().start(), blob_of(1, LARGE)
    writing = asyncio.create_task(rig.call("upload", body(), copy=blob.copy))
    await asyncio.sleep(20)
    assert await rig.write(blob_of(2, 0)) == [None]
    assert (await rig.report()).free_bytes == 2e9 - LARGE
    await rig.drop(blob.copy)
    async with asyncio.timeout(1):
        with pytest.raises(UnavailableError, match="taken back"):
            await writing
    assert ((await rig.report()).free_bytes, rig.files()) == (2e9, ["1.segment"])


@pytest.mark.parametrize("size", [250_000, LARGE])
@pytest.mark.parametrize("bytes_s", [4000, 500])
@simulated
async def test_a_slow_upload_succeeds_though_its_ticket_grows_old(size, bytes_s):
    rig, blob = await Rig().start(run=True), blob_of(1, size)
    writing = asyncio.create_task(rig.call("upload", trickle(blob, bytes_s), copy=blob.copy))
    await asyncio.sleep(10)
    rig.master.tickets_from = rig.master.next_id
    await writing
    assert await rig.download(blob) == blob.data
