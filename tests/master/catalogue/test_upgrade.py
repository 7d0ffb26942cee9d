"""A catalogue of format 1 becomes one of format 2, wholly or not at all."""

import multiprocessing
import os
import random
import signal
import sqlite3
from contextlib import closing
from itertools import count

from sqlalchemy import Engine, MetaData, event

from master.catalogue import engine
from master.catalogue.store import Catalogue
from master.catalogue.view import PAST_EVERY_NAME
from tests.faults.releases.make import FILES
from tests.faults.releases.test_releases import check_operated, unpack
from tests.master.s3.rig import gateway_cluster
from tiger.wire.identity import Identity


def format_1_at(address, folder):
    """Put the fixture's rows in a database that has had only the first migration."""
    unpack("format-1-operated.tar.xz", folder)
    with engine.connect(address).begin() as target:
        engine.migrate(target, 1)
        (schema := MetaData()).reflect(target)
        with closing(sqlite3.connect(folder / "master" / "catalogue.db")) as source:
            for table in schema.sorted_tables:
                rows = source.execute(f"SELECT * FROM {table.name}").fetchall()
                if table.name != "alembic_version":
                    named = [dict(zip(table.c.keys(), row, strict=True)) for row in rows]
                    target.execute(table.insert(), named)
    return Identity.load(folder).cluster_id


def open_and_die(address, cluster_id, statements):
    left = count(statements, -1)

    def step(*_):
        if not next(left):
            os.kill(os.getpid(), signal.SIGKILL)

    event.listen(Engine, "before_cursor_execute", step)
    event.listen(Engine, "commit", step)
    while True:  # PostgreSQL may take a moment to notice that the last one died
        try:
            return Catalogue(address, cluster_id, 0.0, random.Random()).close()
        except engine.UnavailableError:
            continue


def test_kill_9_before_any_statement_leaves_format_1_whole(address, tmp_path):
    cluster_id = format_1_at(address, tmp_path / "cluster")
    for statements in count():
        arguments = address, cluster_id, statements
        child = multiprocessing.get_context("fork").Process(target=open_and_die, args=arguments)
        child.start()
        child.join()
        with engine.snapshot(address) as connection:
            assert engine.stored_format(connection) == (1 if child.exitcode else 2)
        if child.exitcode != -signal.SIGKILL:
            break
    assert child.exitcode == 0 and statements > 40
    with closing(Catalogue(address, cluster_id, 0.0, random.Random())) as catalogue:
        catalogue.check_whole()
        with catalogue.reading() as view:
            files = view.files_between(b"\x01", PAST_EVERY_NAME, 100)
            assert {file.name: file.metadata for file in files} == {
                name: metadata for name, (_, metadata) in FILES.items()
            }
            assert view.all_errands()


def test_a_cluster_of_format_1_opens_on_postgresql(database, tmp_path, monkeypatch):
    format_1_at(database, tmp_path)
    monkeypatch.setenv("TIGER_CATALOGUE", database)
    for path in tmp_path.glob("master/catalogue.db*"):
        path.unlink()
    with gateway_cluster(tmp_path, site=tmp_path / "site.toml") as cluster:
        with cluster.client() as client:
            check_operated(cluster, client)
