import random

from tests.cluster import eventually, fsck, quick_cluster
from tiger.topology.places import node_of

SETTINGS = {"service.parity": "3+2", "store.code_after_s": 1, "placement.policy": "random"}
FILES = {f"d{n // 20}/f{n}": random.Random(n).randbytes(5000) for n in range(120)}


def test_files_are_coded_rewritten_and_rebuilt(tmp_path, database, monkeypatch):
    monkeypatch.setenv("TIGER_CATALOGUE", database)
    with quick_cluster(tmp_path, SETTINGS, processes=6) as cluster, cluster.client() as client:
        client.put_many(FILES)
        eventually(lambda: client.status()["coded_bytes"] > 0.9 * 120 * 5000)
        client.delete_many(list(FILES)[::2])
        client.migrate()
        eventually(lambda: client.status()["dead_bytes"] < 20 * 5000)
        names = list(FILES)[1::2]
        coded = next(one for one in client.locate_many(names) if one.rebuilders)
        node = node_of(coded.parts[0].places[0])
        next(server for server in cluster.servers if server.nodes == [node]).process.kill()
        eventually(lambda: client.status()["repair"]["bytes"] and fsck(client)["ok"])
        assert client.get_many(names) == [FILES[name] for name in names]
    assert not list(tmp_path.glob("master/catalogue.db"))
