"""Lookups that are answered from memory give what the database would."""

import random
import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest

from master.catalogue import recent
from master.catalogue.records import DamageError, Replica
from master.catalogue.view import View
from tests.master.catalogue.test_catalogue import NAMES, add, depose_leader, opened


def look_up(catalogue, names):
    with catalogue.reading() as view:
        return catalogue.with_parts(view, names)


def sizes(catalogue, names):
    return {name: file.size_bytes for name, (file, _) in look_up(catalogue, names).items()}


async def put(catalogue, names, size_bytes):
    async with catalogue.editing() as edit:
        edit.load_files(names)
        for name in names:
            add(edit, name, size_bytes)


def names_read(catalogue, names):
    with patch.object(View, "files", autospec=True, side_effect=View.files) as files:
        look_up(catalogue, names)
    return [name for call in files.call_args_list for name in call.args[1]]


async def test_lookups_follow_writes_deletes_and_moves(address, monkeypatch):
    monkeypatch.setattr(recent, "_KEPT_BYTES_MAX", 12_000)
    rng = random.Random(0)
    with opened(address) as catalogue:
        for turn in range(150):
            with catalogue.reading() as view:
                files = view.files(NAMES)
                blobs = view.blobs(file.blobs[0] for file in files.values())
            asked = rng.choices(NAMES, k=6)
            expected = {n: (files[n], files[n].parts(blobs)) for n in asked if n in files}
            assert look_up(catalogue, asked) == expected
            if (name := rng.choice(NAMES)) not in files or turn % 3 == 0:
                await put(catalogue, [name], turn)
                continue
            async with catalogue.editing() as edit:
                if turn % 3 == 1:
                    edit.load_files([name])
                    edit.remove_file(name)
                else:
                    edit.load_blobs([blob := files[name].blobs[0]])
                    edit.blobs[blob] = edit.blobs[blob]._replace(replicas=[Replica(turn, blob)])


async def test_only_the_latest_files_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "_KEPT_BYTES_MAX", 20_000)
    names = [f"{number:03}" for number in range(100)]
    with opened(str(tmp_path / "catalogue.db")) as catalogue:
        for _ in range(3):  # so that what is forgotten must give its room back
            await put(catalogue, names, 1)
            look_up(catalogue, names)
            assert names_read(catalogue, names[-5:]) == []
            assert names_read(catalogue, names[:50]) == names[:50]


async def test_a_commit_is_seen_as_soon_as_a_listing_could_see_it(address):
    with opened(address) as catalogue:
        await put(catalogue, ["a"], 1)
        commit, seen = catalogue._commit, []

        async def commit_between_lookups():
            seen.append(sizes(catalogue, ["a"]))
            await commit()
            seen.append(sizes(catalogue, ["a"]))

        catalogue._commit = commit_between_lookups
        await put(catalogue, ["a"], 2)
        assert [*seen, sizes(catalogue, ["a"])] == [{"a": 1}, {"a": 2}, {"a": 2}]


async def test_a_deposed_master_gives_what_its_successor_wrote(database):
    with opened(database) as old:
        await put(old, ["a"], 1)
        assert sizes(old, ["a"]) == {"a": 1}
        depose_leader(database)
        with opened(database) as new:
            await put(new, ["a"], 2)
            assert sizes(old, ["a"]) == {"a": 2}


def damage(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize("expected", [{"a": 2}, {}])
async def test_a_write_or_delete_shows_though_damage_hid_the_row_from_it(tmp_path, expected):
    with opened(path := str(tmp_path / "catalogue.db")) as catalogue:
        await put(catalogue, ["a"], 1)
        assert sizes(catalogue, ["a"]) == {"a": 1}
        damage(path, "DELETE FROM files")
        async with catalogue.editing() as edit:
            edit.load_files(["a"])
            for name, size_bytes in expected.items():
                add(edit, name, size_bytes)
        assert sizes(catalogue, ["a"]) == expected


async def test_once_damage_is_known_every_lookup_reads_the_database(tmp_path):
    with opened(path := str(tmp_path / "catalogue.db")) as catalogue:
        await put(catalogue, ["a"], 1)
        assert sizes(catalogue, ["a"]) == {"a": 1}
        damage(path, "UPDATE files SET etag = 'wrong'")
        with pytest.raises(DamageError), catalogue.reading() as view:
            view.files(["a"])
        with pytest.raises(DamageError):
            look_up(catalogue, ["a"])
