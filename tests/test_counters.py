"""Prometheus's `increase()` misses the first event of a series that does not begin at 0."""

import re
from pathlib import Path
from typing import get_args
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

import master.s3
from datanode.service.metrics import WAKE_CAUSES
from master.s3.errors import STATUS_OF_CODE
from tests.cluster import eventually
from tests.master.s3.rig import all_asleep, gateway_cluster, read, refused, s3_client
from tiger.wire.methods import METHODS


def counters(url):
    with urlopen(url) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    samples = [s for f in families if f.type in ("counter", "histogram") for s in f.samples]
    return {(s.name, *sorted(s.labels.items())): s.value for s in samples}


def test_every_s3_error_code_is_listed_so_that_its_counter_exists():
    source = "".join(path.read_text() for path in Path(master.s3.__file__).parent.rglob("*.py"))
    raised = set(re.findall(r'S3Error\(\s*"(\w+)"', source))
    assert "NoSuchBucket" in raised
    assert raised <= STATUS_OF_CODE.keys()


def test_every_cause_of_a_read_is_listed_so_that_its_counter_of_wakes_exists():
    assert set(get_args(METHODS["read"].keys["cause"][0])) <= set(WAKE_CAUSES)


def test_work_adds_no_series_of_a_counter_on_any_server(tmp_path):
    sleepy = {"placement.policy": "random", "power.idle_timeout_s": 20}
    with (
        gateway_cluster(tmp_path, sleepy, backend="model", speed=200) as cluster,
        cluster.client() as client,
    ):
        urls = [server["metrics_url"] for server in cluster.connection.processes]
        before, s3 = [counters(url) for url in urls], s3_client(cluster)
        eventually(lambda: all_asleep(client))
        s3.create_bucket(Bucket="one")
        s3.put_object(Bucket="one", Key="k", Body=b"x")
        eventually(lambda: all_asleep(client))
        assert read(s3, "one", "k") == b"x"
        with refused("NoSuchKey"):
            read(s3, "one", "absent")
        after = [counters(url) for url in urls]
    assert [now.keys() for now in after] == [then.keys() for then in before]
    grown = {
        key[0]
        for then, now in zip(before, after, strict=True)
        for key in now
        if now[key] > then[key]
    }
    assert {"tiger_disk_wakes_total", "tiger_s3_errors_total"} <= grown
