import errno
import fcntl
import os
import random
from contextlib import closing

import pytest

from datanode.format.local import LocalFilesystem


@pytest.mark.parametrize("direct", [True, False])
def test_a_bulk_file_holds_what_was_appended_at_every_sync(tmp_path, monkeypatch, direct):
    def refuse(descriptor, command, flags):
        if flags:
            raise OSError(errno.EINVAL, "this filesystem has no direct I/O")

    if not direct:
        monkeypatch.setattr(fcntl, "fcntl", refuse)
    chance, expected = random.Random(0), b""
    with closing(LocalFilesystem().open(tmp_path / "file", "create", bulk=True)) as file:
        for sizes in [(2**21,), (1, 0, 4095), (5_000_001,), (300_000, 7), (5,), ()]:
            pieces = [chance.randbytes(size) for size in sizes]
            file.write(len(expected), pieces)
            file.sync()
            expected += b"".join(pieces)
            assert (tmp_path / "file").read_bytes() == expected


@pytest.mark.parametrize("bulk", [True, False])
def test_short_writes_at_any_offset_leave_no_gap(tmp_path, monkeypatch, bulk):
    def short(descriptor, data, offset, pwrite=os.pwrite):
        return pwrite(descriptor, data[: chance.choice([1000, 4096, 8192])], offset)

    monkeypatch.setattr(os, "pwrite", short)
    chance, expected = random.Random(0), b""
    with closing(LocalFilesystem().open(tmp_path / "file", "create", bulk)) as file:
        for _ in range(30):
            pieces = [chance.randbytes(chance.randrange(20_000)) for _ in range(3)]
            file.write(len(expected), pieces)
            expected += b"".join(pieces)
    assert (tmp_path / "file").read_bytes() == expected
