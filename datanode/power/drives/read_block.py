"""A program that wakes a disk by reading from it: `python read_block.py DEVICE`.

It has a process of its own because a thread that hangs on a dead disk cannot be ended.
"""

import mmap
import os
import random
import sys

_BLOCK_BYTES = 4096


def read_block(device: str) -> None:
    """Direct and at random, so that neither the page cache nor the disk's own can answer."""
    descriptor = os.open(device, os.O_RDONLY | os.O_DIRECT)
    blocks = os.lseek(descriptor, 0, os.SEEK_END) // _BLOCK_BYTES
    aligned = mmap.mmap(-1, _BLOCK_BYTES)
    if not os.preadv(descriptor, [aligned], random.randrange(blocks or 1) * _BLOCK_BYTES):
        sys.exit(f"{device} has no size")


if __name__ == "__main__":
    try:
        read_block(sys.argv[1])
    except OSError as error:
        sys.exit(f"reading {sys.argv[1]} failed: {error.strerror}")
