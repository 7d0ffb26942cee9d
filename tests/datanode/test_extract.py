import asyncio
import json
import random
from itertools import combinations

import pytest

from datanode.format.local import LocalFilesystem
from datanode.store.extract import extract
from tests.datanode.rig import LARGE, Rig, blob_of, volume_path
from tests.datanode.striped import StripedRig, random_stripes, whole
from tests.datanode.virtual import simulated
from tests.support import tiger, tiger_error, tiger_json
from tiger.topology.places import index_of, node_of
from tiger.wire.stripes import DEAD, UNDECIDED
from tiger.wire.versions import address


@simulated
async def volumes(tmp_path, blobs, dropped=()):
    """Two volumes, as folders."""
    rig = await Rig().start()
    for blob in blobs:
        await rig.upload(blob)
    await rig.drop(*(blob.copy for blob in dropped))
    await rig.settle()
    for volume in "01":
        (tmp_path / volume).mkdir()
        for name, inode in rig.disk.folders[volume_path(volume)].items():
            (tmp_path / volume / name).write_bytes(inode.data)
    return tmp_path / "0", tmp_path / "1"


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_the_newest_version_of_each_file_comes_back_even_with_no_marker(tmp_path):
    blobs = [
        blob_of(1, 10, name="a/b"),
        blob_of(2, LARGE, name="a/b", modified_s=1e9),
        blob_of(3, 0, name="empty"),
        blob_of(4, 10, name="deleted"),
        blob_of(5, 10, name="\0part"),
    ]
    first, _ = volumes(tmp_path, blobs, dropped=blobs[3:4])
    (first / "volume.json").unlink()
    assert tiger_json("extract", first, tmp_path / "out")["files"] == 2
    assert tree(tmp_path / "out") == {"a/b": blobs[1].data, "empty": b""}
    assert (tmp_path / "out/a/b").stat().st_mtime == 1e9
    assert "already exists" in tiger_error("extract", first, tmp_path / "out", "--prefix", "a/")


def test_a_file_that_spans_volumes_needs_them_all(tmp_path):
    label = {"name": "long", "version": 7, "file_bytes": LARGE + 10}
    blobs = [blob_of(1, LARGE, **label), blob_of(2, 10, 1, offset_bytes=LARGE, **label)]
    first, second = volumes(tmp_path, blobs)
    assert "another volume" in tiger_error("extract", first, tmp_path / "out")
    tiger("extract", second, first, tmp_path / "out")
    assert tree(tmp_path / "out") == {"long": blobs[0].data + blobs[1].data}


def test_damage_and_hostile_names_cost_only_their_own_files(tmp_path):
    names = ["rotten", "../escaped", str(tmp_path / "absolute"), "good", "good/under", "large"]
    blobs = [
        blob_of(at, LARGE if name == "large" else 50, name=name) for at, name in enumerate(names)
    ]
    first, _ = volumes(tmp_path, blobs)
    for name, offset in (("1.segment", 100), ("5-5.blob", 500_000)):
        data = bytearray((first / name).read_bytes())
        data[offset] ^= 1
        (first / name).write_bytes(data)
    done = tiger("extract", first, tmp_path / "out", "--json", check=False)
    result = json.loads(done.stdout)
    assert done.returncode == 1
    assert sorted(result["failed"]) == sorted(set(names) - {"good", "rotten"})
    assert result["damaged"] == [str(first / "1.segment")]
    assert tree(tmp_path / "out") == {"good": blobs[3].data}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "out"]


def test_a_folder_that_is_no_volume_is_named(tmp_path):
    assert "is not a volume" in tiger_error("extract", tmp_path, tmp_path / "out")


@simulated
async def lanes(tmp_path, fill, count):
    """A folder for each lane, and the files that `fill` has stored."""
    rig = await StripedRig().start()
    await fill(rig)
    await rig.near.settle()
    await rig.far.settle()
    for lane, place in enumerate(rig.places[:count]):
        (tmp_path / str(lane)).mkdir()
        stored = rig.at(place).disk.folders[volume_path(index_of(place), node_of(place))]
        for name, inode in stored.items():
            (tmp_path / str(lane) / name).write_bytes(inode.data)
    files = {blob.copy.label.name: blob.data for blob in rig.blobs.values() if blob.copy.label.name}
    return [tmp_path / str(lane) for lane in range(count)], files


@pytest.mark.parametrize(("k", "m"), [(2, 1), (3, 2), (2, 3)])
def test_every_choice_of_missing_volumes_is_rebuilt(tmp_path, k, m):
    folders, files = lanes(tmp_path, lambda rig: random_stripes(rig, random.Random(m), k, m), k + m)
    for number, kept in enumerate(combinations(folders, k)):
        result = asyncio.run(extract(LocalFilesystem(), kept, tmp_path / f"out-{number}"))
        assert (result.failed, result.damaged) == ({}, [])
        assert tree(tmp_path / f"out-{number}") == files


def test_parity_fills_in_damage_and_too_few_volumes_are_named(tmp_path):
    async def fill(rig):
        data = [await rig.put(lane, LARGE) for lane in range(3)]
        parity = await rig.code([[whole(blob)] for blob in data])
        rig.damage(data[1], block=3)
        rig.damage(parity[0], block=0)

    folders, files = lanes(tmp_path, fill, 5)
    tiger("extract", *folders[1:], tmp_path / "out")
    assert tree(tmp_path / "out") == files
    assert "another volume" in tiger_error("extract", folders[2], folders[4], tmp_path / "few")
    assert tree(tmp_path / "few") == {"file-3": files["file-3"]}


def test_a_dead_label_deletes_the_whole_file_and_other_labels_outrank_the_header(tmp_path):
    async def fill(rig):
        two = {"name": "deleted", "version": 9, "file_bytes": 20}
        dead, renamed, undecided = (
            await rig.put(0, 10, **two),
            await rig.put(0, 5),
            await rig.put(0, 5),
        )
        rest = await rig.put(1, 10, offset_bytes=10, **two)
        await rig.code([[whole(dead), whole(renamed), whole(undecided)], [whole(rest)]], 1)
        new = renamed.copy.label._replace(name="renamed", version=20)
        await rig.near.copy(
            [undecided._replace(copy=undecided.copy._replace(label=UNDECIDED))], 0, 50
        )
        await rig.near.order("relabel", labels=[(0, 1, DEAD), (0, 2, new)])

    folders, files = lanes(tmp_path, fill, 3)
    tiger("extract", folders[0], folders[2], tmp_path / "out")
    assert tree(tmp_path / "out") == {"renamed": files["file-2"], "file-3": files["file-3"]}


def test_old_versions_are_counted_and_written_only_when_asked_for(tmp_path):
    blobs = [blob_of(1, 10, name=address("b/f", "7" * 16)), blob_of(2, 20, name="b/f")]
    first, _ = volumes(tmp_path, blobs)
    assert "would add 1 old" in tiger("extract", first, tmp_path / "current").stdout
    assert tree(tmp_path / "current") == {"b/f": blobs[1].data}
    tiger("extract", first, tmp_path / "all", "--versions", "--prefix", "b/")
    assert tree(tmp_path / "all") == {f"b/f.~{'7' * 16}~": blobs[0].data, "b/f": blobs[1].data}
