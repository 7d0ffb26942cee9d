import asyncio
import random
from collections import Counter
from functools import reduce
from itertools import combinations
from operator import xor

import pytest

from datanode.parity import rounds
from datanode.parity.erasure import erasure_code
from tests.datanode.rig import LARGE, Rig, blob_of
from tests.datanode.striped import StripedRig, random_stripes, whole
from tests.datanode.virtual import simulated
from tiger.errors import CorruptError, DeniedError, InputError, UnavailableError
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.stripes import CODE, DEAD, PARITY, UNDECIDED


def times(a, b):
    """In GF(2^8), modulo x^8 + x^4 + x^3 + x^2 + 1."""
    product = 0
    for bit in range(8):
        product ^= a * (b >> bit & 1)
        a = (a << 1) ^ (0x11D if a & 0x80 else 0)
    return product


def test_the_code_is_the_one_that_the_format_names():
    data = [b"TIGER", b"never", b"wakes"]
    parity = erasure_code(CODE, 3, 5).solve({at: [one] for at, one in enumerate(data)}, [3, 4], 5)
    inverse = {a: b for a in range(1, 8) for b in range(256) if times(a, b) == 1}
    by_hand = [
        bytes(
            reduce(xor, (times(inverse[row ^ lane], data[lane][at]) for lane in range(3)))
            for at in range(5)
        )
        for row in (3, 4)
    ]
    assert parity == by_hand
    assert [bytes(lane).hex() for lane in parity] == ["87116d118f", "c2d50d23ed"]


@pytest.mark.parametrize(("k", "m"), [(1, 1), (2, 1), (1, 3), (4, 2), (8, 2), (6, 3), (10, 4)])
def test_the_code_gives_back_every_choice_of_lost_lanes(k, m):
    rng, code = random.Random(k), erasure_code(CODE, k, k + m)
    size_bytes = rng.randrange(1, 700)
    lanes = [rng.randbytes(size_bytes) for _ in range(k)]
    lanes += code.solve({at: [one] for at, one in enumerate(lanes)}, range(k, k + m), size_bytes)
    for lost in combinations(range(k + m), m):
        known = {at: [lanes[at]] for at in rng.sample(range(k + m), k + m) if at not in lost}
        assert code.solve(known, lost, size_bytes) == [lanes[at] for at in lost]


@pytest.mark.parametrize(("k", "m"), [(1, 1), (2, 1), (3, 2), (4, 2), (2, 3)])
@simulated
async def test_every_choice_of_lost_lanes_is_rebuilt(k, m):
    rig = await StripedRig().start()
    await random_stripes(rig, random.Random(10 * k + m), k, m)
    for lost in combinations(rig.places[: k + m], m):
        rig.offline = set(lost)
        for blob in rig.blobs.values():
            assert blob.copy.place not in lost or await rig.rebuild(blob) == blob.data


async def plain_stripe(size_bytes=LARGE, k=3, **settings):
    rig = await StripedRig(**settings).start()
    data = [await rig.put(lane, size_bytes) for lane in range(k)]
    return rig, data, await rig.code([[whole(blob)] for blob in data])


@simulated
async def test_coding_reads_each_block_once_and_counts_no_reads(monkeypatch):
    monkeypatch.setattr(rounds, "_ROUND_BLOCKS_MAX", 2)
    rig = await StripedRig(power__idle_timeout_s=5).start()
    lanes = [[whole(await rig.put(lane, size)) for size in (9, 2 * LARGE, 7)] for lane in range(3)]
    await asyncio.sleep(1000)
    parity = await rig.code(lanes)
    reads = Counter(
        (one["blob"], one["first_block"] + at)
        for one in rig.called("download")
        for at in range(one["block_count"])
        if one["cause"] == "code"
    )
    assert set(reads.values()) == {1}
    assert all(blob.data.startswith(rig.stripes[0].header()) for blob in parity)
    for place in rig.places[:5]:
        assert (await rig.at(place).report(place)).wake_cause == "code"
    assert not any(beat.activity.keys for beat in rig.master.beats)
    assert await rig.near.order("code", **rig.order) is None  # a repeat is harmless


@simulated
async def test_coding_is_paced_by_the_lane():
    rig, now_s = await StripedRig().start(), asyncio.get_running_loop().time
    lanes, began_s = [[whole(await rig.put(lane, LARGE))] for lane in range(3)], now_s()
    await rig.code(lanes, bytes_per_s=LARGE / 20)
    assert 20 <= now_s() - began_s < 22


@simulated
async def test_an_empty_stripe_is_only_its_header():
    rig, _, parity = await plain_stripe(0)
    assert parity[0].data == rig.stripes[0].header() == await rig.rebuild(parity[1])


@pytest.mark.parametrize("size_bytes", [10, LARGE])
@pytest.mark.parametrize("lane", [0, 1])
@simulated
async def test_a_damaged_member_is_reported_and_not_coded(size_bytes, lane):
    rig = await StripedRig().start()
    data = [await rig.put(at, size_bytes) for at in range(2)]
    rig.damage(data[lane])
    with pytest.raises(CorruptError):
        await rig.code([[whole(blob)] for blob in data])
    holder = rig.at(place := rig.places[lane])
    await holder.settle()
    assert await holder.holds(place) == [(lane + 1, lane + 1, True)]
    assert await rig.far.holds(rig.places[2]) == []


@simulated
async def test_parity_that_does_not_read_back_fails_the_order():
    rig, _, parity = await plain_stripe()
    rig.damage(parity[1], block=2)
    with pytest.raises(CorruptError):
        await rig.near.order("code", **rig.order)


