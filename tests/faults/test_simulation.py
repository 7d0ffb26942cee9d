"""A quick set of seeds."""

import os
import subprocess
import sys

import pytest

from tests.faults.simulation import simulate
from tests.support import ROOT


@pytest.mark.parametrize("seed", range(40))
def test_nothing_is_lost_or_revived_and_the_cluster_converges(seed):
    simulate(seed)


def test_a_seed_gives_the_same_run_in_another_process():
    script = "from tests.faults.simulation import simulate; print(simulate(7).trace.hexdigest())"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    assert there.decode().strip() == simulate(7).trace.hexdigest() != simulate(8).trace.hexdigest()
