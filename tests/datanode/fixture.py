"""Writes a node in the middle of its work, which later releases must still read.

Run it with: python -m tests.datanode.fixture tests/datanode/format-N.tar.gz
"""

import asyncio
import io
import sys
import tarfile

from tests.datanode.rig import LARGE, ROOT, Rig, blob_of
from tests.datanode.virtual import simulated
from tiger.wire.messages import Position

SIZES = [10, 0, 10, 10, 10, LARGE, LARGE, LARGE]
BLOBS = [
    blob_of(at, size, place, metadata={"k": "é"})._replace(data=bytes([at]) * size)
    for place in (0, 1)
    for at, size in enumerate(SIZES, 1)
]
SNAPSHOT = b"a catalogue"


async def rename(rig, *blobs):
    labels = [(*b.copy[:2], b.copy.label._replace(name="renamed", version=9)) for b in blobs]
    await rig.order("relabel", labels=labels)


@simulated
async def make(archive):
    """Blobs 3 and 7 are dropped, and 2 and 6 renamed. So, once asleep, are 4 and 8, and 5."""

    async def snapshot():
        yield SNAPSHOT

    rig = Rig()
    rig.master.position, rig.master.revoked = Position(1, 7), ["TG1GONE"]
    await rig.start()
    await asyncio.sleep(1000)
    for blob in BLOBS:
        await rig.upload(blob)
    await rig.call("save_snapshot", snapshot(), size_bytes=len(SNAPSHOT), taken=(1, 5))
    for dropped, renamed in [((3, 7), (2, 6)), ((4, 8), (5,))]:
        await rig.drop(*(one.copy for one in BLOBS if one.copy.blob in dropped))
        await rename(rig, *(one for one in BLOBS if one.copy.blob in renamed))
        await rig.settle()
        await asyncio.sleep(1000)
    index = rig.server.places[1].volume.index
    index._changes = float("inf")  # so that one index is all checkpoint, and one all changes
    await rig.order("save_changes", changes=[(3, b"a change")])
    await rig.server.close()
    with tarfile.open(archive, "w:gz") as tar:
        for folder in rig.disk.folders:
            for name, data in rig.copy_of(folder).items():
                member = tarfile.TarInfo(str((folder / name).relative_to(ROOT)))
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    make(sys.argv[1])
