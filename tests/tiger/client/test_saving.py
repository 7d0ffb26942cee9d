"""Local files on their way in and out, which share batches."""

import random

import pytest

from tiger.client import saving
from tiger.client.sources import read_small


async def test_one_bad_path_fails_one_download_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "folder").mkdir()
    names = ["a", "absent/b", "folder", "c", "nul\0"]
    faults = await saving.save_small([(tmp_path / name, name.encode()) for name in names])
    assert [type(fault) for fault in faults[1:3]] == [FileNotFoundError, IsADirectoryError]
    assert isinstance(faults[4], ValueError)
    assert faults[0] is faults[3] is None
    assert {path.name for path in tmp_path.iterdir()} == {"a", "c", "folder"}
    assert [(tmp_path / name).read_bytes() for name in "ac"] == [b"a", b"c"]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_stream_replaces_its_file_whole_or_not_at_all(tmp_path, monkeypatch, fails):
    monkeypatch.setattr(saving, "_RUN_BYTES", 1000)
    (path := tmp_path / "file").write_bytes(b"old")
    rng = random.Random(0)
    pieces = [rng.randbytes(rng.randrange(700)) for _ in range(100)]

    async def stream():
        for piece in pieces:
            yield piece
        if fails:
            raise EOFError

    if fails:
        with pytest.raises(EOFError):
            await saving.save_stream(path, stream())
    else:
        await saving.save_stream(path, stream())
    assert path.read_bytes() == (b"old" if fails else b"".join(pieces))
    assert list(tmp_path.iterdir()) == [path]


async def test_a_small_file_that_has_grown_or_gone_shows_it(tmp_path):
    (path := tmp_path / "file").write_bytes(b"grown")
    whole, grown, gone = await read_small([(path, 5), (path, 3), (tmp_path / "gone", 1)])
    assert (whole, grown, type(gone)) == (b"grown", b"grow", FileNotFoundError)
