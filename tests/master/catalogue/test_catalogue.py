"""The same tests on SQLite and PostgreSQL."""

import random
from contextlib import ExitStack, closing, suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from master.catalogue import engine
from master.catalogue.copying import copy_catalogue
from master.catalogue.records import NEVER_MOVED_S, SCHEMA, Blob, Coding, File, Replica
from master.catalogue.store import Catalogue, StandbyError
from master.catalogue.view import PAST_EVERY_NAME, View
from tests.cluster import eventually
from tiger import ConflictError, FullError, InputError, UnavailableError
from tiger.wire.messages import Position

NAMES = ["a", "a/b", "A", "a b", "é", "z", "\0hidden", "%s", "'; DROP TABLE files; --", "😀"]


def opened(address, cluster_id="c", create=True):
    return closing(Catalogue(address, cluster_id, 0.0, random.Random(), create))


def add(edit, name, size_bytes):
    blob = edit.next_id()
    edit.add_file(File(name, blob, size_bytes, "etag", 1.5, {"k": name}, blob, [blob], blob))
    edit.blobs[blob] = Blob(
        blob, name, 0, size_bytes, size_bytes, NEVER_MOVED_S, [Replica(1, blob)]
    )


def depose_leader(database):
    holder = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
    with engine.connect(database).begin() as connection:
        connection.execute(text(f"SELECT pg_terminate_backend(pid, 5000) FROM ({holder}) AS one"))


def sizes(view):
    return [(file.name, file.size_bytes) for file in view.files_between(b"", PAST_EVERY_NAME, 99)]


async def test_random_edits_match_a_dictionary_and_outlast_the_master(address):
    rng, model, replaced = random.Random(0), {}, 0
    with opened(address) as catalogue:
        for _ in range(60):
            async with catalogue.editing() as edit:
                names = rng.choices(NAMES, k=4)
                edit.load_files(names)
                for name in names:
                    replaced += name in model
                    if name in model and rng.random() < 0.4:
                        edit.remove_file(name)
                        del model[name]
                    else:
                        model[name] = rng.randrange(2**40)
                        add(edit, name, model[name])
    with opened(address, create=False) as catalogue, catalogue.reading() as view:
        assert sizes(view) == sorted(model.items(), key=lambda item: item[0].encode())
        assert sorted(blob.name for blob in view.sound_blobs_after(0, 99)[0]) == sorted(model)
        assert len(view.errands(0, 0)) == replaced
        assert catalogue.settings["usage"][""][1] == view.usage("")[1] == sum(model.values())


async def test_an_edit_of_more_rows_than_one_statement_takes_keeps_each(address):
    with opened(address) as catalogue:
        for count in (49, 50, 123):
            async with catalogue.editing() as edit:
                edit.load_files(names := [f"f{number}" for number in range(count)])
                for size_bytes, name in enumerate(names, 2**40):
                    add(edit, name, size_bytes)
            with catalogue.reading() as view:
                assert (view.files(names), view.blobs(edit.blobs)) == (edit.files, edit.blobs)
        with catalogue.reading() as view:
            assert len(view.errands(0, 0)) == 49 + 50


async def test_a_failed_edit_changes_nothing(address):
    with opened(address) as catalogue:
        async with catalogue.editing() as edit:
            edit.set_quota("a", 10)
        with pytest.raises(FullError):
            async with catalogue.editing() as edit:
                add(edit, "a1", 6)
                add(edit, "a2", 6)
        async with catalogue.editing() as edit:
            add(edit, "a3", 10)
        with catalogue.reading() as view:
            assert sizes(view) == [("a3", 10)]


async def test_a_catalogue_knows_only_its_own_history(address, tmp_path):
    with opened(address) as catalogue:
        await catalogue.set(one=1)
        copied_at = copy_catalogue(address, str(tmp_path / "old.db"))
        await catalogue.set(two=2)
        later, last_id = catalogue.position, catalogue.next_id()
    with opened(address) as catalogue, opened(str(tmp_path / "old.db")) as old:
        assert catalogue.knows(later)
        assert catalogue.next_id() > last_id
        assert old.knows(copied_at) and old.knows(Position(0, 0))
        assert not old.knows(later) and not old.knows(catalogue.position)


