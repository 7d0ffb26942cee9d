"""A node that format version 1 wrote. Every later release must read it."""

import tarfile
from pathlib import Path

import pytest

from datanode.format.filesystem import replace_file
from tests.datanode.rig import LARGE, ROOT, Rig, blob_of
from tests.datanode.virtual import simulated


@pytest.mark.parametrize("with_state", [True, False])
@simulated
async def test_the_first_format_is_read(with_state):
    rig = Rig()
    filesystem = rig.disk.mount()
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        for member in archive:
            if with_state or "/state/" not in member.name:
                filesystem.make_folder((ROOT / member.name).parent)
                replace_file(filesystem, ROOT / member.name, [archive.extractfile(member).read()])
    await rig.start(create=False)
    names = [copy[5][0] for copy in await rig.call("labels", place=0, after_blob=0)]
    # The third was dropped while the volume slept.
    assert names == (["file-1", "renamed"] if with_state else ["file-1", "file-3", "renamed"])
    assert await rig.download(blob_of(1, 10)) == b"\1" * 10
    assert await rig.download(blob_of(4, LARGE)) == b"\4" * LARGE