@simulated
async def test_damage_in_every_lane_is_rebuilt_where_it_does_not_coincide():
    rig, data, parity = await plain_stripe(12 * BLOCK_BYTES)
    for at, blob in enumerate([*data[1:], *parity]):
        rig.damage(blob, block=3 * at)
    assert await rig.rebuild(data[0]) == data[0].data
    rig.damage(data[2], block=0)
    with pytest.raises(UnavailableError, match="cannot be rebuilt"):
        await rig.rebuild(data[0])
    assert await rig.rebuild(data[0], range(1, 3)) == data[0].data[BLOCK_BYTES : 3 * BLOCK_BYTES]


@simulated
async def test_a_rebuild_reads_neither_its_own_lane_nor_more_than_it_needs():
    rig = await StripedRig().start()
    other, short, own = await rig.put(0, LARGE), await rig.put(1, 10), await rig.put(2, LARGE)
    parity = await rig.code([[whole(other)], [whole(short)], [whole(own)]])
    rig.calls.clear()
    assert await rig.rebuild(own, range(1, 2)) == own.data[BLOCK_BYTES : 2 * BLOCK_BYTES]
    assert [one["blob"] for one in rig.called("download")] == [parity[0].copy.blob]
    assert not rig.called("read")


@simulated
async def test_a_blob_in_no_stripe_or_of_another_size_is_unavailable():
    rig, data, _ = await plain_stripe()
    for blob in await rig.put(0, 10), data[0]._replace(data=data[0].data[:-1]):
        with pytest.raises(UnavailableError, match="no stripe"):
            await rig.rebuild(blob)


@simulated
async def test_a_rebuild_waits_for_disks_that_take_longer_than_their_deadline():
    settings = {"power__idle_timeout_s": 5, "store__wake_deadline_s": 2}
    rig, data, _ = await plain_stripe(**settings)
    await asyncio.sleep(1000)
    assert await rig.rebuild(data[0]) == data[0].data
    assert (await rig.far.report(rig.places[4])).starts == 0


@pytest.mark.parametrize("keep_sources", [False, True])
@simulated
async def test_a_repair_rebuilds_small_blobs_in_batches(keep_sources):
    rig, target = await StripedRig().start(), 1
    lanes = [[whole(await rig.put(lane, 50 + at)) for at in range(150)] for lane in range(3)]
    await rig.code(lanes)
    lost = [blob for blob, *_ in lanes[1]]
    await rig.far.drop(*(blob.copy for blob in lost))
    rig.calls.clear()
    assert await rig.repair(lost, target, keep_sources) == [None] * 150
    work = [call for call in rig.calls if call[1] not in ("ping", "stalled")]
    assert len(rig.called("windows")) == 1 and len(work) == 3 + keep_sources
    assert await rig.near.read(*lost, place=target) == [blob.data for blob in lost]


@simulated
async def test_a_repair_fills_in_damage_and_rebuilds_parity():
    rig, data, parity = await plain_stripe()
    rig.damage(data[1], block=2)
    rig.damage(parity[1])
    assert await rig.repair([data[1], parity[1]], 1, keep_sources=True) == [None, None]
    assert await rig.near.download(data[1], place=1) == data[1].data
    assert await rig.near.download(parity[1], place=1) == parity[1].data


@pytest.mark.parametrize("size_bytes", [10, LARGE])
@simulated
async def test_a_move_from_a_waking_disk_rebuilds_nothing(size_bytes):
    settings = {"power__idle_timeout_s": 5, "store__wake_deadline_s": 2}
    rig, data, _ = await plain_stripe(size_bytes, **settings)
    await asyncio.sleep(1000)
    await rig.near.call("wake_all", hold_s=100)
    await asyncio.sleep(50)
    [fault] = await rig.repair([data[1]], 1, keep_sources=True)
    assert "waking" in str(fault) and not rig.called("windows")


@simulated
async def test_a_frozen_lane_gives_way_to_another():
    rig, now_s = await StripedRig().start(), asyncio.get_running_loop().time
    rig.places[:4] = [0, rig.places[1], 1, 2]
    data = [await rig.put(lane, LARGE) for lane in range(2)]
    await rig.code([[whole(blob)] for blob in data])
    rig.frozen, began_s = {"far"}, now_s()
    assert await rig.rebuild(data[0]) == data[0].data and now_s() - began_s < 6


@pytest.mark.parametrize("label", [PARITY, DEAD, UNDECIDED])
@pytest.mark.parametrize("size_bytes", [10, LARGE])
@simulated
async def test_nameless_labels_outlast_a_crash(label, size_bytes):
    rig, blob = await Rig().start(), blob_of(1, size_bytes, version=0)
    await rig.upload(blob)
    await rig.copy([blob._replace(copy=blob.copy._replace(label=label))], 1, 5)
    await rig.order("relabel", labels=[(0, 1, label)])
    await rig.settle()
    for _ in range(2):
        for place in 0, 1:
            [copy] = await rig.call("labels", place=place, after_blob=0)
            assert copy.label == label
        rig.crash()
        await rig.start(create=False)
        await rig.settle()


@simulated
async def test_clients_store_nothing_without_a_name():
    rig, blob = await Rig().start(), blob_of(1, 10)
    parity, dead = (blob._replace(copy=blob.copy._replace(label=one)) for one in (PARITY, DEAD))
    ticket = rig.master.ticket(blob.copy)
    [fault] = await rig.call("write", copies=[parity.copy], frames=[blob.frames], tickets=[ticket])
    assert isinstance(fault, DeniedError) and isinstance((await rig.write(dead))[0], InputError)
    with pytest.raises(InputError):
        await rig.order("relabel", labels=[(0, 1, DEAD._replace(etag="other"))])
