import secrets

import pytest

from tests.master.s3.rig import gateway_cluster, s3_client


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with gateway_cluster(tmp_path_factory.mktemp("s3")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def s3(cluster):
    return s3_client(cluster)


@pytest.fixture(scope="module")
def native(cluster):
    with cluster.client() as client:
        yield client


@pytest.fixture
def bucket(s3):
    name = f"b-{secrets.token_hex(6)}"
    s3.create_bucket(Bucket=name)
    return name
