"""Stripes on two datanodes in memory, with the master's part played by hand."""

import asyncio

from tests.datanode.rig import LARGE, Blob, Rig, blob_of, volume_path
from tiger.errors import UnavailableError
from tiger.topology.places import index_of, node_of
from tiger.wire import blocks
from tiger.wire.messages import Copy, Source
from tiger.wire.reading import rebuilt_frames
from tiger.wire.stripes import CODE, PARITY, Extent, Member, Stripe, Window, pack_labels
from tiger.wire.watching import watched


def whole(blob):
    return blob, 0, len(blob.data)


class StripedRig:
    """The volume of lane 0 is on `near`, which gets the orders, and the others are on `far`."""

    def __init__(self, **settings):
        self.near, self.far = Rig(**settings), Rig(**settings)
        self.far.url, self.far.transport = "far", self.near.transport
        self.master = self.far.master = self.near.master
        self.master.service.bind({"windows": self.windows})
        self.places = sorted(self.near.site.topology.places("active"), key=index_of)
        self.blobs, self.stripes, self.offline, self.calls = {}, [], set(), []
        self.down, self.frozen, handle = set(), set(), self.near.transport._handle

        async def handle_noted(url, method, message, body):
            self.calls.append((url, method, message))
            await asyncio.sleep(1e6 if url in self.frozen else 0)
            if url in self.down:
                raise UnavailableError(f"{url} did not answer")
            return await handle(url, method, message, body)

        self.near.transport._handle = handle_noted

    async def start(self):
        await self.near.start()
        await self.far.start(nodes=sorted({node_of(place) for place in self.places} - {0}))
        return self

    def at(self, place):
        return self.far if node_of(place) else self.near

    def source(self, place):
        return Source(self.at(place).url, place)

    async def put(self, lane, size_bytes, **label):
        blob = blob_of(len(self.blobs) + 1, size_bytes, self.places[lane], **label)
        await self.at(blob.copy.place).upload(blob)
        self.blobs[blob.copy.blob] = blob
        return blob

    async def code(self, lanes, parity_lanes=2, bytes_per_s=1e12):
        """Each lane lists blobs, with the offset and size of a range. Gives the parity blobs."""
        members = [
            [Member(one.copy.blob, *span, *one.copy[3:5]) for one, *span in lane] for lane in lanes
        ]
        ids = [len(self.blobs) + 1 + lane for lane in range(parity_lanes)]
        labels = pack_labels({one.copy.blob: one.copy.label for lane in lanes for one, *_ in lane})
        stripe = Stripe(len(self.stripes), CODE, members, ids, labels)
        size_bytes = len(stripe.header()) + stripe.lane_bytes
        copies = [
            Copy(place, blob, blob, size_bytes, size_bytes, PARITY)
            for place, blob in zip(self.places[len(lanes) :], ids, strict=False)
        ]
        self.order = {
            "window": Window(
                CODE, len(lanes), self._data(stripe) + [[]] * len(ids), stripe.header()
            ),
            "copies": copies,
            "urls": [self.source(copy.place).url for copy in copies],
            "tickets": list(map(self.master.ticket, copies)),
            "bytes_per_s": bytes_per_s,
        }
        await self.near.order("code", **self.order)
        for copy in copies:
            self.blobs[copy.blob] = Blob(copy, await self.at(copy.place).download(Blob(copy, b"")))
        self.stripes.append(stripe)
        return [self.blobs[blob] for blob in ids]

    async def windows(self, ranges):
        """With no extent that the ranges do not need."""
        windows = []
        for stripe in self.stripes:
            header, lanes = stripe.header(), self._data(stripe)
            lanes += [
                [self._extent(0, one, len(header), stripe.lane_bytes)] for one in stripe.parity
            ]
            spans = [
                (one.at_bytes - one.offset_bytes + start, one.at_bytes - one.offset_bytes + stop)
                for lane in lanes
                for one in lane
                for blob, offset, size in ranges
                if blob == one.blob
                and (start := max(offset, one.offset_bytes))
                < (stop := min(offset + size, one.offset_bytes + one.size_bytes))
            ]
            met = [
                [e for e in lane if any(e[0] < b and a < e[0] + e.size_bytes for a, b in spans)]
                for lane in lanes
            ]
            of_parity = any(blob in stripe.parity for blob, _, _ in ranges)
            if spans or of_parity:
                windows.append(Window(CODE, len(stripe.lanes), met, header * of_parity))
        return windows

    async def rebuild(self, blob, wanted=None):
        number, size_bytes = blob.copy.blob, len(blob.data)
        wanted = wanted or range(blocks.block_count(size_bytes))
        frames = rebuilt_frames(watched(self.near.transport), ["node"], number, size_bytes, wanted)
        return b"".join([frame[: -blocks.CHECKSUM_BYTES] async for frame in frames])

    async def repair(self, blobs, target, keep_sources=False):
        return await self.near.order(
            "copy",
            copies=[blob.copy._replace(place=target, generation=10**6) for blob in blobs],
            sources=[[self.source(blob.copy.place)] * keep_sources for blob in blobs],
            cause="repair",
            bytes_per_s=1e12,
            coded=[blob.copy.blob for blob in blobs],
        )

    def damage(self, blob, block=0):
        place = blob.copy.place
        row = self.at(place).server.places[place].volume.index.table.get(blob.copy.blob)
        folder = self.at(place).disk.folders[volume_path(index_of(place), node_of(place))]
        folder[row.file].data[row.body_offset + block * blocks.FRAME_BYTES] ^= 1

    def called(self, method):
        return [message for _, one, message in self.calls if one == method]

    def _data(self, stripe):
        lanes = [[] for _ in stripe.lanes]
        for lane, at_bytes, member in stripe.members():
            lanes[lane].append(
                self._extent(at_bytes, member.blob, member.offset_bytes, member.size_bytes)
            )
        return lanes

    def _extent(self, at_bytes, blob, offset_bytes, size_bytes):
        copy = self.blobs[blob].copy
        sources = [] if copy.place in self.offline else [self.source(copy.place)]
        return Extent(at_bytes, blob, offset_bytes, size_bytes, copy.size_bytes, sources)


async def random_stripes(rig, rng, k, m):
    """Two, with a blob cut between them, and lanes of any length."""
    sizes = [0, 1, 100, 5000, blocks.BLOCK_BYTES, blocks.BLOCK_BYTES + 1, LARGE]
    cut, at_bytes = await rig.put(0, LARGE), rng.randrange(1, LARGE)
    for span in (0, at_bytes), (at_bytes, LARGE - at_bytes):
        lanes = [
            [whole(await rig.put(lane, rng.choice(sizes))) for _ in range(rng.randrange(4))]
            for lane in range(k)
        ]
        lanes[0].insert(rng.randint(0, len(lanes[0])), (cut, *span))
        await rig.code(lanes, m)