def test_the_migrations_give_the_schema_that_the_code_uses(address):
    with engine.connect(address).begin() as connection:
        engine.migrate(connection, engine.FORMAT)
        assert compare_metadata(MigrationContext.configure(connection), SCHEMA) == []


def test_the_wrong_catalogue_is_refused_by_name(address):
    with pytest.raises(InputError, match="there is no catalogue"):
        opened(address, create=False)
    with opened(address), pytest.raises((ConflictError, StandbyError)):
        opened(address)
    with pytest.raises(ConflictError, match="another cluster"):
        opened(address, cluster_id="other")
    with engine.connect(address).begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '3'"))
    with pytest.raises(InputError, match="format version 3; this TIGER reads up to 2"):
        opened(address)


async def test_a_deposed_master_commits_nothing(database):
    with opened(database) as old:
        depose_leader(database)
        with opened(database) as new:
            with pytest.raises(UnavailableError):
                async with old.editing() as edit:
                    add(edit, "late", 1)
            with new.reading() as view:
                assert sizes(view) == []


def leads(database):
    with suppress(StandbyError), opened(database):
        return True


def test_a_leader_that_freezes_inside_a_statement_is_replaced(database):
    with opened(database) as old:
        session = old._writer.connection.driver_connection.pgconn
        session.enter_pipeline_mode()  # as for a batch of rows, whose end then never comes
        session.send_query_params(b"UPDATE terms SET commits = commits", None)
        session.send_flush_request()
        session.flush()
        eventually(lambda: leads(database), 30)


def test_a_standby_leaves_a_recovery_alone_however_slow(database, monkeypatch):
    monkeypatch.setattr(engine, "SILENCE_S", 0)
    with ExitStack() as held, engine.connect(database).connect() as recovery:
        assert engine.take_lead(recovery, database, held, watched=False)
        with recovery.connection.driver_connection.pipeline():
            assert recovery.connection.driver_connection.execute("SELECT 1").fetchone() == (1,)
            assert not any(leads(database) for _ in range(3))


async def test_a_full_disk_fails_the_write_and_keeps_the_rest(tmp_path):
    address = str(tmp_path / "catalogue.db")
    with opened(address) as catalogue:
        async with catalogue.editing() as edit:
            add(edit, "kept", 1)
            edit.view.connection.execute(text("PRAGMA max_page_count = 1"))
        with pytest.raises(UnavailableError, match="disk is full"):
            await catalogue.set(large=bytes(10**6))
    with engine.snapshot(address) as connection:
        assert sizes(View(connection)) == [("kept", 1)]


def test_a_password_is_never_shown():
    assert "word" not in engine.shown("postgresql://me:word@host/db?password=word")


async def test_coded_blobs_are_found_by_their_homes(address):
    with opened(address) as catalogue:
        async with catalogue.editing() as edit:
            edit.index_homes()
            for number in range(12):
                add(edit, str(number), 1)
            ids, homes = sorted(edit.blobs), [0, 7, 2**40] * 3
            for blob, home in zip(ids, homes, strict=False):
                coded = {"replicas": [Replica(home, blob)], "coding": Coding((1,))}
                edit.blobs[blob] = edit.blobs[blob]._replace(**coded)
        with catalogue.reading() as view:
            assert view.homes() == set(homes)
            assert [blob.id for blob in view.sound_blobs_after(0, 99, ())[0]] == ids[9:]
            page, until = view.sound_blobs_after(ids[0], 4, {0, 7})
            assert [blob.id for blob in page] == [ids[1], ids[3], ids[4], ids[6]] and until == ids[
                6
            ]


@pytest.mark.parametrize("damaged", ["x'01'", "'text'"])
async def test_a_version_that_damage_has_made_no_number_is_not_the_newest(tmp_path, damaged):
    with opened(str(tmp_path / "catalogue.db")) as catalogue:
        async with catalogue.editing() as edit:
            add(edit, "sound", 1)
            add(edit, "damaged", 1)
        with catalogue.reading() as view:
            view.execute(f"UPDATE files SET version = {damaged} WHERE name = ?", b"damaged")
            assert view.newest_version() == edit.files["sound"].version
