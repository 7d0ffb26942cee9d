"""A blob as it is sent and stored: frames, each a block of bytes and then its checksum.

The checksum is tied to the blob and the position, so a misplaced block fails like a damaged one.
The writer makes it and the reader checks it; nothing between them can change the bytes unseen.
"""

from xxhash import xxh3_64, xxh3_64_intdigest

from tiger.errors import CorruptError

BLOCK_BYTES = 256 * 1024
CHECKSUM_BYTES = 8
FRAME_BYTES = BLOCK_BYTES + CHECKSUM_BYTES

Bytes = bytes | memoryview

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_SALT_MASK = 2**64 - 1


def block_count(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES)


def framed_bytes(size_bytes: int) -> int:
    return size_bytes - -size_bytes // BLOCK_BYTES * CHECKSUM_BYTES


def frame_bytes(size_bytes: int, index: int) -> int:
    """The length of one frame of a blob; only the last is short."""
    return min(size_bytes - index * BLOCK_BYTES, BLOCK_BYTES) + CHECKSUM_BYTES


def checksum(blob: int, index: int, block: Bytes) -> bytes:
    return _salted(blob, index, xxh3_64_intdigest(block))


def _salted(blob: int, index: int, digest: int) -> bytes:
    salt = (blob * _GOLDEN_RATIO + index) & _SALT_MASK
    return (digest ^ salt).to_bytes(CHECKSUM_BYTES, "little")


class Sealer:
    """Frames a blob's bytes as they come, wherever they are cut."""

    def __init__(self, blob: int, size_bytes: int) -> None:
        self._blob, self._size_bytes, self.left_bytes = blob, size_bytes, size_bytes
        self._hash = xxh3_64()

    def seal(self, data: Bytes) -> bytes:
        view = memoryview(data)
        pieces: list[Bytes] = []
        while view:
            index, within_bytes = divmod(self._size_bytes - self.left_bytes, BLOCK_BYTES)
            piece, view = view[: BLOCK_BYTES - within_bytes], view[BLOCK_BYTES - within_bytes :]
            self._hash.update(piece)
            self.left_bytes -= len(piece)
            pieces.append(piece)
            if within_bytes + len(piece) == BLOCK_BYTES or not self.left_bytes:
                pieces.append(_salted(self._blob, index, self._hash.intdigest()))
                self._hash.reset()
        return b"".join(pieces)


def seal(blob: int, data: Bytes, first_index: int = 0) -> bytes:
    """Frame whole blocks, or the blocks that end a blob."""
    sealer = Sealer(blob, first_index * BLOCK_BYTES + len(data))
    sealer.left_bytes = len(data)
    return sealer.seal(data)


def unseal(blob: int, index: int, frame: Bytes) -> memoryview:
    """The block of one frame, checked."""
    view = memoryview(frame)
    block = view[:-CHECKSUM_BYTES]
    if checksum(blob, index, block) != view[-CHECKSUM_BYTES:]:
        raise CorruptError(f"block {index} of blob {blob} fails its checksum")
    return block
