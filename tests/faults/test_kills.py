import pytest

from tests.faults.kills import survive


@pytest.mark.parametrize("parity", [False, True])
def test_random_kills_under_load_lose_nothing(tmp_path, parity):
    counts = survive(tmp_path, kills=4, parity=parity)
    assert counts["master kills"] and counts["datanode kills"] and counts["put acknowledged"]
    assert counts["destructions of two nodes' disks"] == parity
