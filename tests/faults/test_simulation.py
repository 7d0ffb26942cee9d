"""A quick set of seeds."""

import os
import subprocess
import sys

import pytest

from tests.faults.simulation import simulate
from tests.support import ROOT


@pytest.mark.parametrize("parity", [False, True])
@pytest.mark.parametrize("seed", [*range(20), 189, 808, 1501, 2109])
def test_nothing_is_lost_or_revived_and_the_cluster_converges(seed, parity):
    simulate(seed, parity=parity)


def test_a_seed_gives_the_same_run_in_another_process():
    script = "from tests.faults.simulation import *; print(simulate(7, None, 1).trace.hexdigest())"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    assert there.decode().strip() == simulate(7, None, 1).trace.hexdigest()
    assert there.decode().strip() != simulate(8, None, 1).trace.hexdigest()
