import random
from itertools import pairwise

from tiger.wire import blocks


def test_a_blob_is_framed_alike_wherever_its_bytes_are_cut():
    rng = random.Random(0)
    for size_bytes in (1, blocks.BLOCK_BYTES, 2 * blocks.BLOCK_BYTES + 1):
        data, sealer = rng.randbytes(size_bytes), blocks.Sealer(7, size_bytes)
        cuts = sorted([0, size_bytes, *(rng.randrange(size_bytes) for _ in range(9))])
        framed = b"".join(sealer.seal(data[start:end]) for start, end in pairwise(cuts))
        starts = range(0, len(framed), blocks.FRAME_BYTES)
        frames = [framed[start : start + blocks.FRAME_BYTES] for start in starts]
        assert b"".join(blocks.unseal(7, *pair) for pair in enumerate(frames)) == data
