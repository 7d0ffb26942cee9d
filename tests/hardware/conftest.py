from contextlib import ExitStack, closing

import pytest

from tests.hardware.fakes import Shelf, build_library
from tests.hardware.machines import Loops, Tree
from tests.hardware.rig import Rig, cluster_over


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("preload"))


@pytest.fixture
def shelf(tmp_path, library, monkeypatch):
    with closing(Shelf(tmp_path / "shelf", library, monkeypatch)) as made:
        yield made


@pytest.fixture
def start(shelf, tmp_path):
    """Starts a cluster over the disks that are on the shelf by then."""
    with ExitStack() as stack:

        def start_cluster(settings=None, **options):
            local = cluster_over(shelf.disks, tmp_path / "cluster", settings or {}, **options)
            cluster = stack.enter_context(local)
            return Rig(cluster, stack.enter_context(cluster.client()), shelf)

        yield start_cluster


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "machine")


@pytest.fixture
def loops(tmp_path):
    with Loops(tmp_path) as made:
        yield made
