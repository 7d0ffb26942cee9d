"""A cluster with two masters on PostgreSQL, and a writer that remembers what was acknowledged."""

import os
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

from tests.cluster import sample_files
from tests.support import free_port, tiger
from tiger import Client, LocalCluster, TigerError
from tiger.launcher.server import Server


def _cluster(folder, settings):
    options = {"backend": "real", "processes": 1, "roles": ("master", "datanode")}
    return LocalCluster("small", folder, overrides=settings, **options)


@contextmanager
def two_masters(folder, database, settings=None):
    """Begins on SQLite and moves over. Gives the cluster, its masters, and its files."""
    files = sample_files(100)
    with _cluster(folder, settings) as cluster, cluster.client() as client:
        client.put_many(files)
    tiger("catalogue", "--dir", folder, "--to", database)
    port = free_port()
    replace(cluster.connection, standby_urls=[f"http://127.0.0.1:{port}"]).save(folder)
    os.environ["TIGER_CATALOGUE"] = database
    try:
        with _cluster(folder, settings) as cluster:
            standby = Server("master", cluster.servers[0].arguments, folder / "standby.log")
            standby.spawn(f"--port={port}")
            cluster.servers.append(standby)
            standby.wait_ready()
            yield cluster, [cluster.servers[0], standby], files
    finally:
        del os.environ["TIGER_CATALOGUE"]


@contextmanager
def writing(folder, files):
    """Adds each acknowledged write to `files`, and gives the times of the acknowledgements."""
    stop, times_s = threading.Event(), []

    def write():
        with Client(folder) as client:
            while not stop.wait(0.02):
                name, data = os.urandom(8).hex(), os.urandom(2000)
                with suppress(TigerError):
                    client.put(name, data)
                    files[name] = data
                    times_s.append(time.monotonic())

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield times_s
    finally:
        stop.set()
        writer.join()
